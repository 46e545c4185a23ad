import os
import re
import shutil

import pytest
import yaml

import trainer
from tests.samples import ROOT, read_history
from tests.shell import run_commands
from trainer.cli import main

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def clone(workspace):
    for folder in ("configs", "data"):
        shutil.copytree(ROOT / folder, workspace / folder)


@pytest.mark.thorough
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


@pytest.mark.thorough
def test_the_readmes_python_example_runs(clone, capsys):
    exec(blocks("README.md", "python")[0], {})
    assert capsys.readouterr().out.count("'Adelie' 'Adelie'") == 2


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


def links(page):
    """The file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file), file


def test_the_readme_links_every_page():
    assert {page.resolve() for page in PAGES[1:]} - {file for file, _ in links(PAGES[0])} == set()


def test_every_command_and_option_has_its_place_in_the_manual():
    page, manual = (ROOT / "docs/commands.md").read_text(), "".join(each.read_text() for each in PAGES)
    for name in main.list_commands(None):
        assert f"\n## {name}\n" in page
        for parameter in main.get_command(None, name).params:
            assert not parameter.opts[0].startswith("-") or any(each in manual for each in parameter.opts)
