from collections import Counter

import numpy as np

from trainer.features.tokenizers import bags, count_ngrams, ngrams

PIECES = ["the", "The", "other", "a,b", "ﬁ", "东京", "?", " ", "  ", "\t", "\u3000", "\x1c", "7"]
TEXTS = ["", *("".join(each) for each in np.random.default_rng(0).choice(PIECES, (150, 9))), " "]


def test_many_texts_at_once_have_the_ngrams_of_each():
    counts = Counter(each for text in TEXTS for each in ngrams(text))
    assert count_ngrams(TEXTS) == counts
    known = {ngram: index for index, ngram in enumerate(sorted(counts)[::2], 1)}
    codes, indexes = map(np.concatenate, zip(*bags(TEXTS, known.get), strict=True))
    for code, text in enumerate(TEXTS):
        expected = sorted(filter(None, map(known.get, ngrams(text))), reverse=True)
        assert indexes[codes == code].tolist() == expected
