"""BERT (Devlin et al., 2018) and DistilBERT (Sanh et al., 2019), with sentence-transformers' pooling.

MiniLM and E5 are BERTs of other sizes.
"""

import re
from typing import NamedTuple

from trainer.pretrained.family import MOST_BLOCKS, MOST_FEATURES, Architecture, Part, family
from trainer.pretrained.repository import PretrainedError, Repository, Settings
from trainer.pretrained.tokenizer import tokenizer_json

_MOST_TOKENS, _MOST_POSITIONS = 2**21, 2**13
_MODULES = "modules.json"
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_max_tokens": "max",
}
# Checkpoints that came from TensorFlow call a normalization's weights so.
_OLD_NAMES = {"gamma": "weight", "beta": "bias"}


class _Sizes(NamedTuple):
    width: int
    inner: int
    depth: int
    heads: int
    epsilon: float
    dropout: float
    attention_dropout: float


class _Names(NamedTuple):
    """The modules of a block."""

    block: str
    query_key_value: list[str]
    attention_output: str
    norm1: str
    linear1: str
    linear2: str
    norm2: str


_BERT = _Names(
    "encoder.layer",
    [f"attention.self.{name}" for name in ("query", "key", "value")],
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)
_DISTILBERT = _Names(
    "transformer.layer",
    [f"attention.{name}_lin" for name in "qkv"],
    "attention.out_lin",
    "sa_layer_norm",
    "ffn.lin1",
    "ffn.lin2",
    "output_layer_norm",
)


@family("BERT", "bert")
def bert(config: Settings, repository: Repository) -> Architecture:
    config.choice("hidden_act", ("gelu",), "gelu")
    config.choice("position_embedding_type", ("absolute",), "absolute")
    config.choice("is_decoder", (False,), False)
    width = config.integer("hidden_size", MOST_FEATURES, 768, least=2)
    sizes = _Sizes(
        width,
        config.integer("intermediate_size", MOST_FEATURES, 3072),
        config.integer("num_hidden_layers", MOST_BLOCKS, 12),
        config.integer("num_attention_heads", width, 12),
        config.number("layer_norm_eps", 1e-30, 1, 1e-12),
        config.number("hidden_dropout_prob", 0, 0.9, 0.1),
        config.number("attention_probs_dropout_prob", 0, 0.9, 0.1),
    )
    return _encoder(config, repository, sizes, _BERT)


@family("DistilBERT", "distilbert")
def distilbert(config: Settings, repository: Repository) -> Architecture:
    config.choice("activation", ("gelu",), "gelu")
    width = config.integer("dim", MOST_FEATURES, 768, least=2)
    sizes = _Sizes(
        width,
        config.integer("hidden_dim", MOST_FEATURES, 3072),
        config.integer("n_layers", MOST_BLOCKS, 6),
        config.integer("n_heads", width, 12),
        1e-12,
        config.number("dropout", 0, 0.9, 0.1),
        config.number("attention_dropout", 0, 0.9, 0.1),
    )
    return _encoder(config, repository, sizes, _DISTILBERT)


def _encoder(config: Settings, repository: Repository, sizes: _Sizes, names: _Names) -> Architecture:
    vocabulary = config.integer("vocab_size", _MOST_TOKENS, 30522)
    positions = config.integer("max_position_embeddings", _MOST_POSITIONS, 512)
    stem = Part("embeddings.")
    # A batch holds few of the words, and an optimizer would update them all at every step.
    stem.add("embedding", name="words", vocabulary_size=vocabulary, output_size=sizes.width, frozen=True)
    stem.take("words.weight", "word_embeddings.weight")
    stem.add("positional_embedding", name="positions", max_length=positions)
    if names is _BERT:
        # A single text is all of the first token type, so that type's vector is part of every position's.
        tables = "position_embeddings.weight", "token_type_embeddings.weight"
        stem.take("positions.weight", *tables, convert=lambda places, types: places + types[0])
    else:
        stem.take("positions.weight", "position_embeddings.weight")
    stem.layer_norm("norm", "LayerNorm", sizes.epsilon)
    stem.add("dropout", probability=sizes.dropout)
    blocks = [_block(f"{names.block}.{index}.", sizes, names) for index in range(sizes.depth)]
    reads = {"tokenizer": tokenizer_json(repository, vocabulary, positions)}
    return Architecture(stem, blocks, Part(), _pooling(repository), reads, _renamed)


def _block(prefix: str, sizes: _Sizes, names: _Names) -> Part:
    block = Part(prefix)
    block.attention(
        "attention",
        names.query_key_value,
        names.attention_output,
        sizes.heads,
        dropout=sizes.attention_dropout,
    )
    block.add("dropout", name="attended", probability=sizes.dropout if names is _BERT else 0)
    block.add("add", inputs=["input", "attended"])
    block.layer_norm("norm1", names.norm1, sizes.epsilon)
    block.linear("linear1", names.linear1, sizes.inner)
    block.add("gelu")
    block.linear("linear2", names.linear2, sizes.width)
    block.add("dropout", name="transformed", probability=sizes.dropout)
    block.add("add", inputs=["norm1", "transformed"])
    block.layer_norm("norm2", names.norm2, sizes.epsilon)
    return block


def _renamed(name: str) -> str:
    module, dot, weight = re.sub(r"^(distil)?bert\.", "", name).rpartition(".")
    return module + dot + _OLD_NAMES.get(weight, weight)


def _pooling(repository: Repository) -> Part:
    """As the modules of sentence-transformers say. With none, the state of the first token, [CLS]."""
    modules = repository.json(_MODULES) if repository.find(_MODULES) else []
    if not (isinstance(modules, list) and all(isinstance(module, dict) for module in modules)):
        raise repository.damaged(repository.file(_MODULES), "it is not a list of modules")
    paths = {str(module.get("type")).rpartition(".")[2]: str(module.get("path")) for module in modules}
    if others := sorted(paths.keys() - {"Transformer", "Pooling", "Normalize"}):
        raise PretrainedError(
            f"{repository.name} has the module {others[0][:60]!r}. Only Pooling and Normalize are supported."
        )
    mode = "cls"
    if "Pooling" in paths:
        if not re.fullmatch(r"\w+", paths["Pooling"]):
            raise repository.damaged(repository.file(_MODULES), "its Pooling is in no folder beside it")
        mode = _pooling_mode(repository.settings(f"{paths['Pooling']}/config.json"))
    pooling = Part()
    if mode == "cls":
        pooling.add("slice", axis=0, stop=1)
        pooling.add("flatten")
    else:
        pooling.add("global_pool", mode="average" if mode == "mean" else mode)
    if "Normalize" in paths:
        pooling.add("l2_norm")
    return pooling


def _pooling_mode(settings: Settings) -> str:
    """Newer files name it, and older ones have a flag for each."""
    settings.choice("include_prompt", (True,), True)
    flags = [key for key, value in settings.values.items() if key.startswith("pooling_mode_") and value]
    flagged = " and ".join(_POOLING_FLAGS.get(flag, flag) for flag in flags)
    named = Settings(settings.source, {"pooling_mode": settings.get("pooling_mode", flagged)})
    return str(named.choice("pooling_mode", tuple(_POOLING_FLAGS.values())))
