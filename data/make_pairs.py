"""Writes shapes/ and photos/ beside this file. The photos need `pip install scikit-image`."""

from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

HERE = Path(__file__).parent
PHOTOS = {"train": ("astronaut", "brick", "camera", "coins", "gravel"), "test": ("chelsea", "coffee")}


def save(image: Image.Image, path: str) -> None:
    (HERE / path).parent.mkdir(parents=True, exist_ok=True)
    image.save(HERE / path, optimize=True)


def make_shapes() -> None:
    """Discs and squares share their colours, so only the outline tells a pixel's class."""
    random = np.random.default_rng(0)
    for index in range(20):
        image = Image.new("RGB", (96, 96), tuple(random.integers(0, 80, 3).tolist()))
        mask = Image.new("RGB", image.size)
        for _ in range(14):
            x, y, radius = random.integers((0, 0, 5), (96, 96, 10)).tolist()
            colour, is_disc = tuple(random.integers(90, 256, 3).tolist()), random.random() < 0.5
            for canvas, fill in ((image, colour), (mask, "#ff8000" if is_disc else "#0080ff")):
                draw = ImageDraw.Draw(canvas)
                (draw.ellipse if is_disc else draw.rectangle)(
                    (x - radius, y - radius, x + radius, y + radius), fill
                )
        save(image, f"shapes/images/{index:02}.jpg")
        save(mask, f"shapes/masks/{index:02}_mask.png")


def make_photos() -> None:
    for split, names in PHOTOS.items():
        for name in names:
            with Image.open(str(files("skimage") / "data" / f"{name}.png")) as photo:
                large = ImageOps.fit(photo.convert("L"), (192, 192), Image.Resampling.LANCZOS)
            save(large, f"photos/{split}/hr/{name}.png")
            save(large.resize((96, 96), Image.Resampling.BICUBIC), f"photos/{split}/lr/{name}.png")


if __name__ == "__main__":
    make_shapes()
    make_photos()
