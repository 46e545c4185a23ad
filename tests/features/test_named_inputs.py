"""Text and image columns, from the draft to prediction, the report and the export."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import trainer
from tests.layers.test_augmentation import run as run_graph
from tests.test_docs import blocks
from trainer import graph
from trainer.config.loader import load_config, read_config
from trainer.datasets import prediction
from trainer.errors import ConfigError, DataError
from trainer.features.tokenizers import ngrams
from trainer.layers.augmentation import augment
from trainer.observer import Observer
from trainer.training.plan import make_plan

FILLERS = ["we", "saw", "a", "house", "near", "the", "old", "mill", "on", "friday"]
LAYERS = """
- flatten: {inputs: photo, name: looks}
- concat: {inputs: [input, looks, note]}
- linear
"""


def write_rows(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def listings(count=24):
    """Writes data/t.csv. `answer` counts a red photo, the word "garden" and a positive size."""
    random, rows = np.random.default_rng(0), []
    Path("data/photos").mkdir(parents=True, exist_ok=True)
    for row in range(count):
        is_red, has_garden, is_large = random.integers(2, size=3).tolist()
        pixels = random.integers(100, size=(6, 8, 3), dtype=np.uint8)
        pixels[..., 0 if is_red else 2] += 150
        Image.fromarray(pixels).save(f"data/photos/{row}.png")
        words = random.permutation([*random.choice(FILLERS, 4), "garden" if has_garden else "garage"])
        rows.append(
            {
                "size": round(random.uniform(0.5, 2) * (2 * is_large - 1), 3),
                "note": " ".join(words),
                "photo": f"photos/{row}.png",
                "answer": ["none", "one", "two", "three"][is_red + has_garden + is_large],
            }
        )
    write_rows("data/t.csv", rows)
    return rows


def config(layers=LAYERS, options="", kind="table", types="{note: text, photo: image}"):
    """The layers start on line 5."""
    data = f"{{{kind}: {{path: data/t.csv, target: answer, types: {types}, {options}}}}}"
    Path("c.yaml").write_text(f"data: {data}\ntraining: {{epochs: 2}}\n\nlayers:{layers}")
    return "c.yaml"


def test_the_draft_finds_an_answer_that_needs_an_image_a_word_and_a_number(command):
    listings(300)
    command("init", "data/t.csv", "--target", "answer", "--from-scratch", "-o", "c.yaml")
    assert load_config("c.yaml").data.options.types == {"note": "text", "photo": "image"}
    # Without any one of the three, half is the best that can be done.
    assert trainer.train("c.yaml").metrics["test"]["accuracy"] > 0.95


def test_files_frames_and_dicts_predict_the_same(command, monkeypatch):
    rows = listings()
    rows[1]["note"], rows[-1]["note"] = "", "Total"
    rows[2] |= {"note": "<b>new</b>, unseen\nwords", "photo": "photos\\2.png"}
    write_rows("data/t.csv", rows)
    run = trainer.train(config())
    model = trainer.load(run.model_path)
    expected = model.predict("data/t.csv").probabilities
    assert len(np.unique(expected[:, 0])) == len(rows) == model.evaluate("data/t.csv")["rows"]
    rows = [row | {"photo": Path("data", row["photo"])} for row in rows]
    for index in range(3):
        assert_allclose(model.predict(rows[index]).probabilities[0], expected[index], atol=1e-6)
    assert_allclose(model.predict(rows[1] | {"note": None}).probabilities[0], expected[1], atol=1e-6)
    assert_array_equal(model.predict(rows[1], layer="note").output, np.zeros((1, 128)))
    monkeypatch.setattr(prediction, "_VALUES_A_PART", 2000)
    assert_allclose(model.predict("data/t.csv").probabilities, expected, atol=1e-6)
    lines = [line.split() for line in command("inspect", run.model_path).stdout.splitlines()]
    assert {("input", "table"), ("note", "text"), ("photo", "image")} <= {tuple(line[:2]) for line in lines}
    report = (Path(run.model_path).parent / "report.html").read_text()
    assert "data:image/png" in report
    assert any(row["note"] in report for row in rows[3:-1])
    frame = pytest.importorskip("pandas").DataFrame(rows)
    assert_allclose(model.predict(frame).probabilities, expected, atol=1e-6)


def test_a_text_gives_the_tf_idf_weighted_sum_of_its_vectors(workspace):
    rows = listings()
    layers, options = " [linear]", "ignore: [size, photo], features: {text_size: 3}"
    model = trainer.load(trainer.train(config(layers, options)).model_path)
    (column,) = model.definition.preprocessing.columns
    bag = np.array([ngram in ngrams(rows[0]["note"]) for ngram in column.categories]) * column.ngram_weights
    expected = bag / np.linalg.norm(bag) @ model.weights["input.note.ngrams"][1:]
    found = model.predict({"note": rows[0]["note"].upper()}, layer="note").output[0]
    assert_allclose(found, expected, atol=1e-6)
    Path("new.csv").write_text('note\nold mill\n""\nnote\nTotal\n')
    assert len(model.predict("new.csv").predicted) == 4


@pytest.mark.parametrize("tokenizer", ["words", "characters"])
def test_a_sequence_tells_the_order_that_a_bag_of_words_cannot(command, tokenizer):
    random = np.random.default_rng(0)
    notes = [
        random.permutation(["X", "Z", *random.choice(list("abcde"), 1 + row % 3)]).tolist()
        for row in range(200)
    ]
    Path("data").mkdir()
    write_rows(
        "data/t.csv",
        [{"note": " ".join(each), "answer": each.index("X") < each.index("Z")} for each in notes],
    )
    features = f"features: {{columns: {{note: {tokenizer}}}, text_size: 8}}"
    source = config(" [gru: {hidden_size: 16}, linear]", features, types="{note: text}")
    run = trainer.train(
        source, overrides={"training.epochs": 40, "optimizer": {"adam": {"learning_rate": 0.01}}}
    )
    assert run.metrics["test"]["accuracy"] == 1
    model = trainer.load(run.model_path)
    steps = model.predict({"note": ["X q y", "", "a " * 100]}, layer="note").output
    assert steps.any(axis=2).sum(axis=1).tolist() == [3 if tokenizer == "words" else 5, 0, 16]
    # Both q and y are unknown.
    assert_array_equal(*steps[0, [1, 2] if tokenizer == "words" else [2, 4]])
    assert np.isfinite(model.predict({"note": ""}).probabilities).all()


def test_a_sequence_is_drafted_and_gives_the_same_under_any_padding(command):
    listings()
    command(
        "init",
        "data/t.csv",
        "--target",
        "answer",
        "--set",
        "data.features.columns.note=words",
        "-o",
        "c.yaml",
    )
    predictions = []
    for length in (5, 12):
        settings = {"training.epochs": 2, "data.features.text_length": length}
        model = trainer.load(trainer.train("c.yaml", out=f"run{length}", overrides=settings).model_path)
        predictions.append(model.predict("data/t.csv").probabilities)
    assert_allclose(*predictions, atol=1e-4)


AWKWARD = [
    *("", " \t", " N/A ", "GARDEN, garage!", "  old\u00a0mill\r\n the ", "Straße STRASSE İı ǅ ΟΔΟΣ"),
    *(
        "cafe\u0301 café ﬁve \uff4dill ①",
        "花园 旁边 👩‍👩‍👧",
        "a_b 3.5 it's",
        "the old garden on friday " * 300,
    ),
    "e\u0301" * 12_000 + " garden" + " " * 8000 + "mill",
]


@pytest.mark.parametrize("tokenizer", ["ngrams", "words", "characters"])
def test_the_documented_recipe_feeds_an_export_what_predict_sees(workspace, tokenizer):
    onnxruntime = pytest.importorskip("onnxruntime")
    rows = listings()
    for row, text in zip(rows, AWKWARD[:9] * 2, strict=False):
        row["note"] = text
    write_rows("data/t.csv", rows)
    ending = "tanh" if tokenizer == "ngrams" else "global_pool"
    layers = f" [{ending}: {{inputs: note, name: a}}, concat: {{inputs: [input, a]}}, linear]"
    features = f"features: {{columns: {{note: {tokenizer}}}, text_size: 4, min_count: 1}}"
    source = config(layers, f"ignore: [photo], missing: [n/a], {features}", types="{note: text}")
    model = trainer.load(trainer.train(source).model_path)
    assert "ids" in trainer.export(model, "m.onnx").signature.inputs["note"].meaning
    session, code, recipe = onnxruntime.InferenceSession("m.onnx"), blocks("docs/export.md", "python")[1], {}
    assert "trainer" not in code
    exec(code, recipe)
    texts, sizes = [*AWKWARD, "unseen ☃ words"], np.ones(len(AWKWARD) + 1, np.float32)
    found = session.run(None, {"note": recipe["token_ids"](session, "note", texts), "size": sizes})[1]
    assert_allclose(found, model.predict({"note": texts, "size": sizes}).probabilities, atol=1e-6)
    assert len(np.unique(found[:, 0])) >= len(texts) - 2


def test_words_of_a_column_that_is_no_text_are_refused(workspace):
    listings()
    with pytest.raises(ConfigError, match="Give 'note' the type text"):
        trainer.validate(config(" [linear]", "features: {columns: {note: words}}", types="{}"))


def test_the_ngrams_of_a_text_never_change():
    words = {"\thi", "\t!", "\té", "\thi !", "\t! é"}
    runs = {" h", "hi", "i!", "! ", " hi", "hi!", "i! ", " hi!", "hi! ", " hi! ", " é", "é ", " é "}
    assert ngrams("Hi!\n E\u0301") == words | runs


def test_a_resumed_run_ends_as_an_unbroken_one(workspace):
    listings()
    whole = trainer.load(trainer.train(config(), out="whole").model_path)
    trainer.train("c.yaml", out="parts", overrides={"training.epochs": 1})
    parts = trainer.load(trainer.train("c.yaml", out="parts", resume=True).model_path)
    for name, values in whole.weights.items():
        assert_array_equal(parts.weights[name], values)


def test_images_with_several_labels_are_drafted_and_exported(command):
    rows = [{"photo": row["photo"], "a": n % 2, "b": n // 2 % 2} for n, row in enumerate(listings())]
    write_rows("data/t.csv", rows)
    command("init", "data/t.csv", "--target", "a", "--target", "b", "-o", "c.yaml")
    model = trainer.load(trainer.train("c.yaml", overrides={"training.epochs": 1}).model_path)
    expected = model.predict("data/t.csv").probabilities
    assert expected.shape == (24, 2)
    onnxruntime = pytest.importorskip("onnxruntime")
    trainer.export(model, "m.onnx")
    pixels = np.stack([Image.open(f"data/{row['photo']}") for row in rows])
    assert_allclose(
        onnxruntime.InferenceSession("m.onnx").run(None, {"photo": pixels})[1], expected, atol=1e-5
    )


@pytest.mark.parametrize("fault", ["absent", "empty", "folder", "no image", "cut short"])
def test_a_faulty_image_is_named_with_its_line(workspace, fault):
    rows, file = listings(), Path("data/photos/7.png")
    if fault in ("absent", "empty", "folder"):
        rows[7]["photo"] = {"absent": "photos/gone.png", "empty": "", "folder": "photos"}[fault]
    else:
        file.write_bytes(file.read_bytes()[:100] if fault == "cut short" else b"<html>")
    write_rows("data/t.csv", rows)
    with pytest.raises(DataError, match=rf"t\.csv, line 9, column 'photo': .*{rows[7]['photo']}"):
        trainer.validate(config())


@pytest.mark.parametrize("column", ["note", "photo"])
def test_copies_stay_on_one_side_of_the_split(workspace, column):
    rows = listings(60)
    for row in range(5):
        shutil.copy(f"data/photos/{row}.png", f"data/photos/{row + 5}.png")
        rows[row + 5] |= {"note": rows[row]["note"], "answer": rows[row]["answer"]}
    write_rows("data/t.csv", rows)
    ignore = f"ignore: [size, {'photo' if column == 'note' else 'note'}]"
    groups = make_plan(read_config(config(" [flatten, linear]", ignore)), Observer()).dataset.train.groups
    assert_array_equal(groups[:5], groups[5:10])
    assert len(set(groups)) == 55


def test_a_shared_text_or_image_makes_copies_whatever_stands_beside_it(workspace):
    rows = listings(60)
    for row, (one, other) in enumerate([("note", "photo"), ("photo", "note")] * 3):
        rows[row + 1] |= {one: rows[row][one], "answer": rows[row]["answer"]}
        assert rows[row + 1][other] != rows[row][other]
    rows[0]["note"] = rows[0]["note"].upper().replace(" ", "  ")
    write_rows("data/t.csv", rows)
    groups = make_plan(read_config(config(LAYERS, "")), Observer()).dataset.train.groups
    assert groups.tolist() == [0] * 7 + list(range(1, 54))


@pytest.mark.parametrize("settings", [{}, {"split.group": "photo", "data.types.photo": "image"}])
def test_texts_and_images_that_repeat_are_inputs_and_stay_on_one_side(workspace, settings):
    rows = listings(60)
    write_rows("data/t.csv", [row | {"size": row["size"] + step} for step in range(5) for row in rows])
    trainer.init(
        "data/t.csv",
        target="answer",
        overrides=settings | {"data.types.note": "text"},
        output="c.yaml",
        from_scratch=True,
    )
    assert list(trainer.validate("c.yaml")["named_inputs"]) == ["note", "photo"]
    dataset = make_plan(read_config("c.yaml"), Observer()).dataset
    assert len(dataset.test) and set(dataset.train.rows % 60).isdisjoint(dataset.test.rows % 60)


@pytest.mark.parametrize(
    ("layers", "options", "line", "message"),
    [
        ("\n- linear", "", 5, "linear reads no input. The data has several: 'input', 'note', 'photo'"),
        ("\n- concat: {inputs: [input, note]}\n- linear", "", 5, "Nothing reads the input 'photo'"),
        ("\n- linear: {inputs: note}", "ignore: [photo]", 5, "'input', which holds the other columns"),
        ("\n- linear: {inputs: input}", "ignore: [photo, size]", 5, "There is no 'input'"),
        ("\n- relu\n- linear: {name: note}", "ignore: [photo, size]", 6, "'note' is the name of a column"),
        ("\n- linear: {inputs: notes}", "", 5, "Did you mean 'note'"),
    ],
)
def test_faulty_wiring_is_refused_with_its_line(workspace, layers, options, line, message):
    listings()
    with pytest.raises(ConfigError, match=message) as caught:
        trainer.validate(config(layers, options))
    assert [fault.place.line for fault in caught.value.faults] == [line]


def test_the_config_alone_is_checked_without_the_data(workspace):
    assert len(trainer.validate(config(), data=False)["layers"]) == 3
    with pytest.raises(ConfigError, match="A series has no text columns"):
        trainer.validate(config(kind="series"), data=False)
    with pytest.raises(ConfigError, match="only an input can have the type text"):
        trainer.validate(config(" [linear]", types="{answer: text}"), data=False)


def test_image_columns_are_augmented_alike_and_only_in_training(workspace):
    rows = [row | {"twin": row["photo"]} for row in listings()]
    write_rows("data/t.csv", rows)
    layers = " [subtract: {inputs: [photo, twin]}, flatten, linear]"
    types, ignore = "{photo: image, twin: image}", "ignore: [size, note]"
    moved = f"{ignore}, augment: {{flip: true, shift: 1, crop: 0.2, rotation: 10}}"
    plan = make_plan(read_config(config(layers, moved, types=types)), Observer())

    def build(raw):
        changed = augment(raw, plan.config.data, graph.random_key(0), plan.dataset.preprocessing)
        return [changed[name].cast("float") for name in ("image.photo", "image.twin", "targets")]

    stored = plan.dataset.train.arrays
    photo, twin, targets = run_graph(stored, build)
    assert_array_equal(photo, twin)
    assert_array_equal(targets, stored["targets"])
    assert (photo != stored["image.photo"]).any(axis=(1, 2, 3)).all()
    # Every photo is plainly red or blue, and stays so.
    assert_array_equal(*(each.sum((1, 2)).argmax(-1) for each in (photo, stored["image.photo"])))


def test_augment_is_drafted_for_classes_of_images_and_refused_without_images(workspace):
    listings()
    settings = {"data.features.image_size": 16}
    assert "augment" not in trainer.init("data/t.csv", target="size", overrides=settings)
    assert "augment: {shift: 1" in trainer.init(
        "data/t.csv", target="answer", overrides=settings, output="d.yaml", from_scratch=True
    )
    assert len(trainer.train("d.yaml", overrides={"training.epochs": 1, "backend": "reference"}).history) == 1
    with pytest.raises(ConfigError, match="no input column has the type image"):
        trainer.validate(config(" [linear]", "ignore: [size, photo], augment: {flip: true}"))


@pytest.mark.parametrize("target", [["x", "y"], ["answer", "x", "y"]])
def test_points_in_a_table_are_never_augmented_away_from_their_images(workspace, target):
    write_rows("data/t.csv", [row | {"x": n / 7, "y": n % 5 / 3} for n, row in enumerate(listings())])
    settings = {"data.features.image_size": 16}
    assert "augment" not in trainer.init(
        "data/t.csv", target=target, overrides=settings, output="c.yaml", from_scratch=True
    )
    with pytest.raises(ConfigError, match="cannot move points"):
        trainer.validate("c.yaml", overrides={"data.augment.flip": True})
    trainer.validate("c.yaml", overrides={"data.augment": {"flip": True, "invariant_targets": True}})
