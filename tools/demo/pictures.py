"""Writes the bundled picture and the test scenes, with YOLO label files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scenes import Scene, render

JPEG_QUALITY = 90


@dataclass(frozen=True)
class Picture:
    """A held-out scene of at most `shapes` shapes. Diameters are fractions of its longer side."""

    file: str
    size: tuple[int, int]
    shapes: int
    seed: int
    diameters: tuple[float, float] = (0.1, 0.35)


DEMO = Picture("shapes.jpg", (960, 640), shapes=7, seed=113, diameters=(0.14, 0.28))
TEST_SCENES = (
    Picture("landscape.jpg", (640, 480), shapes=6, seed=1),
    Picture("portrait.jpg", (480, 800), shapes=5, seed=2),
    Picture("hd.jpg", (1280, 720), shapes=9, seed=3),
    Picture("odd.jpg", (517, 389), shapes=5, seed=4),
    Picture("wide.jpg", (1001, 333), shapes=4, seed=5),
    Picture("native.png", (320, 320), shapes=6, seed=6),
    Picture("small.png", (211, 157), shapes=3, seed=7),
    Picture("empty.jpg", (400, 300), shapes=0, seed=8),
)


def draw(picture: Picture) -> Scene:
    smallest, largest = (fraction * max(picture.size) for fraction in picture.diameters)
    rng = np.random.default_rng(picture.seed)
    return render(rng, picture.size, picture.shapes, (smallest, largest))


def label_text(scene: Scene) -> str:
    """One `class cx cy w h` line per shape, normalised."""
    lines = []
    for kind, x1, y1, x2, y2 in scene.labels:
        box = np.array([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]) / (scene.image.size * 2)
        lines.append(f"{kind:.0f} {' '.join(f'{value:.6f}' for value in box)}\n")
    return "".join(lines)


def write(picture: Picture, images: Path, labels: Path) -> None:
    """Saves the picture and, unless it has no shapes, its label file."""
    images.mkdir(parents=True, exist_ok=True)
    labels.mkdir(parents=True, exist_ok=True)
    scene = draw(picture)
    scene.image.save(images / picture.file, quality=JPEG_QUALITY, subsampling=0, optimize=True)
    if len(scene.labels):
        (labels / picture.file).with_suffix(".txt").write_text(label_text(scene))
