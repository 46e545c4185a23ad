"""ONNX's operator cases, said as our layers and losses. A case that cannot be said raises `LeftOutError`.

Each translation takes a backend, the node's attributes and its inputs, and returns the first output.
"""

import functools
import math

import numpy as np

from tests.layers.trials import apply, apply_loss


class LeftOutError(Exception):
    """Carries the reason."""


def require(condition, reason):
    if not condition:
        raise LeftOutError(reason)


def _on_one_row(backend, layers, x, weights=None):
    """For operators that know no batch."""
    return apply(backend, layers, x[None], weights=weights)[0]


def _on_channels(backend, layer, x, weights=None, training=False):
    return np.moveaxis(apply(backend, [layer], np.moveaxis(x, 1, -1), None, weights, training), -1, 1)


def _elementwise(kind):
    def translate(backend, attributes, x):
        require(attributes.pop("approximate", "none") == "none", "gelu has only the exact form")
        if kind == "silu":
            require(attributes.pop("alpha", 1) == 1, "silu has no slope")
        return _on_one_row(backend, [{kind: attributes}], x)

    return translate


def _clip(backend, attributes, x, low=None, high=None):
    require(low == 0, "clipping starts at zero")
    return _on_one_row(backend, ["relu" if high is None else {"clipped_relu": high.item()}], x)


def _softmax(kind, backend, attributes, x):
    axis = attributes.get("axis", -1)
    require(x.shape[axis] > 1, "a softmax over one value is refused")
    return np.moveaxis(_on_one_row(backend, [kind], np.moveaxis(x, axis, -1)), -1, axis)


def _dropout(backend, attributes, x, ratio=0.5, training=False):
    require(not (training and ratio), "the masks come from another generator")
    return apply(backend, [{"dropout": float(ratio)}], x[None], training=bool(training))[0]


def _flatten(backend, attributes, x):
    require(attributes.get("axis", 1) % x.ndim == 1, "flatten keeps only the batch")
    return apply(backend, ["flatten"], x)


def _reshape(backend, attributes, x, shape):
    return _on_one_row(backend, [{"reshape": [size or x.shape[axis] for axis, size in enumerate(shape)]}], x)


def _transpose(backend, attributes, x):
    return _on_one_row(backend, [{"permute": attributes.get("perm", list(range(x.ndim))[::-1])}], x)


def _linear(backend, attributes, x, weight, bias=0):
    require(attributes.get("alpha", 1) == attributes.get("beta", 1) == 1, "linear has no scale factors")
    require(weight.ndim == 2 and math.prod(np.shape(bias)[:-1]) == 1, "linear has one matrix and one bias")
    x = x.swapaxes(-1, -2) if attributes.get("transA") else x
    weight = weight.T if attributes.get("transB") else weight
    weights = {"linear_1.weight": weight, "linear_1.bias": np.broadcast_to(np.ravel(bias), weight.shape[1])}
    return _on_one_row(backend, [{"linear": weight.shape[1]}], x, weights)


