"""Each kind of model answers as `predict` does."""

import base64
import csv
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from fastapi.testclient import TestClient
from PIL import Image

import trainer
from tests.features.test_named_inputs import config as listings_config
from tests.features.test_named_inputs import listings
from tests.samples import ROOT, arrays_config, table_config, write_table
from tests.serving.served import answer_columns, answered, client_of, encoded, refused, written
from trainer.serving import limits

pytestmark = pytest.mark.thorough
TREES = {"layers": [{"trees": 8}], "optimizer": "boosting", "training": {"epochs": 2}}


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("target", "sections"),
    [
        ("kind", {}),
        ("price", {"loss": "quantile"}),
        ("kind", {"split": {"folds": 2}, "members": {"net": {}, "trees": TREES}}),
        (["kind", "price"], {"layers": [{"linear": 8}], "heads": {"kind": {}, "price": {}}}),
    ],
    ids=["classes", "quantiles", "blend", "heads"],
)
def test_tables(command, workspace, target, sections):
    config = table_config(workspace, target, rows=150, **sections)
    if "heads" in sections:
        config["data"]["table"]["ignore"] = []
    client, model = client_of(config)
    rows, expected = rows_of("table.csv"), written(command, "predict", model, "table.csv")
    assert answered(client, rows) == expected
    typed = [row | {"x": float(row["x"]), "y": float(row["y"])} for row in rows[:5]]
    assert answered(client, typed) == expected[:5]
    write_table("one.csv", {name: [cell] for name, cell in rows[0].items()})
    assert answered(client, typed[:1]) == written(command, "predict", model, "one.csv")
    assert answer_columns(client) == list(expected[0])


def test_text_and_image_columns(command, workspace, monkeypatch):
    rows = listings()
    client, model = client_of(listings_config())
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := workspace / "scratch"))
    scratch.mkdir()
    sent = [row | {"photo": encoded(f"data/{row['photo']}")} for row in rows]
    assert answered(client, sent) == written(command, "predict", model, "data/t.csv")
    real = workspace / "data/photos/0.png"
    cut = base64.b64encode(real.read_bytes()[:80]).decode()
    for cell in (str(real), real.as_uri(), "data/photos/0.png", "", "/abc", None, 7, cut):
        row, column, message = refused(client, [sent[0], sent[1] | {"photo": cell}])
        assert (row, column) == (2, "photo") and str(scratch) not in message
    assert list(scratch.iterdir()) == []


@pytest.fixture
def photos(workspace):
    random = np.random.default_rng(0)
    for index in range(12):
        (folder := workspace / "photos" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(255, size=(6, 8, 3), dtype=np.uint8)).save(folder / f"{index}.png")
    config = {"data": {"images": {"path": "photos"}}, "layers": ["flatten", "linear"]}
    return client_of(config | {"training": {"epochs": 1}})


def test_an_image_classifier(command, photos):
    client, model = photos
    expected = written(command, "predict", model, "photos")
    files = [row.pop("file") for row in expected]
    rows = [{"image": encoded(file)} for file in files]
    rows[0]["image"] = "data:image/png;base64," + rows[0]["image"]
    rows[1]["image"] = base64.encodebytes(Path(files[1]).read_bytes()).decode()
    assert answered(client, rows) == expected


def test_images_are_limited_before_they_are_decoded(photos, monkeypatch):
    client, _ = photos
    bomb, small = encoded(Image.new("1", (8000, 8000))), encoded(Image.new("L", (20, 20)))
    assert refused(client, [{"image": bomb}]) == (
        1,
        "image",
        "Row 1, column 'image': the image has more than 50,000,000 pixels, which is the limit.",
    )
    assert "a side of more than" in refused(client, [{"image": encoded(Image.new("1", (1, 20_001)))}])[2]
    monkeypatch.setattr(limits, "PIXELS", 1000)
    assert refused(client, [{"image": small}] * 3)[:2] == (3, "image")
    tifffile.imwrite("deep.tif", np.zeros((40, 40)))
    assert "more than 1,000 pixels" in refused(client, [{"image": encoded("deep.tif")}])[2]


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "GIF", "WEBP", "AVIF", "BMP", "PPM"])
def test_a_damaged_image_is_predicted_or_named(photos, kind):
    client, _ = photos
    whole, random = base64.b64decode(encoded(Image.open("photos/a/0.png"), kind)), np.random.default_rng(0)
    for _ in range(40):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(min(len(whole), 200), size=2)] = random.integers(256, size=2)
        response = client.post("/predict", json=[{"image": base64.b64encode(damaged).decode()}])
        assert response.status_code == 200 or response.json()["column"] == "image"


