"""A whole model as ONNX: raw inputs, the network, outputs in the user's terms, and metadata."""

import json
from dataclasses import dataclass, replace

import onnx
from onnx import helper

import trainer
from trainer.features import features_of
from trainer.interop.onnx.nodes import OPERATOR_SETS, Nodes, value_info
from trainer.interop.onnx.primitives import Translation
from trainer.model import Model
from trainer.ports import Port


@dataclass(frozen=True)
class Signature:
    """How to call an exported model. `outputs` is keyed by the matching attribute of `Predictions`.

    With heads, that follows the head's name and a dot, and `heads` has the classes of each.
    """

    inputs: dict[str, Port]
    outputs: dict[str, Port]
    classes: tuple[str, ...]
    caller_steps: list[str]
    heads: dict[str, tuple[str, ...]]


def to_onnx(model: Model) -> tuple[onnx.ModelProto, Signature]:
    preprocessing, predicting = model.definition.preprocessing, model.inference.predicting
    features = features_of(preprocessing)
    inputs = features.ports()
    nodes = Nodes(inputs)
    stored = features.export(nodes)
    names = {tensor: stored[tensor.name] for tensor in predicting.inputs if tensor.name in stored}
    translation = Translation(nodes, names, nodes.add("Shape", next(iter(inputs)), end=1), model.weights)
    # A caller could not apply a threshold to the last layer's values.
    is_table = bool(preprocessing.columns or model.thresholds)
    objective, results = model.definition.objective, {}
    values = translation.translate(list(objective.split(predicting.outputs[-1 if is_table else 0])))
    for task, value in zip(objective.tasks, values, strict=True):
        for key, (result, port) in task.export(nodes, value, is_table).items():
            if task.is_head:
                head = task.target.names[0]
                key, port = f"{head}.{key}", replace(port, name=nodes.fresh(f"{key}_{head}"))
            results[key] = result, port
    outputs = {attribute: port for attribute, (_, port) in results.items()}
    signature = Signature(inputs, outputs, model.classes, features.caller_steps(), model.heads)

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
        **({"heads": signature.heads} if signature.heads else {}),
        **({"thresholds": model.thresholds} if model.thresholds else {}),
        "tokenizers": {name: port.tokenizer for name, port in inputs.items() if port.tokenizer},
    }
    helper.set_model_props(exported, {key: json.dumps(texts) for key, texts in metadata.items()})
    return exported, signature
