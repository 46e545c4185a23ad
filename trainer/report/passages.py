"""The report's cards for a language model: what it writes, and what it finds hardest to predict."""

from xml.etree.ElementTree import Element

import numpy as np

from trainer.datasets import Examples
from trainer.errors import ModelFileError
from trainer.formatting import without_controls
from trainer.model import Model
from trainer.model.generation import generate
from trainer.report.markup import card, table, tag
from trainer.tasks.next_token import character_bits

_SAMPLE_LENGTH, _TEMPERATURE = 600, 0.8
_PASSAGES, _PASSAGE_LENGTH = 4, 256


def sample_card(model: Model) -> Element:
    try:
        text = generate(model, length=_SAMPLE_LENGTH, temperature=_TEMPERATURE, seed=0)
    except ModelFileError as error:
        # A state can stay finite for a window and no longer. The run still has its scores.
        return card("Sample", str(error))
    command = f"trainer generate MODEL --length {_SAMPLE_LENGTH} --temperature {_TEMPERATURE} --seed 0"
    return card("Sample", f"Written by the model, as by: {command}", tag("pre", without_controls(text)))


def hardest_card(model: Model, split: str, examples: Examples) -> Element:
    characters, means = model.classes, []
    for batch in model.inference.score(examples):
        each, counted = character_bits(batch.estimates, examples.targets(batch.start, batch.stop))
        means.append(each.sum(axis=1) / counted.sum(axis=1))
    bits = np.concatenate(means)
    rows: list[list[Element | str]] = []
    for index in np.argsort(-bits, kind="stable")[:_PASSAGES].tolist():
        tokens = examples.targets(index, index + 1)[0, :_PASSAGE_LENGTH]
        text = "".join(characters[token] for token in tokens if token < len(characters))
        rows.append([tag("pre", without_controls(text)), f"{examples.rows[index]:,}", f"{bits[index]:.2f}"])
    hint = f"The windows of the {split} text that take the most bits a character."
    return card("Hardest passages", hint, table(["text", "at character", "bits"], rows, 1))
