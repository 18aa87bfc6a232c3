"""What speed.py holds `bert` against: DistilBERT as PyTorch's CUDA graphs, and a plain export."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import baseline
import numpy as np
import torch
from torch.nn import functional
from transformers import (
    AutoModelForQuestionAnswering,
    AutoTokenizer,
    BertConfig,
    BertForQuestionAnswering,
)

BATCH = 32
# Texts of mixed lengths are padded to a multiple of this, and each length has its own graph.
STEP = 16


def median_seconds(work: Callable[[], object], runs: int) -> float:
    """The median time of `work`, after one run to warm up."""
    times = []
    for _ in range(1 + runs):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def windows(tokenizer: Any, question: str, context: str) -> Iterator[np.ndarray]:
    """A question's windows. Those of tokenizers 0.23 leave out a passage's tokens beyond the 384th."""
    asked, text = tokenizer([question, context], add_special_tokens=False)["input_ids"]
    first, between = [tokenizer.cls_token_id], [tokenizer.sep_token_id]
    room = baseline.WINDOW - len(asked) - 3
    for start in range(0, max(len(text) - baseline.STRIDE, 1), room - baseline.STRIDE):
        yield np.array(first + asked + between + text[start : start + room] + between, np.int32)


class Graph:
    """The model's CUDA graph for a batch of one length. Its input is the tokens and the mask."""

    def __init__(self, model: "DistilBert", length: int, is_masked: bool) -> None:
        self.input = torch.ones(2, BATCH, length, dtype=torch.int32, device="cuda")
        ids, mask = self.input[0], self.input[1] if is_masked else None
        model.logits(ids, mask)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.output = model.logits(ids, mask)

    def replay_and_wait(self) -> None:
        self.graph.replay()
        torch.cuda.synchronize()


class DistilBert:
    """The model in fp16, with one product for query, key and value, and with fused attention."""

    def __init__(self, name: str, squad: Path) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForQuestionAnswering.from_pretrained(name).half().cuda().eval()
        self.model.requires_grad_(False)
        self.layers = []
        for layer in self.model.distilbert.transformer.layer:
            parts = layer.attention.q_lin, layer.attention.k_lin, layer.attention.v_lin
            matrix = torch.cat([part.weight for part in parts])
            self.layers.append((layer, matrix, torch.cat([part.bias for part in parts])))

        self.questions, self.contexts = baseline.read_squad(squad)
        pairs = zip(self.questions, self.contexts)
        self.windows = [window for pair in pairs for window in windows(self.tokenizer, *pair)]
        self.graphs: dict[int, Graph] = {}
        # With no padding it needs no mask, and so gets PyTorch's fastest attention.
        self.full = Graph(self, 192, is_masked=False)
        self.full.input[0] = torch.from_numpy(
            np.concatenate(self.windows)[: BATCH * 192].reshape(BATCH, -1)
        )
        self.check()

    def logits(self, ids: Any, mask: Any) -> Any:
        rows, length = ids.shape
        embeddings = self.model.distilbert.embeddings
        positions = embeddings.position_embeddings.weight[:length]
        x = embeddings.LayerNorm(embeddings.word_embeddings(ids) + positions)
        if mask is not None:
            mask = (mask[:, None, None].to(x.dtype) - 1) * 10_000
        for layer, matrix, bias in self.layers:
            y = functional.linear(x, matrix, bias)
            y = y.view(rows, length, 3, self.model.config.n_heads, -1)
            query, key, value = y.permute(2, 0, 3, 1, 4)
            y = functional.scaled_dot_product_attention(query, key, value, mask)
            y = layer.attention.out_lin(y.transpose(1, 2).reshape(x.shape))
            x = layer.sa_layer_norm(x + y)
            x = layer.output_layer_norm(x + layer.ffn.lin2(functional.gelu(layer.ffn.lin1(x))))
        return self.model.qa_outputs(x)

    def run_windows(self) -> list[Any]:
        """Each batch's logits on the host. The windows go in order of length, with one wait."""
        ordered = sorted(self.windows, key=len, reverse=True)
        outputs = []
        for first in range(0, len(ordered), BATCH):
            length = -(-len(ordered[first]) // STEP) * STEP
            if length not in self.graphs:
                self.graphs[length] = Graph(self, length, is_masked=True)
            graph = self.graphs[length]
            pinned = torch.empty(graph.input.shape, dtype=torch.int32, pin_memory=True)
            padded = pinned.numpy()
            padded.fill(0)
            for row, window in enumerate(ordered[first : first + BATCH]):
                padded[0, row, : len(window)] = window
                padded[1, row, : len(window)] = 1
            graph.input.copy_(pinned, non_blocking=True)
            graph.graph.replay()
            outputs.append(graph.output.to("cpu", non_blocking=True))
        torch.cuda.synchronize()
        return outputs

    def check(self) -> None:
        """Fails unless the graphs give the logits that `transformers` does, here for a padded row."""
        shortest = min(reversed(self.windows), key=len)
        found = self.run_windows()[-1][(len(self.windows) - 1) % BATCH, : len(shortest), 0]
        ids = torch.from_numpy(shortest)[None].to(self.model.device)
        if (found - self.model(input_ids=ids).start_logits[0].cpu()).abs().max() > 0.25:
            raise SystemExit("PyTorch's graphs do not compute what `transformers` does")

    def answer(self, batch: int) -> list[str]:
        return baseline.answer(self.model, self.tokenizer, self.questions, self.contexts, batch)[0]

    def measure(self) -> dict[str, float]:
        """The seconds for a full batch, for all the windows, and from text to answers."""
        return {
            "batch": median_seconds(self.full.replay_and_wait, 60),
            "mixed": median_seconds(self.run_windows, 9),
            "answers": min(
                median_seconds(partial(self.answer, batch), 1) for batch in baseline.BATCHES
            ),
        }


class Logits(torch.nn.Module):
    """BERT with plain tensors in and out."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, mask: Any, types: Any) -> tuple[Any, Any]:
        outputs = self.model(input_ids=ids, attention_mask=mask, token_type_ids=types)
        return outputs.start_logits, outputs.end_logits


def save_bert_base(folder: Path, tokenizer: str) -> Any:
    """Saves and returns a model of BERT-base's size with random weights, for this tokenizer."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = BertForQuestionAnswering(BertConfig(attn_implementation="eager")).half().eval()
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    return model


def export(model: Any, path: Path) -> None:
    """Writes the model as `torch.onnx.export` does, for one sequence of 384 tokens."""
    ids = torch.ones(1, 384, dtype=torch.int64, device=model.device)
    mask = ids.clone()
    mask[:, -1] = 0
    torch.onnx.export(
        Logits(model).eval(),
        (ids, mask, torch.zeros_like(ids)),
        str(path),
        input_names=["input_ids", "attention_mask", "token_type_ids"],
        output_names=["start_logits", "end_logits"],
        opset_version=17,
        dynamo=False,
    )
