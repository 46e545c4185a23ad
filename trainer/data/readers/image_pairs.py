"""Which target file belongs to which image, going by their names."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from trainer.data.readers.image_files import SUFFIXES
from trainer.data.readers.image_folders import is_input_name, target_word
from trainer.errors import DataError

Key = tuple[str, ...]

_MOST_NAMED = 5


def pair_files(
    folder: Path, images: Sequence[str], target_folder: Path, targets: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The images, and the target of each. In one shared folder, a word such as `mask` marks the targets."""
    if folder.resolve() == target_folder.resolve():
        targets = [file for file in targets if target_word(_name(target_folder, file))]
        images = [file for file in images if not target_word(_name(folder, file))]
        if not (images and targets):
            raise DataError(
                f"{folder} is given for both images and targets, but its names do not tell them apart, as "
                "7.jpg and 7_mask.png would. Keep the targets in a folder of their own."
            )
    else:
        images = _outside(images, target_folder, folder)
        targets = _outside(targets, folder, target_folder)
    names = [_name(folder, file) for file in images], [_name(target_folder, file) for file in targets]
    keys, target_keys = _best_keys(*names)
    for files, of_files in ((images, keys), (targets, target_keys)):
        first: dict[Key, str] = {}
        for file, key in zip(files, of_files, strict=True):
            if first.setdefault(key, file) != file:
                raise DataError(f"{first[key]} and {file} would have the same partner. Remove or rename one.")
    by_key, known = dict(zip(target_keys, targets, strict=True)), set(keys)
    unpaired = {
        f"Images with no target in {target_folder}": [
            name for name, key in zip(names[0], keys, strict=True) if key not in by_key
        ],
        f"Targets with no image in {folder}": [
            name for name, key in zip(names[1], target_keys, strict=True) if key not in known
        ],
    }
    if faults := [f"{what}: {_some(lone)}." for what, lone in unpaired.items() if lone]:
        raise DataError(" ".join([*faults, "Files pair by name. Add their partners, or move them away."]))
    return list(images), [by_key[key] for key in keys]


def count_partners(names: Sequence[str], target_names: Sequence[str]) -> int:
    return _count_shared(_best_keys(names, target_names))


def _best_keys(names: Sequence[str], target_names: Sequence[str]) -> tuple[list[Key], list[Key]]:
    # The strictest reading of the names wins a tie.
    return max(((reading(names), reading(target_names)) for reading in _READINGS), key=_count_shared)


def _count_shared(sides: tuple[list[Key], list[Key]]) -> int:
    return len(_unique(sides[0]) & _unique(sides[1]))


def _name(folder: Path, file: str) -> str:
    return file[len(os.path.join(folder, "")) :]


def _outside(files: Sequence[str], inner: Path, outer: Path) -> Sequence[str]:
    """Without those in `inner`, where that folder lies within `outer`."""
    if not inner.resolve().is_relative_to(outer.resolve()):
        return files
    start = os.path.join(outer, inner.resolve().relative_to(outer.resolve()), "")
    return [file for file in files if not file.startswith(start)]


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _unique(keys: Sequence[Key]) -> set[Key]:
    return {key for key, count in Counter(keys).items() if count == 1}


def _stems(names: Sequence[str]) -> list[Key]:
    return [(os.path.splitext(name)[0],) for name in names]


def _words(name: str) -> Key:
    """Whatever the case, the separators, the leading zeros and the extensions, as of 7.jpg.png."""
    words = re.findall(r"\d+|[^\W\d_]+", unicodedata.normalize("NFC", name).casefold())
    return tuple(word.lstrip("0") or "0" for word in words if f".{word}" not in SUFFIXES)


def _without_roles(names: Sequence[str]) -> list[Key]:
    """img_7 and 7_mask are both 7."""
    return [
        tuple(word for word in _words(name) if not (is_input_name(word) or target_word(word)))
        for name in names
    ]


def _without_shared_ends(names: Sequence[str]) -> list[Key]:
    """Less the words that all of a folder's names start or end with, as in 0801x2 or 21_manual1."""
    keys = [_words(name) for name in names]
    for _ in range(2):
        while keys and all(len(key) > 1 and key[0] == keys[0][0] for key in keys):
            keys = [key[1:] for key in keys]
        keys = [key[::-1] for key in keys]
    return keys


_READINGS: tuple[Callable[[Sequence[str]], list[Key]], ...] = (_stems, _without_roles, _without_shared_ends)
