"""Writes the network as ONNX, with YOLOv5's tensor names, output layout and metadata."""

import io
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from network import ANCHORS, FIELDS, INPUT_SIDE, STRIDES, Network, by_anchor
from scenes import NAMES


class Decoded(nn.Module):
    """Maps one image to rows of `cx, cy, w, h, objectness, class scores`, in input pixels."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        rows = []
        for logits, stride, sizes in zip(self.network(images), STRIDES, ANCHORS, strict=True):
            cells = INPUT_SIDE // stride
            grid = torch.tensor(
                [[[[(x - 0.5, y - 0.5) for x in range(cells)] for y in range(cells)]]]
            )
            anchors = torch.tensor([[[[size]] for size in sizes]], dtype=torch.float32)
            centre, size, scores = by_anchor(logits, cells).sigmoid().split([2, 2, FIELDS - 4], 4)
            fields = (centre * 2 + grid) * stride, (size * 2) ** 2 * anchors, scores
            rows.append(torch.cat(fields, 4).reshape(1, 3 * cells * cells, FIELDS))
        return torch.cat(rows, 1)


def export(network: Network, path: Path) -> None:
    """Saves an opset 12 model, batch normalisation fused, that TensorRT 8.0 can parse."""
    traced = io.BytesIO()
    torch.onnx.export(
        Decoded(network).eval(),
        (torch.zeros(1, 3, INPUT_SIDE, INPUT_SIDE),),
        traced,
        input_names=["images"],
        output_names=["output0"],
        opset_version=12,
        dynamo=False,  # the newer exporter starts at opset 18
    )
    model = onnx.load_from_string(traced.getvalue())
    _constants_to_initializers(model.graph)
    onnx.helper.set_model_props(
        model, {"stride": str(max(STRIDES)), "names": str(dict(enumerate(NAMES)))}
    )
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)


def _constants_to_initializers(graph: onnx.GraphProto) -> None:
    for node in [node for node in graph.node if node.op_type == "Constant"]:
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
        graph.node.remove(node)
