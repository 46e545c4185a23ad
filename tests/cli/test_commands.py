import csv
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.samples import ROOT, snapshot, table_config, write_config

MODEL = "runs/c/best.model"


@pytest.fixture
def config(workspace):
    return write_config("c.yaml", table_config(workspace))


@pytest.fixture
def trained(command, config):
    return command("train", config)


def test_train_sends_progress_and_results_to_their_own_streams(trained):
    assert "epoch 6/6" in trained.stderr
    assert "epoch 6/6" not in trained.stdout
    assert all(word in trained.stdout for word in ("accuracy", "baseline", MODEL))


def test_an_empty_split_is_shown_as_absent(command, config):
    assert "no test rows" in command("train", config, "--set", "split.test=0").stdout


def test_validate_prints_shapes_and_goes_on_after_a_bad_config(command, config):
    result = command("validate", "absent.yaml", config, status=2)
    assert "absent.yaml: Cannot be read" in result.stderr
    assert ["linear_2", "linear", "(3)", "27"] in [line.split() for line in result.stdout.splitlines()]
    assert "without its data" in command("validate", config, "--no-data").stdout


def test_divergence_exits_1(command, config):
    assert "diverged" in command("train", config, "--set", "optimizer={sgd: 1e30}", status=1).stderr


def test_predict_and_evaluate(command, trained):
    rows = list(csv.DictReader(command("predict", MODEL, "table.csv", "--keep", "kind").stdout.splitlines()))
    scores = json.loads(command("evaluate", MODEL, "table.csv", "--json", "-o", "rows.csv").stdout)
    assert len(rows) == scores["rows"] == 120
    assert np.mean([row["kind"] == row["predicted_kind"] for row in rows]) == scores["accuracy"]
    with open("rows.csv") as stream:
        assert np.mean([float(row["loss"]) for row in csv.DictReader(stream)]) == pytest.approx(
            scores["loss"]
        )
    assert "baseline" in command("evaluate", MODEL, "table.csv").stdout


@pytest.mark.parametrize("name", ["predict", "evaluate"])
@pytest.mark.parametrize(
    "output", ["table.csv", "link.csv", MODEL, "c.yaml", "model.csv", "runs", "absent/a.csv"]
)
def test_an_output_never_replaces_an_input_a_config_or_a_model(workspace, command, config, name, output):
    command("train", config, "--backend", "reference", "--set", "training.epochs=1")
    (workspace / "link.csv").symlink_to("table.csv")
    (workspace / "model.csv").write_bytes((workspace / MODEL).read_bytes())
    before = (workspace / "table.csv").read_bytes(), config.read_bytes(), snapshot("runs/c")
    assert output in command(name, MODEL, "table.csv", "-o", output, status=2).stderr
    assert ((workspace / "table.csv").read_bytes(), config.read_bytes(), snapshot("runs/c")) == before


def test_inspect(command, trained):
    assert all(
        word in command("inspect", MODEL).stdout for word in ("shop", "010", "linear_2", "cross_entropy")
    )
    contents = json.loads(command("inspect", "runs/c/last.checkpoint", "--json").stdout)
    assert (contents["kind"], contents["epoch"], contents["step"]) == ("checkpoint", 6, 30)
    assert contents["weights"]["linear_2.weight"] == [8, 3]
    assert "not a trainer model" in command("inspect", "table.csv", status=2).stderr


@pytest.mark.parametrize(
    ("form", "expected"), [("json", "$defs"), ("capnp", "struct Config"), ("markdown", "## Layer")]
)
def test_schema(command, form, expected):
    assert expected in command("schema", "--format", form).stdout


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "trainer", "--help"]
    result = subprocess.run(
        command, capture_output=True, text=True, check=True, env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "capnp", "llvmlite", "duckdb", "rich", "yaml"}


def test_a_full_profile_has_each_kernels_ratio_in_the_networks_order(workspace, command):
    write_config("c.yaml", table_config(workspace))
    table = command("train", "c.yaml", "--out", "run", "--profile-all").stdout.partition("in order")[2]
    rows = [re.split(r"  +", line.strip()) for line in table.partition("\n\n")[0].splitlines()]
    assert rows[0] == ["kernel", "time", "floor", "ratio", "share"]
    products = [row for row in rows[1:] if row[1].startswith("contraction")]
    labels = list(dict.fromkeys(row[0] for row in products))
    assert labels == ["linear_1", "linear_2", "linear_2 gradient", "linear_1 gradient"]
    assert all(float(row[4].replace(",", "")) > 0 for row in products)


def test_a_profile_lists_the_layers_and_a_refused_one_replaces_no_run(workspace, command):
    write_config("c.yaml", table_config(workspace))
    assert "linear_1 " in command("train", "c.yaml", "--out", "run", "--profile").stdout
    before = snapshot("run")
    command("train", "c.yaml", "--out", "run", "--overwrite", "--profile", "--backend", "reference", status=2)
    assert snapshot("run") == before
