"""From a config's `data` and `split` to a data set, and what can be checked of them without one."""

import codecs
import functools
import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from trainer.config import specs
from trainer.data.needs import Needs
from trainer.data.notes import Notes
from trainer.data.preprocessing import Preprocessing, Shape
from trainer.data.readers.array_files import split_key
from trainer.datasets import tables
from trainer.datasets.examples import Dataset
from trainer.datasets.folds import with_folds
from trainer.datasets.own_files import fractions_of, has_own_file, warn_of_reused_files
from trainer.errors import ConfigError, Fault, suggestion
from trainer.features import features_of, named_columns
from trainer.layers.augmentation import coordinates_fault, is_augmented

_PATH_KEYS = (
    "path",
    "test_path",
    "inputs",
    "targets",
    "test_inputs",
    "test_targets",
    "validation_path",
    "validation_inputs",
    "validation_targets",
)
_LABEL = re.compile(r"none|transparent|[0-9]{1,5}|#[0-9a-fA-F]{6}")


def load_dataset(
    data: specs.DataConfig, split: specs.SplitConfig, seed: int, needs: Needs, notes: Notes | None = None
) -> Dataset:
    """Read, split and fit. Raises ConfigError or DataError."""
    if faults := check_options(data, split):
        raise ConfigError(*faults)
    notes = notes or Notes()
    # Only a table is stored differently under other options.
    key = needs, data if data.kind == "table" else None
    return needs.once(key, functools.partial(_load, data, split, seed, needs), notes)


def _load(data: specs.DataConfig, split: specs.SplitConfig, seed: int, needs: Needs, notes: Notes) -> Dataset:
    options = data.options
    if needs.tokens and data.kind not in ("arrays", "text"):
        hint = " To embed columns, set `features: {categories: embedding}`." if data.kind != "images" else ""
        if data.kind == "table" and "text" in data.options.types.values():
            hint = " A text column is embedded already: remove the layer, and set `features.text_size`."
        raise data.error(f"An embedding layer takes tokens, which only `arrays` and `text` can hold.{hint}")
    if data.kind == "arrays" and data.options.padding_token.kind == "token" and not needs.tokens:
        raise options.error("padding_token is for tokens. Start with an embedding layer.", "padding_token")
    if data.kind == "table":
        dataset = tables.load_table(data.options, split, seed, needs, notes)
    elif data.kind == "series":
        from trainer.datasets.windows import load_series

        dataset = load_series(data.options, split, needs, notes)
    elif data.kind == "arrays":
        from trainer.datasets.arrays import load_arrays

        dataset = load_arrays(data.options, split, seed, needs, notes)
    elif data.kind == "text":
        from trainer.datasets.corpus import load_corpus

        dataset = load_corpus(data.options, split, needs, notes)
    elif data.options.targets is not None:
        from trainer.datasets.pairs import load_pairs

        dataset = load_pairs(data.options, split, seed, needs, notes)
    else:
        from trainer.datasets.images import load_images

        dataset = load_images(data.options, split, seed, needs, notes)
    _check_augmented(data, dataset.preprocessing, needs)
    if split.folds:
        dataset = with_folds(dataset, split, seed)
    warn_of_reused_files(options, notes)
    for name, examples in (("validation", dataset.validation), ("test", dataset.test)):
        if getattr(split, name) and not len(examples):
            notes.add(f"There is too little data to hold out any {name} rows.")
    return dataset


def _check_augmented(data: specs.DataConfig, preprocessing: Preprocessing, needs: Needs) -> None:
    if data.kind == "text" or not is_augmented(data):
        return
    shapes = [column.shape for column in preprocessing.columns if column.type == "image"]
    if data.kind in ("table", "series") and not shapes:
        raise data.options.error("augment changes images, but no input column has the type image.", "augment")
    if len(shape := shapes[0] if shapes else features_of(preprocessing).shape) != 3:
        message = f"augment needs (height, width, channels), but the inputs have {shape}."
        raise data.options.error(message, "augment")
    # A run that has begun goes on as it began.
    if not needs.resumed and (fault := coordinates_fault(data, shape, preprocessing.target)):
        raise data.options.error(fault, "augment")


