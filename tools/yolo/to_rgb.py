"""Saves each PNG file of a folder as Pillow reads it, in 8-bit RGB, for the tests.

to_rgb.py FOLDER OUT
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image


def main() -> None:
    folder, out = map(Path, sys.argv[1:])
    for path in folder.glob("*.png"):
        image: Image.Image = Image.open(path)
        # Pillow would clip 16-bit grey, where OpenCV scales it.
        if image.mode == "I;16":
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        pixels = np.asarray(image.convert("RGBA"))[..., :3]
        Image.fromarray(pixels).save(out / f"{path.name}.png")


if __name__ == "__main__":
    main()
