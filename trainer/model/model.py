"""A trained model: loading, predicting, scoring and saving."""

import contextlib
import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from trainer.backends import Backend, open_backend
from trainer.backends.interface import Array
from trainer.data import Notes
from trainer.datasets import Examples, read_batches, read_labelled
from trainer.datasets.prediction import image_paths, read_latest
from trainer.errors import DataError, InputError, ModelFileError
from trainer.files import refuse_input_as_output
from trainer.graph.computation import Precision
from trainer.layers import Network
from trainer.model.definition import Definition
from trainer.model.file import StoredModel, file_contents, read_contents, read_file, write_file
from trainer.model.inference import Inference, ScoredBatch
from trainer.model.predictions import Predictions
from trainer.model.scoring import Tally
from trainer.model.tensors import Values, copy_values, held_by
from trainer.model.writers import write_predictions
from trainer.observer import WarningsObserver
from trainer.tasks import Objective
from trainer.tasks.images import ImageTask
from trainer.tasks.scores import Scores

if TYPE_CHECKING:
    from trainer.model.any_size import AnySize

FilePath = str | os.PathLike[str]

_WARNINGS = WarningsObserver()


class Model:
    """A network with its weights and preprocessing. Any number of threads may predict with it at once.

    Data is a path, an array, a dict of columns or a data frame, as raw as the training data was.
    """

    path: Path | None = None
    """The file that it was loaded from."""
    _opened_with: tuple[str, int | None, int | None, Precision] = ("native", None, None, "float32")

    def __init__(
        self,
        definition: Definition,
        network: Network,
        backend: Backend,
        steps: int | None = None,
        precision: Precision = "float32",
    ) -> None:
        """A model over the weights that `backend` holds for `network`. Users call `load` instead."""
        self.definition = definition
        self.network = network
        self.inference = Inference(definition, network, backend, steps, precision=precision)
        self._backend = backend
        self._objective = definition.objective

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the probabilities. Empty for regression, and with heads."""
        return self.definition.preprocessing.target.classes

    @property
    def heads(self) -> dict[str, tuple[str, ...]]:
        """The class names of each head, by its target."""
        return {head.names[0]: head.classes for head in self.definition.preprocessing.target.heads}

    @property
    def thresholds(self) -> dict[str, float]:
        """The probability above which each class or label is predicted. With heads, by `head.label`."""
        return self._objective.thresholds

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

    def with_decisions_of(self, definition: Definition) -> "Model":
        """The same weights and compiled programs, which thresholds have no part in."""
        other = object.__new__(Model)
        vars(other).update(vars(self))
        other.definition, other._objective = definition, definition.objective
        return other

    def save(self, path: FilePath) -> None:
        write_file(Path(path), self.definition.to_plain(), self._held_weights())

    def _held_weights(self) -> Mapping[str, Values]:
        return held_by(self._backend, {name: each.variable for name, each in self.network.weights.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy is the model's file, which is opened as this model was."""
        contents = file_contents(self.definition.to_plain(), self._held_weights())
        return _unpickle, (contents, *self._opened_with), {"path": self.path}

    def predict(
        self, data: Any, *, keep: Sequence[str] = (), layer: str | None = None, notes: Notes | None = None
    ) -> Predictions:
        """One row of predictions for each row of data, after the columns named in `keep`.

        With `layer`, the output of the layer or block of that name takes the place of the predictions.
        """
        return Predictions.joined(list(self.predict_batches(data, keep=keep, layer=layer, notes=notes)))

    def predict_batches(
        self, data: Any, *, keep: Sequence[str] = (), layer: str | None = None, notes: Notes | None = None
    ) -> Iterator[Predictions]:
        """The same as `predict`, in pieces, so that neither the data nor the result is held whole."""
        keep = (keep,) if isinstance(keep, str) else keep
        done, collected = 0, notes or Notes()
        if layer is not None:
            # A wrong name is refused before any data is read.
            self.inference.layer_program(layer)
        if self._objective.target.is_image and layer is None and not keep:
            batches: Iterable[Examples] = ()
            for index, (kept, output, estimates) in enumerate(self._any_size.predict(data, collected)):
                _check_finite(estimates, index)
                yield Predictions.decoded(self._objective, kept, output, estimates)
        else:
            batches = read_batches(self.definition.preprocessing, data, keep, collected)
        for examples in batches:
            if layer is None:
                output, estimates = self.inference.predict(examples)
                _check_finite(estimates, done)
                yield Predictions.decoded(
                    self._objective_for(examples), examples.passthrough, output, estimates
                )
            else:
                yield from self._layer_outputs(layer, examples, done)
            done += len(examples)
        if notes is None and not collected.is_empty():
            _WARNINGS.pass_on(collected)

    def forecast(self, data: Any, *, keep: Sequence[str] = (), notes: Notes | None = None) -> Predictions:
        """The `horizon` rows after each series' last known target. Later rows give the `future` columns."""
        keep = (keep,) if isinstance(keep, str) else keep
        with _WARNINGS.notes() if notes is None else contextlib.nullcontext(notes) as collected:
            examples = read_latest(self.definition.preprocessing, data, keep, collected)
        output, estimates = self.inference.predict(examples)
        _check_finite(estimates, 0)
        return Predictions.decoded(self._objective, examples.passthrough, output, estimates)

    def write_images(
        self,
        data: FilePath | Sequence[FilePath],
        output: FilePath,
        *,
        overwrite: bool = False,
        notes: Notes | None = None,
    ) -> list[Path]:
        """Predict a PNG file for each image. `output` is a folder or, for one image, a .png."""
        from trainer.model.image_writer import png_paths, write_pngs

        task, sources = self._objective.tasks[0], image_paths(self.definition.preprocessing, data)
        if not isinstance(task, ImageTask) or not sources:
            raise DataError(
                "Writing images needs a model of paired image folders, and image files to predict."
            )
        paths = png_paths(sources, Path(output), overwrite)
        with _WARNINGS.notes() if notes is None else contextlib.nullcontext(notes) as collected:
            write_pngs(self._any_size.draw(data, task, collected), paths)
        return paths

    @functools.cached_property
    def _any_size(self) -> "AnySize":
        from trainer.model.any_size import AnySize

        return AnySize(self.definition, self.network, self.inference)

    def evaluate(
        self, data: Any, targets: Any = None, *, output: FilePath | None = None, notes: Notes | None = None
    ) -> Scores:
        """Score the model. `targets` may come apart. `output` gets each row's prediction and loss."""
        if notes is None:
            with _WARNINGS.notes() as collected:
                return self.evaluate(data, targets, output=output, notes=collected)
        if output is not None:
            refuse_input_as_output(Path(output), [data, targets])
        examples = read_labelled(self.definition.preprocessing, data, targets, notes)
        if not len(examples):
            raise DataError("The data has no row with a target, so there is nothing to score.")

        def batches() -> Iterator[ScoredBatch]:
            for batch in self.inference.score(examples):
                _check_finite(batch.estimates, batch.start)
                tally.add(batch)
                notes.progress("scoring", batch.stop, len(examples))
                yield batch

        tally = Tally(self.definition, examples, with_baseline=True)
        if output is None:
            deque(batches(), maxlen=0)
        else:
            write_predictions((self._with_losses(examples, batch) for batch in batches()), Path(output))
        return tally.scores()

    def score(
        self, examples: Examples, progress: Callable[[int], None], with_baseline: bool = False
    ) -> Scores:
        """The scores of examples that have been read already."""
        tally = Tally(self.definition, examples, with_baseline)
        for batch in self.inference.score(examples):
            tally.add(batch)
            progress(batch.stop)
        return tally.scores()

    def _objective_for(self, examples: Examples) -> Objective:
        """Sequences of another length have another number of outputs."""
        if not self._objective.target.per_step:
            return self._objective
        return Objective(examples.preprocessing, self.definition.loss, self.definition.heads)

    def _layer_outputs(self, layer: str, examples: Examples, rows_before: int) -> Iterator[Predictions]:
        # A window of a series has a row of cells for each step ahead, and takes the first.
        steps = self.definition.preprocessing.series.horizon or 1
        for start, output in self.inference.layer_outputs(layer, examples):
            _check_finite(output, rows_before + start)
            rows = slice(start * steps, (start + len(output)) * steps, steps)
            kept = {name: column[rows] for name, column in examples.passthrough.items()}
            yield Predictions.of_layer(layer, kept, output)

    def _with_losses(self, examples: Examples, batch: ScoredBatch) -> Predictions:
        steps = self.definition.preprocessing.series.horizon or 1
        rows = slice(batch.start * steps, batch.stop * steps)
        kept = {name: column[rows] for name, column in examples.passthrough.items()}
        predictions = Predictions.decoded(self._objective_for(examples), kept, batch.output, batch.estimates)
        if not (heads := self.definition.heads):
            predictions["loss"] = batch.losses.repeat(steps)
            return predictions
        losses = np.where(batch.weights > 0, batch.losses, np.float32(np.nan))
        weights = np.array([head.weight for head in heads.values()], np.float32)
        predictions["loss"] = np.nansum(losses * weights, axis=1)
        predictions.update(zip((f"loss_{name}" for name in heads), losses.T, strict=True))
        return predictions


