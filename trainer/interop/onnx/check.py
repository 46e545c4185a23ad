"""Runs an exported model in ONNX Runtime on made-up inputs, and compares it with the model itself."""

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view

from trainer.backends.interface import Array
from trainer.data import Notes, Preprocessing
from trainer.data.features import store_inputs
from trainer.data.parsing.columns import Parsed, missing_numbers
from trainer.data.parsing.dates import DAY
from trainer.data.preprocessing import Column
from trainer.datasets import Examples
from trainer.errors import TrainerError
from trainer.interop.onnx.model import Signature
from trainer.model import Model, Predictions
from trainer.tasks import task_of

_ROWS = 8
# Of the largest output. Made-up inputs can drive a network where its rounding grows more than on real ones.
_TOLERANCE = 1e-3


def check(exported: bytes, signature: Signature, model: Model) -> float:
    """The largest difference, as a share of the largest output. Raises if it is more than rounding."""
    preprocessing = model.definition.preprocessing
    make_up = _made_up_columns if preprocessing.columns else _made_up_array
    feed, examples = make_up(preprocessing, signature, np.random.default_rng(0))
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


def _made_up_array(
    preprocessing: Preprocessing, signature: Signature, random: np.random.Generator
) -> tuple[dict[str, Array], Examples]:
    shape, dtype = (_ROWS, *preprocessing.array_shape), preprocessing.array_dtype
    top = {"uint8": 256, "int32": preprocessing.vocabulary_size, "float32": 1}[dtype]
    low, high = preprocessing.pixel_range if preprocessing.has_deep_pixels else (0, top)
    feed = {"input": random.uniform(low, high, shape).astype(dtype)}
    return feed, Examples(preprocessing, feed, np.arange(_ROWS))


def _made_up_columns(
    preprocessing: Preprocessing, signature: Signature, random: np.random.Generator
) -> tuple[dict[str, Array], Examples]:
    """Rows with unseen categories and, in a table, missing numbers. A series' windows overlap."""
    window, target = preprocessing.series.window, preprocessing.target
    rows = np.arange(_ROWS) + max(window - 1, 0)
    feed, parsed = {}, {}
    for column in preprocessing.columns:
        name, port = column.name, signature.inputs[column.name]
        if column.type == "category":
            texts = ["a category that was never seen", *column.categories]
            codes = random.integers(len(texts), size=rows[-1] + 1)
            codes[random.choice(rows)] = 0
            parsed[name], cells = Parsed("category", codes, texts), np.array(texts, object)[codes]
        else:
            cells = _plausible(column, random.standard_normal(rows[-1] + 1)).astype(port.dtype)
            markers = missing_numbers(preprocessing.table_format.markers(name))
            while (is_marker := np.isin(cells, markers)).any():
                cells[is_marker] = np.nextafter(cells[is_marker], np.inf)
            if not window:
                cells[random.choice(rows)] = np.nan
            parsed[name] = Parsed(column.type, cells.astype(np.float64))
        feed[name] = np.ascontiguousarray(sliding_window_view(cells, window)) if window else cells
    arrays = store_inputs(preprocessing, parsed, Notes())
    if target.relative:
        latest = np.stack([parsed[name].values for name in target.names], axis=1)
        arrays["last"] = task_of(target).store(latest)
    elif window:
        arrays["last"] = np.zeros((rows[-1] + 1, len(target.names)), target.dtype)
    return feed, Examples(preprocessing, arrays, rows)


def _plausible(column: Column, noise: Array) -> Array:
    """Values spread about those of the training rows."""
    number = column.numbers[0]
    if column.type == "date" and number.part != "days":
        return np.round(1.5e9 + 1e8 * noise)
    values = (number.fill + noise * number.deviation) * number.unit + number.offset
    return np.round(values * DAY) if column.type == "date" else values
