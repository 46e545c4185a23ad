import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.features.test_encodings import GRAPH_TYPES, run
from tests.layers.trials import exact_backend
from tests.rounding import assert_agrees
from tests.samples import arrays_config
from trainer import Observer, graph
from trainer.config import make_spec
from trainer.config.loader import read_config
from trainer.errors import ConfigError
from trainer.layers.augmentation import augment
from trainer.training.plan import make_plan

pytest_plugins = ["tests.backends_under_test"]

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


def ramps(height, width, rows=60):
    """Images whose channels hold each pixel's distance down and across from the centre, and a one."""
    places = np.moveaxis(np.indices((height, width)), 0, -1) + 0.5 - np.array([height, width]) / 2
    return np.tile(np.dstack([places, np.ones((height, width))]).astype(np.float32), (rows, 1, 1, 1))


def warped(backend, targets=None, **options):
    data = make_spec("data.DataConfig", {"images": {"path": "unused", "augment": options}})
    arrays = {"input": ramps(12, 20)} | ({} if targets is None else {"targets": targets})
    raw = {
        name: graph.placeholder(name, (graph.BATCH, *array.shape[1:]), GRAPH_TYPES[array.dtype.name])
        for name, array in arrays.items()
    }
    outputs = [each.cast("float") for each in augment(raw, data, graph.random_key(0)).values()]
    program = backend.compile(graph.Computation(list(raw.values()), outputs), 60)
    return dict(zip(arrays, program.run(*arrays.values(), rows=60), strict=True))


