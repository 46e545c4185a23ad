import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.layers.test_encodings import run
from trainer import graph
from trainer.config import make_spec
from trainer.errors import ConfigError
from trainer.layers.augmentation import augment

IMAGE = np.arange(1, 31, dtype=np.uint8).reshape(5, 6, 1)


def augmented(step=0, **options):
    data = make_spec("data.DataConfig", {"images": {"path": "unused", "augment": options}})
    batch = np.tile(IMAGE, (200, 1, 1, 1))

    def build(raw):
        changed = augment(raw, data, graph.random_key(step))
        return [changed["input"].cast("float"), changed["targets"]]

    return run({"input": batch, "targets": batch.astype(np.int32)}, build)


def test_flip_and_shift_give_every_placement_and_move_a_mask_along():
    images, masks = augmented(flip=True, shift=1)
    padded = [np.pad(image, ((1, 1), (1, 1), (0, 0))) for image in (IMAGE, IMAGE[:, ::-1])]
    expected = {
        image[top : top + 5, left : left + 6].tobytes()
        for image in padded
        for top in range(3)
        for left in range(3)
    }
    assert {image.astype(np.uint8).tobytes() for image in images} == expected
    assert_array_equal(masks[images > 0], images[images > 0])


def test_brightness_and_cutout():
    gains = augmented(brightness=0.2)[0] / IMAGE
    assert_allclose(gains.std(axis=(1, 2, 3)), 0, atol=1e-6)
    assert 0.8 <= gains.min() < 0.82 and 1.18 < gains.max() <= 1.2
    assert set((augmented(cutout=3)[0] == 0).sum(axis=(1, 2, 3))) == {4, 6, 9}


def test_augmentation_depends_only_on_its_key():
    assert_array_equal(augmented(1, shift=2)[0], augmented(1, shift=2)[0])
    assert (augmented(1, shift=2)[0] != augmented(2, shift=2)[0]).any()
    assert_array_equal(augmented()[0][0], IMAGE)


def with_target(images, targets, **options):
    data = make_spec("data.DataConfig", {"images": {"path": "unused", "augment": options}})

    def build(raw):
        changed = augment(raw, data, graph.random_key(0))
        return [changed["input"].cast("float"), changed["targets"].cast("float")]

    return run({"input": images, "targets": targets}, build)


def enlarged(images, down, across):
    return images.repeat(down, axis=1).repeat(across, axis=2)


@pytest.mark.parametrize(
    ("of_input", "of_target", "dtype"),
    [
        ((1, 1), (2, 2), "uint8"),
        ((2, 2), (1, 1), "int32"),
        ((2, 2), (3, 3), "float32"),
        ((1, 2), (3, 1), "uint8"),
    ],
)
def test_an_image_target_moves_with_its_input_at_any_scale(of_input, of_target, dtype):
    batch = np.tile(IMAGE, (100, 1, 1, 1))
    target = enlarged(batch, *of_target).astype(dtype)
    images, targets = with_target(
        enlarged(batch, *of_input), target[..., 0] if dtype == "int32" else target, flip=True, shift=2
    )
    coarse = images[:, :: of_input[0], :: of_input[1]]
    assert len(np.unique(coarse, axis=0)) >= 18
    assert_array_equal(targets.reshape(target.shape), enlarged(coarse, *of_target))


def test_a_shift_that_the_target_cannot_follow_is_refused():
    images = np.ones((2, 12, 12, 1), np.uint8)
    with pytest.raises(ConfigError, match="at least 4"):
        with_target(images, images[:, :3, :3], shift=3)
    with_target(images, images[:, :3, :3], shift=4)


@pytest.mark.parametrize("shape", [(4,), (2, 2), (17, 2), (3, 4), (10, 5)])
def test_coordinates_are_not_mirrored_as_pixels(shape):
    points = np.random.default_rng(0).random((20, *shape), np.float32)
    assert_array_equal(with_target(np.ones((20, 8, 8, 1), np.uint8), points, flip=True)[1], points)
