"""Each layer and loss again, through PyTorch's own operators and in float64."""

import functools
import math

import pytest

from trainer.layers.wiring import INPUT, Wiring

torch = pytest.importorskip("torch")
F = torch.nn.functional


def tensor(array):
    return torch.tensor(array, dtype=torch.long if array.dtype.kind == "i" else torch.float64)


class Twin:
    """The network of a built `Trial`, from the same weights."""

    def __init__(self, trial):
        self.nodes = Wiring(trial.network.layers).nodes
        self.weights = {
            name: tensor(values).requires_grad_(trial.network.weights[name].trainable)
            for name, values in trial.start().items()
        }
        self.parameters = {name: values for name, values in self.weights.items() if values.requires_grad}

    def __call__(self, x, training=True):
        outputs = {INPUT: x}
        for node in self.nodes:
            prefix = f"{node.owner}."
            own = {
                name[len(prefix) :]: each for name, each in self.weights.items() if name.startswith(prefix)
            }
            own["training"] = training and not node.frozen
            outputs[node.name] = LAYERS[node.kind](node.spec.options, own, *map(outputs.get, node.inputs))
        return outputs[self.nodes[-1].name]


def _channels_first(layer):
    return lambda options, own, x: layer(options, own, x.movedim(-1, 1)).movedim(1, -1)


