"""Estimators for scikit-learn. Each `fit` is a run in a temporary folder, of which only the model is kept."""

import tempfile
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import yaml
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from trainer.config.loader import ConfigSource
from trainer.data.preprocessing import Array
from trainer.data.readers.header import name_key
from trainer.datasets.prediction import Records
from trainer.drafting import init
from trainer.drafting.draft import DEFAULT_BUDGET
from trainer.errors import InputError, Interrupted
from trainer.layers.custom.functions import pickled_functions, receive
from trainer.model import load
from trainer.observer import WarningsObserver
from trainer.parallel import join
from trainer.training.run import train

__all__ = ["TrainerClassifier", "TrainerRegressor"]

_SEEDS = 2**31
_FUNCTIONS = "custom functions"


class _OnlyWarnings(WarningsObserver):
    """Notes would come again for every fold of a search."""

    def note(self, sentence: str) -> None:
        pass


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        config: ConfigSource | None = None,
        *,
        overrides: Mapping[str, Any] | None = None,
        budget: float = DEFAULT_BUDGET,
        from_scratch: bool = False,
        threads: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.config = config
        self.overrides = overrides
        self.budget = budget
        self.from_scratch = from_scratch
        self.threads = threads
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __getstate__(self) -> dict[str, Any]:
        """One that is yet to be fitted may be on its way to a worker, which lacks the user's layers."""
        state: dict[str, Any] = super().__getstate__()
        pickles = None if self.__sklearn_is_fitted__() else pickled_functions()
        return state | {_FUNCTIONS: pickles} if pickles else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if _FUNCTIONS in state:
            receive(state.pop(_FUNCTIONS))
        super().__setstate__(state)

    def _checked(self, inputs: Any, reset: bool) -> Any:
        """A frame stays one, since its columns differ in type."""
        if not hasattr(inputs, "columns") or 0 in inputs.shape:
            # As an array, a list that holds any text would turn its numbers and gaps into text.
            is_mixed = isinstance(inputs, list) and np.asarray(inputs).dtype.kind == "U"
            inputs = check_array(
                inputs, dtype=object if is_mixed else None, ensure_all_finite="allow-nan", input_name="X"
            )
        return validate_data(self, inputs, reset=reset, skip_check_array=True)

    def _columns(self, inputs: Any, rows: Any = slice(None)) -> dict[str, Any]:
        """By position, as scikit-learn has checked the names. An index is never an input."""
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)])
        table = inputs.iloc if hasattr(inputs, "iloc") else inputs
        return {name: table[rows, index] for index, name in enumerate(names)}

    def _fit(self, inputs: Any, targets: Array, target_type: str, sample_weight: Any) -> None:
        """`targets` has a column for each."""
        self.__dict__.pop("model_", None)
        if join().count > 1:
            raise ValueError("An estimator fits in one process. Under mpiexec or srun, use trainer.train.")
        check_consistent_length(inputs, targets)
        weights = _checked_weights(sample_weight, len(targets))
        # A row of no weight must not shape the scales or be validated on either.
        rows = slice(None) if weights is None or weights.all() else np.flatnonzero(weights)
        targets = targets[rows]
        if len(targets) < 2:
            raise ValueError("Training needs at least 2 samples, but got 1 sample.")
        columns = self._columns(inputs, rows)
        # The numbers of an array are all meant as inputs: none is an id, a date or a marker.
        is_numeric = isinstance(inputs, np.ndarray) and inputs.dtype.kind in "fiu"
        types = dict.fromkeys(columns if is_numeric else (), "number")
        names = [_add(columns, "target", column) for column in targets.T]
        settings: dict[str, Any] = {"data.table.target": names}
        settings["data.table.weights"] = None if weights is None else _add(columns, "weight", weights[rows])
        if self.random_state is not None:
            is_seed = isinstance(self.random_state, Integral)
            settings["seed"] = (
                self.random_state if is_seed else check_random_state(self.random_state).randint(_SEEDS)
            )
        try:
            self._train(columns, settings, types, dict.fromkeys(names, target_type))
        except InputError as error:
            raise ValueError(str(error)) from error
        except Interrupted as error:
            error.args = ("Stopped.",)
            raise

    def _train(
        self,
        columns: dict[str, Any],
        settings: dict[str, Any],
        input_types: dict[str, str],
        target_types: dict[str, str],
    ) -> None:
        observer, config, own = _OnlyWarnings(), self.config, dict(self.overrides or {})
        settings |= {f"data.table.types.{name}": kind for name, kind in target_types.items()}
        # Testing is the caller's, so no rows are kept from training for it.
        settings |= {"split.test": 0, "data.table.test_path": None}
        if config is None:
            drafted = {"data.table.types": input_types} if input_types else {}
            config = init(
                columns,
                target=list(target_types),
                budget=self.budget,
                from_scratch=self.from_scratch,
                overrides=drafted | own | settings,
                observer=observer,
            )
            own = settings = {}
        with tempfile.TemporaryDirectory(prefix="trainer-fit-") as folder:
            run = train(
                config,
                data=columns,
                out=folder,
                overrides=own | settings,
                threads=self.threads,
                report=False,
                observer=observer,
            )
            self.config_ = yaml.safe_load(Path(folder, "config.yaml").read_bytes())
            self.history_, self.validation_scores_ = run.history, run.metrics["validation"]
            model = load(run.model_path, backend=self.config_["backend"], threads=self.threads)
        model.path = None
        self.model_ = model

    def _predict(self, inputs: Any, attribute: str) -> Array:
        """That attribute of the model's `Predictions`."""
        check_is_fitted(self)
        inputs = self._checked(inputs, reset=False)
        # A lone row has a program of its own, whose last bits differ from those of a batch.
        columns = self._columns(inputs, np.zeros(2, np.intp) if len(inputs) == 1 else slice(None))
        try:
            with _OnlyWarnings().notes() as notes:
                found: Array = getattr(self.model_.predict(Records(columns), notes=notes), attribute)
        except InputError as error:
            raise ValueError(str(error)) from error
        return found[: len(inputs)]


class TrainerClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A classifier that trains `config`, or else the one that `trainer.init` drafts within `budget` seconds.

    `overrides` are values by dotted path, and `random_state` replaces the config's seed. The config and
    `model_` know each class by its position in `classes_`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        inputs, labels = self._checked(X, reset=True), column_or_1d(_checked_targets(y, None), warn=True)
        check_classification_targets(labels)
        self.classes_, positions = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("Training needs at least 2 classes, but y has one class.")
        self._fit(inputs, positions[:, None], "category", sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        positions = self._predict(X, "predicted").astype(np.intp)
        labels: Array = self.classes_[positions]
        return labels

    def predict_proba(self, X: Any) -> Array:
        found = self._predict(X, "probabilities")
        if found.shape[1] == 1:
            found = np.concatenate([1 - found, found], axis=1)
        # A class whose rows all had no weight is not among the model's.
        probabilities = np.zeros((len(found), len(self.classes_)), found.dtype)
        probabilities[:, list(map(int, self.model_.classes))] = found
        return probabilities


class TrainerRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A regressor that trains `config`, or else the one that `trainer.init` drafts within `budget` seconds.

    `overrides` are values by dotted path, and `random_state` replaces the config's seed.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        inputs, values = self._checked(X, reset=True), _checked_targets(y, np.float64)
        self._target_shape = values.shape[1:]
        self._fit(inputs, values.reshape(len(values), -1), "number", sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        return self._predict(X, "predicted").astype(np.float64).reshape(-1, *self._target_shape)


def _add(columns: dict[str, Any], stem: str, values: Array) -> str:
    """Add a column under a name that no other has in any spelling, and return that."""
    taken = set(map(name_key, columns))
    name = next(
        each for each in (stem, *(f"{stem}{n}" for n in range(1, len(taken) + 1))) if each not in taken
    )
    columns[name] = values
    return name


def _checked_targets(targets: Any, dtype: type | None) -> Array:
    if targets is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    # scikit-learn would make floats of pandas' nullable integers and booleans.
    if dtype is None and not getattr(targets, "hasnans", True):
        targets = targets.to_numpy()
    checked: Array = check_array(targets, ensure_2d=False, dtype=dtype, input_name="y")
    return checked


def _checked_weights(weights: Any, rows: int) -> Array | None:
    if weights is None:
        return None
    checked: Array = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if checked.shape != (rows,):
        raise ValueError(f"sample_weight has the shape {checked.shape}, but there are {rows:,} samples.")
    if checked.min() < 0 or not checked.any():
        raise ValueError("Sample weights are numbers from 0 up, and must not all be zero.")
    return checked
