"""What a sample of texts shows with no tokenizer at hand: whether they are English, and how long."""

import re
from collections.abc import Sequence

from trainer.features.tokenizers import words

# Chinese, Japanese and Thai have no spaces. About two of their characters make a word.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u9fff]")
_ENGLISH = re.compile(
    "the|and|with|this|that|you|your|have|has|from|are|not|it|what|how|why|can|they|be|been|but|would|to|for"
    "|of|is|my|i|were|when|there|their|our|by|or|if|about"
)
# A word that is not ASCII, or one of the commonest of another language that English lacks.
_FOREIGN = re.compile(
    r".*[^\x00-\x7f].*"
    "|der|das|und|ist|nicht|ich|ein|eine|mit|sehr|zu|auf|mein|meine|wie"
    "|le|les|et|est|une|je|pas|pour|des|du|dans|avec|ne|qui|mon|tres"
    "|el|la|los|las|que|de|en|es|una|por|para|muy|pero|mi|del|y"
    "|il|di|che|non|della|sono|molto|uma|nao|muito|meu|em|os"
    "|het|een|niet|ik|zijn|voor|op|och|att|det|inte|og|ikke|jeg|er|ja|ei|oli"
    "|nie|jest|sie|na|se|bir|bu|cok|si|este|nu"
    "|yang|dan|tidak|ini|itu|saya|untuk|dengan|ang|ng|sa|mga|ako|kwa|ya|wa|hai|nahi|ki|ka"
)
# English prose has many times this fraction of such words. A list of keywords may not.
_LEAST_ENGLISH_WORDS, _MOST_FOREIGN_TEXTS = 0.02, 0.1
# Subwords for each word or mark, the characters of a subword, and the tokens that start and end a text.
_TOKENS_A_WORD, _CHARACTERS_A_TOKEN, _ADDED_TOKENS = 1.15, 4.2, 2


def unspaced_characters(text: str) -> int:
    return len(_UNSPACED.findall(text))


def word_count(text: str) -> float:
    return len(text.split()) + unspaced_characters(text) / 2


def token_count(text: str) -> float:
    """About how many tokens a pretrained model makes of it."""
    spaced = max(len(words(text)) * _TOKENS_A_WORD, len(text) / _CHARACTERS_A_TOKEN)
    return spaced + unspaced_characters(text) / 2 + _ADDED_TOKENS


def are_english(texts: Sequence[str]) -> bool:
    """In doubt they are not, since a multilingual model reads English too."""
    total = english = foreign_texts = 0
    for text in texts:
        spelt = [word for word in words(text) if word.isalpha()]
        own = sum(bool(_ENGLISH.fullmatch(word)) for word in spelt)
        total, english = total + len(spelt), english + own
        foreign_texts += sum(bool(_FOREIGN.fullmatch(word)) for word in spelt) > own
    return english >= _LEAST_ENGLISH_WORDS * total and foreign_texts <= _MOST_FOREIGN_TEXTS * len(texts)
