"""Checks `bert serve` with the clients of Hugging Face and OpenAI, as their users call them.

The suite runs this. It starts the server with the key in TRT_API_KEY, and gives the results that
transformers and sentence-transformers had for the same model.
"""

import argparse
import json
import os
import unittest
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError

expect = unittest.TestCase()


def assert_near(found: Any, expected: Any) -> None:
    np.testing.assert_allclose(found, expected, atol=1e-4)
    expect.assertEqual(np.shape(found), np.shape(expected))


def unit(vectors: Any) -> np.ndarray:
    return np.array(vectors) / np.linalg.norm(vectors, axis=1, keepdims=True)


def embed(url: str, key: str, expected: Any) -> None:
    texts, raw = expected["texts"], np.array(expected["vectors"])
    for address in url, f"{url}/embed":
        extract = InferenceClient(address, api_key=key).feature_extraction
        assert_near(extract(texts[0]), unit(raw)[:1])
        assert_near(extract(texts, normalize=False, truncation_direction="right"), raw)
        assert_near(extract(texts, dimensions=4, encoding_format="float"), unit(raw[:, :4]))
        assert_near(extract(texts, prompt_name="a", truncate=True), unit(expected["prompted"]))
        with expect.assertRaisesRegex(HfHubHTTPError, "has room for 62"):
            extract("cat " * 63, truncate=False)

    client = InferenceClient(url, api_key=key, provider="hf-inference")
    assert_near(client.sentence_similarity(texts[0], texts), unit(raw) @ unit(raw)[0])
    expect.assertEqual(client.get_endpoint_info()["max_input_length"], 64)
    expect.assertTrue(client.health_check())
    with expect.assertRaisesRegex(HfHubHTTPError, "401"):
        InferenceClient(url, api_key="wrong").feature_extraction("cat")
    embed_with_openai(f"{url}/v1", key, texts, raw)


def embed_with_openai(url: str, key: str, texts: list[str], raw: np.ndarray) -> None:
    # Importing it takes seconds, which the other tasks need not spend.
    import openai

    create = openai.OpenAI(base_url=url, api_key=key).embeddings.create
    # With no format, the client asks for base64 and decodes it.
    options: list[Any] = [{}, {"encoding_format": "float", "user": "a"}, {"dimensions": 4}]
    for given in options:
        reply = create(model="any", input=texts, **given)
        assert_near([it.embedding for it in reply.data], unit(raw[:, : given.get("dimensions")]))
        expect.assertEqual([it.index for it in reply.data], list(range(len(texts))))
    reply = create(model="any", input="the cat")
    expect.assertEqual((reply.model, reply.usage.prompt_tokens), ("own", 4))
    with expect.assertRaisesRegex(openai.BadRequestError, "not this model's"):
        create(model="any", input=[[9, 10]])
    with expect.assertRaises(openai.AuthenticationError):
        openai.OpenAI(base_url=url, api_key="wrong").embeddings.create(model="any", input="cat")


def classify(url: str, key: str, cases: Any) -> None:
    client = InferenceClient(url, api_key=key)
    for case in cases:
        options: Any = {"function_to_apply": "none"} if "--raw-scores" in case["command"] else {}
        for given, expected in zip(case["input"], case["output"], strict=True):
            for top in [] if "text_pair" in given else [None, 2]:
                found = client.text_classification(given["text"], top_k=top, **options)
                labels = expected["labels"][:top]
                expect.assertEqual([it.label for it in found], [it["label"] for it in labels])
                assert_near([it.score for it in found], [it["score"] for it in labels])


def answer(url: str, key: str, cases: Any) -> None:
    given, expected = cases[0]["input"][0], cases[0]["output"][0]
    found: Any = InferenceClient(url, api_key=key).question_answering(**given)
    expect.assertEqual(found.answer, given["context"][expected["start"] : expected["end"]])
    assert_near(found.score, expected["score"])


def main() -> None:
    tasks = {check.__name__: check for check in (embed, classify, answer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("task", choices=tasks)
    parser.add_argument("expected", type=Path)
    args = parser.parse_args()
    tasks[args.task](args.url, os.environ["TRT_API_KEY"], json.loads(args.expected.read_bytes()))


if __name__ == "__main__":
    main()
