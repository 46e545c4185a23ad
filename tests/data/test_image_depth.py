"""Images of more than 8 bits keep their depth, and are scaled by a range that the model stores."""

import base64
import io
import re
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import trainer
from tests.data.helpers import inputs_of, load
from trainer.data import Notes

STRIPES = np.tile([0.0, 1.0], (6, 3))


def write_stripes(folder, convert, suffix="tif", count=10):
    """`convert` takes values from 0 to 1. Returns the files' pixels, in the order in which they are read."""
    random, written = np.random.default_rng(0), []
    for name, stripes in (("across", STRIPES.T), ("down", STRIPES)):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            written.append(convert(0.8 * stripes + 0.2 * random.random(stripes.shape)))
            Image.fromarray(written[-1]).save(folder / name / f"{index}.{suffix}")
    return np.array(written)[..., None]


def write_deep_png(path, pixels):
    """Pillow cannot write 16-bit colour."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, channels = pixels.shape
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + rows) + chunk(b"IEND"))


def with_hot_pixel(values):
    pixels = (values * 100).astype(np.uint16)
    pixels[0, 0] = 65535 if pixels[0, 0] < 2 else pixels[0, 0]
    return pixels


KINDS = {
    "dark 16 bits": (lambda values: (values * 115).astype(np.uint16), (0, 255)),
    "12 bits": (lambda values: (values * 4095).astype(np.uint16), (0, 4095)),
    "thermal 16 bits": (lambda values: (30000 + values * 100).astype(np.uint16), (30000, 30100)),
    "32 bits up to 255": (lambda values: (values * 255).astype(np.int32), (0, 255)),
    "negative": (lambda values: (values * 1400 - 1000).astype(np.int32), (-1000, 400)),
    "kelvin": (lambda values: (280 + values * 23).astype(np.float32), (280, 303)),
    "floats up to 1": (lambda values: values.astype(np.float32), (0, 1)),
    "faint floats": (lambda values: (values * 1e-6).astype(np.float32), (0, 1e-6)),
    "hot pixels": (with_hot_pixel, (0, 255)),
    "no data": (lambda values: np.where(np.eye(6), -9999, values).astype(np.float32), (0, 1)),
    "saturated": (lambda values: np.where(np.eye(6), 65535, values * 100).astype(np.uint16), (0, 255)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_values_are_kept_and_their_range_is_found(tmp_path, kind):
    convert, (black, white) = KINDS[kind]
    written = write_stripes(tmp_path, convert)
    dataset = load("images", {"path": tmp_path})
    assert_array_equal(dataset.train.take("input"), written)
    assert_array_equal(inputs_of(dataset.preprocessing, tmp_path)["input"], written)
    assert_allclose(dataset.preprocessing.pixel_range, (black, white), atol=0.02 * (white - black))


@pytest.mark.parametrize("kind", ["dark 16 bits", "kelvin", "32 bits up to 255", "no data"])
def test_a_draft_tells_them_apart(workspace, kind):
    write_stripes(workspace / "im", KINDS[kind][0])
    trainer.init("im", output="c.yaml")
    run = trainer.train("c.yaml")
    predicted = trainer.load(run.model_path).predict("im").predicted
    assert list(predicted) == ["across"] * 10 + ["down"] * 10


def test_the_range_holds_in_augmentation_prediction_and_export(workspace):
    """The same pictures as bytes and in kelvin train to the same model."""
    onnxruntime = pytest.importorskip("onnxruntime")
    outputs = []
    for name, scale in (("bytes", np.uint8), ("kelvin", lambda levels: np.float32(280 + levels / 8))):
        pixels = write_stripes(workspace / name, lambda values, scale=scale: scale(np.rint(values * 3) * 85))
        data = {"images": {"path": name, "augment": {"flip": True, "shift": 1, "cutout": 2}}}
        config = {"data": data, "layers": ["flatten", "linear"], "training": {"epochs": 2}}
        model = trainer.load(trainer.train(config, backend="reference").model_path, backend="reference")
        outputs.append(model.predict(name).output)
    assert_allclose(outputs[1], outputs[0], atol=1e-5)
    assert "280 to 311.875" in trainer.export(model, "m.onnx").signature.inputs["input"].meaning
    (exported,) = onnxruntime.InferenceSession("m.onnx").run(None, {"input": pixels})
    assert_allclose(exported, outputs[0], atol=1e-5)


def test_the_report_shows_deep_mistakes_as_pictures(workspace):
    write_stripes(workspace / "im", KINDS["kelvin"][0])
    write_stripes(workspace / "swapped", lambda values: KINDS["kelvin"][0](values).T.copy(), count=1)
    config = {"data": {"images": {"path": "im", "test_path": "swapped"}}, "layers": ["flatten", "linear"]}
    run = trainer.train(config, overrides={"optimizer": {"adam": 0.1}}, backend="reference")
    (source, _) = re.findall(r"data:image/png;base64,([^\"]+)", (run.folder / "report.html").read_text())
    darkest, lightest = Image.open(io.BytesIO(base64.b64decode(source))).getextrema()
    assert darkest < 20 and lightest > 235


@pytest.mark.parametrize(("channels", "colours"), [(3, 3), (4, 3), (2, 1)])
def test_sixteen_bit_colour_keeps_its_low_bytes(tmp_path, channels, colours):
    pixels = np.random.default_rng(0).integers(0, 600, (4, 5, channels))
    pixels[..., colours:] = 65535
    for name in ("a/1.png", "b/1.png"):
        write_deep_png(tmp_path / name, pixels)
    assert_array_equal(load("images", {"path": tmp_path}).train.take("input")[0], pixels[..., :colours])


@pytest.fixture
def write_tiff(tmp_path):
    """Writes the one image of each of two classes."""
    tifffile = pytest.importorskip("tifffile")

    def write(pixels, **options):
        for name in "ab":
            (tmp_path / name).mkdir(exist_ok=True)
            tifffile.imwrite(tmp_path / name / "1.tif", pixels, **options)

    return write


def first_image(folder):
    return load("images", {"path": folder}).train.take("input")[0]


LEVELS = np.random.default_rng(0).integers(100, size=(5, 6, 3))


@pytest.mark.parametrize("options", [{}, {"byteorder": ">", "compression": "zlib"}], ids=["plain", "packed"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", ["i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"])
def test_a_tiff_of_any_type_keeps_its_values(tmp_path, write_tiff, dtype, channels, options):
    values = LEVELS[..., :channels]
    pixels = (values * 2**25 if dtype == "u4" else values if dtype == "u2" else values - 50).astype(dtype)
    write_tiff(pixels.squeeze(), photometric="rgb" if channels == 3 else "minisblack", **options)
    assert_array_equal(first_image(tmp_path), pixels)


def test_colour_planes_are_put_together(tmp_path, write_tiff):
    write_tiff(LEVELS.transpose(2, 0, 1).astype(np.uint16), photometric="rgb", planarconfig="separate")
    assert_array_equal(first_image(tmp_path), LEVELS)


def test_float_colour_is_turned_upright_and_laid_over_white(tmp_path, write_tiff):
    alpha = LEVELS[..., :1] % 2
    quarter_turn = (274, "H", 1, 6)
    write_tiff(np.dstack([LEVELS / 100, alpha]), photometric="rgb", extratags=[quarter_turn])
    assert_allclose(first_image(tmp_path), np.rot90(np.where(alpha, LEVELS / 100, 1), -1), atol=1e-6)


def test_a_tiff_of_many_bands_or_with_no_pixels_is_refused(tmp_path, write_tiff):
    write_tiff(np.zeros((4, 4, 7), np.float32), photometric="minisblack", planarconfig="contig")
    with pytest.raises(trainer.DataError, match=r"neither a grey nor an RGB picture.*\(4, 4, 7\)"):
        first_image(tmp_path)
    write_tiff(LEVELS / 100, photometric="rgb")
    (tmp_path / "a/1.tif").write_bytes((tmp_path / "a/1.tif").read_bytes()[:-100])
    with pytest.raises(trainer.DataError, match=r"a/1\.tif is broken"):
        first_image(tmp_path)


def test_a_dark_sixteen_bit_ppm_is_not_rounded_to_black(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.ppm").write_bytes(b"P6 6 5 65535\n" + LEVELS.astype(">u2").tobytes())
    assert_array_equal(first_image(tmp_path), LEVELS)


@pytest.mark.parametrize("blank", [np.nan, np.finfo(np.float32).min])
def test_a_pixel_with_no_value_is_black(tmp_path, blank):
    write_stripes(tmp_path, lambda values: np.where(np.eye(6), blank, 280 + values).astype(np.float32))
    dataset = load("images", {"path": tmp_path})
    assert dataset.preprocessing.pixel_range == pytest.approx((280, 281), abs=0.03)
    assert_allclose(dataset.train.take("input")[:, 0, 0], dataset.preprocessing.pixel_range[0])


@pytest.mark.parametrize(
    ("dtype", "white"), [(np.int32, 255), (np.uint16, 65535), (np.uint16, 4095), ("f4", 1)]
)
def test_a_model_of_bytes_sees_a_deep_copy_as_the_original(tmp_path, dtype, white):
    written = write_stripes(tmp_path / "im", lambda values: (values * 255).astype(np.uint8), "png", count=1)
    Image.fromarray((written[0, ..., 0] * (white / 255)).astype(dtype)).save(tmp_path / "deep.tif")
    preprocessing = load("images", {"path": tmp_path / "im"}).preprocessing
    assert_array_equal(inputs_of(preprocessing, tmp_path / "deep.tif")["input"][0], written[0])


def test_a_model_of_deep_images_spreads_bytes_over_its_range_and_says_so(tmp_path):
    write_stripes(tmp_path / "im", KINDS["12 bits"][0])
    Image.fromarray((STRIPES * 255).astype(np.uint8)).save(tmp_path / "plain.png")
    notes, preprocessing = Notes(), load("images", {"path": tmp_path / "im"}).preprocessing
    assert_allclose(
        inputs_of(preprocessing, tmp_path / "plain.png", notes)["input"][0, ..., 0], STRIPES * 4095
    )
    assert list(notes) == ["Images whose depth or range is not that of the training images (0 to 4095): 1."]
