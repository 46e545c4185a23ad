"""Arrays of tokens with padding, from the file to the export."""

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal

import trainer
from tests.samples import arrays_config, outcome, write_config
from trainer.config import make_spec
from trainer.data import Needs, Notes
from trainer.errors import ConfigError, DataError
from trainer.features.padding import padding_token

ROWS, STEPS = 400, 30
RANDOM = np.random.default_rng(0)
LENGTHS = RANDOM.integers(2, 9, ROWS)
SYMBOLS = RANDOM.integers(1, 7, (ROWS, STEPS))
REAL = np.arange(STEPS) < LENGTHS[:, None]
RIGHT = SYMBOLS * REAL
LEFT = np.stack([np.roll(row, STEPS - length) for row, length in zip(RIGHT, LENGTHS, strict=True)])
LAST_IS_HIGH = (RIGHT[np.arange(ROWS), LENGTHS - 1] > 3).astype(int)
LSTM = [{"embedding": 8}, {"lstm": 8}, "linear"]
TAGGER = [
    {"embedding": 4},
    {"gru": {"hidden_size": 4, "bidirectional": True, "return_sequence": True}},
    "linear",
]


def config_in(folder, tokens, targets, layers, epochs=2, padding=None, **sections):
    folder.mkdir(exist_ok=True)
    sections |= {"optimizer": {"adam": 0.03}, "training": {"epochs": epochs}}
    config = arrays_config(folder, tokens, targets, layers=layers, **sections)
    if padding is not None:
        config["data"]["arrays"]["padding_token"] = padding
    return write_config(folder / "config.yaml", config)


def train(folder, *arguments, resume=False, backend="reference", **options):
    trainer.train(
        config_in(folder, *arguments, **options), out=folder / "run", resume=resume, backend=backend
    )
    return trainer.load(folder / "run" / "best.model", backend=backend)


@pytest.fixture(scope="module")
def lstm(tmp_path_factory):
    return train(tmp_path_factory.mktemp("lstm"), RIGHT, LAST_IS_HIGH, LSTM, epochs=5)


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    return train(
        tmp_path_factory.mktemp("tagger"), RIGHT, np.where(REAL, RIGHT % 3, -100), TAGGER, backend="native"
    )


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (RIGHT, 0),
        (LEFT, 0),
        (np.where(REAL, SYMBOLS - 1, 6), 6),
        (SYMBOLS - 1, None),
        (SYMBOLS % 2, None),
        (np.sort(SYMBOLS - 1), None),
        (np.pad(SYMBOLS, ((0, 0), (1, 0))), None),
        (np.pad(SYMBOLS, ((0, 0), (0, 9))), 0),
        (SYMBOLS[:, :2] - 1, None),
    ],
    ids=[
        "right",
        "left",
        "largest token",
        "symbol",
        "bits",
        "sorted",
        "start marker",
        "equal lengths",
        "pairs",
    ],
)
def test_padding_is_told_from_a_symbol(tokens, expected):
    options, notes = make_spec("data.ArraysConfig", {"inputs": "x", "targets": "y"}), Notes()
    assert padding_token(tokens, "x", options, Needs(), notes) == expected
    assert not notes.warnings


def test_a_symbol_that_seems_to_pad_too_is_pointed_out():
    tokens, notes, arrays = (SYMBOLS - 1) * REAL, Notes(), {"inputs": "x", "targets": "y"}
    assert padding_token(tokens, "x", make_spec("data.ArraysConfig", arrays), Needs(), notes) is None
    assert "`padding_token: 0`" in notes.warnings[0]
    assert (
        padding_token(
            tokens, "x", make_spec("data.ArraysConfig", arrays | {"padding_token": 0}), Needs(), notes
        )
        == 0
    )


def test_an_lstm_learns_from_tokens_padded_on_the_right(lstm):
    assert lstm.definition.preprocessing.padding_token == 0
    assert lstm.evaluate(RIGHT, LAST_IS_HIGH)["accuracy"] == 1


def test_a_sequence_gives_the_same_alone_and_under_any_padding(lstm):
    expected = lstm.predict(RIGHT).output
    for tokens in (LEFT, RIGHT[:, :8], np.pad(RIGHT, ((0, 0), (7, 5)))):
        assert_allclose(lstm.predict(tokens).output, expected, atol=1e-5)
    assert_allclose(lstm.predict(RIGHT[3, : LENGTHS[3]]).output, expected[3:4], atol=1e-5)
    assert_array_equal(lstm.predict(np.zeros((1, 5), int)).output[0], lstm.weights["linear_1.bias"])
    longer = np.hstack([SYMBOLS[:20], SYMBOLS[20:40]])
    assert_array_equal(lstm.predict(longer).predicted, longer[:, -1] > 3)


