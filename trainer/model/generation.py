"""`generate`: text from a language model, by sampling or by beam search."""

import io
import math
from collections.abc import Callable, Iterator

import numpy as np

from trainer.backends.interface import Array
from trainer.data.notes import listed
from trainer.data.preprocessing import UNKNOWN
from trainer.data.readers.plain_text import code_points
from trainer.errors import DataError, InputError, ModelFileError
from trainer.features import features_of
from trainer.features.characters import CharacterFeature
from trainer.model.contexts import Context, open_context
from trainer.model.model import FilePath, Model, load

_MAX_BEAMS = 10_000


def generate(
    model: Model | FilePath,
    prompt: str = "",
    *,
    length: int = 500,
    temperature: float = 1.0,
    beams: int | None = None,
    seed: int | None = None,
    on_text: Callable[[str], object] | None = None,
) -> str:
    """The prompt and `length` more characters. `on_text` gets the same, piece by piece as it is settled.

    Characters are sampled at `temperature`, where 0 takes the likeliest. With `beams`, a beam search looks
    for the likeliest whole continuation instead, and nothing is random.
    """
    _check_options(length, temperature, beams, seed)
    model = model if isinstance(model, Model) else load(model)
    feature = features_of(model.definition.preprocessing).array
    if not isinstance(feature, CharacterFeature):
        raise InputError(
            f"This is a model of {model.definition.preprocessing.kind} data, for `predict`. Only a language "
            "model generates text. Draft one with: trainer init FILE --language-model"
        )
    tokens = _prompt_tokens(prompt, feature)
    context = open_context(model, beams or 1)
    logits = context.read(np.append(feature.start_token, tokens)[None])
    if beams is None:
        continuation = _sample(context, logits, length, temperature, seed)
    else:
        continuation = _beam_search(context, logits, length, beams)
    text = io.StringIO()

    def add(tokens: Array) -> None:
        if piece := "".join(feature.characters[token] for token in tokens):
            text.write(piece)
            if on_text:
                on_text(piece)

    add(tokens)
    for settled in continuation:
        add(settled)
    return text.getvalue()


def _check_options(length: int, temperature: float, beams: int | None, seed: int | None) -> None:
    for name, value in (("length", length), ("seed", seed or 0)):
        if not isinstance(value, int | np.integer) or value < 0:
            raise InputError(f"{name} is a whole number from 0 up.")
    if not 0 <= temperature < math.inf:
        raise InputError("temperature is a number from 0 up.")
    if beams is not None and not (isinstance(beams, int | np.integer) and 1 <= beams <= _MAX_BEAMS):
        raise InputError(f"beams is a whole number from 1 to {_MAX_BEAMS:,}.")


def _prompt_tokens(prompt: str, feature: CharacterFeature) -> Array:
    # Line ends are read as those of a file are.
    points = code_points(io.StringIO(prompt, newline=None).read())
    tokens = feature.tokens(points)
    if unknown := list(dict.fromkeys(map(chr, points[tokens == UNKNOWN].tolist()))):
        raise DataError(
            f"The prompt has characters that the model does not know: {listed(unknown)}. "
            "Remove them, or write them as its training text does."
        )
    return tokens


def _log_probabilities(logits: Array) -> Array:
    """The unknown token stands for no one character, so it is never chosen."""
    if not np.isfinite(logits).all():
        raise ModelFileError(
            "The model's output overflows on a text this long. Train it with a longer `window`, or with "
            "lstm or gru, whose states are bounded."
        )
    shifted = logits - logits.max(axis=1, keepdims=True).astype(np.float64)
    result: Array = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    result[:, UNKNOWN] = -np.inf
    return result


def _sample(
    context: Context, logits: Array, length: int, temperature: float, seed: int | None
) -> Iterator[Array]:
    """The Gumbel-max trick: the largest of logits plus Gumbel noise is a draw from their softmax."""
    random = np.random.default_rng(seed)
    for _ in range(length):
        noise = random.gumbel(size=logits.shape)
        scores = _log_probabilities(logits)
        # Neither form can overflow on its side of 1.
        token = (scores / temperature + noise if temperature > 1 else scores + temperature * noise).argmax(1)
        yield token
        logits = context.read(token[:, None])


def _beam_search(context: Context, logits: Array, length: int, beams: int) -> Iterator[Array]:
    """Keeps the `beams` likeliest texts of each length. The start that all of them share is settled."""
    totals: Array = np.zeros(1)
    unsettled: Array = np.zeros((1, 0), np.intp)
    for _ in range(length):
        scores = (totals[:, None] + _log_probabilities(logits)).ravel()
        best = np.argsort(-scores, kind="stable")[: min(beams, len(scores) - len(totals))]
        parents, tokens = np.divmod(best, logits.shape[1])
        totals, unsettled = scores[best], np.column_stack([unsettled[parents], tokens])
        shared = int(np.append((unsettled == unsettled[0]).all(axis=0), False).argmin())
        yield unsettled[0, :shared]
        unsettled = unsettled[:, shared:]
        context.keep(parents)
        logits = context.read(tokens[:, None])
    yield unsettled[0]
