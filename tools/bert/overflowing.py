"""Exports a small, random Hugging Face BERT that goes wrong if all of it runs in fp16.

Usage: overflowing.py FOLDER. Needs torch, onnx and transformers 4, and no network.
"""

import argparse
from pathlib import Path

import torch
from transformers import BertConfig, BertModel

VOCABULARY = 128
# Embeddings of this size fit in fp16. Their squares, which LayerNorm takes, do not.
EMBEDDING_DEVIATION = 500.0
# Opset 14 spells LayerNorm out and 17 has an operator. Each attention masks in its own way.
ATTENTION_BY_OPSET = {14: "eager", 17: "sdpa"}


class Encoder(torch.nn.Module):
    """BERT with two inputs and one output. Every instance has the same weights."""

    def __init__(self, attention: str) -> None:
        super().__init__()
        torch.manual_seed(0)
        config = BertConfig(
            vocab_size=VOCABULARY,
            hidden_size=64,
            num_hidden_layers=2,
            num_attention_heads=4,
            intermediate_size=256,
            # Wider than the default, so that attention and its mask visibly change the output.
            initializer_range=0.1,
            attn_implementation=attention,
        )
        self.bert = BertModel(config, add_pooling_layer=False)
        embeddings = self.bert.embeddings
        for table in (embeddings.word_embeddings, embeddings.position_embeddings):
            torch.nn.init.normal_(table.weight, std=EMBEDDING_DEVIATION)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def export(path: Path, opset: int, attention: str) -> None:
    """Writes the model with a dynamic batch and sequence."""
    input_ids = torch.arange(16).reshape(2, 8)
    attention_mask = torch.ones_like(input_ids)
    attention_mask[1, 5:] = 0
    inputs, outputs = ["input_ids", "attention_mask"], ["last_hidden_state"]
    torch.onnx.export(
        Encoder(attention).eval(),
        (input_ids, attention_mask),
        str(path),
        input_names=inputs,
        output_names=outputs,
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in inputs + outputs},
        opset_version=opset,
        dynamo=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the models")
    folder: Path = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for opset, attention in ATTENTION_BY_OPSET.items():
        export(folder / f"bert-opset{opset}.onnx", opset, attention)


if __name__ == "__main__":
    main()
