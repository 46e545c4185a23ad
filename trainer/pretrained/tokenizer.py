"""A text model's tokenizer, as one JSON text that also holds its prefix, its length and its padding."""

import contextlib
import re
from pathlib import PurePath
from typing import TYPE_CHECKING

from trainer.pretrained.repository import PretrainedError, Repository, Settings

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_WHOLE, _WORD_PIECES = "tokenizer.json", "vocab.txt"
# That of 250,000 tokens has 17 MB.
_MOST_BYTES = 64 * 2**20
_WORD_PIECE_CLASSES = tuple(f"{name}BertTokenizer{fast}" for name in ("", "Distil") for fast in ("", "Fast"))
_E5_PREFIX, _E5_ADVICE = "query: ", b'should start with "query: "'


def tokenizer_json(repository: Repository, vocabulary: int, positions: int) -> str:
    """For a model with these numbers of word vectors and position vectors."""
    from tokenizers import normalizers

    options = repository.settings("tokenizer_config.json", required=False)
    sentences = repository.settings("sentence_bert_config.json", required=False)
    tokenizer = _opened(repository, options)
    if max(tokenizer.get_vocab().values(), default=0) >= vocabulary:
        raise PretrainedError(
            f"The tokenizer of {repository.name} has more tokens than its {vocabulary:,} vectors."
        )
    # Where the two files disagree, transformers goes by the options.
    if isinstance(tokenizer.normalizer, normalizers.BertNormalizer):
        is_lower = tokenizer.normalizer.lowercase
        tokenizer.normalizer.lowercase = bool(options.choice("do_lower_case", (True, False), is_lower))
    if sentences.get("do_lower_case"):
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Lowercase(), *filter(None, [tokenizer.normalizer])]
        )
    if prefix := _prefix(repository):
        _start_with(tokenizer, prefix)
    # A tokenizer with no limit has 1e30 here.
    limits = (
        options.number("model_max_length", 1, 1e40, positions),
        sentences.integer("max_seq_length", 2**31, positions),
    )
    length = int(min(positions, *limits))
    if length <= tokenizer.num_special_tokens_to_add(False):
        raise PretrainedError(f"{repository.name} reads {length} tokens, which leaves none for a text.")
    named = options.get("pad_token")
    names = [named.get("content") if isinstance(named, dict) else named, "[PAD]", "<pad>"]
    padding = next(
        (each for each in names if isinstance(each, str) and tokenizer.token_to_id(each) is not None), None
    )
    if padding is None:
        raise PretrainedError(f"The tokenizer of {repository.name} has no token for padding.")
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(pad_id=tokenizer.token_to_id(padding), pad_token=padding, length=length)
    return str(tokenizer.to_str())


def _opened(repository: Repository, options: Settings) -> "Tokenizer":
    from tokenizers import BertWordPieceTokenizer, Tokenizer

    path = repository.find(_WHOLE) or repository.find(_WORD_PIECES)
    if path is None:
        raise PretrainedError(f"{repository.name} has no tokenizer: neither {_WHOLE} nor {_WORD_PIECES}.")
    if path.stat().st_size > _MOST_BYTES:
        raise PretrainedError(f"{path} is over {_MOST_BYTES >> 20} MiB, which no real one is.")
    if path.name == _WORD_PIECES:
        options.choice("tokenizer_class", _WORD_PIECE_CLASSES, _WORD_PIECE_CLASSES[0])
    try:
        if path.name == _WHOLE:
            tokenizer = Tokenizer.from_file(str(path))
        else:
            pieces = BertWordPieceTokenizer(
                str(path),
                strip_accents=options.get("strip_accents"),
                handle_chinese_chars=options.get("tokenize_chinese_chars", True),
            )
            tokenizer = Tokenizer.from_str(pieces.to_str())
        tokenizer.no_padding()
        tokenizer.no_truncation()
        # A missing token for the unknown shows only when one is needed.
        tokenizer.encode("\N{CUNEIFORM SIGN A}")
    except Exception as error:  # The library raises no narrower one.
        raise repository.damaged(path, f"it is no tokenizer ({str(error)[:200]})") from None
    return tokenizer


def _prefix(repository: Repository) -> str:
    """What the model was trained to find before a text."""
    settings = repository.settings("config_sentence_transformers.json", required=False)
    if name := settings.get("default_prompt_name"):
        return str(settings.section("prompts").get(str(name), ""))
    # E5 tells of its prefix in its card alone.
    is_e5 = bool(re.match(r"(multilingual-)?e5-", PurePath(repository.name).name))
    with contextlib.suppress(PretrainedError, OSError):
        if not is_e5:
            with repository.file("README.md").open("rb") as card:
                is_e5 = _E5_ADVICE in card.read(2**20)
    return _E5_PREFIX * is_e5


def _start_with(tokenizer: "Tokenizer", prefix: str) -> None:
    """Make the prefix's tokens part of the template, so that whoever has the tokenizer needs nothing else."""
    from tokenizers.processors import TemplateProcessing

    whole = tokenizer.encode(prefix)
    end = max((index + 1 for index, added in enumerate(whole.special_tokens_mask) if not added), default=0)
    if not end:
        return
    parts = {"before": slice(end), "after": slice(end, None)}
    added = [
        {"id": name, "ids": whole.ids[part], "tokens": whole.tokens[part]} for name, part in parts.items()
    ]
    tokenizer.post_processor = TemplateProcessing("before $A after", special_tokens=added)
