"""Writes tests/data/examples: tiny random models for `gpt2` and `classify`, and what transformers
makes of some prompts and a picture.

Needs torch, torchvision, transformers, onnx and Pillow.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from compare_examples import PROMPTS, generate
from model_cases import PICTURE, Positional
from PIL import Image
from tokenizers import Tokenizer, decoders, models, trainers

TOKENS = 24
LABELS = dict(enumerate(["circle", "square", "triangle", "star", "Zoë's café", "東京", "none"]))


def scramble(model: Any, spread: float) -> Any:
    """Changes biases and scales too, which start as zeros and ones that would hide a mistake."""
    for weights in model.parameters():
        weights.data += spread * torch.randn_like(weights)
    return model.eval()


def gpt2(folder: Path) -> list[dict[str, Any]]:
    """Each token is one character, so that the text shows every one of them."""
    words = Tokenizer(models.BPE())
    words.decoder = decoders.Fuse()
    words.train_from_iterator(PROMPTS, trainers.BpeTrainer(vocab_size=1, special_tokens=["<end>"]))
    words.save(str(folder / "tokenizer.json"), pretty=False)
    tokenizer = transformers.TokenizersBackend(tokenizer_file=str(folder / "tokenizer.json"))
    sizes: dict[str, Any] = {"n_embd": 18, "n_head": 3, "n_layer": 2, "n_positions": 48}
    config = transformers.GPT2Config(
        vocab_size=words.get_vocab_size(), bos_token_id=0, eos_token_id=0, **sizes
    )
    model = scramble(transformers.GPT2LMHeadModel(config), 0.6)
    # A large last bias would favour the same few tokens whatever came before.
    model.transformer.ln_f.bias.data *= 0.1
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    texts = [generate(model, tokenizer, prompt, TOKENS)[0] for prompt in PROMPTS]
    return [{"prompt": a, "tokens": TOKENS, "text": b} for a, b in zip(PROMPTS, texts, strict=True)]


def classifier(folder: Path, model: Any, processor: Any) -> dict[str, float]:
    model.config.save_pretrained(folder)
    processor.save_pretrained(folder)
    pixels = processor(Image.open(PICTURE), return_tensors="pt").pixel_values
    torch.onnx.export(
        Positional(model, ["pixel_values"], ["logits"]).eval(),
        (pixels,),
        folder / "model.onnx",
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_axes={"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    pipeline = transformers.pipeline("image-classification", model, image_processor=processor)
    return {it["label"]: round(it["score"], 4) for it in pipeline(str(PICTURE))}


def vit(folder: Path) -> dict[str, float]:
    """It stretches the picture, to a size that is not square."""
    sizes: dict[str, Any] = {"hidden_size": 8, "intermediate_size": 16, "image_size": (32, 48)}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(id2label=LABELS, **sizes))
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 48})
    return classifier(folder, scramble(model, 0.3), processor)


def resnet(folder: Path) -> dict[str, float]:
    """It crops the picture, and normalises each channel differently."""
    sizes: dict[str, Any] = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
    config = transformers.ResNetConfig(id2label=LABELS, **sizes)
    processor = transformers.ConvNextImageProcessor(
        size={"shortest_edge": 48},
        crop_pct=0.75,
        image_mean=[0.6, 0.4, 0.2],
        image_std=[0.2, 0.3, 0.4],
    )
    model = transformers.ResNetForImageClassification(config)
    return classifier(folder, scramble(model, 0.1), processor)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    for write in [gpt2, vit, resnet]:
        torch.manual_seed(0)
        folder = root / write.__name__
        folder.mkdir(parents=True, exist_ok=True)
        expected = json.dumps(write(folder), indent=1, ensure_ascii=False)
        (folder / "expected.json").write_text(expected + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
