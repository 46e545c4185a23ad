"""Tiny text models with random weights, saved as their publishers save them, and a table for them."""

import csv
import json

import numpy as np
from tokenizers import BertWordPieceTokenizer

from tests.pretrained.tiny_images import WIDTH, affine, write_model

LENGTH = 24
WORDS = ["good", "bad", "Good", "the", "film", "query", ":", "!", "##s", "was"]
TOKENS = ["[CLS]", "[UNK]", "[PAD]", "[SEP]", "[MASK]", *WORDS]
TEXTS = [
    "The Good films!",
    "",
    "bad [SEP] film [PAD] was [PAD]",
    "[PAD]",
    "caf\N{LATIN SMALL LETTER E WITH ACUTE} \N{SNOWMAN} \u597d\u7535\u5f71, \u043f\u043b\u043e\u0445\u043e",
    "the film was bad " * 200,
]


def _write(folder, config, block, modules, prefix, rename=str):
    shapes = {
        "embeddings.word_embeddings.weight": (len(TOKENS), WIDTH),
        "embeddings.position_embeddings.weight": (LENGTH, WIDTH),
        **({"embeddings.token_type_embeddings.weight": (2, WIDTH)} if block == "encoder" else {}),
        **affine("embeddings.LayerNorm", WIDTH),
    }
    sizes = [*[(WIDTH, WIDTH)] * 4, (WIDTH,), (16, WIDTH), (WIDTH, 16), (WIDTH,)]
    for index in (0, 1):
        for module, shape in zip(modules, sizes, strict=True):
            shapes |= affine(f"{block}.layer.{index}.{module}", *shape)
    config |= {"vocab_size": len(TOKENS), "max_position_embeddings": LENGTH, "pad_token_id": 2}
    folder = write_model(folder, config, {rename(name): each for name, each in shapes.items()}, prefix=prefix)
    (folder / "vocab.txt").write_text("\n".join(TOKENS) + "\n")
    return folder


def _bert(folder, prefix="", rename=str):
    sizes = {"hidden_size": WIDTH, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
    attention = ["self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"]
    modules = [
        *(f"attention.{each}" for each in attention),
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    ]
    return _write(folder, {"model_type": "bert", **sizes}, "encoder", modules, prefix, rename)


def old_cased_bert(folder):
    def rename(name):
        return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")

    folder = _bert(folder, "bert.", rename)
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    return folder


def distilbert(folder):
    attention = [f"attention.{each}_lin" for each in ("q", "k", "v", "out")]
    modules = [*attention, "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"]
    config = {"model_type": "distilbert", "dim": WIDTH, "hidden_dim": 16, "n_heads": 2, "n_layers": 2}
    return _write(folder, config, "transformer", modules, "distilbert.")


def minilm(folder):
    folder = _bert(folder)
    BertWordPieceTokenizer(str(folder / "vocab.txt")).save(str(folder / "tokenizer.json"))
    modules = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    listed = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules.items()
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(
        '{"pooling_mode_mean_tokens": true, "pooling_mode_cls_token": false}'
    )
    return folder


def e5(folder):
    folder = minilm(folder)
    (folder / "README.md").write_text('Each input text should start with "query: " or "passage: ".')
    return folder


def write_reviews(count=24, **columns):
    """Texts of two to six words, of which one tells the label."""
    random = np.random.default_rng(0)
    labels = [("good", "bad")[index % 2] for index in range(count)]
    reviews = [
        " ".join([label, *random.choice(WORDS[3:6], 1 + index % 5)]) for index, label in enumerate(labels)
    ]
    with open("reviews.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [["review", "label", *columns], *zip(reviews, labels, *columns.values(), strict=True)]
        )
    return reviews


def review_config(training=None, **pretrained):
    return {
        "data": {"table": {"path": "reviews.csv", "target": "label", "types": {"review": "text"}}},
        "split": {"validation": 0.2, "test": 0},
        "layers": [{"pretrained": {"model": "tiny", "name": "body", **pretrained}}, "linear"],
        "training": {"epochs": 1, "batch_size": 4, **(training or {})},
        "backend": "reference",
    }
