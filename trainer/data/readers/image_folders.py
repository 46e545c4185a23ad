"""What the folders in a folder of images are: classes, splits, or inputs paired with targets."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

# In the order in which they are chosen for scoring.
_HELD_OUT_WORDS = (
    *("test", "testing", "eval", "evaluation", "holdout", "val", "valid", "validation", "dev"),
    *("pred", "predict", "prediction", "inference", "unlabeled", "unlabelled"),
)
_TRAIN_WORDS = ("train", "training")
_SPLIT_WORDS = frozenset(_TRAIN_WORDS + _HELD_OUT_WORDS)
_VALIDATION_WORDS = ("val", "valid", "validation", "dev")
_INPUT_NAME = re.compile(
    r"\b(image|img|input|original|frame|photo|raw|rgb|source|lr|low ?res(olution)?)s?\b|^jpegimages$"
)
# These name classes as well, so they only tell which side of a known pair is the input.
_DEGRADED_WORDS = frozenset(
    ("noisy", "noise", "blur", "blurry", "blurred", "low", "small", "hazy", "grey", "gray")
)
_TARGET_NAME = re.compile(
    r"\b(mask|msk|label|lbl|annotation|annot?|ann|target|output|gt|ground ?truth|seg|segmentation|trimap"
    r"|depth|matte|hr|high ?res(?:olution)?)s?\b"
)
_RESOLUTION_NAME = re.compile(r"\b(lr|hr|(low|high) ?res(olution)?)s?\b")
# So few equal names can be chance.
_FEWEST_PAIRS = 8


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


@dataclass(frozen=True)
class Folder:
    """A folder, and the steps from it to each image under it."""

    path: Path
    images: Sequence[Sequence[str]]

    @staticmethod
    def holding(path: Path, files: Sequence[str]) -> "Folder":
        start = len(os.path.join(path, ""))
        return Folder(path, [file[start:].split(os.sep) for file in files])

    @cached_property
    def children(self) -> dict[str, "Folder"]:
        images = defaultdict(list)
        for name, *rest in self.images:
            if rest:
                images[name].append(rest)
        return {name: Folder(self.path / name, inside) for name, inside in images.items()}

    @cached_property
    def unwrapped(self) -> "Folder":
        """Without the lone folders that unpacking an archive leaves, as in seg_train/seg_train/cat."""
        folder = self
        while len(folder.children) == 1 and (child := next(iter(folder.children.values()))).children:
            folder = child
        return folder


@dataclass(frozen=True)
class Splits:
    """`test` is a folder that can be scored. `is_named` is false where only the sizes tell which is which."""

    train: Folder
    test: Folder | None
    validation: Folder | None
    unused: list[str]
    is_named: bool


def are_split_names(names: Collection[str]) -> bool:
    """As train and test are, or training_set and test_set, but not train and truck."""
    words = [set(_words(name)) for name in names]
    return (
        all(each & _SPLIT_WORDS for each in words)
        and len({frozenset(each - _SPLIT_WORDS) for each in words}) == 1
        and len({frozenset(each) for each in words}) > 1
    )


def find_splits(root: Folder) -> Splits | None:
    """Splits hold the same class folders. Their names, or else their sizes, tell which is for training."""
    folders = {name: folder.unwrapped for name, folder in root.children.items()}
    by_size = sorted(folders, key=lambda name: -len(folders[name].images))
    held_out = [name for word in _HELD_OUT_WORDS for name in by_size if word in _words(name)]
    trains = [name for name in by_size if set(_words(name)) & set(_TRAIN_WORDS) and name not in held_out]
    is_named = bool(trains and held_out)
    train = (trains if is_named else by_size or [""])[0]
    classes = set(folders[train].children) if train else set()
    if len(classes) < 2 or are_split_names(classes):
        return None
    others = [name for name in dict.fromkeys(held_out + by_size) if name != train]
    # A folder with no class folders holds images to predict, and cannot be scored.
    scored = [name for name in others if folders[name].children.keys() & classes]
    if not is_named:
        are_alike = all(folders[name].children.keys() <= classes for name in scored)
        if not (scored and scored == others and are_alike):
            return None
    test = folders[scored[0]] if scored else None
    checked = [name for name in scored[1:] if is_named and _split_of(_words(name)) == "validation_"][:1]
    unused = [name for name in others if name not in scored[:1] + checked]
    return Splits(folders[train], test, folders[checked[0]] if checked else None, unused, is_named)


def _split_of(words: Collection[str]) -> str:
    """What the options for a folder with these words in its name start with."""
    if set(words) & set(_VALIDATION_WORDS):
        return "validation_"
    return "test_" if set(words) & set(_HELD_OUT_WORDS) else ""


def is_ordered(pair: tuple[str, str]) -> bool:
    """Whether the names tell that the first holds the inputs."""
    first, second = pair
    return is_input_name(first) or bool(target_word(second) or _DEGRADED_WORDS.intersection(_words(first)))


def paired_folders(root: Folder, pair: tuple[str, str]) -> dict[str, Path]:
    """The folder for each of the options `path`, `targets`, `test_path` and so on.

    The split may be named above the pair, below it, or beside it, as in train_images.
    """
    roles = [set(_words(name)) - _SPLIT_WORDS for name in pair]
    inner = [each for child in root.children.values() for each in child.children.values()]
    found: dict[str, dict[str, Path]] = defaultdict(dict)
    for folder in [*root.children.values(), *inner]:
        words = set(_words(str(folder.path.relative_to(root.path))))
        for key, role in zip(("path", "targets"), roles, strict=True):
            if words - _SPLIT_WORDS - {"set", "data"} == role - {"set", "data"}:
                found[_split_of(words)][key] = folder.path
    whole = {split: folders for split, folders in found.items() if len(folders) == 2}
    if "" not in whole:
        # Each case has both folders to itself.
        return {"path": root.path, "targets": root.path}
    if "validation_" in whole and "test_" not in whole:
        whole["test_"] = whole.pop("validation_")
    return {split + key: path for split, folders in whole.items() for key, path in folders.items()}


def find_pair(root: Folder) -> tuple[str, str] | None:
    """Two folders, in `root` or in each of its folders, that hold inputs and their targets."""
    if len(root.children) <= 6:
        for (first, one), (second, other) in itertools.permutations(root.children.items(), 2):
            if _are_paired(first, one, second, other):
                return first, second
    inner = (
        set.intersection(*(set(child.children) for child in root.children.values())) if root.children else ()
    )
    pairs = itertools.permutations(sorted(inner) if len(inner) <= 4 else (), 2)
    return next((pair for pair in pairs if is_input_name(pair[0]) and target_word(pair[1])), None)


def is_input_name(name: str) -> bool:
    return bool(_INPUT_NAME.search(" ".join(_words(name)))) and not target_word(name)


def is_resolution_name(name: str) -> bool:
    return bool(_RESOLUTION_NAME.search(" ".join(_words(name))))


def target_word(name: str) -> str:
    match = _TARGET_NAME.search(" ".join(_words(name)))
    return match[1] if match else ""


def _are_paired(input_name: str, inputs: Folder, target_name: str, targets: Folder) -> bool:
    # with_mask and without_mask are classes.
    if (word := target_word(target_name)) and word in input_name.lower():
        return False
    if word and is_input_name(input_name):
        return True
    stems = _stems(inputs)
    if 10 * len(stems & _stems(targets)) < 9 * max(len(inputs.images), len(targets.images)):
        return False
    if input_name.lower() in ("images", "imgs", "img", "inputs", "input"):
        return True
    # Each class often counts its own files from 0 or 1, so such names prove nothing.
    numbers = [int(digits[-1]) for stem in stems if (digits := re.findall(r"\d{1,18}", stem))]
    are_counted = len(numbers) == len(stems) and max(numbers) <= 2 * len(stems)
    return len(stems) >= _FEWEST_PAIRS and not are_counted


def _stems(folder: Folder) -> set[str]:
    """The names of the files, of which 7.jpg and 7_mask.png are the same."""
    paths = (os.path.splitext("/".join(steps))[0] for steps in folder.images)
    return {re.sub(r"[-_ ](mask|gt|seg|segmentation|label)$", "", path.lower()) for path in paths}
