"""From the rows of a request to those of its answer, for each kind of model. It knows nothing of HTTP."""

import base64
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.data import Notes
from trainer.datasets import Examples
from trainer.errors import CellError, DataError, InputError
from trainer.features import features_of
from trainer.model import Model, Predictions
from trainer.model.writers import plain_rows
from trainer.serving import inputs, limits
from trainer.serving.images import uploads
from trainer.tasks import Objective

Rows = list[dict[str, Any]]
PREDICTED_IMAGE = "predicted_image"


class Answerer:
    """Any number of threads may use one."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.preprocessing = preprocessing = model.definition.preprocessing
        if preprocessing.kind == "text":
            raise InputError("A language model has no rows to predict, and is not served. Use `generate`.")
        self.objective = model.definition.objective
        self.types = inputs.column_types(preprocessing)
        self.is_series = preprocessing.kind == "series"
        self._images = [name for name, kind in self.types.items() if kind == "image"]
        self._features = features_of(preprocessing)
        self._most_examples = max(limits.ANSWER_VALUES // math.prod(preprocessing.target.output_shape), 1)

    def most_rows(self, forecast: bool = False) -> int:
        """Each row of a series may end a window, but only its last gives a forecast."""
        if self.is_series:
            return limits.ROWS if forecast else min(limits.ROWS, self._most_examples)
        input_values = sum(math.prod(raw.shape) for raw in self._features.raw_inputs)
        return max(min(limits.ROWS, self._most_examples, limits.INPUT_VALUES // input_values), 1)

    def compile(self) -> None:
        """So that the first requests do not wait."""
        inference = self.model.inference
        with inference.lock:
            for capacity in (1, inference.capacity):
                inference.program(False, capacity)

    def answer(self, rows: Any, notes: Notes, forecast: bool = False) -> Rows:
        """Raises DataError, which is a CellError where a row or column is to blame."""
        if type(rows) is not list:
            raise DataError('Send a list of rows, such as [{"column": "value"}].')
        if len(rows) > (most := self.most_rows(forecast)):
            raise DataError(f"A request to this model may have {most:,} rows, and not {len(rows):,}.")
        if not rows:
            return []
        columns = inputs.columns_of(rows, self.types, may_omit=self.is_series)
        if self.is_series:
            return self._predict(self._windows(columns, notes, forecast))
        if self.preprocessing.target.is_image:
            return self._draw(columns, notes)
        if not self._images:
            return self._predict(self._examples(columns, notes))
        with uploads(limits.PIXELS) as saved:
            examples = self._examples(inputs.save_images(columns, self._images, saved), notes)
        return self._predict(examples)

    def _examples(self, columns: inputs.Columns, notes: Notes) -> Examples:
        array, picture = self._features.array, self._features.picture
        if array is None:
            return inputs.table_examples(self.preprocessing, columns, notes)
        if picture and self._images:
            pixels = picture.store_files(columns[inputs.IMAGE], notes)
            return Examples(
                self.preprocessing, {picture.array: pixels}, np.arange(len(pixels), dtype=np.int32)
            )
        return inputs.array_examples(array, columns[inputs.INPUT], self.most_rows(), notes)

    def _windows(self, columns: inputs.Columns, notes: Notes, forecast: bool) -> Examples:
        from trainer.datasets.windows import read_series

        groups = self.preprocessing.series.groups
        for name in groups:
            for row, cell in enumerate(columns[name], start=1):
                # An answer repeats it at every step.
                if isinstance(cell, str) and len(cell) > limits.NAME_CHARACTERS:
                    raise CellError.at(row, name, f"has more than {limits.NAME_CHARACTERS} characters.")
        if len(set(zip(*(columns[name] for name in groups), strict=True))) > self._most_examples:
            raise DataError(f"A request to this model may have {self._most_examples:,} series.")
        return read_series(self.preprocessing, columns, notes, "latest" if forecast else "all")

    def _predict(self, examples: Examples) -> Rows:
        output, estimates = self.model.inference.predict(examples)
        if not (is_finite := np.isfinite(estimates)).all():
            if self.is_series:
                raise DataError("A forecast overflows. Check the rows for an extreme value.")
            row = int(np.argwhere(~is_finite)[0, 0]) + 1
            raise CellError(f"The prediction for row {row:,} overflows. Check it for an extreme value.", row)
        objective, definition = self.objective, self.model.definition
        if objective.target.per_step:
            objective = Objective(examples.preprocessing, definition.loss, definition.heads)
        return list(plain_rows(Predictions.decoded(objective, examples.passthrough, output, estimates)))

    def _draw(self, columns: inputs.Columns, notes: Notes) -> Rows:
        scale = self.preprocessing.target.shape[0] // self.preprocessing.array_shape[0]
        with uploads(limits.DRAWN_PIXELS // scale**2) as saved:
            files: Sequence[str] = inputs.save_images(columns, self._images, saved)[inputs.IMAGE]
            paths = self.model.write_images(files, saved.folder / "predicted", notes=notes)
            return [{PREDICTED_IMAGE: base64.b64encode(path.read_bytes()).decode()} for path in paths]
