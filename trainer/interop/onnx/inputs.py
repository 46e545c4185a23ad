"""An exported model's inputs, and the nodes that do for them what trainer.data does for a file."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from trainer.data.parsing.columns import match_labels, missing_numbers
from trainer.data.parsing.dates import DAY, PERIODS
from trainer.data.parsing.numerals import MISSING_MARKERS
from trainer.data.preprocessing import LARGEST, UNKNOWN, Column, Preprocessing, TableFormat
from trainer.graph import BATCH, Shape
from trainer.interop.onnx.nodes import Nodes, Operand, integers
from trainer.ports import ML_DOMAIN, Port

_MEANINGS = {
    "number": "a number, or NaN if missing",
    "boolean": "1 for yes, 0 for no, or NaN if missing",
    "date": "seconds since 1970 (UTC), or NaN if missing",
    "category": "a category, or '' if missing",
    "uint8": "pixels from 0 to 255, channels last",
    "int32": "tokens",
    "float32": "numbers, scaled as the training data was",
}


def input_ports(preprocessing: Preprocessing) -> dict[str, Port]:
    if preprocessing.kind in ("arrays", "images"):
        dtype = preprocessing.array_dtype
        meaning = _MEANINGS[dtype]
        if preprocessing.has_deep_pixels:
            meaning = "pixels from about {:g} to {:g}, channels last".format(*preprocessing.pixel_range)
        return {"input": Port("input", dtype, (BATCH, *preprocessing.array_shape), meaning)}
    # These have more digits than float32 can hold.
    precise = {
        column.name
        for column in preprocessing.columns
        if column.type == "date" or any(number.offset or number.unit != 1 for number in column.numbers)
    }
    if preprocessing.target.relative and preprocessing.target.is_rescaled:
        precise.update(preprocessing.target.names)
    shape: Shape = (BATCH, preprocessing.series.window) if preprocessing.kind == "series" else (BATCH,)
    ports = {}
    for column in preprocessing.columns:
        name, kind = column.name, column.type
        dtype = "object" if kind == "category" else "float64" if name in precise else "float32"
        ports[name] = Port(name, dtype, shape, _MEANINGS[kind])
    return ports


def stored_inputs(nodes: Nodes, preprocessing: Preprocessing, ports: Mapping[str, Port]) -> dict[str, str]:
    """The value of each of `Preprocessing.raw_inputs` that prediction reads, made from the ports."""
    if preprocessing.kind in ("arrays", "images"):
        return {"input": "input"}
    values = {
        name: _number_values(nodes, port, preprocessing)
        for name, port in ports.items()
        if port.dtype != "object"
    }
    arrays: dict[str, list[str]] = {"numbers": [], "categories": [], "last": []}
    for column in preprocessing.columns:
        if column.type == "category":
            arrays["categories"].append(_category_indexes(nodes, column, preprocessing.table_format))
        for number in column.numbers:
            value = values[column.name]
            feature = _calendar_feature(nodes, value, number.part) if number.part else value
            arrays["numbers"].append(_stored(nodes, feature, number.offset, number.unit))
    if (target := preprocessing.target).relative:
        scales = np.broadcast_arrays(target.names, target.offsets, target.units, target.means)
        for name, offset, unit, mean in zip(*scales, strict=True):
            last = _stored(nodes, nodes.add("Gather", values[name], np.int64(-1), axis=1), offset, unit)
            arrays["last"].append(nodes.add("Where", nodes.add("IsNaN", last), np.float32(mean), last))
    return {name: _side_by_side(nodes, columns) for name, columns in arrays.items() if columns}


def _side_by_side(nodes: Nodes, columns: Sequence[str]) -> str:
    return nodes.add("Concat", *(nodes.add("Unsqueeze", each, integers(-1)) for each in columns), axis=-1)


def _number_values(nodes: Nodes, port: Port, preprocessing: Preprocessing) -> str:
    """The port as float64, with NaN for the config's `missing` numbers and a window's gaps filled."""
    value = port.name
    for marker in missing_numbers(preprocessing.table_format.markers(port.name)):
        is_marker = nodes.add("Equal", value, np.array(marker, port.dtype))
        value = nodes.add("Where", is_marker, np.array(np.nan, port.dtype), value)
    # Each pass doubles how far back a gap can reach for its value.
    window = preprocessing.series.window
    for power in range(max(window - 1, 0).bit_length()):
        earlier = nodes.add("Gather", value, np.maximum(np.arange(window) - 2**power, 0), axis=1)
        value = nodes.add("Where", nodes.add("IsNaN", value), earlier, value)
    return nodes.cast(value, np.float64)


def _stored(nodes: Nodes, value: str, offset: float, unit: float) -> str:
    if offset or unit != 1:
        value = nodes.add("Div", nodes.add("Sub", value, np.float64(offset)), np.float64(unit))
    # Runtimes differ on what Clip makes of NaN.
    clipped = nodes.add("Clip", value, np.float64(-LARGEST), np.float64(LARGEST))
    return nodes.cast(nodes.add("Where", nodes.add("IsNaN", value), value, clipped), np.float32)


def _calendar_feature(nodes: Nodes, seconds: str, part: str) -> str:
    """The formulas of `dates.calendar_feature`. They need float64, which the graph lacks."""

    def apply(operator: str, value: Operand, number: float) -> str:
        return nodes.add(operator, value, np.float64(number))

    def fraction(value: str) -> str:
        return nodes.add("Sub", value, nodes.add("Floor", value))

    if part == "days":
        return apply("Div", seconds, DAY)
    if part == "weekend":
        # Counted from the middle of the day, so that rounding cannot move it across the boundary.
        days = apply("Add", nodes.add("Floor", apply("Div", seconds, DAY)), 3.5)
        return nodes.add("Floor", apply("Add", fraction(apply("Div", days, 7)), 2 / 7))
    cycle, wave = part.split("_")
    turns = apply("Add", fraction(apply("Div", seconds, PERIODS[cycle])), 0.25 if wave == "cos" else 0)
    sine = nodes.add("Sin", apply("Mul", turns, 2 * math.pi))
    return apply("Div", nodes.add("Round", apply("Mul", sine, 1e9)), 1e9)


def _category_indexes(nodes: Nodes, column: Column, table_format: TableFormat) -> str:
    """ONNX matches text exactly, so the table also lists the usual other spellings that `predict` takes."""
    words = [*column.categories, *sorted(MISSING_MARKERS), "NaN", *table_format.markers(column.name)]
    changes = (str, str.lower, str.upper, str.title, str.capitalize)
    spellings = list(dict.fromkeys(change(word) for change in changes for word in words))
    markers = {marker.strip().lower() for marker in table_format.markers(column.name)}
    texts = ["" if spelling.lower() in markers else spelling for spelling in spellings]
    indexes = nodes.add(
        "LabelEncoder",
        column.name,
        domain=ML_DOMAIN,
        keys_strings=spellings,
        values_int64s=(match_labels(texts, column.categories) + UNKNOWN + 1).tolist(),
        default_int64=UNKNOWN,
    )
    return nodes.cast(indexes, np.int32)
