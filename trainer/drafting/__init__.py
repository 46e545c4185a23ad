"""`trainer init`: from a data file or folder to a short, commented config."""

import os
from collections.abc import Sequence
from pathlib import Path

from trainer.config.overrides import Overrides, read_settings
from trainer.drafting.draft import DEFAULT_BUDGET, PATH_OPTIONS, Draft
from trainer.drafting.images import draft_images
from trainer.drafting.language import draft_language_model
from trainer.drafting.series import draft_series
from trainer.drafting.tables import draft_table
from trainer.errors import InputError
from trainer.files import write_whole
from trainer.observer import Observer, WarningsObserver

__all__ = ["init"]


def init(
    data: str | os.PathLike[str],
    *,
    target: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    time: str | Sequence[str] = (),
    horizon: int | None = None,
    group: str | Sequence[str] = (),
    future: str | Sequence[str] = (),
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

    Returns its YAML, and writes that to `output` if given. Paths start from `output`'s folder, or else from
    the working directory. The recipe should train within `budget` seconds on two cores, and with
    `from_scratch` it uses no pretrained model. With `language_model`, `data` is a file of running text.
    `horizon`, `group`, `future` and `season` become the series' options of those names.
    """
    if not budget > 0:
        raise InputError(f"--budget is {budget:g}, but must be a number of seconds above 0.")
    path, settings = Path(data).expanduser(), list(read_settings(overrides))
    if output is not None and Path(output).is_file() and not overwrite:
        raise InputError(f"{output}: exists already. Choose another -o, or pass --overwrite.")
    named = {"target": target, "time": time, "ignore": ignore, "group": group, "future": future}
    columns = {key: [names] if isinstance(names, str) else [*names] for key, names in named.items() if names}
    if language_model:
        if columns:
            raise InputError(
                f"--language-model reads running text, with no column for --{next(iter(columns))}."
            )
        kind, complete = "text", draft_language_model
    elif path.is_dir():
        if columns:
            raise InputError(
                f"{path}: is a folder of images, which has no column for --{next(iter(columns))}."
            )
        kind, complete = "images", draft_images
    elif time or any(each.keys[:2] in (["data", "series"], ["data", "time"]) for each in settings):
        kind, complete = "series", draft_series
    else:
        kind, complete = "table", draft_table
    counts = {key: count for key, count in (("horizon", horizon), ("season", season)) if count is not None}
    for key in (*counts, *(key for key in ("group", "future") if key in columns)):
        if kind != "series":
            raise InputError(f"--{key} is for a time series. Name its column of times with --time.")
        if counts.get(key, 1) < 1:
            raise InputError(f"--{key} is {counts[key]}, but must be a number of rows from 1 up.")
    options = {"path": str(path), **columns, **counts}
    draft = Draft(kind, options, settings, observer or WarningsObserver(), budget, from_scratch)
    try:
        complete(draft)
    except InputError as error:
        if kind == "table" and not columns and {".txt", ".md"} & set(path.suffixes):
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
