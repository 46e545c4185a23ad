import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

import trainer
from tests.samples import ROOT, read_history

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def clone(workspace):
    for folder in ("configs", "data"):
        shutil.copytree(ROOT / folder, workspace / folder)


def run_commands(text):
    commands = f'trainer() {{ "{sys.executable}" -m trainer "$@"; }}; train() {{ trainer train "$@"; }}\n'
    subprocess.run(["sh", "-ec", commands + text], check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})


def test_the_commands_run(clone):
    run_commands("".join(blocks("docs/commands.md", "sh")))


def test_the_readmes_commands_run_and_predict_its_columns(clone, capfd):
    lines = blocks("README.md", "console")[1].splitlines()
    run_commands("\n".join(line.removeprefix("$ ") for line in lines if line.startswith("$ ")))
    assert lines[-2] in capfd.readouterr().out


def test_nothing_says_to_install_the_package_by_name():
    files = [*PAGES, *(ROOT / "trainer").rglob("*.py")]
    assert [
        file for file in files if re.search(r"pip install \W?trainer(?!\S* @ git\+)", file.read_text())
    ] == []


def test_the_readmes_config_trains(clone):
    assert trainer.train(yaml.safe_load(blocks("README.md", "yaml")[0])).metrics["test"]["accuracy"] > 0.9


def test_the_config_with_heads_is_valid(clone):
    assert len(trainer.validate(yaml.safe_load(blocks("docs/heads.md", "yaml")[0]))["heads"]) == 2


def test_the_python_example_runs(clone, capsys):
    exec(blocks("docs/python.md", "python")[0], {})
    assert "'Adelie'" in capsys.readouterr().out


@pytest.mark.thorough
def test_the_example_of_data_in_memory_runs(clone, capsys):
    exec(blocks("docs/in-memory.md", "python")[0], {})
    assert float(capsys.readouterr().out) > 0.95


@pytest.mark.thorough
def test_the_scikit_learn_example_runs_in_two_processes(clone, capsys, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    exec(blocks("docs/scikit-learn.md", "python")[0], {})
    assert float(capsys.readouterr().out) > 0.95
    assert sorted(os.listdir()) == ["configs", "data"]


@pytest.mark.thorough
def test_the_tensorboard_recipe_logs_every_epoch(clone):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    exec(blocks("docs/training.md", "python")[0], {})
    events, history = (
        EventAccumulator("logs/penguins", {"tensors": 0}).Reload(),
        read_history("runs/penguins"),
    )
    for name in ("validation_loss", "learning_rate"):
        logged = {event.step: float(make_ndarray(event.tensor_proto)) for event in events.Tensors(name)}
        assert logged == pytest.approx({record["epoch"]: record[name] for record in history})


def test_the_export_example_runs(clone, command, capsys):
    pytest.importorskip("onnxruntime")
    for line in blocks("docs/export.md", "sh")[0].splitlines():
        command(*line.removeprefix("trainer ").split())
    exec(blocks("docs/export.md", "python")[0], {})
    assert "'Adelie' 'Gentoo'" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