def _window_options(attributes, x):
    require(x.ndim <= 4, "windows are 1-D or 2-D")
    kernel = attributes["kernel_shape"]
    stride, rank = attributes.get("strides", [1] * len(kernel)), len(kernel)
    pads = attributes.get("pads", [0] * 2 * rank)
    padding = [side for pair in zip(pads[:rank], pads[rank:], strict=True) for side in pair]
    if attributes.get("auto_pad") == "SAME_UPPER":
        padding = "same"
    elif attributes.get("auto_pad") == "SAME_LOWER":
        sizes = zip(x.shape[2:], kernel, stride, strict=True)
        totals = [(size - 1) // step * step + reach - size for size, reach, step in sizes]
        padding = [side for total in totals for side in (total - total // 2, total // 2)]
    return {"kernel": kernel, "stride": stride, "padding": padding}


def _convolution(backend, attributes, x, weight):
    layer = {"convolution": {"channels": len(weight), "bias": False, **_window_options(attributes, x)}}
    return _on_channels(backend, layer, x, {"convolution_1.weight": np.moveaxis(weight, (0, 1), (-1, -2))})


def _transposed_convolution(backend, attributes, x, weight):
    require("output_shape" not in attributes, "the output's size follows from the other options")
    groups = attributes.get("group", 1)
    options = _window_options({"kernel_shape": weight.shape[2:], **attributes}, x) | {
        "channels": weight.shape[1] * groups,
        "groups": groups,
        "dilation": attributes.get("dilations", 1),
        "output_padding": attributes.get("output_padding", 0),
        "bias": False,
    }
    kernel = np.moveaxis(np.concatenate(np.split(weight, groups), 1), (0, 1), (-2, -1))
    return _on_channels(
        backend, {"transposed_convolution": options}, x, {"transposed_convolution_1.weight": kernel}
    )


def _pool(kind, backend, attributes, x):
    require("dilations" not in attributes, "pooling has no dilation")
    require(not attributes.get("ceil_mode"), "sizes round down")
    require(not attributes.get("count_include_pad"), "padding is left out of an average")
    return _on_channels(backend, {kind: _window_options(attributes, x)}, x)


def _global_pool(mode, backend, attributes, x):
    return _on_channels(backend, {"global_pool": mode}, x).reshape(*x.shape[:2], *[1] * (x.ndim - 2))


def _batch_norm(backend, attributes, x, *arrays):
    names = [f"batch_norm_1.{name}" for name in ("scale", "bias", "running_mean", "running_variance")]
    layer = {"batch_norm": {"epsilon": attributes.get("epsilon", 1e-5)}}
    return _on_channels(
        backend, layer, x, dict(zip(names, arrays, strict=True)), attributes.get("training_mode")
    )


def _layer_norm(kind, backend, attributes, x, scale, bias=0):
    joined = x.shape[attributes.get("axis", -1) :]
    layers = [
        {"reshape": [-1, math.prod(joined)]},
        {kind: {"epsilon": attributes.get("epsilon", 1e-5)}},
    ]
    arrays = {f"{kind}_1.scale": scale, f"{kind}_1.bias": bias}
    weights = {name: np.broadcast_to(array, joined).ravel() for name, array in arrays.items()}
    return _on_one_row(backend, layers, x, weights).reshape(x.shape)


def _group_norm(backend, attributes, x, scale, bias):
    options = {"groups": attributes.get("num_groups", len(scale)), "epsilon": attributes.get("epsilon", 1e-5)}
    return _on_channels(
        backend, {"group_norm": options}, x, {"group_norm_1.scale": scale, "group_norm_1.bias": bias}
    )


def _l2_norm(backend, attributes, x):
    require(attributes.get("p", 2) == 2, "lengths are Euclidean")
    axis = attributes.get("axis", -1)
    return np.moveaxis(_on_one_row(backend, ["l2_norm"], np.moveaxis(x, axis, -1)), -1, axis)


def _slice(backend, attributes, x, starts, stops, axes=None, steps=None):
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    require(min(steps) > 0, "slices run forwards, as PyTorch's do")
    cuts = [
        dict(zip(("axis", "start", "stop", "step"), map(int, cut), strict=True))
        for cut in zip(axes, starts, stops, steps, strict=True)
    ]
    require(all(cut["start"] < x.shape[cut["axis"]] for cut in cuts), "no axis is empty")
    return _on_one_row(backend, [{"slice": cut} for cut in cuts], x)


def _gather(backend, attributes, table, tokens):
    require(attributes.get("axis", 0) == 0 and tokens.min() >= 0, "embedding takes rows, counted from zero")
    layer = {"embedding": {"vocabulary_size": len(table), "output_size": table[0].size}}
    found = _on_one_row(backend, [layer], tokens, {"embedding_1.weight": table.reshape(len(table), -1)})
    return found.reshape(*tokens.shape, *table.shape[1:])


def _recurrent(kind, gate_order, backend, attributes, x, input_weights, hidden_weights, biases=None, *rest):
    """Returns the state at every step and the final state, which are ONNX's first two outputs."""
    require(not rest, "there are no peepholes or given initial states")
    require(attributes.get("direction") != "reverse", "only a bidirectional layer runs backwards")
    size, directions = attributes["hidden_size"], len(input_weights)
    if kind == "gru" and not attributes.get("linear_before_reset"):
        steps = x.shape[attributes.get("layout", 0)]
        require(steps == 1 and biases is None, "gru resets after the hidden product, as PyTorch's does")
    biases = np.zeros((directions, 2 * input_weights.shape[1])) if biases is None else biases
    weights = {}
    for index, direction in enumerate(["forward", "backward"][:directions]):
        arrays = (input_weights[index], hidden_weights[index], *np.split(biases[index], 2))
        for name, array in zip(
            ("input_weight", "hidden_weight", "input_bias", "hidden_bias"), arrays, strict=True
        ):
            gates = np.split(array, len(gate_order))
            weights[f"{kind}_1.{direction}_1_{name}"] = np.concatenate([gates[gate] for gate in gate_order]).T
    x = x if attributes.get("layout") else x.swapaxes(0, 1)
    options = {"hidden_size": size, "bidirectional": directions == 2}
    sequence, final = (
        apply(backend, [{kind: {**options, "return_sequence": flag}}], x, weights=weights)
        for flag in (True, False)
    )
    sequence, final = (each.reshape(*each.shape[:-1], directions, size) for each in (sequence, final))
    return (
        [sequence, final] if attributes.get("layout") else [np.moveaxis(sequence, 0, 2), final.swapaxes(0, 1)]
    )


def _depth_to_space(backend, attributes, x):
    require(attributes.get("mode") == "CRD", "pixel_shuffle has PyTorch's order of channels")
    return _on_channels(backend, {"pixel_shuffle": attributes["blocksize"]}, x)


def _resize(backend, attributes, x, *settings):
    scales = settings[-1]
    is_plain = set(attributes) <= {"mode"} and attributes.get("mode") != "cubic" and scales.dtype.kind == "f"
    require(is_plain and not (scales % 1).any(), "upsample has whole factors and plain sampling")
    layer = {"upsample": {"factor": scales[2:].astype(int), "mode": attributes.get("mode", "nearest")}}
    return _on_channels(backend, layer, x)


def _join(kind, backend, attributes, *arrays):
    """A network has one input, so each array is made as the bias of a layer with no other effect."""
    require(len(arrays) > 1, "a join takes two or more inputs")
    layers, weights = [], {}
    for index, array in enumerate(arrays):
        layers += [
            {"linear": array.size, "inputs": "input"},
            {"reshape": array.shape, "name": f"part_{index}"},
        ]
        weights[f"linear_{index + 1}.bias"] = array.ravel()
    layers.append({kind: attributes, "inputs": [f"part_{index}" for index in range(len(arrays))]})
    return _on_one_row(backend, layers, np.zeros(1), weights)


def _class_loss(kind, backend, attributes, x, labels, class_weights=None):
    require(not (labels == attributes.get("ignore_index")).any(), "no label is ignored")
    x, reduction = np.moveaxis(x, 1, -1), attributes.get("reduction", "mean")
    loss = {kind: {"class_weights": class_weights}}
    if reduction == "mean":
        return apply_loss(backend, loss, x, labels)["mean"]
    rows = apply_loss(backend, loss, x.reshape(-1, x.shape[-1]), labels.ravel())["rows"].reshape(labels.shape)
    weighted = rows if class_weights is None else rows * class_weights[labels]
    return weighted.sum() if reduction == "sum" else weighted


def _optimizer(backend, attributes, *arrays):
    raise LeftOutError("optimizers follow PyTorch's formulas, and start from zero state")


def _attention(backend, attributes, *arrays):
    raise LeftOutError("attention makes its own queries, keys and values from one input")


OPERATORS = {
    "Relu": _elementwise("relu"),
    "LeakyRelu": _elementwise("leaky_relu"),
    "Tanh": _elementwise("tanh"),
    "Sigmoid": _elementwise("sigmoid"),
    "Gelu": _elementwise("gelu"),
    "Swish": _elementwise("silu"),
    "HardSwish": _elementwise("hard_swish"),
    "Clip": _clip,
    "Softmax": functools.partial(_softmax, "softmax"),
    "LogSoftmax": functools.partial(_softmax, "log_softmax"),
    "Dropout": _dropout,
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Transpose": _transpose,
    "Slice": _slice,
    "Gemm": _linear,
    "MatMul": _linear,
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "MaxPool": functools.partial(_pool, "max_pool"),
    "AveragePool": functools.partial(_pool, "average_pool"),
    "GlobalMaxPool": functools.partial(_global_pool, "max"),
    "GlobalAveragePool": functools.partial(_global_pool, "average"),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": functools.partial(_layer_norm, "layer_norm"),
    "RMSNormalization": functools.partial(_layer_norm, "rms_norm"),
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LpNormalization": _l2_norm,
    "Gather": _gather,
    "LSTM": functools.partial(_recurrent, "lstm", (0, 2, 3, 1)),
    "GRU": functools.partial(_recurrent, "gru", (1, 0, 2)),
    "RNN": functools.partial(_recurrent, "rnn", (0,)),
    "Attention": _attention,
    "DepthToSpace": _depth_to_space,
    "Resize": _resize,
    "Upsample": _resize,
    "Add": functools.partial(_join, "add"),
    "Sum": functools.partial(_join, "add"),
    "Sub": functools.partial(_join, "subtract"),
    "Mul": functools.partial(_join, "multiply"),
    "Concat": functools.partial(_join, "concat"),
    "NegativeLogLikelihoodLoss": functools.partial(_class_loss, "negative_log_likelihood"),
    "SoftmaxCrossEntropyLoss": functools.partial(_class_loss, "cross_entropy"),
    **dict.fromkeys(("Momentum", "Adam", "Adagrad"), _optimizer),
}
