"""A trained model: loading, predicting, scoring and saving."""

import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trainer.backends import Backend, open_backend
from trainer.backends.interface import Array
from trainer.data import Examples, Notes, read_batches, read_labelled
from trainer.errors import DataError, ModelFileError
from trainer.files import refuse_input_as_output
from trainer.layers import Network
from trainer.model.definition import Definition
from trainer.model.file import read_file, write_file
from trainer.model.inference import Inference
from trainer.model.predictions import Columns, Predictions
from trainer.model.tensors import Values, copy_values, held_by
from trainer.model.writers import write_predictions
from trainer.observer import WarningsObserver
from trainer.training import metrics

FilePath = str | os.PathLike[str]
Scores = dict[str, Any]

_WARNINGS = WarningsObserver()


class Model:
    """A network with its weights and preprocessing. Any number of threads may predict with it at once.

    Data is a path, an array, a dict of columns or a data frame, as raw as the training data was.
    """

    def __init__(self, definition: Definition, network: Network, backend: Backend) -> None:
        """A model over the weights that `backend` holds for `network`. Users call `load` instead."""
        self.definition = definition
        self.network = network
        self.inference = Inference(definition, network, backend)
        self._backend = backend
        self._columns = Columns(definition.preprocessing)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the probabilities. Empty for regression."""
        return self.definition.preprocessing.target.classes

    @property
    def weights(self) -> dict[str, Array]:
        """Copies of the parameters and running statistics, by name."""
        return {name: self._backend.read(weight.variable) for name, weight in self.network.weights.items()}

    def set_weights(self, weights: Mapping[str, Values]) -> None:
        """Replace every weight. Not while another thread predicts."""
        expected = {name: weight.variable.shape for name, weight in self.network.weights.items()}
        if {name: array.shape for name, array in weights.items()} != expected:
            raise ModelFileError("The names and shapes of the weights are not those that the layers need.")
        for name, weight in self.network.weights.items():
            self._backend.fill(weight.variable, functools.partial(copy_values, weights[name]))

    def save(self, path: FilePath) -> None:
        variables = {name: weight.variable for name, weight in self.network.weights.items()}
        write_file(Path(path), self.definition.to_plain(), held_by(self._backend, variables))

    def predict(self, data: Any, *, keep: Sequence[str] = (), notes: Notes | None = None) -> Predictions:
        """One row of predictions for each row of data, after the columns named in `keep`."""
        return Predictions.joined(list(self.predict_batches(data, keep=keep, notes=notes)))

    def predict_batches(
        self, data: Any, *, keep: Sequence[str] = (), notes: Notes | None = None
    ) -> Iterator[Predictions]:
        """The same as `predict`, in pieces, so that neither the data nor the result is held whole."""
        keep = (keep,) if isinstance(keep, str) else keep
        done, collected = 0, notes or Notes()
        for examples in read_batches(self.definition.preprocessing, data, keep, collected):
            output, estimates = self.inference.predict(examples)
            _check_finite(estimates, done)
            yield self._columns.fill(examples.labels, output, estimates)
            done += len(examples)
        if notes is None:
            _WARNINGS.pass_on(collected)

    def evaluate(
        self, data: Any, targets: Any = None, *, output: FilePath | None = None, notes: Notes | None = None
    ) -> Scores:
        """Score the model. `targets` goes with an array. `output` gets each row's prediction and loss."""
        if notes is None:
            with _WARNINGS.notes() as collected:
                return self.evaluate(data, targets, output=output, notes=collected)
        if output is not None:
            refuse_input_as_output(Path(output), [data, targets])
        examples = read_labelled(self.definition.preprocessing, data, targets, notes)
        if not len(examples):
            raise DataError("The data has no row with a target, so there is nothing to score.")
        results = self.inference.score(examples, lambda done: notes.progress("scoring", done, len(examples)))
        last_layer, estimates, losses, _ = results
        _check_finite(estimates, 0)
        if output is not None:
            predictions = self._columns.fill(examples.labels, last_layer, estimates)
            predictions["loss"] = losses.repeat(self.definition.preprocessing.series.horizon or 1)
            write_predictions([predictions], Path(output))
        return self._scores(examples, *results[1:]) | {"baseline": self.baseline(examples)}

    def score(self, examples: Examples, progress: Callable[[int], None]) -> Scores:
        """The scores of examples that have been read already, without the baseline."""
        return self._scores(examples, *self.inference.score(examples, progress)[1:])

    def baseline(self, examples: Examples) -> Scores:
        """The scores of the best constant guess or, for a series, of repeating the last value."""
        preprocessing = self.definition.preprocessing
        target, truth = preprocessing.target, examples.targets()
        if preprocessing.kind != "series":
            return metrics.baseline(target, self.definition.baseline, truth)
        guesses = examples.last_values()
        if target.kind == "classes":
            guesses = (guesses[..., None] == np.arange(len(target.classes))).astype(np.float32)
        scores = metrics.score(target, guesses, truth)
        return {name: scores[name] for name in metrics.metric_names(target.kind)}

    def _scores(self, examples: Examples, estimates: Array, losses: Array, weights: Array) -> Scores:
        total = np.sum(losses * weights, dtype=np.float64)
        loss = float(total / max(np.sum(weights, dtype=np.float64), 1e-30))
        with np.errstate(all="ignore"):
            scores = metrics.score(self.definition.preprocessing.target, estimates, examples.targets())
        # JSON has no NaN or infinity.
        return {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in {"rows": len(examples), "loss": loss, **scores}.items()
        }


def _check_finite(estimates: Array, rows_before: int) -> None:
    finite = np.isfinite(estimates)
    if not finite.all():
        row = rows_before + int(np.argwhere(~finite)[0, 0]) + 1
        raise DataError(f"The prediction for row {row:,} overflows. Check that row for an extreme value.")


def load(
    path: FilePath, *, backend: str = "native", threads: int | None = None, device: int | None = None
) -> Model:
    """Open a model file, or the latest weights of a checkpoint. Loading never runs code from the file."""
    stored = read_file(Path(path))
    definition = Definition.from_spec(stored.definition)
    model = Model(definition, definition.network(), open_backend(backend, threads, device))
    model.set_weights(stored.weights)
    return model
