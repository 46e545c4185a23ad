"""Follows each page of docs/guides from the top, as its reader would."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.samples import ROOT
from tests.shell import run_commands

pytestmark = pytest.mark.thorough

GUIDES = ROOT / "docs/guides"
PORT = "8000"


@pytest.fixture
def follow(workspace, monkeypatch, capfd):
    """Runs a guide's blocks in order, and returns all that they print."""
    for folder in ("configs", "data"):
        shutil.copytree(ROOT / folder, workspace / folder)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def run(name):
        page, port = (GUIDES / f"{name}.md").read_text(), None
        with ExitStack() as servers:
            for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
                if file := re.match(r"# (\w+\.\w+)\n", text):
                    Path(file[1]).write_text(text)
                elif language == "python":
                    exec(text, {})
                elif text.startswith("trainer serve"):
                    port = serve(text, servers)
                else:
                    assert language == "sh" and (port or PORT not in text)
                    run_commands(text.replace(PORT, str(port)))
        printed = "".join(capfd.readouterr())
        assert "Warning:" not in printed
        return printed

    return run


def serve(command, servers):
    """Starts it on a free port in place of the page's, which may be taken, and returns that."""
    arguments = [sys.executable, "-m", *shlex.split(command.replace(PORT, "0"))]
    server = servers.enter_context(subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True))
    servers.callback(server.kill)
    return re.match(r"Serving at http://127\.0\.0\.1:(\d+),", server.stderr.readline())[1]


def scores(run):
    return json.loads(Path("runs", run, "metrics.json").read_text())["test"]


def test_every_guide_is_followed_here():
    for page in GUIDES.iterdir():
        assert f'follow("{page.stem}")' in Path(__file__).read_text()


def test_a_table(follow):
    assert "95% interval" in follow("table")
    assert scores("mass")["rmse"] < scores("unsexed")["rmse"] < scores("mass")["baseline"]["rmse"]
    assert list(pd.read_csv("predictions.csv")) == ["species", "predicted_body_mass_g"]


def test_a_rare_class(follow):
    random = np.random.default_rng(0)
    is_fraud = random.random(1500) < 0.04
    payments = pd.DataFrame(
        {
            "payment_id": np.arange(1000, 2500),
            "amount": np.exp(random.normal(3 + 1.5 * is_fraud, 0.8)).round(2),
            "distance": np.exp(random.normal(1 + 1.5 * is_fraud, 1)).round(1),
            "fraud": np.where(is_fraud, "yes", "no"),
        }
    )
    payments.to_csv("payments.csv", index=False)
    payments.drop(columns="fraud").to_csv("new-payments.csv", index=False)
    printed = follow("rare-class")
    for line in ("precision of 'yes'", "recall of 'yes'", "average_precision of 'yes'", "true \\ predicted"):
        assert line in printed
    assert scores("wary")["recall"] > scores("fraud")["recall"] > 0.5
    alarms = pd.read_csv("alarms.csv").query("predicted_fraud == 'yes'")
    assert alarms["probability_yes"].min() < 0.5 and "payment_id" in alarms


@pytest.mark.real_weights
def test_text(follow):
    subjects = {
        "billing": ["invoice", "refund", "payment", "receipt", "bill"],
        "delivery": ["parcel", "package", "shipment", "courier", "delivery"],
    }
    openings = ["I have a question about the", "There is a problem with my", "Can you help me with the"]
    endings = ["from last week", "that I am waiting for", "as soon as you can", "for this order"]
    rows = [
        (f"{opening} {subject} {ending}", topic)
        for opening in openings
        for ending in endings
        for topic in subjects
        for subject in subjects[topic]
    ]
    pd.DataFrame(rows, columns=["message", "topic"]).to_csv("tickets.csv", index=False)
    Path("new-tickets.csv").write_text("message\nYou charged my card twice\nThe box never arrived\n")
    assert "Training downloads it once" in follow("text")
    assert list(pd.read_csv("topics.csv")["predicted_topic"]) == ["billing", "delivery"]
    assert scores("bag")["accuracy"] > 0.9


@pytest.mark.real_weights
def test_photos(follow):
    Path("new-photos").mkdir()
    for name, source in {"cat": "chelsea", "cup": "coffee"}.items():
        whole = Image.open(f"data/photos/test/hr/{source}.png")
        whole.save(f"new-photos/{name}.jpg")
        Path("photos", name).mkdir(parents=True)
        for index in range(13):
            whole.crop((3 * index, index, 3 * index + 150, index + 150)).save(f"photos/{name}/{index}.jpg")
    assert "Training downloads them once" in follow("photos")
    labels = pd.read_csv("labels.csv")
    assert list(labels["predicted_label"]) == [Path(file).stem for file in labels["file"]] == ["cat", "cup"]
    assert Path("runs/quick/best.model").stat().st_size < Path("runs/photos/best.model").stat().st_size / 2


def test_a_forecast(follow):
    random, days = np.random.default_rng(0), np.tile(np.arange(214), 2)
    promo = random.random(len(days)) < 0.15
    units = np.repeat([40, 90], 214) * (1 + 0.3 * np.sin(days * 2 * np.pi / 7)) * (1 + 0.5 * promo)
    planned = pd.DataFrame(
        {
            "date": np.datetime64("2025-01-01") + days,
            "shop": np.repeat(["north", "south"], 214),
            "promo": promo.astype(int),
            "units": np.where(days < 200, random.normal(units, 3).round(), np.nan),
        }
    )
    planned.to_csv("planned.csv", index=False)
    planned.dropna().to_csv("sales.csv", index=False)
    printed = follow("forecast")
    assert "a season of 7 rows" in printed and "coverage of q10 to q90" in printed
    assert scores("planned")["mase"] < scores("sales")["mase"] < scores("sales")["baseline"]["mase"]
    assert list(pd.read_csv("next.csv"))[2:] == [f"predicted_units{end}" for end in ("", "_q10", "_q90")]
    assert list(pd.read_csv("next-planned.csv")["predicted_units"]) == pytest.approx(
        units[days >= 200], rel=0.15
    )


def test_a_network(follow):
    follow("network")
    assert scores("net")["accuracy"] > 0.95
    assert (
        pd.read_csv("digits.csv")["predicted_label"] == np.load("data/digits.npz")["labels"]
    ).mean() > 0.95


def test_deployment(follow):
    pytest.importorskip("onnxruntime")
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    printed = follow("deployment")
    assert "['Gentoo']" in printed and '[{"predicted_species":"Gentoo"' in printed
    assert Path("predictions.parquet").exists() and Path("penguins.onnx").exists()
