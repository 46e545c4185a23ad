import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.data.helpers import inputs_of, load
from trainer.datasets import read_batches, read_labelled
from trainer.errors import ConfigError, DataError
from trainer.features import features_of

# Dark on the left and light on the right.
PATTERN = np.repeat(np.repeat(np.array([[40, 200]], np.uint8), 8, axis=0), 8, axis=1)


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.fromarray(PATTERN)).save(path, **options)
    return path


@pytest.fixture
def folder(tmp_path):
    for name in ("cat/1.png", "cat/nested/2.png", "dog/1.png", "eel/1.png"):
        save(tmp_path / "train" / name)
    return tmp_path / "train"


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "avif", "tiff", "bmp", "gif", "ppm"])
def test_each_documented_format_is_read(folder, suffix):
    save(folder / f"eel/2.{suffix}", Image.fromarray(PATTERN).convert("RGB"), quality=100)
    pixels = load("images", {"path": folder, "channels": 1}).train.take("input")
    # Three of the formats are lossy.
    np.testing.assert_allclose(pixels[..., 0], [PATTERN] * 5, atol=3)


@pytest.mark.parametrize("channels", [1, 3])
def test_all_kinds_convert_alike_in_training_and_prediction(folder, channels):
    grey = Image.fromarray(PATTERN)
    exif = Image.Exif()
    exif[0x0112] = 6
    save(folder / "eel/large.png", grey.resize((64, 64), Image.Resampling.NEAREST))
    save(folder / "eel/rgba.png", grey.convert("RGBA"))
    save(folder / "eel/palette.gif", grey.convert("P"))
    save(folder / "eel/deep.png", Image.fromarray(PATTERN.astype(np.uint16) * 257))
    save(folder / "eel/turned.JPG", grey.convert("RGB").rotate(90, expand=True), exif=exif, quality=100)
    save(folder / "eel/print.tiff", grey.convert("CMYK"))
    dataset = load("images", {"path": folder, "size": [8, 16], "channels": channels})
    pixels = dataset.train.take("input")
    assert pixels.shape == (10, 8, 16, channels)
    # JPEG is lossy, and resizing blurs the edge in the middle.
    np.testing.assert_allclose(pixels[:, :, :7], 40, atol=1)
    np.testing.assert_allclose(pixels[:, :, 9:], 200, atol=1)
    np.testing.assert_array_equal(inputs_of(dataset.preprocessing, folder)["input"], pixels)


def test_size_and_channels_follow_the_images(folder):
    assert features_of(load("images", {"path": folder}).preprocessing).shape == (8, 16, 1)
    save(folder / "eel/red.png", Image.new("RGBA", (3, 3), (255, 0, 0, 255)))
    save(folder / "eel/see-through.png", Image.new("RGBA", (3, 3), (0, 0, 0, 0)))
    pixels = load("images", {"path": folder}).train.take("input")
    assert pixels[-2:, 0, 0].tolist() == [[255, 0, 0], [255, 255, 255]]


def test_hidden_and_stray_files_are_ignored(folder):
    save(folder / ".thumbnails/1.png")
    (folder / "cat/._1.png").write_text("metadata")
    (folder / "cat/notes.txt").write_text("notes")
    (folder / "dog/again").symlink_to(folder)
    dataset = load("images", {"path": folder})
    assert dataset.preprocessing.target.classes == ("cat", "dog", "eel")
    assert list(dataset.train.targets()) == [0, 0, 1, 2]


@pytest.mark.parametrize("length", [0, 20, 50])
def test_a_broken_image_is_named(folder, length):
    (folder / "dog/bad.png").write_bytes((folder / "dog/1.png").read_bytes()[:length])
    with pytest.raises(DataError, match=r"bad.png is broken"):
        load("images", {"path": folder})


@pytest.mark.parametrize("side", [12_000, 1_000_000])
def test_an_absurd_pixel_count_is_refused_before_decoding(folder, side):
    content = (folder / "dog/1.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    (folder / "dog/huge.png").write_bytes(
        content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    )
    with pytest.raises(DataError, match=r"huge.png has more than 120,000,000 pixels"):
        load("images", {"path": folder})


def test_test_classes_match_by_name(folder, tmp_path):
    save(tmp_path / "test/eel/1.png")
    dataset = load("images", {"path": folder, "test_path": tmp_path / "test"})
    assert list(dataset.test.targets()) == [2]
    with pytest.raises(ConfigError, match="holds splits, not classes"):
        load("images", {"path": tmp_path})
    save(tmp_path / "test/fox/1.png")
    with pytest.raises(DataError, match="does not know: 'fox'"):
        read_labelled(dataset.preprocessing, tmp_path / "test")


def test_predictions_are_labelled_with_their_files(folder):
    files = [folder / "eel/1.png", folder / "cat/1.png"]
    (batch,) = read_batches(load("images", {"path": folder}).preprocessing, files)
    assert list(batch.passthrough["file"]) == [str(file) for file in files]


def test_a_file_name_that_is_not_utf8_is_shown_with_escapes(folder):
    save(folder / os.fsdecode(b"caf\xe9/cr\xe8me.png"))
    preprocessing = load("images", {"path": folder}).preprocessing
    assert "caf\\xe9" in preprocessing.target.classes
    assert read_labelled(preprocessing, folder).passthrough["file"][0].endswith("caf\\xe9/cr\\xe8me.png")


def test_a_phone_photo_that_cannot_be_read_is_not_passed_over(folder):
    (folder / "cat/IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(DataError, match=r"IMG_1\.HEIC is a HEIF image"):
        load("images", {"path": folder})