def fitted_maps(images):
    """For each changed image of `ramps`, the matrix and the offset that give the middle of it."""
    height, width = images.shape[1:3]
    middle = np.s_[height // 2 - 2 : height // 2 + 2, width // 2 - 2 : width // 2 + 2]
    source = ramps(height, width)[0][middle].reshape(-1, 3)
    maps = np.array([np.linalg.lstsq(source, image[middle].reshape(-1, 3)[:, :2])[0].T for image in images])
    return maps[..., :2], maps[..., 2]


def test_rotation_turns_about_the_centre_without_stretching():
    matrices, offsets = fitted_maps(warped(exact_backend(), rotation=30)["input"])
    assert_allclose(matrices @ matrices.mT, np.tile(np.eye(2), (60, 1, 1)), atol=1e-9)
    assert_allclose(offsets, 0, atol=1e-9)
    degrees = np.degrees(np.arctan2(matrices[:, 0, 1], matrices[:, 0, 0]))
    assert -30.001 < degrees.min() < -25 and 25 < degrees.max() < 30.001


def test_a_crop_keeps_the_proportions_and_stays_within_the_image():
    images = warped(exact_backend(), crop=0.4)["input"]
    matrices, offsets = fitted_maps(images)
    kept = matrices[:, 0, 0]
    assert_allclose(matrices, kept[:, None, None] * np.eye(2), atol=1e-9)
    assert 0.6 <= kept.min() < 0.65 and 0.95 < kept.max() <= 1
    of_room = offsets / ((1 - kept[:, None]) * [6, 10])
    assert (of_room.min(0) < -0.8).all() and (of_room.max(0) > 0.8).all() and abs(of_room).max() < 1.001
    assert_allclose(images[..., 2], 1, rtol=1e-9)


@pytest.mark.parametrize(("scale", "dtype"), [(1, "int32"), (3, "int32"), (1, "uint8"), (2, "float32")])
def test_a_crop_and_rotation_resample_a_target_as_pytorch_does(scale, dtype):
    torch = pytest.importorskip("torch")
    height, width = 12 * scale, 20 * scale
    targets = np.random.default_rng(0).integers(1, 200, (60, height, width, 1)).astype(dtype)
    images, actual = warped(exact_backend(), targets, crop=0.3, rotation=180, flip=True).values()
    matrices, offsets = fitted_maps(images)
    places = ramps(height, width)[..., :2] / scale @ matrices.mT[:, None] + offsets[:, None, None]
    grid = places / [6, 10]
    expected = torch.nn.functional.grid_sample(
        torch.tensor(targets, dtype=torch.float64).movedim(-1, 1),
        torch.tensor(grid).flip(-1),
        "nearest" if dtype == "int32" else "bilinear",
        "border",
        align_corners=False,
    )
    expected = np.where(abs(grid).max(-1) <= 1, expected[:, 0], 0)
    assert (expected == 0).any()
    assert_allclose(actual[..., 0], expected, atol=1e-8)


def test_a_crop_and_rotation_match_the_reference(compiled_backend):
    masks = np.random.default_rng(0).integers(1, 9, (60, 6, 10), np.int32)
    changed = functools.partial(warped, targets=masks, crop=0.3, rotation=40, shift=2)
    assert_agrees(changed(compiled_backend), changed)


def test_other_changes_draw_the_same_with_a_crop_and_rotation():
    options = {"flip": True, "shift": 2, "brightness": 0.2, "cutout": 2}
    plain, barely = augmented(**options), augmented(**options, crop=1e-9, rotation=1e-9)
    assert_allclose(barely[0], plain[0], atol=1e-4)
    assert_array_equal(barely[1], plain[1])


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_a_loaded_mask_keeps_whole_labels_under_rotation(workspace, loss):
    random = np.random.default_rng(0)
    images, masks = random.random((20, 8, 8, 3), np.float32), random.integers(2, size=(20, 8, 8))
    layers = ["linear"] if loss == "cross_entropy" else ["linear", "sigmoid"]
    config = arrays_config(
        workspace, images, masks if loss == "cross_entropy" else masks[..., None], layers=layers, loss=loss
    )
    config["data"]["arrays"]["augment"] = {"rotation": 30}
    data = make_spec("data.DataConfig", config["data"])
    examples = make_plan(read_config(config), Observer()).dataset.train

    def build(raw):
        return [augment(raw, data, graph.random_key(0), examples.preprocessing)["targets"].cast("float")]

    (changed,) = run(examples.arrays, build)
    assert_array_equal(np.unique(changed), np.unique(examples.arrays["targets"]))
    assert (changed != examples.arrays["targets"]).any()


def planned(folder, targets, layers, loss, **options):
    """The training examples of 8 by 8 images, what `augment` makes of them, and its warnings."""
    config = arrays_config(
        folder, np.ones((len(targets), 8, 8, 1), np.uint8), targets, layers=layers, loss=loss
    )
    config["data"]["arrays"]["augment"] = options
    config["split"] = {"group_duplicates": False}
    observer, said = Observer(), []
    observer.warn = said.append
    plan = make_plan(read_config(config), observer)
    examples = plan.dataset.train

    def build(raw):
        changed = augment(raw, plan.config.data, graph.random_key(0), examples.preprocessing)
        return [changed["input"].cast("float"), changed["targets"].cast("float")]

    return examples, run(examples.arrays, build), [each for each in said if "augment" in each]


@pytest.mark.parametrize("options", [{"rotation": 45}, {"shift": 3}])
def test_a_one_hot_mask_is_the_first_class_where_the_image_is_uncovered(workspace, options):
    masks = np.tile(np.float32([0, 0, 1]), (20, 8, 8, 1))
    _, (images, changed), _ = planned(workspace, masks, ["linear"], "cross_entropy", **options)
    assert (images == 0).any()
    assert_array_equal(changed, np.where(images > 0, [0, 0, 1], [1, 0, 0]))


def test_a_sequence_of_one_hot_labels_is_not_moved_as_pixels(workspace):
    labels = np.eye(12, dtype=np.float32)[np.random.default_rng(0).integers(12, size=(20, 10))]
    layers = ["flatten", "linear", {"reshape": [10, 12]}]
    examples, (_, changed), _ = planned(workspace, labels, layers, "cross_entropy", rotation=30)
    assert_array_equal(changed, examples.arrays["targets"])


@pytest.mark.parametrize(
    ("shape", "is_suspect"),
    [((2,), True), ((17, 2), True), ((4, 4), True), ((5, 4, 2), True), ((1,), False), ((8, 8, 2), False)],
)
def test_moving_images_whose_targets_could_be_coordinates_is_refused(workspace, shape, is_suspect):
    targets = np.random.default_rng(0).random((20, *shape), np.float32)
    layers = ["flatten", "linear", {"reshape": list(shape)}]
    plan = functools.partial(planned, workspace, targets, layers, "mean_squared_error", brightness=0.1)
    if is_suspect:
        with pytest.raises(ConfigError, match=r"remove crop, flip\..*`invariant_targets: true`"):
            plan(crop=0.2, flip=True)
    assert plan(crop=0.2, flip=True, invariant_targets=is_suspect)[2] == []
    assert plan()[2] == []
