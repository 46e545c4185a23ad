"""With `overwrite`, the old run stays whole until the new one has finished."""

import os
import shutil
import signal
from pathlib import Path

import pytest

import trainer
from tests.samples import outcome, table_config

NEW = {"layers.0.output_size": 5}


class Killed(BaseException):
    """Like a kill, it lets no handler tidy up."""


def files(folder="run"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.fixture
def config(workspace):
    """Its run is in the folder `run`."""
    config = table_config(workspace, "price", backend="reference", training={"epochs": 3, "batch_size": 32})
    trainer.train(config, out="run")
    return config


def kill(*arguments):
    raise Killed


def terminate(record):
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize("seconds", [60, 1e-9])
@pytest.mark.parametrize("rate", [30, 1e30])
def test_a_run_that_diverges_leaves_the_old_one(config, rate, seconds):
    before = files()
    overrides = {"optimizer": {"sgd": rate}, "training.epochs": 99, "training.checkpoint_seconds": seconds}
    with pytest.raises(trainer.TrainingError) as failure:
        trainer.train(config | {"layers": ["linear"]}, out="run", overwrite=True, overrides=overrides)
    assert files() == before
    assert "run/best.model" not in str(failure.value)
    if os.path.exists("run/replacement/last.checkpoint"):
        with pytest.raises(trainer.InputError, match="delete run/replacement"):
            trainer.train(config, out="run", resume=True)
        shutil.rmtree("run/replacement")
    assert trainer.train(config, out="run", resume=True).folder == Path("run")
    assert files() == before


@pytest.mark.parametrize(("stop", "seconds"), [(kill, 60), (kill, 1e-9), (terminate, 60)])
def test_a_stopped_run_leaves_the_old_one_and_resumes_to_replace_it(config, stop, seconds):
    before, overrides = files(), NEW | {"training.checkpoint_seconds": seconds}
    with pytest.raises((Killed, trainer.Interrupted)):
        trainer.train(config, out="run", overwrite=True, overrides=overrides, on_epoch=stop)
    assert files() == before
    assert trainer.train(config, out="run", resume=True, overrides=NEW).model_path == Path("run/best.model")
    assert outcome("run") == outcome(trainer.train(config, overrides=NEW).folder)
    assert sorted(os.listdir("run")) == sorted(before)


def overwrite_until_moved(config, moves, overrides):
    def replace(path, target, original=Path.replace):
        if path.parent.name.endswith("finished"):
            if len(done) == moves:
                raise Killed
            done.append(path)
        return original(path, target)

    done = []
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Path, "replace", replace)
        trainer.train(config, out="run", overwrite=True, overrides=overrides)


@pytest.mark.parametrize("moves", [0, 1, 3, 5])
def test_a_kill_while_the_files_change_places_leaves_a_model_and_is_completed(config, moves):
    names = sorted(files())
    overwrite_until_moved(config, moves, NEW)
    assert trainer.load("run/best.model").weights and "metrics.json" not in files()
    trainer.train(config, out="run", resume=True, overrides=NEW, on_epoch=pytest.fail)
    assert trainer.load("run/best.model").weights["linear_1.bias"].shape == (5,)
    assert sorted(os.listdir("run")) == names


def test_a_run_that_was_killed_in_its_move_goes_on_with_its_own_scales(config):
    logged = {"data.features.columns.price": "log"}
    overwrite_until_moved(config, 0, logged)
    longer = logged | {"training.epochs": 4}
    trainer.train(config, out="run", resume=True, overrides=longer)
    assert outcome("run") == outcome(trainer.train(config, overrides=longer).folder)


def test_a_run_that_is_refused_leaves_no_trace(config):
    before = files()
    with pytest.raises(trainer.ConfigError, match="replace the model that it starts from"):
        trainer.train(config, out="run", overwrite=True, overrides={"training.start_from": "run/best.model"})
    assert files() == before and sorted(os.listdir("run")) == sorted(before)


def test_the_users_own_folder_of_that_name_is_left_alone(config):
    os.mkdir("run/replacement")
    Path("run/replacement/best.model").write_text("mine")
    with pytest.raises(trainer.InputError, match="is in the way"):
        trainer.train(config, out="run", overwrite=True)
    assert trainer.train(config, out="run", resume=True).folder == Path("run")
    assert files("run/replacement") == {"best.model": b"mine"}
