import html
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import trainer
from tests.language import CONVOLUTIONAL, RECURRENT, STACKED, TRANSFORMER, plan_of, random_model, text_config
from tests.samples import outcome, write_config
from trainer.formatting import without_controls

pytestmark = pytest.mark.usefixtures("workspace")
MARKUP = "</pre><b>\x1b[2J&lt;\n"


def zeros(layer):
    return layer | {"initializer": {"constant": 0}}


@pytest.mark.parametrize(
    ("leaking", "fix"),
    [
        ([{"attention": 2}], "causal: true"),
        ([zeros({"attention": 2})], "causal: true"),
        ([{"gru": {"hidden_size": 4, "bidirectional": True, "return_sequence": True}}], "`bidirectional`"),
        ([{"convolution": {"channels": 4, "padding": "same"}}], r"padding: \[2, 0\]"),
        ([{"max_pool": {"kernel": 3, "stride": 1, "padding": "same"}}], "Remove it"),
        ([{"average_pool": 2}, {"upsample": 2}], "Remove it"),
        (["global_pool", {"add": {"inputs": ["embedding_1", "global_pool_1"]}}], "Remove it"),
        (["batch_norm"], "layer_norm"),
        ([{"group_norm": 2}], "layer_norm"),
        ([{"permute": [1, 0]}, {"linear": 8}, {"permute": [1, 0]}], "Remove it"),
    ],
)
def test_a_layer_that_sees_later_characters_is_refused_with_its_line(leaking, fix):
    path = write_config("c.yaml", text_config(layers=[{"embedding": 8}, "tanh", *leaking, "linear"]))
    kind = leaking[0] if isinstance(leaking[0], str) else next(iter(leaking[0]))
    with pytest.raises(trainer.ConfigError, match=f"{kind} lets a step see later.*{fix}") as caught:
        trainer.validate(path)
    lines = Path(path).read_text().splitlines()
    assert int(re.search(r"c\.yaml:(\d+)", str(caught.value))[1]) == lines.index("- tanh") + 2


@pytest.mark.parametrize(
    "layers",
    [
        STACKED,
        TRANSFORMER,
        CONVOLUTIONAL,
        [{"embedding": 4}, {"average_pool": {"kernel": 2, "stride": 1, "padding": [1, 0]}}, "linear"],
        [
            {"embedding": 4},
            {"batch_norm": {}, "frozen": True},
            {"permute": [1, 0]},
            {"permute": [1, 0]},
            "linear",
        ],
    ],
)
def test_a_network_that_only_looks_back_passes(layers):
    assert trainer.validate(text_config(layers=layers))["target"]["kind"] == "next_token"


def test_a_run_shows_bits_a_character_and_keeps_its_text_as_text(command):
    config = text_config(text=MARKUP * 60)
    config["training"] |= {"epochs": 4, "early_stopping": {"metric": "bits_per_character"}}
    result = command("train", write_config("c.yaml", config), "--out", "run")
    scores = json.loads(Path("run/metrics.json").read_text())["test"]
    assert scores["bits_per_character"] < 0.3 and scores["baseline"]["bits_per_character"] > 3.5
    assert f"{scores['bits_per_character']:.4f}" in result.stdout and "bits_per_character" in result.stderr
    last = json.loads(Path("run/history.jsonl").read_text().splitlines()[-1])
    assert last["bits_per_character"] == pytest.approx(last["validation_loss"] / math.log(2), rel=1e-4)

    page = Path("run/report.html").read_text()
    sample = trainer.generate("run/best.model", length=600, temperature=0.8, seed=0)
    assert f"<pre>{html.escape(without_controls(sample), quote=False)}</pre>" in page
    assert "<b>\\x1b" not in page and "\x1b" not in page and "test bits a character" in page
    assert "\x1b" not in command("inspect", "run/best.model").stdout
    assert "trainer generate" in command("predict", "run/best.model", "text.txt", status=2).stderr


def test_a_stopped_run_resumes_bit_for_bit():
    config = text_config(layers=[{"embedding": 4}, "dropout", "linear"])
    trainer.train(config, out="whole", overrides={"training.epochs": 3}, backend="reference")
    trainer.train(config, out="parts", backend="reference")
    trainer.train(config, out="parts", overrides={"training.epochs": 3}, backend="reference", resume=True)
    assert outcome(Path("parts")) == outcome(Path("whole"))


@pytest.mark.parametrize("layers", [RECURRENT, TRANSFORMER])
def test_the_export_scores_a_text_as_the_model_does(layers):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = random_model(text_config(layers=layers))
    steps = trainer.export(model, "m.onnx").signature.caller_steps
    session = onnxruntime.InferenceSession("m.onnx")
    characters = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    tokens = np.array([characters.index(each) for each in "\nthe café"], np.int32)
    assert f"Pass token {tokens[0]} before a text" in steps[0]
    ((logits,),) = session.run(None, {"input": tokens[None, :-1]})
    losses = np.log(np.exp(logits).sum(-1)) - logits[np.arange(8), tokens[1:]]
    Path("other.txt").write_text("the café", "utf-8")
    assert_allclose(losses.mean(), model.evaluate("other.txt")["loss"], rtol=1e-5)


def test_training_cuts_the_windows_that_scoring_does():
    config = text_config(stride=1) | {"optimizer": {"sgd": 1e-30}, "backend": "reference"}
    run = trainer.train(config, overrides={"training.epochs": 1, "training.batch_size": 256})
    scores = trainer.load(run.model_path, backend="reference").score(plan_of(config).dataset.train, id)
    assert run.history[0]["train_loss"] == pytest.approx(scores["loss"], rel=1e-6)
