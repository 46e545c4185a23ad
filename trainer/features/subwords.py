"""A text that a pretrained model reads, as the ids of that model's own tokenizer.

Rows are stored at the model's full length, so a later text may be longer than any in training. Batches are
cut to their own lengths before the first layer.
"""

import functools
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.data.notes import Notes
from trainer.data.parsing.columns import Parsed
from trainer.data.preprocessing import Array, Column, Shape
from trainer.errors import ModelFileError
from trainer.features.feature import Parameter
from trainer.features.named import NamedColumn
from trainer.graph import BATCH, Tensor
from trainer.ports import NodeWriter, Port

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# The tokenizer reads a whole text before it cuts it. WordPiece gives up on a longer word than this.
_MOST_CHARACTERS_A_TOKEN = 100
_PROGRESS_TEXTS = 20_000


class SubwordFeature(NamedColumn):
    column_type = "subwords"
    dtype = "int32"
    meaning = "a text"

    @classmethod
    def fit(cls, name: str, parsed: Parsed, options: specs.FeaturesConfig, trend: bool) -> Column | None:
        raise AssertionError("No config has this type. A text column becomes one through fit_for_body.")

    @classmethod
    def fit_for_body(
        cls, name: str, parsed: Parsed, options: specs.FeaturesConfig, reader: specs.PretrainedConfig
    ) -> Column | None:
        if not (reader.body and reader.body.tokenizer):
            raise reader.error(f"{reader.model} reads images, and '{name}' is a text column.", "model")
        if name in options.columns:
            message = f"{reader.model} reads '{name}' with its own tokenizer. Remove this entry."
            raise options.error(message, "columns", name)
        tokenizer = _opened(reader.body.tokenizer)
        assert tokenizer.truncation and tokenizer.padding, "The model's family has set both."
        length = min(filter(None, [tokenizer.truncation["max_length"], options.text_length]))
        if length <= (added := tokenizer.num_special_tokens_to_add(False)):
            message = (
                f"{reader.model} adds {added} tokens to each text, so text_length must be more than that."
            )
            raise options.error(message, "text_length")
        padding = tokenizer.padding["pad_id"]
        return Column(
            name, cls.column_type, shape=(length,), tokenizer=reader.body.tokenizer, padding_token=padding
        )

    @functools.cached_property
    def _tokenizer(self) -> "Tokenizer":
        tokenizer = _opened(self.column.tokenizer)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.column.shape[0])
        return tokenizer

    @property
    def _most_characters(self) -> int:
        return self.column.shape[0] * _MOST_CHARACTERS_A_TOKEN

    def store(self, parsed: Parsed, notes: Notes) -> list[Array]:
        (length,), count = self.column.shape, len(parsed.texts)
        rows, is_cut = np.full((count, length), self.column.padding_token, np.int32), np.zeros(count, bool)
        # The library's batches are no quicker on one thread. On more, they start a pool that ignores our
        # number of threads and warns at every fork, to save a fiftieth of what the model then takes.
        for code, text in enumerate(parsed.texts):
            # The library refuses a lone surrogate, which a Python caller's text may hold.
            found = self._tokenizer.encode(text[: self._most_characters].encode(errors="replace").decode())
            rows[code, : len(found)] = found.ids
            is_cut[code] = bool(found.overflowing) or len(text) > self._most_characters
            if count > _PROGRESS_TEXTS and (code + 1 == count or not code % 1000):
                notes.progress("Cutting the texts into tokens", code + 1, count)
        cut = np.count_nonzero(is_cut[parsed.values])
        notes.count(f"Long texts of {{}}, cut to {length:,} tokens", cut, self.name)
        return [rows[parsed.values]]

    @classmethod
    def encode(cls, group: Sequence[Self], stored: Tensor, parameter: Parameter) -> list[Tensor]:
        return [stored]

    def mask(self, stored: Tensor) -> Tensor:
        """Up to the last token that is not padding, since a text may spell that token itself."""
        places = graph.arange(stored.size(1)).cast("float")
        is_padding = graph.equal(stored, self.column.padding_token)
        return places <= graph.where(is_padding, -1, places).max(1, keepdims=True)

    @property
    def shape(self) -> Shape:
        return self.column.shape

    def describe(self) -> tuple[str, str]:
        return "text", f"up to {self.column.shape[0]:,} tokens of a pretrained model"

    @property
    def port_dtype(self) -> str:
        return self.dtype

    def port(self) -> Port:
        (length,), padding = self.column.shape, self.column.padding_token
        whole = json.loads(self.column.tokenizer)
        whole["truncation"]["max_length"], whole["padding"]["strategy"] = length, {"Fixed": length}
        markers = self.preprocessing.table_format.markers(self.name)
        rules = {
            "kind": "pretrained",
            "length": length,
            "missing": [marker.strip().lower() for marker in markers],
            "max_characters": self._most_characters,
            "tokenizer": whole,
        }
        meaning = f"the token ids of a text, padded at the end with {padding}"
        return Port(self.name, self.port_dtype, (BATCH, length), meaning, rules)

    def export_store(self, nodes: NodeWriter, values: str) -> list[str]:
        return [values]

    @classmethod
    def caller_steps(cls, features: Sequence[Self]) -> list[str]:
        return [
            f"{each.name}: Turn each text into token ids, with the Hugging Face tokenizer under "
            "`tokenizers` in the file's metadata. docs/export.md has the code."
            for each in features
        ]

    def made_up(self, random: np.random.Generator, rows: Array) -> tuple[Array, Parsed]:
        """From an empty text to one that is too long."""
        size = self._tokenizer.get_vocab_size()
        lengths = np.linspace(0, 2 * self.column.shape[0], rows[-1] + 1).astype(int).tolist()
        texts = [self._tokenizer.decode(random.integers(size, size=each).tolist()) for each in lengths]
        parsed = Parsed(self.cell_type, np.arange(len(texts)), texts)
        return self.store(parsed, Notes())[0], parsed


def _opened(text: str) -> "Tokenizer":
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_str(text)
    except Exception as error:  # The library raises no narrower one.
        raise ModelFileError(
            f"The model's tokenizer cannot be read ({error}). Upgrade `tokenizers`."
        ) from None
