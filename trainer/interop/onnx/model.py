"""A whole model as ONNX: raw inputs, the network, outputs in the user's terms, and metadata."""

import json
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

import trainer
from trainer.data.preprocessing import Preprocessing, Target
from trainer.graph import BATCH, Shape
from trainer.interop.onnx.inputs import Port, input_ports, stored_inputs
from trainer.interop.onnx.nodes import OPERATOR_SETS, Nodes, integers, value_info
from trainer.interop.onnx.primitives import Translation
from trainer.model import Model
from trainer.model.predictions import Columns


@dataclass(frozen=True)
class Signature:
    """How to call an exported model. `outputs` is keyed by the matching attribute of `Predictions`."""

    inputs: dict[str, Port]
    outputs: dict[str, Port]
    classes: tuple[str, ...]
    caller_steps: list[str]


def to_onnx(model: Model) -> tuple[onnx.ModelProto, Signature]:
    preprocessing, predicting = model.definition.preprocessing, model.inference.predicting
    inputs = input_ports(preprocessing)
    nodes = Nodes(inputs)
    stored = stored_inputs(nodes, preprocessing, inputs)
    names = {tensor: stored[tensor.name] for tensor in predicting.inputs if tensor.name in stored}
    translation = Translation(nodes, names, nodes.add("Shape", next(iter(inputs)), end=1), model.weights)
    is_table = bool(preprocessing.columns)
    (value,) = translation.translate([predicting.outputs[-1 if is_table else 0]])
    results = _results(nodes, preprocessing, value, is_table)
    outputs = {attribute: port for attribute, (_, port) in results.items()}
    signature = Signature(inputs, outputs, model.classes, _caller_steps(preprocessing))

    declared = [value_info(port.name, port.dtype, port.shape) for port in inputs.values()]
    returned = [nodes.output(result, port.name, port.dtype, port.shape) for result, port in results.values()]
    for info, port in zip([*declared, *returned], [*inputs.values(), *outputs.values()], strict=True):
        info.doc_string = port.meaning
    domains = {"", *(node.domain for node in nodes.nodes)}
    exported = helper.make_model_gen_version(
        helper.make_graph(nodes.nodes, "model", declared, returned, nodes.constants),
        opset_imports=[helper.make_opsetid(domain, OPERATOR_SETS[domain]) for domain in sorted(domains)],
        producer_name="trainer",
        producer_version=trainer.__version__,
    )
    metadata = {
        "classes": signature.classes,
        "targets": preprocessing.target.names,
        "caller_steps": signature.caller_steps,
    }
    helper.set_model_props(exported, {key: json.dumps(texts) for key, texts in metadata.items()})
    return exported, signature


def _results(
    nodes: Nodes, preprocessing: Preprocessing, value: str, is_table: bool
) -> dict[str, tuple[str, Port]]:
    target = preprocessing.target
    shape: Shape = (BATCH, *target.output_shape)
    columns = Columns(preprocessing)
    if target.kind == "values":
        attribute, dtype = "predicted" if is_table else "output", "float32"
        if target.is_rescaled:
            value, dtype = _to_user_units(nodes, target, value), "float64"
        meaning = f"{', '.join(target.names)} in your units"
        if preprocessing.series.horizon > 1:
            meaning += ", for each step ahead in turn"
        if is_table and columns.is_single:
            value, shape = nodes.add("Squeeze", value, integers(1)), shape[:-1]
        return {attribute: (value, Port(nodes.fresh(attribute), dtype, shape, meaning))}
    if not is_table:
        return {"output": (value, Port(nodes.fresh("output"), "float32", shape, "the last layer's values"))}

    if columns.is_choice:
        choices, meaning = nodes.add("ArgMax", value, axis=-1, keepdims=0), "of each class"
    else:
        choices = nodes.cast(nodes.add("Greater", value, np.float32(0.5)), np.int64)
        meaning = f"of '{target.classes[1]}'" if target.classes else "of yes, for each target"
        if columns.is_single:
            choices = nodes.add("Squeeze", choices, integers(1))
    labels = Port(
        nodes.fresh("predicted"),
        columns.labels.dtype.name,
        shape[:-1] if columns.is_choice or columns.is_single else shape,
        f"the label of {', '.join(target.names)}",
    )
    return {
        "predicted": (nodes.add("Gather", columns.labels, choices), labels),
        "probabilities": (value, Port(nodes.fresh("probabilities"), "float32", shape, meaning)),
    }


def _to_user_units(nodes: Nodes, target: Target, stored: str) -> str:
    units, offsets = (np.resize(each, target.output_shape[-1]) for each in (target.units, target.offsets))
    return nodes.add("Add", nodes.add("Mul", nodes.cast(stored, np.float64), units), offsets)


def _caller_steps(preprocessing: Preprocessing) -> list[str]:
    """What `predict` does to a file, and the exported model does not."""
    steps = []
    shape, series = preprocessing.array_shape, preprocessing.series
    if preprocessing.takes_images:
        colours = "grey" if shape[2] == 1 else "RGB"
        steps.append(
            f"Turn each image upright, lay it on white, convert it to {colours}, "
            f"and resize it bilinearly to {shape[0]} high by {shape[1]} wide."
        )
        if preprocessing.has_deep_pixels or preprocessing.pixel_range not in ((), (0, 255)):
            steps.append(_depth_step(preprocessing))
    if preprocessing.kind == "series":
        source = f" of one '{series.group}'" if series.group else ""
        steps.append(f"Cut windows of {series.window} consecutive rows{source}, oldest first.")
        steps.append("Fill a missing number in a window's first row with the latest one before it.")
    if dated := [repr(column.name) for column in preprocessing.columns if column.type == "date"]:
        steps.append(f"Convert {', '.join(dated)} to seconds since 1970. A time with no zone counts as UTC.")
    if preprocessing.category_columns:
        steps.append("Strip the spaces around categories, and write a whole number as 7 rather than 7.0.")
    return steps


def _depth_step(preprocessing: Preprocessing) -> str:
    black, white = preprocessing.pixel_range
    if preprocessing.has_deep_pixels:
        return (
            f"Pass pixels as the file holds them, and {black:g} for one with no finite value. "
            f"Spread those of an 8-bit file over {black:g} to {white:g}."
        )
    return f"Bring a file of more than 8 bits to 8, with {black:g} as black and {white:g} as white."
