"""A user's layer and loss, and specs that hold the trace of a function as a model file does."""

import trainer
from trainer import graph, ops
from trainer.config import make_spec
from trainer.layers.custom.functions import trace


@trainer.layer
def gated(x, scope):
    weight = scope.parameter("weight", (x.shape[-1], x.shape[-1]))
    return ops.softplus(x @ weight) * ops.tanh(x) + scope.parameter("offset", initial=0.5)


@trainer.loss
def asymmetric(output, target, under=3):
    return ops.where(output < target, under, 1) * (output - target) ** 2


def _stored(kind, function, shapes):
    getattr(trainer, kind)(function)
    config = make_spec("custom.CustomConfig", function.__name__)
    inputs = [graph.placeholder("x", (graph.BATCH, *shape)) for shape in shapes]
    return {"function": function.__name__, "traces": [trace(kind, config, inputs).plain()]}


def stored_layer(function, shape):
    return {"custom": _stored("layer", function, [shape])}


def stored_loss(function, shape):
    return _stored("loss", function, [shape, shape]) | {"like": "mean_squared_error"}
