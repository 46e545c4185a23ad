"""`trainer init`: from a data file or folder to a short, commented config."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trainer.config.overrides import Overrides, read_settings
from trainer.data.readers.frames import coded_columns, target_names, time_index
from trainer.datasets.in_memory import array_columns, is_pair
from trainer.drafting.draft import DEFAULT_BUDGET, PATH_OPTIONS, Draft
from trainer.drafting.images import draft_images
from trainer.drafting.language import draft_language_model
from trainer.drafting.series import draft_series
from trainer.drafting.tables import draft_table
from trainer.errors import InputError
from trainer.files import write_whole
from trainer.observer import Observer, WarningsObserver

__all__ = ["init"]

Names = str | int | Iterable[str | int] | None
"""One column or several. A frame's columns may be named by numbers."""


def init(
    data: Any,
    *,
    target: Names = (),
    ignore: Names = (),
    time: Names = (),
    horizon: int | None = None,
    group: Names = (),
    future: Names = (),
    season: int | None = None,
    language_model: bool = False,
    budget: float = DEFAULT_BUDGET,
    from_scratch: bool = False,
    overrides: Overrides = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    observer: Observer | None = None,
) -> str:
    """Draft a config: of images for a folder, of a series with `time`, and otherwise of a table.

    `data` is a path, or a table in memory, which `train` then needs again as its own `data`.
    Returns its YAML, and writes that to `output` if given. Paths start from `output`'s folder, or else from
    the working directory. The recipe should train within `budget` seconds on two cores, and with
    `from_scratch` it uses no pretrained model. With `language_model`, `data` is a file of running text.
    `horizon`, `group`, `future` and `season` become the series' options of those names.
    """
    if not budget > 0:
        raise InputError(f"--budget is {budget:g}, but must be a number of seconds above 0.")
    path = Path(os.path.expanduser(data)) if isinstance(data, str | os.PathLike) else None
    settings = list(read_settings(overrides))
    if output is not None and Path(output).is_file() and not overwrite:
        raise InputError(f"{output}: exists already. Choose another -o, or pass --overwrite.")
    named = {"target": target, "time": time, "ignore": ignore, "group": group, "future": future}
    columns = {key: found for key, names in named.items() if (found := _names(names))}
    if path is None and (horizon, season) != (None, None) and (index := time_index(data)):
        columns.setdefault("time", index)
    if language_model:
        if path is None:
            raise InputError("language_model reads a file of running text. Pass its path.")
        if columns:
            raise InputError(
                f"--language-model reads running text, with no column for --{next(iter(columns))}."
            )
        kind, complete = "text", draft_language_model
    elif path and path.is_dir():
        if columns:
            raise InputError(
                f"{path}: is a folder of images, which has no column for --{next(iter(columns))}."
            )
        kind, complete = "images", draft_images
    elif "time" in columns or any(
        each.keys[:2] in (["data", "series"], ["data", "time"]) for each in settings
    ):
        kind, complete = "series", draft_series
    else:
        kind, complete = "table", draft_table
    counts = {key: count for key, count in (("horizon", horizon), ("season", season)) if count is not None}
    for key in (*counts, *(key for key in ("group", "future") if key in columns)):
        if kind != "series":
            raise InputError(f"--{key} is for a time series. Name its column of times with --time.")
        if counts.get(key, 1) < 1:
            raise InputError(f"--{key} is {counts[key]}, but must be a number of rows from 1 up.")
    options = ({"path": str(path), **columns} if path else _in_memory(data, columns)) | counts
    observer = observer or WarningsObserver()
    draft = Draft(kind, options, settings, observer, budget, from_scratch, None if path else data)
    try:
        complete(draft)
    except InputError as error:
        if path and kind == "table" and not columns and {".txt", ".md"} & set(path.suffixes):
            raise InputError(
                f"{error}\nIf this is running text and no table, pass --language-model."
            ) from None
        raise
    drafted = draft.read().data
    assert drafted.kind != "arrays"
    for source in filter(None, (getattr(drafted.options, key, None) for key in PATH_OPTIONS)):
        if output is not None and Path(output).resolve() == Path(source).resolve():
            raise InputError(f"{output}: is an input of this command. Choose another -o.")
    text = draft.to_yaml(Path(output or "config.yaml").parent)
    if output is not None:
        write_whole(Path(output), text)
    return text


def _names(names: Names) -> list[str]:
    if names is None or (isinstance(names, str) and not names):
        return []
    return (
        [str(name) for name in names]
        if isinstance(names, Iterable) and not isinstance(names, str)
        else [str(names)]
    )


def _in_memory(data: Any, columns: dict[str, list[str]]) -> dict[str, Any]:
    """The options that stand for what a file's header would say, and for what only a frame can."""
    options: dict[str, Any] = dict(columns)
    if is_pair(data):
        options.setdefault("target", target_names(data[1]))
    if names := array_columns(data, options.get("target", ())):
        # A number names an array's column by its position.
        by_position = {str(at): names[at] for at in range(-len(names), len(names))}
        options = {key: [by_position.get(name, name) for name in own] for key, own in options.items()}
        return options | {"columns": names}
    unread = {*options.get("ignore", ()), *options.get("time", ())}
    coded = [name for name in coded_columns(data[0] if is_pair(data) else data) if name not in unread]
    return options | ({"types": dict.fromkeys(coded, "category")} if coded else {})
