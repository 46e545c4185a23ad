import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trainer
from trainer.config.loader import load_config
from trainer.data import Needs
from trainer.datasets import load_dataset

LABELS = np.zeros((16, 16), np.uint8)
LABELS[2:10, 4:12], LABELS[12:, :8] = 1, 2
COLOURS = np.array([[0, 0, 0], [0, 0, 255], [255, 0, 0]], np.uint8)


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def load(need="infer", split=None, **options):
    images = {"path": "x", "targets": "y", **options}
    split = split or {"validation": 0, "test": 0}
    config = load_config({"data": {"images": images}, "split": split, "layers": ["relu"]})
    return load_dataset(config.data, config.split, 0, Needs(need))


@pytest.mark.parametrize(
    ("image", "target"),
    [
        ("x/{}.bmp", "y/{}.PNG"),
        ("x/a{}.png", "y/A{}_mask.png"),
        ("x/img_{:03}.png", "y/mask-{}.png"),
        ("x/{}.bmp", "y/{}.bmp.png"),
        ("x/{:04}x2.png", "y/{:04}.png"),
        ("x/{}_training.tif", "y/{}_manual1.gif"),
        ("x/case{}/scan.png", "y/case{}/scan_gt.png"),
        ("x/{}.png", "x/{}_mask.png"),
        ("x/{}.png", "x/masks/{}.png"),
    ],
)
def test_files_pair_by_name(workspace, image, target):
    for index in (1, 2, 10, 11):
        for name in (image, target):
            save(name.format(index), np.full((4, 4), index, np.uint8))
    train = load("values", targets=target[: target.index("{")].rpartition("/")[0].partition("/case")[0]).train
    assert sorted(train.take("input")[:, 0, 0, 0]) == [1, 2, 10, 11]
    np.testing.assert_array_equal(train.take("input"), train.targets())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Path("y/b.png").unlink(), "Images with no target in .*: b.png"),
        (lambda: save("y/d.png", LABELS), "Targets with no image in .*: d.png"),
        (lambda: save("y/b.bmp", LABELS), "b.bmp and .*b.png would have the same partner"),
        (lambda: Path("y/b.png").write_bytes(Path("y/a.png").read_bytes()[:50]), "y/b.png is broken"),
        (lambda: Path("x/b.png").write_text("text"), "x/b.png is broken"),
        (lambda: save("y/b.png", LABELS[:8]), "y/b.png is 8 by 16, so one cannot lie over the other"),
    ],
)
def test_a_faulty_file_is_named(workspace, spoil, message):
    for seed, name in enumerate("abc"):
        save(f"x/{name}.png", noise(16, 16, seed=seed))
        save(f"y/{name}.png", LABELS)
    spoil()
    with pytest.raises(trainer.DataError, match=message):
        load()


def with_palette(order):
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[LABELS])
    image.putpalette(COLOURS[order].tobytes())
    return image


@pytest.mark.parametrize(
    ("masks", "classes"),
    [
        ([LABELS], ("0", "1", "2")),
        ([LABELS.astype(np.uint16) * 300], ("0", "300", "600")),
        ([LABELS > 0, np.dstack([np.sign(LABELS) * 255] * 3)], ("0", "255")),
        ([COLOURS[LABELS], with_palette([0, 1, 2]), with_palette([2, 0, 1])], ("0", "#0000ff", "#ff0000")),
        ([np.dstack([LABELS * 0] * 3 + [np.sign(LABELS) * 255])], ("transparent", "0")),
    ],
)
def test_masks_of_every_kind_are_resized_by_the_nearest_pixel(workspace, masks, classes):
    for index, mask in enumerate(masks):
        save(f"x/{index}.png", noise(16, 16, seed=index))
        save(f"y/{index}.png", mask)
    train = load(size=8).train
    assert train.preprocessing.target.classes == classes
    assert (train.targets() == LABELS[1::2, 1::2].clip(0, len(classes) - 1)).all()


@pytest.mark.parametrize(
    ("name", "colours"), [("0.jpg", [0, 255, 255]), ("0.png", [0, 255, 255]), ("0.jpg", COLOURS)]
)
def test_noise_and_smooth_edges_make_no_classes(workspace, name, colours):
    labels = np.asarray(Image.fromarray(LABELS).resize((800, 800), Image.Resampling.NEAREST).rotate(10))
    save("x/0.png", noise(100, 100))
    save(f"y/{name}", Image.fromarray(np.array(colours, np.uint8)[labels]).reduce(8))
    train, count = load().train, len(np.unique(colours, axis=0))
    assert len(train.preprocessing.target.classes) == count
    assert (train.targets() == labels[4::8, 4::8].clip(0, count - 1)).mean() > 0.99


