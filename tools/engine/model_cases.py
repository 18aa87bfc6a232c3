"""Exports Hugging Face's ResNet, ViT, DETR, Whisper and GPT-2 as cases for conformance.py.

Each is exported by torch with open axes, and has two cases, for fp32 and fp16. Its reference is
what transformers gives in fp32 on the CPU. A case's folder is also a model for `classify`.

Needs torch, torchvision, transformers, timm, onnx and Pillow.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from cases import Case, Tolerance, distance, tensor_file
from node_cases import operators
from PIL import Image

PICTURE = Path(__file__).parents[2] / "yolo-infer/demo/shapes.jpg"
TEXT = "The bridge was built in 1932, and it still carries the railway across the river."

# The checkpoint, its class in transformers, and the outputs to export.
MODELS = {
    "resnet": ("microsoft/resnet-50", "ResNetForImageClassification", ["logits"]),
    "vit": ("google/vit-base-patch16-224", "ViTForImageClassification", ["logits"]),
    "detr": ("facebook/detr-resnet-50", "DetrForObjectDetection", ["logits", "pred_boxes"]),
    "whisper": ("openai/whisper-tiny", "WhisperModel", ["last_hidden_state"]),
    "gpt2": ("openai-community/gpt2", "GPT2LMHeadModel", ["logits"]),
}
# An output may be this many times as far off as rounding to fp16 puts it in torch. That goes for
# fp32 too, since TensorRT rounds the factors of a product to TF32, which has the 10 bits of fp16.
MARGIN = 4
LEAST_TOLERANCE = 0.005


class Positional(torch.nn.Module):
    """A model of transformers that takes and gives plain tensors, as the exporter needs."""

    def __init__(self, model: torch.nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(results[name] for name in self.outputs)


def sample(name: str, checkpoint: str, folder: Path, photo: Path) -> dict[str, torch.Tensor]:
    """Inputs from the checkpoint's own preprocessing."""
    if name == "gpt2":
        return dict(
            transformers.AutoTokenizer.from_pretrained(checkpoint)(TEXT, return_tensors="pt")
        )
    if name == "whisper":
        seconds = np.arange(30 * 16_000) / 16_000
        chirp = np.sin(800 * seconds**2) * np.sin(3 * seconds)
        extractor = transformers.AutoFeatureExtractor.from_pretrained(checkpoint)
        return dict(extractor(chirp, sampling_rate=16_000, return_tensors="pt"))
    processor = transformers.AutoImageProcessor.from_pretrained(checkpoint)
    processor.save_pretrained(folder)
    if name != "detr":
        return dict(processor(Image.open(PICTURE), return_tensors="pt"))
    # On the drawn picture one of DETR's empty queries is unstable, so that the effect of rounding
    # is a matter of chance. At its usual 800 pixels, the reference takes four times as long.
    size = {"shortest_edge": 416, "longest_edge": 640}
    return dict(processor(Image.open(photo), return_tensors="pt", size=size))


def load(name: str, compact: bool) -> Any:
    checkpoint, kind, _ = MODELS[name]
    model = getattr(transformers, kind).from_pretrained(checkpoint, dtype=torch.float32)
    model.config.use_cache = False
    if compact:
        for weight in model.parameters():
            weight.data = weight.data.bfloat16().float()
    return model.encoder if name == "whisper" else model


def in_fp16(model: torch.nn.Module, tensors: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """Rounds the model's weights and each of its layers' results to fp16, and runs it."""

    def rounded(_layer: object, _inputs: object, result: Any) -> Any:
        is_float = torch.is_tensor(result) and result.is_floating_point()
        return result.half().float() if is_float else result

    for weight in model.parameters():
        weight.data = weight.data.half().float()
    for layer in model.modules():
        layer.register_forward_hook(rounded)
    return model(*tensors)


def write(name: str, root: Path, photo: Path, compact: bool) -> None:
    checkpoint, _, outputs = MODELS[name]
    folder = root / f"{name}-fp32"
    folder.mkdir(parents=True, exist_ok=True)
    inputs = sample(name, checkpoint, folder, photo)
    model = Positional(load(name, compact), [*inputs], outputs).eval()
    model.model.config.save_pretrained(folder)
    tensors = tuple(inputs.values())
    expected = model(*tensors)
    for kind, values in [("input", tensors), ("output", expected)]:
        for index, value in enumerate(values):
            np.save(tensor_file(folder, kind, index), value.numpy())

    path = folder / "model.onnx"
    axes = {0: "batch", 1: "sequence"} if name == "gpt2" else {0: "batch"}
    names: dict[str, Any] = {"input_names": [*inputs], "output_names": outputs}
    open_axes = dict.fromkeys([*inputs, *outputs], axes)
    torch.onnx.export(
        model, tensors, path, dynamo=False, opset_version=17, dynamic_axes=open_axes, **names
    )
    used = sorted(operators(onnx.load(path).graph))
    pairs = zip(in_fp16(model, tensors), expected, strict=True)
    rounding = max(distance(rounded.numpy(), exact.numpy()) for rounded, exact in pairs)
    tolerance = Tolerance(of_norm=max(MARGIN * rounding, LEAST_TOLERANCE))
    print(
        f"{name}: rounding to fp16 moves it by {rounding:.2%}; {tolerance.of_norm:.2%} is allowed"
    )
    for precision in ["fp32", "fp16"]:
        group = f"exports in {precision}"
        case = Case(f"{name}-{precision}", group, used, [*inputs], outputs, tolerance)
        case.shapes = {input: list(value.shape) for input, value in inputs.items()}
        case.fp16, case.files, case.must_build = precision == "fp16", f"../{folder.name}", True
        case.save(root)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the cases")
    parser.add_argument("photo", type=Path, help="a photo for DETR, such as YOLOv5's bus.jpg")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=[*MODELS], help="these alone")
    parser.add_argument(
        "--compact", action="store_true", help="round the weights to bf16, so that they compress"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    with torch.no_grad():
        for name in args.only:
            write(name, args.folder, args.photo, args.compact)


if __name__ == "__main__":
    main()
