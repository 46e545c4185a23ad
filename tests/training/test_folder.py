import os
from pathlib import Path

import pytest

import trainer
from tests.samples import snapshot, table_config, write_config
from trainer.training.folder import claim_folder


@pytest.fixture
def config(workspace):
    return write_config("flowers.yaml", table_config(workspace, backend="reference", training={"epochs": 1}))


def test_runs_are_numbered_and_resume_takes_the_latest(config):
    folders = [trainer.train(config, resume=resume).folder for resume in (True, False, False, True)]
    assert folders == [Path("runs", name) for name in ("flowers", "flowers-2", "flowers-3", "flowers-3")]


def test_a_run_is_replaced_only_with_overwrite_and_other_files_stay(config):
    folder = trainer.train(config, out="run").folder
    (folder / "notes.txt").write_text("mine")
    before = snapshot(folder)
    with pytest.raises(trainer.InputError, match=r"--resume.*--overwrite"):
        trainer.train(config, out="run")
    with pytest.raises(trainer.ConfigError):
        trainer.train(config, out="run", overwrite=True, overrides={"layers.0": "lenear"})
    assert snapshot(folder) == before
    assert (
        len(trainer.train(config, out="run", overwrite=True, overrides={"training.epochs": 2}).history) == 2
    )
    assert snapshot(folder)["notes.txt"] == before["notes.txt"]


@pytest.mark.parametrize("name", ["notes.txt", "config.yaml", "best.model"])
@pytest.mark.parametrize("flags", [{}, {"overwrite": True}, {"resume": True}])
def test_a_folder_of_other_files_is_refused(workspace, config, name, flags):
    (workspace / "mine").mkdir()
    (workspace / "mine" / name).write_text("mine")
    with pytest.raises(trainer.InputError, match="other files and no run"):
        trainer.train(config, out="mine", **flags)
    assert [path.read_text() for path in (workspace / "mine").iterdir()] == ["mine"]


def test_resume_never_replaces_a_model_whose_checkpoint_is_gone(config):
    (trainer.train(config).folder / "last.checkpoint").unlink()
    with pytest.raises(trainer.InputError, match="a model but no checkpoint"):
        trainer.train(config, resume=True)


def test_two_runs_cannot_write_one_folder(config):
    held = claim_folder(Path("run"), "", resume=False, overwrite=False)
    with held, pytest.raises(trainer.InputError, match="another run is writing"):
        trainer.train(config, out="run", overwrite=True)


def test_a_read_only_folder_fails_before_training(workspace, config, monkeypatch):
    (workspace / "run").mkdir(mode=0o555)
    if os.geteuid() == 0:
        # Permissions do not bind root.
        monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(trainer.InputError, match="read-only"):
        trainer.train(config, out="run", on_epoch=pytest.fail)


@pytest.mark.parametrize("out", ["table.csv", "table.csv/run"])
def test_a_file_is_no_folder(config, out):
    with pytest.raises(trainer.InputError, match="cannot hold the run"):
        trainer.train(config, out=out)
