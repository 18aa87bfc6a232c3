"""Finds the objects in a folder or a bucket of pictures on a Ray cluster, and writes Parquet.

python detect_to_parquet.py s3://bucket/photos s3://bucket/found --weights yolov5n --actors 8
"""

import argparse

import ray
import trt_rs.ray

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pictures")
parser.add_argument("output")
parser.add_argument("--weights", help="a model that every machine has, or an official name")
parser.add_argument("--actors", type=int, default=1)
parser.add_argument("--device", help="cpu, for a cluster with no GPUs")
args = parser.parse_args()

# With lazy=True only the actors open the model, so this machine needs no GPU.
batch = 1 if args.device == "cpu" else 32
detector = trt_rs.Detector(args.weights, batch=batch, device=args.device, lazy=True)
pictures = ray.data.read_binary_files(args.pictures, include_paths=True)
trt_rs.ray.detect(pictures, detector, actors=args.actors).write_parquet(args.output)
