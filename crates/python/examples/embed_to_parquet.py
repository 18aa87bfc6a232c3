"""Gives each line of some text files a vector on a Ray cluster, and writes Parquet.

python embed_to_parquet.py s3://bucket/notes s3://bucket/vectors --actors 8
"""

import argparse

import ray
import trt_rs.ray

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("texts")
parser.add_argument("output")
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--actors", type=int, default=1)
parser.add_argument("--device", help="cpu, for a cluster with no GPUs")
args = parser.parse_args()

# With lazy=True only the actors open the model, so this machine needs no GPU.
embedder = trt_rs.Embedder(args.model, device=args.device, lazy=True)
# This encoding drops a byte order mark.
lines = ray.data.read_text(args.texts, encoding="utf-8-sig", include_paths=True)
trt_rs.ray.embed(lines, embedder, actors=args.actors).write_parquet(args.output)
