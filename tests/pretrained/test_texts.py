"""Text columns that a pretrained model reads, from training to export."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import trainer
from tests.backends_under_test import COMPILED_BACKENDS, open_for_test
from tests.pretrained import tiny_images, tiny_texts
from tests.pretrained.tiny_texts import LENGTH, TEXTS, review_config, write_reviews
from tests.test_docs import blocks
from trainer.config.loader import read_config
from trainer.data import Notes
from trainer.errors import ConfigError, Interrupted
from trainer.training.plan import make_plan

pytest_plugins = ["tests.backends_under_test"]


@pytest.fixture
def tiny(workspace):
    write_reviews()
    return tiny_texts.minilm("tiny")


def trained(config, **options):
    return trainer.load(trainer.train(config, **options).model_path, backend="reference")


def test_the_model_file_alone_reads_texts_longer_than_any_in_training(tiny):
    model = trained(review_config())
    shutil.rmtree(tiny)
    # The first and the last token are the tokenizer's own.
    start, notes = "the " * (LENGTH - 3), Notes()
    texts = [
        start + "good",
        start + "bad",
        start + "good bad",
        "",
        "\ud800",
        " " * 10**4 + "!" + " " * 10**4 + "!",
    ]
    found = model.predict({"review": texts}, layer="body", notes=notes).output
    assert abs(found[0] - found[1]).max() > 1e-3
    assert_allclose(found[2], found[0], atol=1e-6)
    assert_allclose(np.linalg.norm(found, axis=1), 1, atol=1e-5)
    assert "Long texts of 'review', cut to 24 tokens: 2." in list(notes)


def test_text_length_cuts_sooner(tiny):
    config = review_config()
    config["data"]["table"]["features"] = {"text_length": 4}
    found = trained(config).predict({"review": ["good film", "good film was bad"]}).probabilities
    assert_allclose(found[0], found[1], atol=1e-6)


def test_all_but_the_word_table_is_tuned(tiny):
    weights, theirs = trained(review_config()).weights, load_file(tiny / "model.safetensors")
    assert_array_equal(weights["body.stem.words.weight"], theirs["embeddings.word_embeddings.weight"])
    assert (weights["body.stem.norm.scale"] != theirs["embeddings.LayerNorm.weight"]).all()


@pytest.mark.parametrize("options, draws", [({}, 7), ({"tuned_blocks": 1}, 3), ({"frozen": True}, 0)])
def test_dropout_is_on_only_where_the_model_is_tuned(tiny, monkeypatch, options, draws):
    drawn, uniform = set(), trainer.layers.scope.Scope.uniform

    def recording(scope, shape):
        drawn.add(scope.node.name)
        return uniform(scope, shape)

    monkeypatch.setattr(trainer.layers.scope.Scope, "uniform", recording)
    trainer.validate(review_config(**options))
    assert len(drawn) == draws


def test_a_tuned_model_resumes_bit_for_bit_without_its_folder(tiny):
    config = review_config({"epochs": 2})
    whole = trained(config).weights

    class Stopping(trainer.Observer):
        def progress(self, what, done, total):
            if what.startswith("epoch"):
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted):
        trainer.train(config, out="parts", observer=Stopping())
    shutil.rmtree(tiny)
    for name, values in trained(config, out="parts", resume=True).weights.items():
        assert_array_equal(values, whole[name])


@pytest.mark.thorough
@pytest.mark.parametrize("name", COMPILED_BACKENDS)
@pytest.mark.parametrize(
    "family",
    [
        "minilm",
        *(
            pytest.param(each, marks=pytest.mark.slow_on_gpu)
            for each in ("distilbert", "old_cased_bert", "e5")
        ),
    ],
)
def test_a_backend_tunes_to_the_references_result(workspace, family, name):
    open_for_test(name)
    write_reviews()
    getattr(tiny_texts, family)("tiny")
    config = review_config(tuned_blocks=1) | {"optimizer": {"sgd": {"learning_rate": 0.5}}}
    config["split"]["validation"] = 0
    expected, found = trained(config).weights, trained(config | {"backend": name}).weights
    for weight, values in expected.items():
        assert_allclose(found[weight], values, atol=1e-5)


def test_two_texts_a_photo_and_a_number_all_count(workspace):
    tiny_texts.minilm("tiny"), tiny_texts.distilbert("other"), tiny_images.vit("eyes")
    photos = tiny_images.write_photos()
    write_reviews(
        title=["film", "the film", ""] * 8, reply=["!", "was"] * 12, photo=photos, price=[1, 5, 9] * 8
    )
    config = review_config()
    config["data"]["table"]["types"] |= {
        "title": "text",
        "reply": "text",
        "photo": "image",
        "price": "number",
    }
    config["layers"] = [
        {"pretrained": {"model": "tiny", "inputs": "review", "name": "a"}},
        {"pretrained": {"model": "tiny", "inputs": "title", "name": "b", "share": "a"}},
        {"pretrained": {"model": "other", "inputs": "reply", "name": "c", "frozen": True}},
        {"pretrained": {"model": "eyes", "inputs": "photo", "name": "d", "frozen": True}},
        {"concat": {"inputs": ["input", "a", "b", "c", "d"]}},
        "linear",
    ]
    model = trained(config)
    row = {"review": "good", "title": "film", "reply": "!", "photo": str(photos[0]), "price": 3}
    other = {"review": "bad", "title": "", "reply": "was", "photo": str(photos[-1]), "price": 20}
    rows = [row, *({**row, name: other[name]} for name in row)]
    found = model.predict({name: [each[name] for each in rows] for name in row}).probabilities[:, 0]
    assert (abs(found[1:] - found[0]) > 1e-5).all()


def test_the_export_takes_token_ids_and_carries_the_tokenizer(workspace):
    onnxruntime = pytest.importorskip("onnxruntime")
    write_reviews(), tiny_texts.e5("tiny")
    config = review_config()
    config["data"]["table"] |= {"features": {"text_length": 12}, "missing": ["n/a"]}
    model = trained(config)
    signature = trainer.export(model, "m.onnx").signature
    assert "token ids" in signature.inputs["review"].meaning and "token ids" in signature.caller_steps[0]
    session, recipe, texts = onnxruntime.InferenceSession("m.onnx"), {}, [*TEXTS, "N/A"]
    exec(next(each for each in blocks("docs/export.md", "python") if "def subword_ids" in each), recipe)
    found = session.run(None, {"review": recipe["subword_ids"](session, "review", texts)})[1]
    assert_allclose(found, model.predict({"review": texts}).probabilities, atol=1e-6)


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="Counts the threads of a Linux process.")
def test_tokenizing_starts_no_thread(tiny):
    from trainer.data.parsing.columns import Parsed
    from trainer.features import features_of

    plan = make_plan(read_config(review_config()), trainer.Observer())
    (feature,) = features_of(plan.dataset.preprocessing).columns
    before = set(os.listdir("/proc/self/task"))
    feature.store(Parsed("category", np.arange(600), TEXTS * 100), Notes())
    assert set(os.listdir("/proc/self/task")) <= before


def change(path, **values):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values))


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda tiny: (tiny / "tokenizer.json").write_text('{"model'), "tokenizer.json is damaged"),
        (
            lambda tiny: [(tiny / each).unlink() for each in ("tokenizer.json", "vocab.txt")],
            "has no tokenizer",
        ),
        (lambda tiny: change(tiny / "config.json", vocab_size=9), "more tokens than its 9 vectors"),
        (lambda tiny: change(tiny / "config.json", hidden_act="relu"), 'hidden_act is "relu"'),
        (lambda tiny: change(tiny / "config.json", model_type="roberta"), "families are BERT, "),
        (lambda tiny: change(tiny / "1_Pooling/config.json", pooling_mode_max_tokens=True), "mean and max"),
        (lambda tiny: change(tiny / "sentence_bert_config.json", max_seq_length=2), "leaves none for a text"),
        (lambda tiny: (tiny / "modules.json").write_text('[{"type": "models.Dense"}]'), "module 'Dense'"),
        (lambda tiny: (tiny / "modules.json").write_text('[{"type": "Pooling", "path": ".."}]'), "no folder"),
    ],
)
def test_a_model_that_cannot_be_followed_is_refused(tiny, spoil, message):
    spoil(tiny)
    with pytest.raises(ConfigError, match=message):
        trainer.validate(review_config())


@pytest.mark.parametrize(
    "table, layers, message",
    [
        ({"features": {"columns": {"review": "words"}}}, None, "with its own tokenizer"),
        ({"features": {"text_length": 2}}, None, "text_length must be more"),
        ({"types": {"review": "category"}}, None, "category column.*give it the type text under"),
        ({}, [{"pretrained": "eyes"}], "reads images, and 'review' is a text"),
        ({}, ["relu", {"pretrained": "tiny"}], "needs a text"),
        (
            {},
            [{"pretrained": {"model": "tiny", "name": "a"}}, {"concat": {"inputs": ["a", "review"]}}],
            "no other layer",
        ),
    ],
)
def test_a_column_that_does_not_suit_the_layers_is_refused(tiny, table, layers, message):
    tiny_images.vit("eyes")
    config = review_config() | ({"layers": [*layers, "linear"]} if layers else {})
    config["data"]["table"] |= table
    with pytest.raises(ConfigError, match=message):
        trainer.validate(config)