@pytest.mark.parametrize(("greys", "quality"), [([0, 255], 100), ([0, 85, 170, 255], 75)])
def test_jpeg_masks_of_any_quality_keep_their_greys(workspace, greys, quality):
    labels = (np.arange(120) * len(greys) // 120)[:, None].repeat(120, 1)
    labels = np.asarray(Image.fromarray(labels.astype(np.uint8)).rotate(10))
    save("x/0.png", noise(120, 120))
    save("y/0.jpg", np.array(greys, np.uint8)[labels], quality=quality)
    train = load().train
    assert train.preprocessing.target.classes == tuple(map(str, greys))
    assert (train.targets() == labels).mean() > 0.99


@pytest.mark.parametrize(
    ("suffix", "white", "message"),
    [("jpg", 1, "again as PNG"), ("png", 255, r"0\.png marks its subject with 1")],
)
def test_masks_whose_classes_are_in_doubt_are_refused(workspace, suffix, white, message):
    for index, level in enumerate((1, white)):
        save(f"x/{index}.png", noise(16, 16, seed=index))
        save(f"y/{index}.{suffix}", np.sign(LABELS) * level)
    with pytest.raises(trainer.DataError, match=message):
        load()
    for index in range(2):
        Path(f"y/{index}.{suffix}").unlink()
        save(f"y/{index}.png", np.sign(LABELS))
    assert load().preprocessing.target.classes == ("0", "1")


def test_pictures_are_tiled_and_a_file_stays_on_one_side(workspace):
    for index in range(4):
        small = noise(10, 20, 3, seed=index)
        save(f"x/{index}.png", small)
        # The odd row is one that shrinking dropped.
        save(f"y/{index}.png", np.pad(small.repeat(2, 0).repeat(2, 1), [(0, 1), (0, 0), (0, 0)]))
    dataset = load(size=8, split={"validation": 0.25, "test": 0.25})
    parts = dataset.train, dataset.validation, dataset.test
    assert [len(part) for part in parts] == [12, 6, 6]
    assert [len(set(part.origins["file"][part.rows])) for part in parts] == [2, 1, 1]
    np.testing.assert_array_equal(dataset.train.take("input"), dataset.train.targets()[:, ::2, ::2])
    with pytest.raises(trainer.DataError, match="too many shades"):
        load("classes")
    save("y/0.png", noise(30, 60, 3))
    with pytest.raises(trainer.DataError, match=r"0\.png is 30 by 60.*fit: resize"):
        load(size=8)
    assert len(load(size=8, fit="resize").train) == 4


def test_a_held_out_mask_with_a_new_class_is_named(workspace):
    for folder, mask in (("x", LABELS), ("y", LABELS), ("v", LABELS), ("w", LABELS * 2)):
        save(f"{folder}/0.png", mask)
    with pytest.raises(trainer.DataError, match=re.escape("w/0.png holds '4'")):
        load(validation_path="v", validation_targets="w")
    with pytest.raises(trainer.ConfigError, match="validation_path and validation_targets go together"):
        load(validation_path="v")


def test_a_validation_folder_replaces_the_split_and_is_checked_on_resuming(workspace):
    for seed, (folder, count) in enumerate({"x/a": 5, "x/b": 5, "v/b": 3}.items()):
        for index in range(count):
            save(f"{folder}/{index}.png", noise(4, 4, seed=10 * seed + index))
    config = {
        "data": {"images": {"path": "x", "validation_path": "v"}},
        "split": {"validation": 0, "test": 0.2},
        "layers": ["flatten", "linear"],
        "training": {"epochs": 1, "early_stopping": {}},
    }
    trainer.validate(config, data=False)
    run = trainer.train(config, out="run")
    assert (run.metrics["validation"]["rows"], run.metrics["test"]["rows"]) == (3, 2)
    assert run.metrics["validation"]["loss"] == pytest.approx(
        trainer.load(run.model_path).evaluate("v")["loss"]
    )
    assert len(Path("run/held_out.csv").read_text().splitlines()) == 3
    save("v/b/0.png", noise(4, 4, seed=99))
    with pytest.raises(trainer.TrainerError, match="data"):
        trainer.train(config, out="run", resume=True, overrides={"training.epochs": 2})


VOC = np.array([[0, 0, 0], [128, 0, 0], [224, 224, 192]], np.uint8)


@pytest.mark.parametrize(
    ("values", "options", "classes"),
    [
        ([0, 1, 255], {}, ("0", "1")),
        (VOC, {}, ("0", "#800000")),
        ([0, 128, 255], {}, ("0", "128", "255")),
        ([0, 1, 255], {"ignore_label": "none"}, ("0", "1", "255")),
        ([0, 1, 7], {"ignore_label": 7}, ("0", "1")),
        (COLOURS, {"ignore_label": "#FF0000"}, ("0", "#0000ff")),
    ],
)
def test_unlabelled_pixels_are_no_class(workspace, values, options, classes):
    save("x/0.png", noise(16, 16))
    save("y/0.png", np.array(values, np.uint8)[LABELS])
    dataset = load(**options)
    assert dataset.preprocessing.target.classes == classes
    expected = np.where(len(classes) > LABELS, LABELS.astype(int), -1)
    np.testing.assert_array_equal(dataset.train.arrays["targets"][0], expected)


def test_unlabelled_pixels_in_the_validation_masks_alone_name_their_fix(workspace):
    for prefix, values in (("", [0, 1, 1]), ("v", [0, 1, 255])):
        save(f"{prefix}x/0.png", noise(16, 16))
        save(f"{prefix}y/0.png", np.array(values, np.uint8)[LABELS])
    own = {"validation_path": "vx", "validation_targets": "vy"}
    with pytest.raises(trainer.DataError, match=r"holds '255'.* as `ignore_label`"):
        load(**own)
    targets = load(**own, ignore_label=255).validation.arrays["targets"]
    assert np.count_nonzero(targets < 0) == np.count_nonzero(LABELS == 2) > 0
