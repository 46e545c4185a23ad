"""Finding rows that are copies of each other, which must not fall on both sides of a split.

Equal rows need not be copies: in a table of age and sex, every row recurs by chance, and will recur in use.
So each set of equal rows is held against the number that the frequencies of its values would produce.
"""

import math
from collections.abc import Sequence

import numpy as np

from trainer.config import specs
from trainer.data.notes import Notes
from trainer.data.preprocessing import Array

_FALSE_DISCOVERY_RATE = 0.1
# Related columns, such as one-hot ones, repeat several times as often as independent ones would.
_TIMES_CHANCE = 20
# A row that makes up this much of the data, in this many rows, is a common case, which every part needs.
_COMMON_FRACTION, _COMMON_ROWS = 0.1, 20
_WHOLESALE_FRACTION = 0.1
_MOST_EVEN_REPEATS = 10
_FREQUENCY_SAMPLE = 1 << 16
_BLOCK_BYTES = 1 << 18
# Images and other long rows are never equal by chance, unless they are blank.
_LONG_ROW = 256


def find_duplicates(
    split: specs.SplitConfig,
    inputs: Sequence[Array],
    targets: Array | None,
    notes: Notes,
    long_columns: Sequence[Array] = (),
) -> Array | None:
    """A number for each row, counting up from 0, which its copies share. None if there are no copies.

    `inputs` are columns, or arrays with a row along their first axis. Without `targets`, as for images, equal
    inputs are copies whatever their labels say. `long_columns` are those of `inputs` whose codes stand for
    texts or images. A network can learn one of them by heart, so it makes copies whatever stands beside it.
    """
    if not split.group_duplicates or not inputs:
        return None
    parts = [inputs, *([column] for column in long_columns if len(inputs) > 1)]
    found = [each for part in parts if (each := _originals(part, targets, bool(long_columns))) is not None]
    if not found:
        return None
    originals = _joined(found)
    is_original = originals == np.arange(len(originals))
    if is_original.all():
        return None
    notes.count(
        "Copies of another example, kept on the same side of the split", np.count_nonzero(~is_original)
    )
    groups: Array = (np.cumsum(is_original) - 1)[originals]
    return groups


def _joined(found: Sequence[Array]) -> Array:
    """For each row, the first that a chain of copies leads to, by any of several lists of originals."""
    if len(found) == 1:
        return found[0]
    roots = np.arange(len(found[0]))
    while unsettled := [each for each in found if (roots[each] != roots).any()]:
        ends = roots, roots[unsettled[0]]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots


def _originals(inputs: Sequence[Array], targets: Array | None, are_long: bool) -> Array | None:
    """For each row, the first of its copies. None if no inputs are equal."""
    hashes = _hash_rows(inputs)
    if (same_inputs := _first_equal(hashes)) is None:
        return None
    rows = np.arange(len(hashes))
    same_rows = same_inputs
    if targets is not None and ((of_targets := _hash_rows([targets]))[same_inputs] != of_targets).any():
        found = _first_equal(_mixed(hashes) + of_targets)
        same_rows = rows if found is None else found
    is_copy = _unexplained(inputs, same_inputs, are_long)
    has_other_targets = np.bincount(same_inputs, same_rows != same_inputs)[same_inputs] > 0
    if 2 * np.count_nonzero(is_copy & has_other_targets) > np.count_nonzero(is_copy):
        # Separate observations under the same conditions, as in an experiment with replicates.
        is_copy[:] = False
    originals, sizes = np.where(is_copy, same_inputs, rows), np.bincount(same_rows)
    if is_copy.mean() >= _WHOLESALE_FRACTION or _repeat_evenly(sizes):
        # Rows were copied wholesale, so those that chance could have repeated are suspect too.
        originals = np.where(is_copy | _are_common(sizes, len(rows))[same_rows], originals, same_rows)
    return originals


def _first_equal(hashes: Array) -> Array | None:
    """For each row, the first with its hash. None if no hash repeats."""
    # Sorting words of a hash's top bits and its row's number is several times as fast as an argsort.
    row_bits = np.uint64((1 << len(hashes).bit_length()) - 1)
    words = hashes & ~row_bits | np.arange(len(hashes), dtype=np.uint64)
    words.sort()
    starts = np.flatnonzero(np.append(True, words[1:] ^ words[:-1] > row_bits))
    if len(starts) == len(hashes):
        return None
    rows, firsts = (words & row_bits).view(np.int64), np.empty(len(hashes), np.int64)
    firsts[rows] = np.repeat(rows[starts], np.diff(starts, append=len(rows)))
    # A few hashes share their top bits by chance.
    others = np.flatnonzero(hashes[firsts] != hashes)
    _, places, sets = np.unique(hashes[others], return_index=True, return_inverse=True)
    firsts[others] = others[places][sets]
    return firsts if len(starts) + len(places) < len(hashes) else None


def _unexplained(inputs: Sequence[Array], first_equal: Array, are_long: bool) -> Array:
    """Whether each row's inputs recur more often than chance allows."""
    sizes = np.bincount(first_equal)
    is_copied = (sizes > 1) & ~_are_common(sizes, len(first_equal))
    if is_copied.any() and not are_long and sum(math.prod(array.shape[1:]) for array in inputs) < _LONG_ROW:
        firsts = np.flatnonzero(is_copied)
        is_copied[firsts] = _beyond_chance(sizes[firsts], _log_expected(inputs, firsts), len(first_equal))
    of_rows: Array = is_copied[first_equal]
    return of_rows


def _are_common(sizes: Array, total: int) -> Array:
    return sizes > max(_COMMON_FRACTION * total, _COMMON_ROWS)


def _repeat_evenly(sizes: Array) -> bool:
    """Whether far more rows occur k times than k - 1 or k + 1 times, as in a file appended to itself.

    However the columns are related, chance keeps the first number near or below the geometric mean of the
    other two, since a mixture of Poisson counts is log-convex. The constants allow for noise.
    """
    occurring = np.bincount(sizes[sizes > 0], minlength=_MOST_EVEN_REPEATS + 2)[1 : _MOST_EVEN_REPEATS + 2]
    return bool((occurring[1:-1] > 2 * np.sqrt((occurring[:-2] + 5.0) * (occurring[2:] + 5.0)) + 10).any())


def _mixed(words: Array) -> Array:
    """A product carries bits upward only, so without this two changes of sign would cancel in a sum."""
    mixed: Array = words ^ (words >> np.uint64(32))
    return mixed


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
                words = _mixed(words)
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
