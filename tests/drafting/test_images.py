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
    for name in ("Train", "test", "val"):
        write_images(workspace / "photos" / name, 3)
    assert "left out: val" in trainer.init("photos", output="c.yaml")
    options = load_config("c.yaml").data.options
    assert (options.path, options.test_path) == (
        str(workspace / "photos/Train"),
        str(workspace / "photos/test"),
    )


def test_a_folder_with_no_classes_is_refused(command, workspace):
    write_images(workspace / "photos", 3)
    assert "one folder a class" in command("init", "photos/dark", status=2).stderr
    assert "class loss" in command("init", "photos", "--set", "loss=huber", status=2).stderr
