import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trainer
from trainer.config.loader import load_config


def write_images(folder, count, size=(14, 14)):
    random = np.random.default_rng(0)
    for name, low in (("dark", 0), ("light", 100)):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            Image.fromarray(random.integers(low, low + 156, size, np.uint8)).save(
                folder / name / f"{index}.png"
            )


def test_two_commands_give_a_good_model(command, workspace):
    write_images(workspace / "photos", 40)
    command("init", "photos", "-o", "c.yaml")
    assert trainer.train("c.yaml").metrics["test"]["accuracy"] == 1


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (65, 99), (300, 200)])
def test_the_network_fits_any_size(workspace, size):
    write_images(workspace / "photos", 3, size)
    trainer.init("photos", output="c.yaml")
    assert list(trainer.validate("c.yaml")["layers"][-1]["shape"]) == [2]


def test_train_and_test_folders_are_splits(workspace):
    for name in ("Train", "test", "val", "samples"):
        write_images(workspace / "photos" / name, 3)
    assert "left out: samples" in trainer.init("photos", output="c.yaml")
    options = load_config("c.yaml").data.options
    assert (options.path, options.test_path) == (
        str(workspace / "photos/Train"),
        str(workspace / "photos/test"),
    )
    assert options.validation_path == str(workspace / "photos/val")


def test_a_folder_with_no_classes_is_refused(command, workspace):
    write_images(workspace / "photos", 3)
    assert "one folder a class" in command("init", "photos/dark", status=2).stderr
    assert "class loss" in command("init", "photos", "--set", "loss=huber", status=2).stderr


def write_tree(root, counts, name="{index}.png"):
    """`counts` has the number of images in each folder."""
    random = np.random.default_rng(0)
    for folder, count in counts.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image = Image.fromarray(random.integers(256, size=(4, 4), dtype=np.uint8))
            image.save(root / folder / name.format(index=index, code=index * 7919 + 100))


def with_classes(**sizes):
    return {f"{split}/{name}": count for split, count in sizes.items() for name in ("cat", "dog")}


def drafted(workspace):
    options = load_config("c.yaml").data.options
    paths = [
        path and str(Path(path).relative_to(workspace / "im")) for path in (options.path, options.test_path)
    ]
    return *paths, trainer.validate("c.yaml")["target"]["classes"]


@pytest.mark.parametrize(
    ("counts", "train", "test"),
    [
        (with_classes(training_set=2, test_set=2), "training_set", "test_set"),
        (with_classes(TrainImages=2, ValImages=2, samples=1), "TrainImages", "ValImages"),
        (with_classes(apprentissage=4, essai=1), "apprentissage", "essai"),
        (with_classes(train=2) | {"test": 3}, "train", None),
        (with_classes(train=2) | {"to_predict": 3}, "train", None),
        (with_classes(**{"archive/train": 2, "archive/test": 1}), "archive/train", "archive/test"),
        (
            with_classes(**{"seg_train/seg_train": 2, "seg_test/seg_test": 1}) | {"seg_pred/seg_pred": 9},
            "seg_train/seg_train",
            "seg_test/seg_test",
        ),
    ],
)
def test_splits_are_known_by_their_structure(workspace, counts, train, test):
    write_tree(workspace / "im", counts)
    trainer.init("im", output="c.yaml")
    assert drafted(workspace) == (train, test, ("cat", "dog"))


@pytest.mark.parametrize(
    "folders",
    [
        ["train", "truck"],
        ["freight_train", "test_tube"],
        ["with_mask", "without_mask"],
        ["mask", "no_mask"],
        ["cat/images", "dog/images"],
        ["cat/tabby", "cat/manx", "dog/pug", "dog/collie"],
        ["cat/train", "cat/test", "dog/train", "dog/test"],
    ],
    ids=" ".join,
)
def test_classes_that_resemble_splits_or_pairs_stay_classes(workspace, folders):
    write_tree(workspace / "im", dict.fromkeys(folders, 8))
    trainer.init("im", output="c.yaml")
    assert drafted(workspace) == (".", None, tuple(sorted({name.split("/")[0] for name in folders})))


@pytest.mark.parametrize("sizes", [{"day": 2, "night": 2}, {"day": 5, "night": 2, "dawn": 1, "dusk": 1}])
def test_folders_that_may_be_splits_or_classes_are_asked_about(command, workspace, sizes):
    write_tree(workspace / "im", with_classes(**sizes))
    message = command("init", "im", status=2).stderr
    as_splits, as_classes = (line.partition("pass ")[2].split() for line in message.strip().splitlines())
    command("init", "im", "-o", "c.yaml", *as_splits)
    assert drafted(workspace) == ("day", "night", ("cat", "dog"))
    command("init", "im", "-o", "c.yaml", "--overwrite", *as_classes)
    assert drafted(workspace) == (".", None, tuple(sorted(sizes)))