def _check_finite(estimates: Array, rows_before: int) -> None:
    finite = np.isfinite(estimates)
    # For one row, counting is a microsecond quicker than all().
    if np.count_nonzero(finite) < finite.size:
        row = rows_before + int(np.argwhere(~finite)[0, 0]) + 1
        raise DataError(f"The prediction for row {row:,} overflows. Check that row for an extreme value.")


def load(
    path: FilePath,
    *,
    backend: str = "native",
    threads: int | None = None,
    device: int | None = None,
    precision: Precision = "float32",
) -> Model:
    """Open a model file, or the latest weights of a checkpoint. Loading never runs code from the file."""
    if precision not in get_args(Precision):
        raise InputError(f"The precision must be float32 or bfloat16, not {precision!r}.")
    model = _open(read_file(Path(path)), backend, threads, device, precision)
    model.path = Path(path).absolute()
    return model


def _unpickle(contents: bytes, *options: Any) -> Model:
    """Pickles hold this function's name, so it cannot move."""
    return _open(read_contents(contents, "The pickled model"), *options)


def _open(
    stored: StoredModel, backend: str, threads: int | None, device: int | None, precision: Precision
) -> Model:
    definition = Definition.from_spec(stored.definition)
    model = Model(
        definition, definition.network(), open_backend(backend, threads, device), precision=precision
    )
    model.set_weights(stored.weights)
    model._opened_with = backend, threads, device, precision
    return model
