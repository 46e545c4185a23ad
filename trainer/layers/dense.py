"""Layers made of matrix products and tables: linear, embeddings and attention."""

from trainer import graph
from trainer.config import specs
from trainer.graph import BATCH, Tensor
from trainer.layers.activations import dropped, softmax_of
from trainer.layers.initializers import glorot_uniform, unit_rows, zeros
from trainer.layers.masks import HIDDEN_SCORE, real_steps
from trainer.layers.scope import Scope


def affine(x: Tensor, size: int, scope: Scope, prefix: str = "", bias: bool = True) -> Tensor:
    """A learned map of the last axis."""
    y = x @ scope.parameter(f"{prefix}weight", (x.size(-1), size), glorot_uniform)
    return y + scope.parameter(f"{prefix}bias", (size,), zeros) if bias else y


def require_sequence(x: Tensor, scope: Scope) -> None:
    if x.ndim != 3:
        fix = "Add a reshape, or set return_sequence on a recurrent layer before it."
        raise scope.needs("(steps, features)", fix)


def linear(config: specs.LinearConfig, x: Tensor, scope: Scope) -> Tensor:
    assert config.output_size, "The network has filled this in."
    return affine(x, config.output_size, scope, bias=config.bias)


def embedding(config: specs.EmbeddingConfig, x: Tensor, scope: Scope) -> Tensor:
    if x.dtype != "int" and scope.node.body:
        raise scope.error("the first layer needs a text. Name a table's column of the type text in `inputs`.")
    if x.dtype != "int":
        raise scope.error(
            "embedding needs whole-number tokens straight from the data. Make it the first layer."
            " A table's text column is embedded already."
        )
    assert config.vocabulary_size, "The network has filled this in."
    return graph.take(scope.parameter("weight", (config.vocabulary_size, config.output_size), unit_rows), x)


def positional_embedding(config: specs.PositionalEmbeddingConfig, x: Tensor, scope: Scope) -> Tensor:
    require_sequence(x, scope)
    # A batch of short sequences takes the first rows of the table that was made for the full length.
    table = scope.build.weights.get(f"{scope.node.owner}.weight") if scope.lengths is not None else None
    places = config.max_length or max(x.size(1), table.variable.size(0) if table else 0)
    if x.size(1) > places:
        raise scope.needs(f"at most {places:,} steps", "Raise max_length, or cut the sequences.")
    return x + scope.parameter("weight", (places, x.size(2)), unit_rows)[: x.size(1)]


def attention(config: specs.AttentionConfig, x: Tensor, scope: Scope) -> Tensor:
    require_sequence(x, scope)
    steps, features = x.size(1), x.size(2)
    if features % config.heads:
        raise scope.needs(f"features that divide among {config.heads} heads")
    parts = graph.split(affine(x, 3 * features, scope, "input_"), 3)
    query, key, value = (part.reshape(BATCH, steps, config.heads, -1) for part in parts)
    scores = graph.contract("bqhd,bkhd->bhqk", query, key) * query.size(-1) ** -0.5
    if config.causal:
        scores = graph.where(graph.arange(steps) <= graph.arange(steps)[:, None], scores, HIDDEN_SCORE)
    if scope.lengths is not None:
        scores = graph.where(real_steps(scope.lengths, steps)[:, None, None], scores, HIDDEN_SCORE)
    mixed = graph.contract("bhqk,bkhd->bqhd", dropped(softmax_of(scores), config.dropout, scope), value)
    return affine(mixed.reshape(x.shape), features, scope, "output_")
