"""Runs an exported model in ONNX Runtime on made-up inputs, and compares it with the model itself."""

import math

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view

from trainer.backends.interface import Array
from trainer.data import Notes, Preprocessing
from trainer.datasets import Examples
from trainer.datasets.examples import window_steps
from trainer.errors import TrainerError
from trainer.features import features_of
from trainer.features.array import ArrayFeature
from trainer.features.windows import WindowFeatures
from trainer.interop.onnx.model import Signature
from trainer.layers.window_scale import LOWEST
from trainer.model import Model, Predictions
from trainer.tasks import task_of

_ROWS = 8
# Fewer rows of large inputs are tried, down to two.
_MOST_VALUES = 1 << 20
# Of a column's scale. Made-up inputs can drive a network where its rounding grows more than on real ones.
_TOLERANCE = 1e-3
# Columns in one unit, such as probabilities, carry the rounding of the largest. This bounds their scale.
_LEAST_SHARED_SCALE = 1e-2


def check(exported: bytes, signature: Signature, model: Model) -> float:
    """The largest difference, as a fraction of its column's scale. Raises if it is more than rounding."""
    preprocessing = model.definition.preprocessing
    features, random = features_of(preprocessing), np.random.default_rng(0)
    feed, examples = (
        _made_up_array(features.array, random) if features.array else _made_up_columns(preprocessing, random)
    )
    expected = Predictions.decoded(model.definition.objective, {}, *model.inference.predict(examples))
    results = dict(zip(signature.outputs, _run(exported, feed), strict=True))

    differences, labels_agree = [], True
    for task in model.definition.objective.tasks:
        head = task.target.names[0] if task.is_head else ""
        own = {
            key.rpartition(".")[2]: each for key, each in results.items() if key.rpartition(".")[0] == head
        }
        compared = list(own)[-1]
        ours, theirs = getattr(expected.heads.get(head, expected), compared).astype(np.float64), own[compared]
        differences.append(_difference(ours, theirs, share_unit=len(task.target.deviations) < 2))
        # A near tie may fall either way, so labels are held against the export's own probabilities.
        labels_agree &= compared != "probabilities" or np.array_equal(
            task.from_export(own["predicted"]), Predictions.of_task(task, {}, theirs, theirs).predicted
        )
    difference = float(np.max(differences))
    if not (difference <= _TOLERANCE and labels_agree):
        raise TrainerError(
            f"ONNX Runtime does not agree with the model (relative difference {difference:.1e}), "
            "so nothing was written."
        )
    return difference


def _difference(ours: Array, theirs: Array, share_unit: bool) -> float:
    """Each column, along the last axis, is held to its own largest value."""
    columns = ours.shape[-1] if ours.ndim > 1 else 1
    scales = np.abs(ours).reshape(-1, columns).max(0)
    least = _LEAST_SHARED_SCALE * scales.max() if share_unit else 0
    return float((np.abs(theirs - ours) / np.maximum(scales, max(least, 1e-30))).max())


def _run(exported: bytes, feed: dict[str, Array]) -> list[Array]:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    try:
        session = onnxruntime.InferenceSession(exported, options, providers=["CPUExecutionProvider"])
        return list(session.run(None, feed))
    except Exception as error:  # Its exceptions share no narrower base.
        raise TrainerError(f"ONNX Runtime cannot run the export, so nothing was written: {error}") from error


def _made_up_array(feature: ArrayFeature, random: np.random.Generator) -> tuple[dict[str, Array], Examples]:
    low, high = feature.plausible_range
    rows = min(max(_MOST_VALUES // math.prod(feature.shape), 2), _ROWS)
    values = random.uniform(low, high, (rows, *feature.shape)).astype(feature.dtype)
    return {feature.name: values}, Examples(feature.preprocessing, {feature.array: values}, np.arange(rows))


def _made_up_columns(
    preprocessing: Preprocessing, random: np.random.Generator
) -> tuple[dict[str, Array], Examples]:
    """Rows with unseen categories and, in a table, missing numbers. A series' windows overlap."""
    if isinstance(features := features_of(preprocessing), WindowFeatures):
        return _made_up_windows(features, random)
    window, target = preprocessing.series.window, preprocessing.target
    rows = np.arange(_ROWS) + max(window - 1, 0)
    feed, parsed = {}, {}
    for feature in features.columns:
        cells, parsed[feature.name] = feature.made_up(random, rows)
        feed[feature.name] = np.ascontiguousarray(sliding_window_view(cells, window)) if window else cells
    arrays = features.store(parsed, Notes())
    if target.relative:
        latest = np.stack([parsed[name].values for name in target.names], axis=1)
        arrays["last"] = task_of(target).store(latest)
    elif window:
        arrays["last"] = np.zeros((rows[-1] + 1, len(target.names)), target.dtype)
    return feed, Examples(preprocessing, arrays, rows)


def _made_up_windows(
    features: WindowFeatures, random: np.random.Generator
) -> tuple[dict[str, Array], Examples]:
    preprocessing = features.preprocessing
    series, target = preprocessing.series, preprocessing.target
    rows = np.arange(_ROWS + series.horizon) + series.window - 1
    ends, feed, parsed = rows[:_ROWS], {}, {}
    for feature in features.columns:
        cells, parsed[feature.name] = feature.made_up(random, rows)
        steps = window_steps(preprocessing, feature.array)
        feed[feature.name] = cells[ends if steps is None else ends[:, None] + steps]
    arrays = features.store(parsed, Notes())
    lowest = random.standard_normal((rows[-1] + 1, len(target.names)))
    arrays[LOWEST] = task_of(target).store(lowest)
    return feed | dict(zip(features.lowest_ports, lowest[ends].T.copy(), strict=False)), Examples(
        preprocessing, arrays, ends
    )