def test_paired_images(command):
    config = ROOT / "configs/photos-espcn.yaml"
    model = trainer.train(config, overrides={"training.epochs": 1}, threads=1).model_path
    client, photo = TestClient(trainer.create_app(model)), ROOT / "data/photos/test/lr/coffee.png"
    command("predict", model, photo, "-o", "large.png")
    assert answered(client, [{"image": encoded(photo)}]) == [{"predicted_image": encoded("large.png")}]
    assert (
        "pixels, which is the limit" in refused(client, [{"image": encoded(Image.new("1", (3000, 3000)))}])[2]
    )


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_arrays(command, workspace, dtype):
    inputs = np.random.default_rng(0).uniform(0, 255, (20, 3, 2)).astype(dtype)
    client, model = client_of(
        arrays_config(workspace, inputs, np.arange(20) % 2, layers=["flatten", "linear"])
    )
    rows = [{"input": each} for each in inputs.tolist()]
    assert answered(client, rows) == written(command, "predict", model, "inputs.npy")
    for cell in ("inputs.npy", [1, 2], [[1, 2], [3], [4, 5]], [[1, None]] * 3, [[1, 1e300]] * 3, {}, None):
        assert refused(client, [rows[0], {"input": cell}])[:2] == (2, "input")


@pytest.mark.parametrize("per_step", [False, True])
def test_tokens_of_any_length(workspace, per_step):
    tokens = np.random.default_rng(0).integers(1, 9, (30, 6))
    tokens[::2, 4:] = 0
    layers = [{"embedding": 4}, *["global_pool"] * (not per_step), "linear"]
    config = arrays_config(workspace, tokens, (tokens if per_step else tokens[:, 0]) % 3, layers=layers)
    config["data"]["arrays"]["padding_token"] = 0
    client, model = client_of(config)
    sequences = [[1, 2], [3] * 9, [4]]
    expected = trainer.load(model).predict(sequences)
    answer = answered(client, [{"input": each} for each in sequences])
    assert list(answer[0]) == list(expected)
    for name, column in expected.items():
        assert [row[name] for row in answer] == pytest.approx(column.tolist(), rel=1e-6)
    for cell in ([9], [1.5], [1] * 4097):
        assert refused(client, [{"input": [1]}, {"input": cell}])[:2] == (2, "input")


def test_series(command, monkeypatch):
    days = np.arange(60)
    columns = {
        "shop": np.repeat(["a", "b"], 60),
        "day": np.tile(np.datetime64("2024-01-01") + days, 2),
        "units": np.tile(days % 7 + days / 10, 2).round(2),
    }
    write_table("sales.csv", columns)
    series = {
        "path": "sales.csv",
        "time": "day",
        "group": "shop",
        "target": "units",
        "window": 7,
        "horizon": 3,
    }
    client, model = client_of(
        {"data": {"series": series}, "layers": ["flatten", "linear"], "training": {"epochs": 1}}
    )
    rows = rows_of("sales.csv")
    for name in ("predict", "forecast"):
        assert answered(client, rows, f"/{name}") == written(command, name, model, "sales.csv")
    assert answer_columns(client) == list(answered(client, rows)[0])
    assert refused(client, [*rows[:9], rows[9] | {"units": "many"}], "/forecast")[:2] == (10, "units")
    assert refused(client, [{"shop": "a", "day": "2024-01-01"}], "/forecast")[:2] == (None, "units")
    assert refused(client, [*rows, rows[0] | {"shop": "a" * 201}])[:2] == (121, "shop")
    monkeypatch.setattr(limits, "ANSWER_VALUES", 6)
    client = TestClient(trainer.create_app(model))
    assert "may have 2 rows" in refused(client, rows)[2]
    assert len(answered(client, rows, "/forecast")) == 6
    assert "may have 2 series" in refused(client, [*rows, rows[0] | {"shop": "c"}], "/forecast")[2]


def test_a_language_model_is_refused_at_the_start(command):
    Path("text.txt").write_text("to be or not to be " * 60)
    config = {"data": {"text": {"path": "text.txt", "window": 4}}, "layers": [{"embedding": 4}, "linear"]}
    model = trainer.train(config | {"training": {"epochs": 1}}).model_path
    assert "A language model has no rows to predict" in command("serve", model, status=2).output
