"""Training a pretrained body, and what the run leaves behind."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.numpy import load_file, save_file

import trainer
from tests.backends.gpu.devices_under_test import RUNTIMES, open_device
from tests.pretrained import tiny_images
from tests.pretrained.tiny_images import photo_config, write_photos
from tests.samples import ROOT
from trainer.errors import ConfigError

SGD = {"optimizer": {"sgd": {"learning_rate": 0.05}}}


@pytest.fixture
def files(workspace):
    tiny_images.dinov2("tiny")
    return write_photos()


def trained(config, **options):
    return trainer.load(trainer.train(config, **options).model_path, backend="reference")


def test_only_the_last_blocks_are_tuned_and_at_a_tenth_of_the_rate(files):
    one_step = {"batch_size": 24}
    start = trained(photo_config(one_step, frozen=True)).weights
    assert_array_equal(start["body.end.norm.scale"], load_file("tiny/model.safetensors")["layernorm.weight"])
    slow, fast = (
        trained(photo_config(one_step, tuned_blocks=1, learning_rate_factor=factor) | SGD).weights
        for factor in (None, 1)
    )
    moved = {name.split(".")[1] for name in start if "body" in name and (start[name] != slow[name]).any()}
    assert moved == {"block2", "end"}
    name = "body.block2.linear1.weight"
    assert_allclose(10 * (slow[name] - start[name]), fast[name] - start[name], atol=2e-6)


def test_a_tuned_run_resumes_bit_for_bit_without_the_models_files(files):
    def stop(record):
        observer.stop_signal = signal.SIGINT

    observer = trainer.Observer()
    config = photo_config({"epochs": 2}) | {"backend": "native"}
    whole = trainer.train(config, out="whole")
    with pytest.raises(KeyboardInterrupt):
        trainer.train(config, out="parts", on_epoch=stop, observer=observer)
    shutil.rmtree("tiny")
    parts = trainer.train(config, out="parts", resume=True)
    assert parts.model_path.read_bytes() == whole.model_path.read_bytes()


def test_a_saved_model_stands_alone(files, command):
    pytest.importorskip("onnxruntime")
    first = trainer.train(photo_config(frozen=True), out="first")
    assert str(Path.cwd()).encode() not in first.model_path.read_bytes()
    shutil.rmtree("tiny")
    # The export checks itself against `predict`.
    assert "resize its centre (80.0% of the shorter side) bicubically to 16 high" in command(
        "export", first.model_path, "-o", "first.onnx"
    ).output.replace("\n", " ")
    config = photo_config({"start_from": str(first.model_path)}, tuned_blocks=1)
    before, after = trainer.load(first.model_path).weights, trained(config).weights
    assert_array_equal(after["body.block1.linear1.weight"], before["body.block1.linear1.weight"])
    assert (after["body.block2.linear1.weight"] != before["body.block2.linear1.weight"]).any()


def test_start_from_gives_a_body_no_weights_of_another_model(files, command):
    first = trainer.train(photo_config(frozen=True), out="first")
    shutil.copytree("tiny", "other")
    save_file(
        {name: -each for name, each in load_file("tiny/model.safetensors").items()}, "other/model.safetensors"
    )
    config = photo_config({"start_from": str(first.model_path)}, model="other", frozen=True)
    Path("second.yaml").write_text(yaml.safe_dump(config))
    assert "being another pretrained model there: body.\n" in command("train", "second.yaml").output
    before, after = (trainer.load(path).weights for path in (first.model_path, "runs/second/best.model"))
    assert_array_equal(after["body.block1.linear1.weight"], -before["body.block1.linear1.weight"])


@pytest.mark.thorough
@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(
    "family",
    [
        "resnet",
        "dinov2",
        *(pytest.param(each, marks=pytest.mark.slow_on_gpu) for each in ("basic_resnet", "vit")),
    ],
)
def test_a_gpu_trains_to_the_references_result(workspace, family, runtime):
    open_device(runtime)
    getattr(tiny_images, family)("tiny")
    write_photos(count=12)
    expected, actual = (
        trained(photo_config() | SGD, backend=each).weights for each in ("reference", runtime)
    )
    for name, values in expected.items():
        assert_allclose(actual[name], values, atol=1e-5, err_msg=name)


def test_a_body_is_a_line_or_two_with_its_source(files, command):
    run = trainer.train(photo_config(tuned_blocks=1))
    lines = [" ".join(line.split()) for line in command("inspect", run.model_path).output.splitlines()]
    assert "body ./tiny mit" in lines
    assert lines[-4:] == [
        "body.block1 pretrained (frozen) (17, 8) 1,304",
        "body pretrained (8) 632",
        "linear_1 linear (2) 18",
        "total 1,954",
    ]
    assert trainer.load(run.model_path).predict("photos", layer="body.block1").output.shape == (24, 17, 8)
    written = yaml.safe_load((run.folder / "config.yaml").read_text())["layers"][0]
    assert written["pretrained"].keys() == {"model", "tuned_blocks", "pooled", "size"}
    report = (run.folder / "report.html").read_text()
    assert ">mit<" in report and str(Path.cwd()) not in report


def test_the_end_of_the_frozen_layers_is_named_as_in_the_layer_table(files, command, monkeypatch):
    monkeypatch.setattr("trainer.training.caching._LEAST_EPOCH_WORK", 0)
    monkeypatch.setattr("trainer.training.caching._READING_WORK", 0)
    for name, options in {"body": {"frozen": True}, "body.block1": {"tuned_blocks": 1}}.items():
        Path("run.yaml").write_text(yaml.safe_dump(photo_config(**options)))
        assert f"for each row, up to '{name}'." in command("train", "run.yaml", "--out", name).output
        assert "s after the frozen layers" in Path(name, "report.html").read_text()


def test_a_folder_is_found_beside_the_config_and_validated_without_its_weights(files):
    Path("project").mkdir()
    shutil.move("tiny", "project/tiny")
    Path("project/tiny/model.safetensors").unlink()
    Path("project/run.yaml").write_text(yaml.safe_dump(photo_config(data={"images": {"path": "../photos"}})))
    assert trainer.validate("project/run.yaml")["layers"][0]["parameters"] == 1936
    assert trainer.validate("project/run.yaml", data=False)["layers"][0]["kind"] == "pretrained"


def test_columns_arrays_and_folders_give_a_body_the_same_image(files):
    for file in files:
        Image.open(file).convert("L").resize((40, 30)).save(file)
    rows = [f"{file},{index},{file.parent.name}" for index, file in enumerate(files)]
    Path("table.csv").write_text("\n".join(["photo,number,colour", *rows]))
    np.savez("arrays.npz", x=np.stack([Image.open(file) for file in files]), y=np.arange(24) % 2)
    table = {"path": "table.csv", "target": "colour", "types": {"photo": "image"}}
    beside = photo_config(data={"table": table}, frozen=True, inputs="photo")
    beside["layers"].insert(1, {"concat": {"inputs": ["input", "body"]}})
    alone = photo_config(data={"table": table | {"ignore": "number"}}, frozen=True)
    arrays = photo_config(data={"arrays": {"inputs": "arrays.npz:x", "targets": "arrays.npz:y"}}, frozen=True)

    expected = trained(photo_config(frozen=True)).predict("photos", layer="body").output
    for config in (beside, alone):
        assert_allclose(trained(config).predict("table.csv", layer="body").output, expected, atol=1e-6)
    # Pillow rounds to bytes after each axis, and the graph does not.
    assert_allclose(trained(arrays).predict("arrays.npz:x", layer="body").output, expected, atol=0.02)


def test_the_whole_map_trains_on_masks_at_their_own_size(workspace):
    tiny_images.resnet("tiny")
    folders = {
        "path": str(ROOT / "data/shapes/images"),
        "targets": str(ROOT / "data/shapes/masks"),
        "size": 32,
    }
    config = photo_config(data={"images": folders}, pooled=False, frozen=True)
    config["layers"][1:] = [{"upsample": 8}, {"convolution": {"kernel": 1}}]
    model = trained(config)
    assert model.definition.preprocessing.crop == 0
    assert model.predict(folders["path"], layer="body").output.shape == (20, 4, 4, 16)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"tuned_blocks": 3}, "has only 2 blocks"),
        ({"tuned_blocks": 1, "frozen": True}, "Remove it, or tuned_blocks"),
        ({"initializer": "he_normal"}, "takes no initializer"),
        ({"revision": "main"}, "is a folder, which has no revisions"),
        ({"model": "./absent"}, "absent is not a folder"),
        ({"size": 3}, "In the pretrained model, convolution needs a size of at least 4 by 4"),
    ],
)
def test_options_that_cannot_work_are_refused(files, options, message):
    with pytest.raises(ConfigError, match=message):
        trainer.validate(photo_config(**options))