def _per_axis(values, x):
    return tuple(values) * ((x.ndim - 2) // len(values))


def _listed_pairs(padding, x):
    if len(sizes := padding.options or (0,)) == 2 * (x.ndim - 2):
        return list(zip(sizes[::2], sizes[1::2], strict=True))
    return [(size, size) for size in _per_axis(sizes, x)]


def _padded(x, padding, reach, stride, fill):
    if padding.kind == "same":
        totals = [
            max((math.ceil(size / step) - 1) * step + extent - size, 0)
            for size, extent, step in zip(x.shape[2:], reach, stride, strict=True)
        ]
        pairs = [(total // 2, (total + 1) // 2) for total in totals]
    else:
        pairs = _listed_pairs(padding, x)
    return F.pad(x, [side for pair in reversed(pairs) for side in pair], value=fill)


def _convolution(options, own, x):
    kernel, stride, dilation = (
        _per_axis(each, x) for each in (options.kernel, options.stride, options.dilation)
    )
    reach = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)]
    weight = own["weight"].movedim((-1, -2), (0, 1)).contiguous()
    convolve = F.conv1d if x.ndim == 3 else F.conv2d
    padded = _padded(x, options.padding, reach, stride, 0)
    return convolve(padded, weight, own.get("bias"), stride, 0, dilation, options.groups)


def _transposed_convolution(options, own, x):
    """PyTorch cuts both edges alike, so the whole output is made and then cut, by a negative padding."""
    kernel, stride, dilation, extra = (
        _per_axis(each, x)
        for each in (options.kernel, options.stride, options.dilation, options.output_padding)
    )
    # From (*kernel, inputs of a group, outputs) to (inputs, outputs of a group, *kernel).
    weight = torch.cat(own["weight"].movedim((-2, -1), (0, 1)).chunk(options.groups, 1))
    convolve = F.conv_transpose1d if x.ndim == 3 else F.conv_transpose2d
    whole = convolve(x, weight.contiguous(), None, stride, 0, extra, options.groups, dilation)
    if options.padding.kind == "same":
        totals = [
            full - size * step for full, size, step in zip(whole.shape[2:], x.shape[2:], stride, strict=True)
        ]
        pairs = [(max(total, 0) // 2, total - max(total, 0) // 2) for total in totals]
    else:
        pairs = _listed_pairs(options.padding, x)
    y = F.pad(whole, [-side for pair in reversed(pairs) for side in pair])
    return y + own["bias"].reshape(-1, *[1] * len(kernel)) if options.bias else y


def _pool(name, options, x, fill):
    kernel, stride = _per_axis(options.kernel, x), _per_axis(options.stride or options.kernel, x)
    return getattr(F, f"{name}_pool{x.ndim - 2}d")(
        _padded(x, options.padding, kernel, stride, fill), kernel, stride
    )


def _global_pool(options, own, x):
    reduce = {"average": torch.mean, "max": torch.amax, "sum": torch.sum, "min": torch.amin}[options.mode]
    return reduce(x, tuple(range(1, x.ndim - 1)))


def _batch_norm(options, own, x):
    names = ("running_mean", "running_variance", "scale", "bias", "training")
    return F.batch_norm(x, *map(own.get, names), options.momentum, options.epsilon)


def _group_norm(options, own, x):
    # PyTorch's backward pass crashes on a channels-last input that needs no gradient.
    return F.group_norm(x.contiguous(), options.groups, own["scale"], own["bias"], options.epsilon)


def _recurrent(kind, options, own, x, **settings):
    module = kind(
        x.data.shape[-1],
        options.hidden_size,
        options.num_layers,
        batch_first=True,
        bidirectional=options.bidirectional,
        **settings,
    )
    weights = {}
    for name, _ in module.named_parameters():
        role, side, level, *reverse = name.split("_")
        direction, source = "backward" if reverse else "forward", "input" if side == "ih" else "hidden"
        weights[name] = own[f"{direction}_{int(level[1:]) + 1}_{source}_{role}"].t()
    sequence, state = torch.func.functional_call(module.double(), weights, (x,))
    final = state[0] if kind is torch.nn.LSTM else state
    return sequence if options.return_sequence else torch.cat(list(final[-1 - options.bidirectional :]), -1)


def _attention(options, own, x):
    module = torch.nn.MultiheadAttention(x.shape[-1], options.heads, batch_first=True)
    weights = {
        "in_proj_weight": own["input_weight"].T,
        "in_proj_bias": own["input_bias"],
        "out_proj.weight": own["output_weight"].T,
        "out_proj.bias": own["output_bias"],
    }
    mask = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1) if options.causal else None
    return torch.func.functional_call(module, weights, (x, x, x), {"attn_mask": mask})[0]


def _upsample(options, own, x):
    mode = "bilinear" if options.mode == "linear" and x.ndim == 4 else options.mode
    return F.interpolate(x, scale_factor=_per_axis(options.factor, x), mode=mode)


def _slice(options, own, x):
    axis = options.axis + (options.axis >= 0)
    return x.movedim(axis, -1)[..., options.start : options.stop : options.step].movedim(-1, axis)


def _drop_path(options, own, x):
    return x * F.dropout(x.new_ones(len(x), *[1] * (x.ndim - 1)), options.probability, own["training"])


def _aligned(inputs):
    rank = max(x.ndim for x in inputs)
    return [x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in inputs]


def _residual(options, own, shortcut, y):
    if "projection_weight" not in own:
        return shortcut + y
    weight, stride = own["projection_weight"].T[..., None, None], round(shortcut.shape[2] / y.shape[2])
    return F.conv2d(shortcut.movedim(-1, 1), weight, stride=stride).movedim(1, -1) + y


def resize(config, weights, x):
    """The cases crop an image of 9 by 8 to 5 by 5."""
    size = (6, 6) if config.crop else config.size
    y = F.interpolate(x.movedim(-1, 1), size, mode=config.filter, antialias=True).movedim(1, -1)
    return y[:, :5, :5] if config.crop else y


def patch_sequence(config, weights, x):
    positions = F.interpolate(weights["positions"].movedim(-1, 0)[None], x.shape[1:3], mode="bicubic")
    token = weights["class_token"].expand(len(x), 1, -1)
    return torch.cat([token, (x + positions.movedim(1, -1)).flatten(1, 2)], 1)


def _trees(config, weights, x):
    is_above = x[:, weights["inputs"].long().clamp(0, x.shape[1] - 1)] > weights["thresholds"]
    leaf = (is_above.long() << torch.arange(config.depth)).sum(-1)
    # PyTorch has no gradient at all for what is only compared, where the graph has zeros.
    nothing = 0 * (x.sum() + weights["inputs"].sum() + weights["thresholds"].sum())
    return weights["leaves"][torch.arange(config.count), leaf].sum(1) + nothing


LAYERS = {
    "custom": lambda options, own, x: F.softplus(x @ own["weight"]) * torch.tanh(x) + own["offset"],
    "trees": _trees,
    "resize": resize,
    "normalize": lambda config, weights, x: (x - x.new_tensor(config.mean)) / x.new_tensor(config.std),
    "layer_scale": lambda config, weights, x: x * weights["scale"],
    "patch_sequence": patch_sequence,
    "linear": lambda options, own, x: F.linear(x, own["weight"].T, own.get("bias")),
    "convolution": _channels_first(_convolution),
    "transposed_convolution": _channels_first(_transposed_convolution),
    "max_pool": _channels_first(lambda options, own, x: _pool("max", options, x, -math.inf)),
    "average_pool": _channels_first(
        lambda options, own, x: _pool("avg", options, x, 0) / _pool("avg", options, torch.ones_like(x), 0)
    ),
    "global_pool": _global_pool,
    "relu": lambda options, own, x: F.relu(x),
    "leaky_relu": lambda options, own, x: F.leaky_relu(x, options.alpha),
    "clipped_relu": lambda options, own, x: F.hardtanh(x, 0, options.ceiling),
    "tanh": lambda options, own, x: F.tanh(x),
    "sigmoid": lambda options, own, x: F.sigmoid(options.alpha * x),
    "gelu": lambda options, own, x: F.gelu(x),
    "silu": lambda options, own, x: F.silu(x),
    "hard_swish": lambda options, own, x: F.hardswish(x),
    "softmax": lambda options, own, x: F.softmax(x, -1),
    "log_softmax": lambda options, own, x: F.log_softmax(x, -1),
    "dropout": lambda options, own, x: F.dropout(x, options.probability, own["training"]),
    "drop_path": _drop_path,
    "slice": _slice,
    "flatten": lambda options, own, x: x.flatten(1),
    "reshape": lambda options, own, x: x.reshape(len(x), *options.shape),
    "permute": lambda options, own, x: x.permute(0, *(axis + 1 for axis in options.axes)),
    "batch_norm": _channels_first(_batch_norm),
    "layer_norm": lambda options, own, x: F.layer_norm(
        x, x.shape[-1:], own["scale"], own["bias"], options.epsilon
    ),
    "group_norm": _channels_first(_group_norm),
    "rms_norm": lambda options, own, x: F.rms_norm(x, x.shape[-1:], own["scale"], options.epsilon),
    "l2_norm": lambda options, own, x: F.normalize(x, dim=-1, eps=options.epsilon),
    "embedding": lambda options, own, x: F.embedding(x, own["weight"]),
    "positional_embedding": lambda options, own, x: x + F.embedding(torch.arange(x.shape[1]), own["weight"]),
    "lstm": functools.partial(_recurrent, torch.nn.LSTM),
    "gru": functools.partial(_recurrent, torch.nn.GRU),
    "rnn": lambda options, own, x: _recurrent(torch.nn.RNN, options, own, x, nonlinearity=options.activation),
    "attention": _attention,
    "upsample": _channels_first(_upsample),
    "pixel_shuffle": _channels_first(lambda options, own, x: F.pixel_shuffle(x, options.factor)),
    "add": lambda options, own, *inputs: sum(_aligned(inputs)),
    "subtract": lambda options, own, *inputs: torch.sub(*_aligned(inputs)),
    "multiply": lambda options, own, *inputs: math.prod(_aligned(inputs)),
    "concat": lambda options, own, *inputs: torch.cat(inputs, options.axis + (options.axis >= 0)),
    "residual": _residual,
}


def mean_loss(loss, output, target, row_weights=None):
    """PyTorch has no row weights, so they are applied to its unreduced losses."""
    options, divisors = loss.options, None
    class_weights = getattr(options, "class_weights", None)
    weight = None if class_weights is None else torch.tensor(class_weights.options, dtype=torch.float64)
    reduction = "mean" if row_weights is None else "none"
    if loss.kind in ("negative_log_likelihood", "cross_entropy"):
        is_index = target.dtype == torch.long
        arguments = output.movedim(-1, 1), target if is_index else target.movedim(-1, 1), weight
        if loss.kind == "negative_log_likelihood" and not options.label_smoothing:
            terms = F.nll_loss(*arguments, reduction=reduction)
        else:
            # Log probabilities are their own logits, and only this function can smooth labels.
            terms = F.cross_entropy(*arguments, reduction=reduction, label_smoothing=options.label_smoothing)
        divisors = weight[target] if is_index and weight is not None else None
    elif loss.kind == "binary_cross_entropy":
        smoothed = target * (1 - options.label_smoothing) + options.label_smoothing / 2
        by_label = None if weight is None else torch.where(target > 0, weight[1::2], weight[::2])
        terms = F.binary_cross_entropy(output, smoothed, by_label, reduction=reduction)
    elif loss.kind == "custom":
        terms = torch.where(output < target, 3, 1) * F.mse_loss(output, target, reduction="none")
    elif loss.kind == "huber":
        terms = F.huber_loss(output, target, reduction, options.delta)
    elif loss.kind == "poisson":
        at_best = target - torch.xlogy(target, target)
        terms = 2 * (F.poisson_nll_loss(output, target, reduction="none") - at_best)
    elif loss.kind == "gamma":
        at_best, given = (torch.distributions.Exponential(1 / mean) for mean in (target, output.exp()))
        terms = 2 * (at_best.log_prob(target) - given.log_prob(target))
    elif loss.kind == "tweedie":
        mean, p = output.exp(), options.power
        terms = target ** (2 - p) / (1 - p) / (2 - p) - target * mean ** (1 - p) / (1 - p)
        terms = 2 * (terms + mean ** (2 - p) / (2 - p))
    elif loss.kind == "quantile":
        levels = sorted({*options.levels, 0.5})
        errors = [target - part for part in output.chunk(len(levels), -1)]
        terms = torch.cat(
            [torch.maximum(q * e, (q - 1) * e) for q, e in zip(levels, errors, strict=True)], -1
        )
    else:
        function = {"mean_squared_error": F.mse_loss, "mean_absolute_error": F.l1_loss}[loss.kind]
        terms = function(output, target, reduction=reduction)
    if row_weights is not None:
        spread = row_weights.reshape(-1, *[1] * (terms.ndim - 1)).expand_as(terms)
        terms = (terms * spread).sum() / (spread if divisors is None else spread * divisors).sum()
    return terms.mean() * loss.scale