@pytest.mark.parametrize(
    ("folders", "chosen"),
    [
        (["images", "masks"], 2),
        (["JPEGImages", "SegmentationClass", "SegmentationObject"], 2),
        (["train/images", "train/labels", "test/images", "test/labels"], 4),
        (["images/train", "annotations/train", "images/val", "annotations/val"], 4),
        (["train_images", "train_masks", "test_images", "test_masks", "val_images", "val_masks"], 6),
        (["train/images", "train/masks", "test/images"], 2),
        ([f"case{case}/{side}" for case in range(5) for side in ("images", "masks")], 0),
        (["img", "ann"], 2),
        (["images", "outlines"], 2),
        (["LR", "HR"], 2),
        (["noisy", "clean"], 2),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_pairs_are_drafted_as_pairs(workspace, folders, chosen):
    """The first `chosen` folders are those of the options, in order. With none, the whole is both sides."""
    write_tree(
        workspace / "im",
        dict.fromkeys(folders, 8),
        "scan_{code}.png" if "noisy" in folders else "{index}.png",
    )
    trainer.init("im", output="c.yaml")
    options = load_config("c.yaml").data.options
    keys = [f"{split}{side}" for split in ("", "test_", "validation_") for side in ("path", "targets")]
    paths = [str(Path(path).relative_to(workspace / "im")) for key in keys if (path := getattr(options, key))]
    assert paths == (folders[:chosen] or [".", "."])
    assert trainer.validate("c.yaml")["target"]["names"] == ("image",)


@pytest.mark.parametrize("above", ["", "train/"])
@pytest.mark.parametrize("classes", [("high_res", "low_res"), ("hr", "photos", "sales")])
def test_resolutions_whose_files_do_not_pair_are_classes(workspace, classes, above):
    for number, name in enumerate(classes):
        write_tree(workspace / "im", {above + name: 4}, f"{{index}}{number}.png")
    trainer.init("im", output="c.yaml")
    assert trainer.validate("c.yaml")["target"]["classes"] == classes


def test_pairs_whose_names_tell_no_direction_are_asked_about(command, workspace):
    write_tree(workspace / "im", {"day": 8, "night": 8}, "scan_{code}.png")
    message = command("init", "im", status=2).stderr
    assert "paired with their targets" in message
    command("init", "im", "-o", "c.yaml", *re.search("Pass (.*) or the reverse", message)[1].split())
    assert load_config("c.yaml").data.options.targets == str(workspace / "im/night")


@pytest.mark.parametrize("size", [(3, 5), (50, 70), (300, 200)])
def test_masks_beside_their_images_get_a_u_net_that_fits(workspace, size):
    (workspace / "im").mkdir()
    for index in range(3):
        pixels = np.random.default_rng(index).integers(256, size=size, dtype=np.uint8)
        Image.fromarray(pixels).save(f"im/{index}.jpg")
        Image.fromarray(pixels > 127).save(f"im/{index}_mask.png")
    trainer.init("im", output="c.yaml")
    assert trainer.validate("c.yaml")["target"]["classes"] == ("0", "255")


def test_training_on_a_folder_of_splits_names_the_one_to_give(workspace):
    write_tree(workspace / "im", with_classes(**{"seg_train/seg_train": 2, "seg_test/seg_test": 1}))
    config = {"data": {"images": {"path": "im"}}, "layers": ["flatten", "linear"]}
    with pytest.raises(trainer.ConfigError, match="holds splits") as refusal:
        trainer.validate(config)
    path = re.search(r"Give (.*) as `path`", str(refusal.value))[1]
    assert trainer.validate(config, overrides={"data.path": path})["target"]["classes"] == ("cat", "dog")


@pytest.mark.parametrize("seed", range(3))
def test_sixty_noisy_stripes_are_learned(workspace, seed):
    random = np.random.default_rng(seed)
    for name in ("across", "down"):
        (workspace / "im" / name).mkdir(parents=True)
        for index in range(30):
            wave = np.sin(np.arange(12) * random.uniform(0.8, 1.6) + random.uniform(0, 6))
            pixels = random.normal(120 + 50 * wave, 20, (12, 12)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels if name == "down" else pixels.T).save(f"im/{name}/{index}.png")
    trainer.init("im", output="c.yaml", overrides={"seed": seed})
    assert trainer.load(trainer.train("c.yaml").model_path).evaluate("im")["accuracy"] == 1


@pytest.mark.parametrize(("side", "crop"), [(28, 0), (64, 0.3)])
def test_photos_are_cropped_and_small_images_are_not(workspace, side, crop):
    write_tree(workspace / "im", {"cat": 4, "dog": 4})
    trainer.init("im", output="c.yaml", overrides={"data.size": side})
    augment = load_config("c.yaml").data.options.augment
    assert (augment.shift, augment.crop, augment.rotation) == (side // 14, crop, 0)
