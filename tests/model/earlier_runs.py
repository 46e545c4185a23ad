"""The data and configs of the runs in format-N-runs, which were saved after two of four epochs.

"That release" is the one that wrote format 1. The data comes from whole-number arithmetic, so that no
library's random stream can change it.
"""

from pathlib import Path

import numpy as np
from PIL import Image

from tests.samples import arrays_config, write_table

SECTIONS = {
    "split": {"validation": 0.25, "test": 0},
    "optimizer": {"adam": 0.02},
    "training": {"epochs": 4, "batch_size": 8, "average_epochs": 2},
}
CONVOLUTION = [{"convolution": {"channels": 2, "padding": "same", "bias": False}}, "batch_norm", "tanh"]


def scattered(*shape):
    """Whole numbers below 251."""
    return (np.arange(np.prod(shape)) ** 3 * 7919 % 10007 % 251).reshape(shape)


def table():
    """A positive target, whose `log` that release ignored."""
    x, z = scattered(2, 24)
    write_table("d.csv", {"x": x, "z": z, "price": x**3 // 1000 + 1})
    options = {"path": "d.csv", "target": "price", "features": {"columns": {"price": "log"}}}
    return {"data": {"table": options}, "layers": [{"linear": 4}, "tanh", "linear"], **SECTIONS}, "d.csv"


def series():
    write_table("d.csv", {"t": range(30), "y": scattered(30) ** 2 // 100})
    options = {"path": "d.csv", "time": "t", "target": "y", "window": 3, "horizon": 2}
    return {"data": {"series": options}, "layers": ["flatten", "linear"], **SECTIONS}, "d.csv"


def arrays():
    """Float image targets behind a skip connection, which that release standardized."""
    images = (scattered(12, 3, 3, 2) / 256).astype(np.float32)
    layers = [{"residual": {"layers": CONVOLUTION}}]
    return arrays_config(Path.cwd(), images, images[:, ::-1], layers=layers, **SECTIONS), "inputs.npy"


def images():
    """Mostly 12-bit and float files, which that release brought to 8 bits by their type's full scale."""
    for index, pixels in enumerate(scattered(12, 4, 4)):
        kinds = (pixels.astype(np.uint8), (pixels * 16).astype(np.uint16), (pixels / 200).astype(np.float32))
        Path(f"im/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(kinds[index % 3]).save(f"im/{index % 2}/{index}.tif")
    options = {"path": "im", "augment": {"flip": True, "shift": 1, "brightness": 0.1, "cutout": 2}}
    return {"data": {"images": options}, "layers": [*CONVOLUTION, "flatten", "linear"], **SECTIONS}, "im"


def masks():
    """Dark byte images as targets, which that release took for values."""
    pixels = scattered(12, 3, 3).astype(np.uint8)
    return arrays_config(Path.cwd(), pixels, pixels // 8, layers=["linear"], **SECTIONS), "inputs.npy"


def shifted(step=1):
    """An image target, whose edge that release repeated where a shift uncovered it."""
    pixels = scattered(12, 4, 4).astype(np.uint8)
    layers = [{"average_pool": step}, "linear"]
    config = arrays_config(Path.cwd(), pixels, pixels[:, ::step, ::step], layers=layers, **SECTIONS)
    config["data"]["arrays"]["augment"] = {"flip": True, "shift": 1}
    return config, "inputs.npy"


def halved():
    """A target that that release left in place, with a shift that a new run is refused."""
    return shifted(2)


def notations():
    """Units, two-digit years and copies, for which format 1 had no room."""
    x, z = scattered(2, 16).repeat(2, axis=1)
    columns = {"mass": [f"{each} kg" for each in x], "born": [f"25/03/{60 + each % 15}" for each in z]}
    write_table("d.csv", columns | {"case": np.where(x > 180, "fraud", "legit")})
    return {"data": {"table": {"path": "d.csv", "target": "case"}}, "layers": ["linear"], **SECTIONS}, "d.csv"


def totals(label="All", factor=1):
    """A last row of sums, on which that release trained."""
    x, y = scattered(2, 24)
    columns = {"shop": [*"abcd" * 6, label], "x": [*x, x.sum() // factor], "y": [*y, y.sum() // factor]}
    write_table("d.csv", columns)
    return {"data": {"table": {"path": "d.csv", "target": "y"}}, "layers": ["linear"], **SECTIONS}, {
        "shop": ["a"],
        "x": [7],
    }


def named_total():
    """A record called Total, which that release left out."""
    return totals("Total", 24)


RUNS = {
    1: [table, series, arrays, images, masks, shifted, halved, totals, named_total],
    2: [table, series, images, shifted, notations],
}
