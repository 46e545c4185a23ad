"""A whole model as ONNX: raw inputs, the network, outputs in the user's terms, and metadata."""

import json
from dataclasses import dataclass

import onnx
from onnx import helper

import trainer
from trainer.data.preprocessing import Preprocessing
from trainer.interop.onnx.inputs import input_ports, stored_inputs
from trainer.interop.onnx.nodes import OPERATOR_SETS, Nodes, value_info
from trainer.interop.onnx.primitives import Translation
from trainer.model import Model
from trainer.ports import Port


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
    results = model.definition.task.export(nodes, value, is_table)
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
