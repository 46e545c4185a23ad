import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import trainer
from tests.language import CONVOLUTIONAL, RECURRENT, STACKED, TRANSFORMER, random_model, text_config
from trainer.compiler.arithmetic import arithmetic
from trainer.datasets import Examples
from trainer.model.contexts import CarriedState, SlidingWindow, open_context
from trainer.report.passages import sample_card

pytest_plugins = ["tests.backends_under_test"]
pytestmark = pytest.mark.usefixtures("workspace")
TINY = "ab\n" * 40


def whole_sequence(model, tokens):
    """The probabilities after each step of rows that fit one window, as scoring computes them."""
    preprocessing, steps = model.definition.preprocessing, tokens.shape[1]
    filled = np.pad(tokens, ((0, 0), (0, preprocessing.array_shape[0] - steps)))
    _, probabilities = model.inference.predict(
        Examples(preprocessing, {"input": filled}, np.arange(len(tokens)))
    )
    return probabilities[:, :steps]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def step_by_step(context, tokens):
    context.keep(np.zeros(len(tokens), int))
    return softmax(np.stack([context.read(column[:, None]) for column in tokens.T], axis=1))


@pytest.mark.slow_on_gpu
def test_a_carried_state_gives_the_probabilities_of_the_whole_sequence(backend):
    model = random_model(text_config(layers=STACKED), backend)
    longer = random_model(text_config(layers=STACKED, window=30))
    tokens = np.random.default_rng(0).integers(len(model.classes), size=(3, 30))
    context = open_context(model, 2)
    assert isinstance(context, CarriedState)
    assert_allclose(step_by_step(context, tokens), whole_sequence(longer, tokens), atol=1e-5)


@pytest.mark.parametrize("layers", [TRANSFORMER, CONVOLUTIONAL])
def test_other_networks_see_the_last_window(layers):
    model = random_model(text_config(layers=layers))
    tokens = np.random.default_rng(0).integers(len(model.classes), size=(2, 20))
    context = open_context(model, 2)
    assert isinstance(context, SlidingWindow)
    expected = [whole_sequence(model, tokens[:, max(end - 8, 0) : end])[:, -1] for end in range(1, 21)]
    assert_allclose(step_by_step(context, tokens), np.stack(expected, axis=1), atol=1e-5)


def test_each_character_of_a_recurrent_model_costs_one_step(monkeypatch):
    model, work, marks = random_model(text_config()), [], []
    compile_program = model.inference.backend.compile

    def counting(computation, capacity):
        program = compile_program(computation, capacity)
        run = program.run
        program.run = lambda *inputs, rows: (
            work.append(arithmetic(computation, rows)),
            run(*inputs, rows=rows),
        )[1]
        return program

    monkeypatch.setattr(model.inference.backend, "compile", counting)
    trainer.generate(model, length=100, on_text=lambda text: marks.append(sum(work)))
    multiply_adds = (8 + 16) * 4 * 16 + 16 * len(model.classes)
    assert np.diff(marks, prepend=0).tolist() == [2 * multiply_adds] * 100


@pytest.mark.parametrize(("layers", "scale"), [(RECURRENT, 0.7), (TRANSFORMER, 0.5)])
def test_beam_search_equals_exhaustive_search(layers, scale):
    model, beaten = random_model(text_config(text=TINY, layers=layers), scale=scale), 0
    for prompt in ("", "a", "b", "ab", "ba", "bb"):
        texts = [prompt + "".join(each) for each in itertools.product("\nab", repeat=5)]
        tokens = np.array([[model.classes.index(each) for each in "\n" + text] for text in texts])
        given = np.take_along_axis(whole_sequence(model, tokens[:, :-1]), tokens[:, 1:, None], -1)
        best = texts[np.log(given).sum((1, 2)).argmax()]
        assert trainer.generate(model, prompt, length=5, beams=3**4) == best
        greedy = trainer.generate(model, prompt, length=5, temperature=0)
        assert trainer.generate(model, prompt, length=5, beams=1) == greedy
        beaten += greedy != best
    assert beaten, "These weights must be such that the greedy choice is not always the best."


def test_a_sample_repeats_with_its_seed():
    model = random_model(text_config())
    first, again, other = (trainer.generate(model, "the", length=40, seed=seed) for seed in (1, 1, 2))
    assert first == again != other and len(first) == 43 and first.startswith("the")
    tamest = {trainer.generate(model, length=20, temperature=each, seed=1) for each in (0, 5e-324, 1e-9)}
    assert tamest == {trainer.generate(model, length=20, temperature=0, seed=2)}


@pytest.mark.parametrize("temperature", [0.5, 1, 2, 1e308])
def test_samples_follow_the_tempered_probabilities_and_skip_the_unknown(temperature):
    model = random_model(text_config(text=TINY, layers=[{"embedding": 2}, "linear"]), scale=0)
    model.set_weights(model.weights | {"linear_1.bias": np.float32([9, 0, 1, 2])})
    counts = Counter(trainer.generate(model, length=1000, temperature=temperature, seed=0))
    # Three standard errors of a fraction of 1,000 draws.
    assert_allclose([counts[each] / 1000 for each in "\nab"], softmax(np.arange(3) / temperature), atol=0.048)
    assert "�" not in counts


def test_a_beam_search_streams_what_is_settled():
    pieces = []
    text = trainer.generate(random_model(text_config()), "a", length=80, beams=2, on_text=pieces.append)
    assert "".join(pieces) == text and len(text) == 81 and len(pieces) > 3


def test_the_command_shows_control_characters_as_escapes(command):
    model = random_model(text_config(text="\x1b\x9b\x07\u202e\t\n" * 30), scale=0)
    model.save("m.model")
    output = command("generate", "m.model", "--prompt", "\x1b\r\n", "--length", 60, "--seed", 3).stdout
    assert output.startswith("\\x1b\n") and set(output) == set("\\x1b\\x9b\\x07\\u202e\t\n")
    raw = trainer.generate(Path("m.model"), "\x1b\n", length=60, seed=3)
    assert output.encode().decode("unicode_escape") == raw + "\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prompt", "the Zoo\x1b\udcff"], "does not know: 'Z', '\\x1b', '\\udcff'"),
        (["--length", -1], "length is a whole number"),
        (["--seed", -1], "seed is a whole number"),
        (["--temperature", "nan"], "temperature is a number"),
        (["--beams", 0], "beams is a whole number from 1"),
    ],
)
def test_bad_arguments_are_refused_before_any_output(command, arguments, message):
    random_model(text_config()).save("m.model")
    result = command("generate", "m.model", *arguments, status=2)
    assert message in result.stderr and not result.stdout


def test_a_model_of_another_kind_is_refused(command):
    result = command("generate", Path(__file__).with_name("format-1.model"), status=2)
    assert "model of table data" in result.stderr and "--language-model" in result.stderr


def test_a_state_that_overflows_is_an_error_and_spares_the_report():
    layers = [{"embedding": 2}, {"rnn": {"hidden_size": 2, "activation": "relu", "return_sequence": True}}]
    model = random_model(text_config(layers=[*layers, "linear"]))
    model.set_weights({name: np.full_like(values, 2) for name, values in model.weights.items()})
    with pytest.raises(trainer.ModelFileError, match="overflows"):
        trainer.generate(model)
    assert "overflows" in "".join(sample_card(model).itertext())