def check_options(data: specs.DataConfig, split: specs.SplitConfig) -> list[Fault]:
    """The faults that show without opening a file."""
    options, faults = data.options, []
    if sum(fractions_of(options, split)) >= 1:
        faults.append(
            split.fault("validation and test must add up to less than 1, to leave rows for training.")
        )
    if split.folds == 1:
        faults.append(split.fault("folds is at least 2. For one network, leave it out.", "folds"))
    if split.folds and has_own_file(options, "validation"):
        message = "Folds are their own validation rows. Leave out folds, or the validation file."
        faults.append(split.fault(message, "folds"))
    if split.backtest and data.kind != "series":
        faults.append(split.fault("Only a series has a backtest. For a table, see `time`.", "backtest"))
    if split.group and split.time:
        faults.append(split.fault("A split is by group or by time, not both.", "time"))
    for key in ("group", "time"):
        if getattr(split, key) and data.kind != "table":
            hint = f" A series has its own `{key}`." if data.kind == "series" else ""
            faults.append(split.fault(f"Only a table can be split by {key}.{hint}", key))
    for part in ("validation", "test") if data.kind == "arrays" else ():
        if (getattr(options, f"{part}_inputs") is None) != (getattr(options, f"{part}_targets") is None):
            faults.append(options.fault(f"{part}_inputs and {part}_targets go together."))
    if data.kind == "images":
        faults += _check_images(data.options)
    if data.kind == "text":
        faults += _check_encoding(data.options)
    if data.kind == "series":
        faults += _check_roles(data.options)
        for name in named_columns(data.options):
            message = (
                f"A series has no {data.options.types[name]} columns: a window would hold one at every step."
            )
            faults.append(
                options.fault(f"{message} Use a table, or list '{name}' under `ignore`.", "types", name)
            )
    return faults + (_check_table(data.options, split) if data.kind in ("table", "series") else [])


def _check_roles(options: specs.SeriesConfig) -> Iterator[Fault]:
    taken = {"ignore": options.ignore, "time": options.time, "weights": [options.weights]}
    for index, name in enumerate(options.future):
        for key in (key for key, names in taken.items() if name in names):
            yield options.fault(
                f"'{name}' is already in `{key}`, and cannot stand in `future`.", "future", index
            )


def _check_images(options: specs.ImagesConfig) -> Iterator[Fault]:
    if options.channels == 2:
        yield options.fault("channels is 1 for grey or 3 for colour.", "channels")
    if options.targets is None and options.fit != "auto":
        yield options.fault("fit is for images that are paired with `targets`.", "fit")
    if options.ignore_label is not None:
        if options.targets is None:
            yield options.fault("ignore_label is for masks, which `targets` names.", "ignore_label")
        elif not _LABEL.fullmatch(options.ignore_label):
            message = "ignore_label is a number such as 255, a colour such as '#e0e0c0', transparent or none."
            yield options.fault(message, "ignore_label")
    for part in ("validation", "test"):
        path, targets = f"{part}_path", f"{part}_targets"
        if options.targets is None and getattr(options, targets) is not None:
            yield options.fault(f"{targets} is for images that are paired with `targets`.", targets)
        elif options.targets and (getattr(options, path) is None) != (getattr(options, targets) is None):
            yield options.fault(f"{path} and {targets} go together.")


def _check_encoding(options: specs.TableConfig | specs.TextConfig, hint: str = "") -> Iterator[Fault]:
    try:
        io.TextIOWrapper(io.BytesIO(), codecs.lookup(options.encoding).name)
    except (LookupError, ValueError):
        message = f"'{options.encoding}' is no text encoding, as utf-8 and cp1252 are."
        yield options.fault(message + hint, "encoding")


def _check_table(options: specs.TableConfig, split: specs.SplitConfig) -> list[Fault]:
    faults = list(_check_encoding(options, " The encodings of columns go under `features`."))
    for name, count in Counter(options.columns).items():
        if count > 1:
            faults.append(options.fault(f"columns lists '{name}' twice.", "columns"))
    for name in named_columns(options):
        if name in options.target:
            message = f"'{name}' is the target, and only an input can have the type {options.types[name]}."
            faults.append(options.fault(message, "types", name))
    for name, separator in options.multi_label.items():
        if isinstance(options, specs.SeriesConfig):
            message = "A series cannot forecast several labels in a cell. Give each a column of 0 and 1."
        elif name not in options.target:
            message = f"'{name}' is not a target. As an input, give it the type `text`."
        elif not separator:
            message = "The separator cannot be empty. For spaces, write ' '."
        else:
            continue
        faults.append(options.fault(message, "multi_label", name))
    is_target = set()
    for name, spec, keys in tables.mentions_of(options, split):
        if name in is_target and keys[0] not in ("types", "missing_in", "columns", "multi_label"):
            faults.append(
                spec.fault(f"'{name}' is already the target, and cannot stand in `{keys[0]}`.", *keys)
            )
        if keys[0] == "target":
            is_target.add(name)
        if options.columns and name.casefold() not in map(str.casefold, options.columns):
            faults.append(spec.fault(f"`columns` has no '{name}'.{suggestion(name, options.columns)}", *keys))
    return faults


def declared_input_shape(data: specs.DataConfig) -> Shape | None:
    """The network's input shape, where the config alone gives it."""
    if data.kind == "images" and data.options.size and data.options.channels:
        return (*(data.options.size * 2)[:2], data.options.channels)
    return None


def data_paths(data: specs.DataConfig) -> list[Path]:
    """The files and folders that the config reads."""
    keys = (*_PATH_KEYS, "weights") if data.kind == "arrays" else _PATH_KEYS
    return [split_key(value)[0] for key in keys if (value := getattr(data.options, key, None))]
