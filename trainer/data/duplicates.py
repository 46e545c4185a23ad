"""Finding rows that are copies of each other, which must not fall on both sides of a split.

Equal rows need not be copies: in a table of age and sex, every row recurs by chance, and will recur in use.
So each set of equal rows is held against the number that the frequencies of its values would produce.
"""

import math
from collections.abc import Sequence

import numpy as np

from trainer.config import Spec
from trainer.data.notes import Notes
from trainer.data.preprocessing import Array

_FALSE_DISCOVERY_RATE = 0.1
# Related columns, such as one-hot ones, repeat several times as often as independent ones would.
_TIMES_CHANCE = 20
# A row that makes up this much of the data, in this many rows, is a common case, which every part needs.
_COMMON_FRACTION, _COMMON_ROWS = 0.1, 20
_FREQUENCY_SAMPLE = 1 << 16
_BLOCK_BYTES = 1 << 18
_TOP_BITS = 20
# Images and other long rows are never equal by chance, unless they are blank.
_LONG_ROW = 256


def find_duplicates(
    split: Spec, inputs: Sequence[Array], targets: Array | None, notes: Notes
) -> Array | None:
    """A number for each row, counting up from 0, which its copies share. None if there are no copies.

    `inputs` are columns, or arrays with a row along their first axis. Without `targets`, as for images, equal
    inputs are copies whatever their labels say.
    """
    if not split.group_duplicates or not inputs:
        return None
    hashes = _hash_rows(inputs)
    ordered = np.sort(hashes)
    if not len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        return None
    # A table of the hashes' top bits rules out most single rows more cheaply than a search would.
    may_repeat = np.zeros(1 << _TOP_BITS, bool)
    may_repeat[repeated >> (64 - _TOP_BITS)] = True
    rows = np.flatnonzero(may_repeat[hashes >> (64 - _TOP_BITS)])
    _, sets, sizes = np.unique(hashes[rows], return_inverse=True, return_counts=True)
    firsts = np.full(len(sizes), len(hashes))
    np.minimum.at(firsts, sets, rows)
    are_copies = (sizes > 1) & (sizes <= max(_COMMON_FRACTION * len(hashes), _COMMON_ROWS))
    if are_copies.any() and sum(math.prod(array.shape[1:]) for array in inputs) < _LONG_ROW:
        log_expected = _log_expected(inputs, firsts[are_copies])
        are_copies[are_copies] = _beyond_chance(sizes[are_copies], log_expected, len(hashes))
    if targets is not None and are_copies.any():
        labels = _hash_rows([targets])
        disagree = np.bincount(sets, labels[rows] != labels[firsts[sets]]) > 0
        if 2 * sizes[are_copies & disagree].sum() > sizes[are_copies].sum():
            # Separate observations under the same conditions, as in an experiment with replicates.
            return None
    if not are_copies.any():
        return None
    count = (sizes[are_copies] - 1).sum()
    notes.count("Copies of another example, kept on the same side of the split", count)
    originals = np.arange(len(hashes))
    originals[rows] = np.where(are_copies[sets], firsts[sets], rows)
    groups: Array = (np.cumsum(originals == np.arange(len(hashes))) - 1)[originals]
    return groups


def _hash_rows(arrays: Sequence[Array]) -> Array:
    """64 bits a row: the sum of its words, each times a random odd number."""
    hashes, random = np.zeros(len(arrays[0]), np.uint64), np.random.default_rng(0)
    for array in arrays:
        row_bytes = array.itemsize * math.prod(array.shape[1:])
        word_bytes = math.gcd(row_bytes, 8)
        factors = random.integers(2**64, size=row_bytes // word_bytes, dtype=np.uint64) | np.uint64(1)
        step = _BLOCK_BYTES // row_bytes + 1
        for start in range(0, len(array), step):
            block = np.ascontiguousarray(array[start : start + step])
            words = block.reshape(len(block), -1).view(f"u{word_bytes}")
            if word_bytes == 8:
                # A product carries bits upward only, so two changes of sign would cancel.
                words = words ^ (words >> np.uint64(32))
            hashes[start : start + step] += words[:, 0] * factors if len(factors) == 1 else words @ factors
    return hashes


def _log_expected(inputs: Sequence[Array], rows: Array) -> Array:
    """The logarithm of how many rows would equal each of `rows`, if the columns were independent."""
    total = len(inputs[0])
    sampled = np.sort(np.random.default_rng(0).choice(total, min(total, _FREQUENCY_SAMPLE), replace=False))
    logs = np.full(len(rows), math.log(total))
    for array in inputs:
        # Further columns only lower the number, and this one passes every test already.
        if logs.max() < math.log(_FALSE_DISCOVERY_RATE / total):
            break
        samples, values = (array[each].reshape(len(each), -1).T for each in (sampled, rows))
        for sample, column in zip(samples, values, strict=True):
            distinct, counts = np.unique(sample, return_counts=True)
            places = np.searchsorted(distinct, column).clip(max=len(distinct) - 1)
            # A value that the sample lacks takes the count of a neighbour, which errs toward chance.
            logs += np.log(counts / len(sample))[places]
    return logs


def _beyond_chance(sizes: Array, log_expected: Array, total: int) -> Array:
    """Which sets are too large for chance, by the Benjamini-Hochberg procedure over all `total` rows.

    Where e equal rows are expected, the chance that a row has k or more is at most e^k / k!.
    """
    others = sizes - 1
    log_factorials = np.cumsum(np.log(np.arange(1, others.max() + 1)))
    log_chances = others * log_expected - log_factorials[others - 1]
    order = np.argsort(log_chances)
    passed = log_chances[order] <= np.log(_FALSE_DISCOVERY_RATE * np.cumsum(sizes[order]) / total)
    limit = log_chances[order][passed].max(initial=-np.inf)
    beyond: Array = (log_chances <= limit) & (np.log(others / _TIMES_CHANCE) >= log_expected)
    return beyond