def test_weights_for_each_step_limit_the_sequence_but_not_its_padding(tmp_path):
    layers = [{"embedding": 4}, "positional_embedding", "attention", "flatten", "linear"]
    model = train(tmp_path, RIGHT[:, :8], LAST_IS_HIGH, layers, epochs=1)
    assert_allclose(model.predict(LEFT).output, model.predict(RIGHT[:, :8]).output, atol=1e-5)
    with pytest.raises(DataError, match="has 30 tokens, but this network takes at most 8"):
        model.predict(SYMBOLS)

    np.save(tmp_path / "long.npy", SYMBOLS)
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    config["data"]["arrays"] |= {"test_inputs": "long.npy", "test_targets": "targets.npy"}
    with pytest.raises(DataError, match="has 30 tokens"):
        trainer.train(write_config(tmp_path / "long.yaml", config), out=tmp_path / "never")
    assert not (tmp_path / "never" / "best.model").exists()


def test_only_real_steps_are_scored(tagger):
    assert tagger.classes == ("0", "1", "2")
    tags = RANDOM.integers(0, 3, RIGHT.shape) * REAL
    predictions, scores = tagger.predict(RIGHT), tagger.evaluate(RIGHT, tags)
    chances = np.take_along_axis(predictions.probabilities[REAL], tags[REAL][:, None], 1)
    assert scores["loss"] == pytest.approx(-np.log(chances).mean(), rel=1e-5)
    assert scores["accuracy"] == pytest.approx((predictions.predicted == tags)[REAL].mean())
    assert np.sum(scores["confusion_matrix"]) == REAL.sum()
    assert scores["baseline"]["accuracy"] == pytest.approx(1 / 3, abs=0.04)
    assert not predictions.probabilities[~REAL].any()

    wider = [np.pad(each, ((0, 1), (3, 0))) for each in (RIGHT, tags)]
    assert tagger.evaluate(*wider)["loss"] == pytest.approx(scores["loss"], rel=1e-5)
    assert_allclose(
        tagger.predict(LEFT[:, -8:]).output[LEFT[:, -8:] > 0], predictions.output[REAL], atol=1e-5
    )


@pytest.mark.parametrize(("scale", "ending"), [(100.5, ["flatten"]), (1, ["flatten", "sigmoid"])])
def test_padding_changes_nothing_that_is_learned_of_each_step(tmp_path, scale, ending):
    layers, results = [{"embedding": 4}, "batch_norm", "linear", *ending], []
    for name, tokens, filler in (("right", RIGHT[:, :8], 0), ("left", LEFT, np.nan)):
        tokens = tokens * (np.arange(ROWS) > 0)[:, None]
        targets = np.where(tokens > 0, tokens % 2 * scale, filler)
        model = train(tmp_path / name, tokens, targets, layers, epochs=1, split={"group_duplicates": False})
        results.append(model.predict(RIGHT[:, :8]).output)
    assert_allclose(*results, atol=1e-4 * scale)


def test_targets_that_may_matter_at_blank_steps_are_not_dropped_in_silence(tmp_path, command):
    def check(tokens, **options):
        config = config_in(tmp_path, tokens, SYMBOLS % 3, TAGGER, **options)
        return " ".join(command("validate", config).output.split())

    assert "vary at padded steps" in check(RIGHT)
    assert "padding token 0" in (settled := check(RIGHT, padding=0)) and "vary" not in settled
    assert "padd" not in check(RIGHT, padding="none")
    assert "padd" not in check(SYMBOLS * (np.arange(STEPS) < 9))


def test_a_resumed_run_keeps_its_choice(tmp_path, monkeypatch):
    arguments = RIGHT[:, :8], LAST_IS_HIGH, [{"embedding": 4}, "global_pool", "linear"]
    train(tmp_path / "whole", *arguments)
    train(tmp_path / "halves", *arguments, epochs=1)
    train(tmp_path / "halves", *arguments, resume=True)
    assert outcome(tmp_path / "halves" / "run") == outcome(tmp_path / "whole" / "run")
    with monkeypatch.context() as before_masks:
        before_masks.setattr("trainer.datasets.arrays.padding_token", lambda *_: None)
        train(tmp_path / "old", *arguments, epochs=1)
    assert train(tmp_path / "old", *arguments, resume=True).definition.preprocessing.padding_token is None


