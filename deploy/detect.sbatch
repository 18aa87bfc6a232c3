#!/bin/sh
# Splits `yolo-infer detect` over a job array, a GPU to each task. It takes detect's own flags:
#
#   sbatch --array=0-7 detect.sbatch --weights yolov5s.onnx --source /data/photos --save-txt --name photos
#
# A task that is requeued goes on where it stopped, and so does the same command, given again.
#SBATCH --job-name=yolo-infer
#SBATCH --array=0-3
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --open-mode=append

# With --device 0 a node whose GPU does not work fails, and does not crawl along on its CPU.
exec yolo-infer detect --shard auto --resume --device 0 "$@"
