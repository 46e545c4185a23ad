"""The OpenAPI description of a model's requests and answers.

Pages render a `description` as Markdown, so the model's names and categories stand only as keys and examples.
"""

from typing import Any

from trainer.data.preprocessing import Column, Preprocessing
from trainer.serving.answers import PREDICTED_IMAGE, Answerer
from trainer.serving.inputs import most_tokens

Schema = dict[str, Any]

_MOST_EXAMPLES = 20
# Image-like outputs have a column for each value, which no page could list.
_MOST_ANSWER_COLUMNS = 1000
_IMAGE = {"type": "string", "contentEncoding": "base64", "description": "The bytes of an image file."}
_CELLS: dict[str, Schema] = {
    "number": {"type": ["number", "string", "null"]},
    "boolean": {"type": ["boolean", "number", "string", "null"]},
    "date": {"type": ["string", "number", "null"], "examples": ["2024-12-31"]},
    "image": _IMAGE,
}
_REFUSAL = {
    "type": "object",
    "properties": {
        "detail": {"type": "string"},
        "row": {"type": ["integer", "null"], "description": "Counted from 1."},
        "column": {"type": ["string", "null"]},
    },
}


def operation(answerer: Answerer, forecast: bool) -> Schema:
    """The parts of an OpenAPI operation that follow from the model."""
    preprocessing = answerer.preprocessing
    known = {column.name: column for column in preprocessing.columns}
    cells = {
        name: _array(preprocessing) if kind == "array" else _cell(kind, known.get(name))
        for name, kind in answerer.types.items()
    }
    row = {"type": "object", "properties": cells, "required": [] if answerer.is_series else list(cells)}
    answer = {"type": "object", "properties": _answer_columns(answerer, forecast)}
    return {
        "requestBody": {"required": True}
        | _json({"type": "array", "items": row, "maxItems": answerer.most_rows(forecast)}),
        "responses": {
            "200": {"description": "The predictions."} | _json({"type": "array", "items": answer}),
            "400": {"description": "The body is not JSON."} | _json(_REFUSAL),
            "413": {"description": "The body is too large."} | _json(_REFUSAL),
            "422": {"description": "The rows cannot be used."} | _json(_REFUSAL),
        },
    }


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _cell(kind: str, column: Column | None) -> Schema:
    schema = _CELLS.get(kind, {"type": ["string", "number", "boolean", "null"]})
    if column and kind == "number" and column.numbers:
        number = column.numbers[0]
        return schema | {"examples": [float(f"{number.fill * number.unit + number.offset:.7g}")]}
    if column and kind == "category" and column.categories:
        return schema | {"examples": list(column.categories[:_MOST_EXAMPLES])}
    return schema


def _array(preprocessing: Preprocessing) -> Schema:
    schema: Schema = {"type": "number" if preprocessing.array_dtype == "float32" else "integer"}
    if preprocessing.padding_token is not None:
        return {"type": "array", "items": schema, "maxItems": most_tokens(preprocessing)}
    for size in reversed(preprocessing.array_shape):
        schema = {"type": "array", "items": schema, "minItems": size, "maxItems": size}
    return schema


def _answer_columns(answerer: Answerer, forecast: bool) -> dict[str, Schema]:
    if answerer.preprocessing.target.is_image:
        return {PREDICTED_IMAGE: _IMAGE}
    columns: dict[str, Schema] = {}
    if answerer.is_series:
        series = answerer.preprocessing.series
        time = series.time[0] if len(series.time) == 1 else "time"
        columns |= {name: {"type": ["string", "number"]} for name in (*series.groups, time)}
        if series.horizon > 1 and not forecast:
            columns["steps_ahead"] = {"type": "integer"}
    for task in answerer.objective.tasks:
        predicted = {"type": ["string", "number", "boolean"] if task.is_classification else "number"}
        columns |= dict.fromkeys(task.predicted_names[:_MOST_ANSWER_COLUMNS], predicted)
        numbers = [*task.probability_names, *task.quantile_names][:_MOST_ANSWER_COLUMNS]
        columns |= {name: {"type": "number"} for name in numbers}
    return columns
