"""Renders scenes of flat shapes, with boxes taken from the geometry that was drawn."""

import colorsys
import io
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

NAMES = ("circle", "square", "triangle", "star")
SUPERSAMPLE = 4
MIN_CONTRAST = 70  # RGB distance between a shape and the background under it
PLACEMENT_TRIES = 20


@dataclass(frozen=True)
class Scene:
    """An RGB picture and one `class, x1, y1, x2, y2` row per shape, in its pixels."""

    image: Image.Image
    labels: np.ndarray


def render(
    rng: np.random.Generator, size: tuple[int, int], count: int, diameters: tuple[float, float]
) -> Scene:
    """Draws up to `count` whole shapes whose boxes do not overlap, largest first."""
    image = _background(rng, size)
    labels: list[tuple[float, ...]] = []
    low, high = np.log(diameters)
    for diameter in np.sort(np.exp(rng.uniform(low, high, count)))[::-1]:
        kind = int(rng.integers(len(NAMES)))
        outline = _outline(NAMES[kind], rng.uniform(0, math.tau)) * diameter / 2
        outline -= outline.min(0)
        corner = _free_corner(rng, size, outline.max(0), labels)
        if corner is not None:
            outline += corner
            _fill(rng, image, outline)
            labels.append((kind, *outline.min(0), *outline.max(0)))
    return Scene(image, np.array(labels, np.float32).reshape(-1, 5))


def photograph(rng: np.random.Generator, scene: Scene) -> Scene:
    """Adds JPEG artefacts to most scenes, so that the network tolerates them."""
    if rng.random() < 0.3:
        return scene
    encoded = io.BytesIO()
    scene.image.save(encoded, "JPEG", quality=int(rng.integers(50, 96)))
    return Scene(Image.open(encoded).convert("RGB"), scene.labels)


def _outline(name: str, rotation: float) -> np.ndarray:
    """The vertices of a shape inscribed in the unit circle."""
    radii = {
        "circle": [1.0] * 180,
        "square": [1.0] * 4,
        "triangle": [1.0] * 3,
        "star": [1.0, 0.45] * 5,
    }[name]
    angles = rotation + np.linspace(0, math.tau, len(radii), endpoint=False)
    return np.stack([np.cos(angles) * radii, np.sin(angles) * radii], axis=1)


def _free_corner(
    rng: np.random.Generator,
    size: tuple[int, int],
    extent: np.ndarray,
    labels: list[tuple[float, ...]],
) -> np.ndarray | None:
    """A top-left corner at which a box of `extent` fits, if one turns up."""
    room = np.array(size) - extent
    if (room <= 0).any():
        return None
    taken = np.array(labels).reshape(-1, 5)[:, 1:]
    for _ in range(PLACEMENT_TRIES):
        corner = rng.uniform(0, room)
        if not ((corner < taken[:, 2:]) & (corner + extent > taken[:, :2])).all(1).any():
            return corner
    return None


def _colour(
    rng: np.random.Generator, saturation: tuple[float, float], value: tuple[float, float]
) -> np.ndarray:
    hsv = rng.random(), rng.uniform(*saturation), rng.uniform(*value)
    return np.array(colorsys.hsv_to_rgb(*hsv)) * 255


def _background(rng: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    """A smooth wash of muted colours, either light or dark."""
    value = (0.7, 1.0) if rng.random() < 0.6 else (0.1, 0.55)
    rows, columns = rng.integers(1, 5, 2)
    knots = np.array([_colour(rng, (0.0, 0.35), value) for _ in range(rows * columns)])
    coarse = Image.fromarray(knots.reshape(rows, columns, 3).astype(np.uint8))
    return coarse.resize(size, Image.Resampling.BICUBIC)


def _fill(rng: np.random.Generator, image: Image.Image, outline: np.ndarray) -> None:
    """Paints an antialiased polygon in a colour that stands out from what is under it."""
    left, top = (int(v) for v in np.floor(outline.min(0)))
    right, bottom = (int(v) for v in np.ceil(outline.max(0)))
    box = left, top, right, bottom
    mask = Image.new("L", ((right - left) * SUPERSAMPLE, (bottom - top) * SUPERSAMPLE))
    ImageDraw.Draw(mask).polygon(((outline - (left, top)) * SUPERSAMPLE).ravel().tolist(), 255)
    under = np.asarray(image.resize((3, 3), Image.Resampling.NEAREST, box))
    while True:
        colour = _colour(rng, (0.3, 0.95), (0.45, 1.0))
        if np.linalg.norm(under - colour, axis=-1).min() >= MIN_CONTRAST:
            break
    image.paste(tuple(int(v) for v in colour), box, mask.reduce(SUPERSAMPLE))
