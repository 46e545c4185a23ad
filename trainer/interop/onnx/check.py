"""Runs an exported model in ONNX Runtime on made-up inputs, and compares it with the model itself."""

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view

from trainer.backends.interface import Array
from trainer.data import Notes, Preprocessing
from trainer.datasets import Examples
from trainer.errors import TrainerError
from trainer.features import features_of
from trainer.features.array import ArrayFeature
from trainer.interop.onnx.model import Signature
from trainer.model import Model, Predictions
from trainer.tasks import task_of

_ROWS = 8
# Of the largest output. Made-up inputs can drive a network where its rounding grows more than on real ones.
_TOLERANCE = 1e-3


def check(exported: bytes, signature: Signature, model: Model) -> float:
    """The largest difference, as a fraction of the largest output. Raises if it is more than rounding."""
    preprocessing = model.definition.preprocessing
    features, random = features_of(preprocessing), np.random.default_rng(0)
    feed, examples = (
        _made_up_array(features.array, random) if features.array else _made_up_columns(preprocessing, random)
    )
    task = model.definition.task
    expected = Predictions.decoded(task, {}, *model.inference.predict(examples))
    results = dict(zip(signature.outputs, _run(exported, feed), strict=True))

    compared = list(results)[-1]
    ours, theirs = getattr(expected, compared).astype(np.float64), results[compared]
    difference = float(np.abs(theirs - ours).max() / max(np.abs(ours).max(), 1e-30))
    # A near tie may fall either way, so labels are held against the export's own probabilities.
    labels_agree = compared != "probabilities" or np.array_equal(
        results["predicted"], Predictions.decoded(task, {}, theirs, theirs).predicted
    )
    if not (difference <= _TOLERANCE and labels_agree):
        raise TrainerError(
            f"ONNX Runtime does not agree with the model (relative difference {difference:.1e}), "
            "so nothing was written."
        )
    return difference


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
    values = random.uniform(low, high, (_ROWS, *feature.shape)).astype(feature.dtype)
    return {feature.name: values}, Examples(feature.preprocessing, {feature.array: values}, np.arange(_ROWS))


def _made_up_columns(
    preprocessing: Preprocessing, random: np.random.Generator
) -> tuple[dict[str, Array], Examples]:
    """Rows with unseen categories and, in a table, missing numbers. A series' windows overlap."""
    window, target = preprocessing.series.window, preprocessing.target
    rows = np.arange(_ROWS) + max(window - 1, 0)
    feed, parsed = {}, {}
    for feature in features_of(preprocessing).columns:
        cells, parsed[feature.name] = feature.made_up(random, rows)
        feed[feature.name] = np.ascontiguousarray(sliding_window_view(cells, window)) if window else cells
    arrays = features_of(preprocessing).store(parsed, Notes())
    if target.relative:
        latest = np.stack([parsed[name].values for name in target.names], axis=1)
        arrays["last"] = task_of(target).store(latest)
    elif window:
        arrays["last"] = np.zeros((rows[-1] + 1, len(target.names)), target.dtype)
    return feed, Examples(preprocessing, arrays, rows)