def test_a_refusal_gives_advice_that_works(tmp_path):
    layers = [{"embedding": 4}, {"permute": [1, 0]}, "global_pool", "linear"]
    with pytest.raises(ConfigError, match="padding_token: none"):
        train(tmp_path, RIGHT, LAST_IS_HIGH, layers)
    model = train(tmp_path, RIGHT, LAST_IS_HIGH, layers, epochs=1, padding="none")
    assert model.definition.preprocessing.padding_token is None


def test_an_export_masks_the_padding(lstm, tagger, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    tokens = np.vstack([RIGHT[:4], LEFT[:4], np.zeros((1, STEPS))]).astype(np.int32)
    for model in (lstm, tagger):
        trainer.export(model, tmp_path / "model.onnx")
        (output,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": tokens})
        assert_allclose(output, model.predict(tokens).output, atol=1e-5)


@pytest.mark.parametrize("length", [STEPS - 2, 2 * STEPS + 1])
def test_an_export_takes_the_length_that_is_asked_for(lstm, tagger, tmp_path, length):
    onnxruntime = pytest.importorskip("onnxruntime")
    tokens = np.tile(RIGHT[:4].clip(1), 3)[:, :length].astype(np.int32)
    tokens[0, 2:] = tokens[1, :2] = 0
    for model in (lstm, tagger):
        trainer.export(model, tmp_path / "model.onnx", length=length)
        (output,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": tokens})
        assert_allclose(output, model.predict(tokens).output, atol=1e-5)


def test_a_network_that_is_tied_to_its_length_exports_none_longer(tmp_path):
    pytest.importorskip("onnxruntime")
    model = train(
        tmp_path, RIGHT, LAST_IS_HIGH, [{"embedding": {"output_size": 2}}, "flatten", "linear"], epochs=1
    )
    assert trainer.export(model, tmp_path / "m.onnx", length=3).signature.inputs["input"].shape[1:] == (3,)
    with pytest.raises(trainer.InputError, match=f"at most {STEPS} tokens"):
        trainer.export(model, tmp_path / "m.onnx", length=STEPS + 1)


def test_lists_of_different_lengths_are_padded(lstm, tagger):
    ragged = [row[:length].tolist() for row, length in zip(RIGHT[:20], LENGTHS, strict=False)]
    expected = lstm.predict(RIGHT[:20]).probabilities
    for rows in (ragged, tuple(map(np.array, ragged)), np.array(ragged, object)):
        assert_array_equal(lstm.predict(rows).probabilities, expected)
    assert_array_equal(lstm.predict([[], []]).probabilities, lstm.predict(RIGHT[:2] * 0).probabilities)
    assert lstm.evaluate(ragged, LAST_IS_HIGH[:20]) == lstm.evaluate(RIGHT[:20], LAST_IS_HIGH[:20])
    assert_array_equal(tagger.predict(ragged).probabilities, tagger.predict(RIGHT[:20, :8]).probabilities)


def test_lists_of_different_lengths_need_a_model_with_padding(tmp_path):
    model = train(tmp_path, SYMBOLS[:40, :3], LAST_IS_HIGH[:40], LSTM, epochs=1)
    with pytest.raises(DataError, match="have 2 to 3 tokens, but this model was trained without padding"):
        model.predict([[1, 2], [1, 2, 3]])


def test_negative_padding_is_refused_with_a_fix_that_works(tmp_path, lstm):
    tokens = RIGHT[:60] - 1
    for padding, error in ((None, DataError), (-1, ConfigError)):
        with pytest.raises(error, match=r"`np.maximum\(tokens \+ 1, 0\)` with `padding_token: 0`"):
            train(tmp_path, tokens, LAST_IS_HIGH[:60], LSTM, epochs=1, padding=padding)
    model = train(tmp_path, np.maximum(tokens + 1, 0), LAST_IS_HIGH[:60], LSTM, epochs=1, padding=0)
    assert model.definition.preprocessing.padding_token == 0
    with pytest.raises(DataError, match="If it is padding, write 0 in its place"):
        lstm.predict([[3, 2, -1]])
