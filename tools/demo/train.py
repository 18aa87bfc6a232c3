"""Trains the network on rendered scenes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from letterbox import letterbox
from loss import detection_loss
from network import INPUT_SIDE, Network
from scenes import photograph, render

SEED = 0
PEAK_LEARNING_RATE = 6e-3


@dataclass(frozen=True)
class Phase:
    """A run of steps on a pool of scenes that are letterboxed to one size."""

    side: int
    max_shapes: int
    max_diameter: int
    pool: int
    batch: int
    steps: int


# Small scenes are cheap; the full-size ones then fit the pooling and normalisation to the input.
PHASES = (
    Phase(side=160, max_shapes=8, max_diameter=130, pool=8000, batch=16, steps=7000),
    Phase(side=INPUT_SIDE, max_shapes=16, max_diameter=200, pool=3000, batch=6, steps=2000),
)


def sample(rng: np.random.Generator, phase: Phase) -> tuple[Tensor, Tensor]:
    """A scene of random resolution and aspect ratio, letterboxed, and its labels."""
    scale = rng.uniform(0.5, 2.2)
    width = round(phase.side * scale)
    height = round(width * min(1.0, rng.uniform(0.4, 1.3)))
    count = int(rng.integers(phase.max_shapes + 1))
    scene = render(rng, (width, height), count, (18 * scale, phase.max_diameter * scale))
    return letterbox(photograph(rng, scene), phase.side)


def augment(rng: np.random.Generator, pixels: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Shuffles the colour channels and applies a random symmetry of the square."""
    pixels = pixels[rng.permutation(3).tolist()]
    for axis, edges in ((2, [1, 3]), (1, [2, 4])):
        if rng.random() < 0.5:
            pixels, labels = pixels.flip(axis), labels.clone()
            labels[:, edges] = pixels.shape[axis] - labels[:, edges[::-1]]
    if rng.random() < 0.5:
        pixels, labels = pixels.transpose(1, 2), labels[:, [0, 2, 1, 4, 3]]
    return pixels, labels


def batches(rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
    """The images and `image, class, x1, y1, x2, y2` targets of every step."""
    for phase in PHASES:
        pool = [sample(rng, phase) for _ in range(phase.pool)]
        for _ in range(phase.steps):
            picks = rng.integers(phase.pool, size=phase.batch)
            pixels, labels = zip(*(augment(rng, *pool[pick]) for pick in picks), strict=True)
            images = torch.stack(pixels).contiguous(memory_format=torch.channels_last) / 255
            targets = [torch.cat([torch.full((len(x), 1), i), x], 1) for i, x in enumerate(labels)]
            yield images, torch.cat(targets)


def train() -> Network:
    """A network trained from scratch, in evaluation mode."""
    torch.manual_seed(SEED)
    torch.set_num_threads(1)  # more gain little at this size, and would change the rounding
    torch.set_flush_denormal(True)
    network = Network().to(memory_format=torch.channels_last)
    steps = sum(phase.steps for phase in PHASES)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, PEAK_LEARNING_RATE, total_steps=steps, pct_start=0.05
    )
    losses = []
    for step, (images, targets) in enumerate(batches(np.random.default_rng(SEED)), 1):
        loss = detection_loss(network(images), targets)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
        if step % 250 == 0:
            print(f"step {step}/{steps}: loss {np.mean(losses[-250:]):.3f}", flush=True)
    return network.eval()
