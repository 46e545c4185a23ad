"""`compare`: the scores of several runs, the options that differ, and whether the scores can be compared."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict, cast, get_args

from trainer.analysis.runs import SPLITS, StoredRun, read_run
from trainer.config.contrast import contrasts, dotted, without_defaults
from trainer.config.loader import is_path
from trainer.config.members import recipe_configs
from trainer.config.specs import Config, Loss, Metric
from trainer.errors import InputError
from trainer.observer import Observer, WarningsObserver
from trainer.tasks.metrics import LOWER_IS_BETTER
from trainer.tasks.scores import history_key

_RANKED = frozenset(get_args(Metric))
# What decides the targets, beside the files.
_TARGET_OPTIONS = ("target", "multi_label", "horizon")
_FILE_OPTIONS = ("path", "inputs", "targets")


class ComparedScore(TypedDict):
    values: list[int | float | None]
    """One for each run."""
    best: list[int]
    """The positions of the best among the runs that can be compared. Empty if no two can."""


class Comparison(TypedDict):
    """A plain dict. Each list but `warnings` has an entry for each run."""

    runs: list[str]
    finished: list[bool]
    scores: dict[str, dict[str, ComparedScore]]
    """By split and then by score, which for a head is named as in history.jsonl."""
    options: dict[str, list[Any]]
    """Those that differ, by dotted path."""
    warnings: list[str]


def compare(
    runs: Iterable[str | os.PathLike[str]] | str | os.PathLike[str], *, observer: Observer | None = None
) -> Comparison:
    """Set run folders side by side."""
    observer = observer or WarningsObserver()
    stored = [read_run(each) for each in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if not stored:
        raise InputError("There are no runs to compare.")
    for run in stored:
        if run.metrics is None:
            observer.note(
                f"{run.folder.path} has not finished, so it has no scores. Continue it with --resume."
            )
    scores, obstacles, losses_differ = {}, dict[str, list[str]](), False
    for split in SPLITS:
        values = [_flat((run.metrics or {}).get(split)) for run in stored]
        scored = [index for index, each in enumerate(values) if each]
        if not scored:
            continue
        alike = _comparable(stored, scored, split)
        reference = stored[alike[0]]
        for index in sorted(set(scored) - set(alike)):
            reason = _obstacle(reference, stored[index], split)
            pair = f"{stored[index].folder.path} cannot be compared with those of {reference.folder.path}"
            obstacles.setdefault(f"{pair}: {reason}.", []).append(split)
        scores[split] = {
            name: _ranked(name, split, stored, [each.get(name) for each in values], alike)
            for name in dict.fromkeys(name for each in values for name in each)
        }
        losses = [_meaning(stored[index], split, "loss") for index in alike]
        losses_differ |= any(loss != losses[0] for loss in losses)
    warnings = [f"The {' and '.join(splits)} scores of {text}" for text, splits in obstacles.items()]
    if losses_differ:
        observer.note("The runs have different losses, or scales of the target. Only like ones are ranked.")
    for warning in warnings:
        observer.warn(warning)
    return {
        "runs": [str(run.folder.path) for run in stored],
        "finished": [run.metrics is not None for run in stored],
        "scores": scores,
        "options": {
            dotted(route): [without_defaults(value) for value in values]
            for route, values in contrasts([run.config for run in stored])
        },
        "warnings": warnings,
    }


def _flat(scores: Mapping[str, Any] | None, head: str | None = None) -> dict[str, float | None]:
    if not scores:
        return {}
    flat = {
        history_key(name, head): scores.get(name) for name in ("rows", "loss", *scores.get("baseline", ()))
    }
    for name, own in scores.get("heads", {}).items():
        flat |= _flat(own, name)
    return flat


def _comparable(runs: Sequence[StoredRun], indexes: Sequence[int], split: str) -> list[int]:
    return _most_alike(indexes, lambda one, other: not _obstacle(runs[one], runs[other], split))


def _most_alike(indexes: Sequence[int], are_alike: Callable[[int, int], bool]) -> list[int]:
    """The largest group of those that are like its first."""
    groups: list[list[int]] = []
    for index in indexes:
        if (group := next((each for each in groups if are_alike(each[0], index)), None)) is None:
            groups.append(group := [])
        group.append(index)
    return max(groups, key=len, default=[])


def _ranked(
    name: str, split: str, runs: Sequence[StoredRun], values: list[float | None], alike: Sequence[int]
) -> ComparedScore:
    metric = name.rpartition(".")[2]
    meanings = {index: _meaning(runs[index], split, name) for index in alike if values[index] is not None}
    rivals = _most_alike(list(meanings), lambda one, other: meanings[one] == meanings[other])
    figures = {index: cast(float, values[index]) for index in rivals}
    if metric not in _RANKED or len(set(figures.values())) < 2:
        return {"values": values, "best": []}
    best = (min if metric in LOWER_IS_BETTER else max)(figures.values())
    return {"values": values, "best": [index for index, value in figures.items() if value == best]}


def _meaning(run: StoredRun, split: str, name: str) -> object:
    """What a score depends on, beside the rows and the predictions."""
    head, _, metric = name.rpartition(".")
    if metric in ("precision", "recall", "f1", "average_precision"):
        scores: Any = (run.metrics or {})[split]
        return (scores["heads"][head] if head else scores).get("positive")
    if metric not in ("loss", "deviance", "pinball"):
        return None
    if run.definition is None:
        return run.config.loss, run.config.heads
    heads = run.definition.heads
    parts = [run.definition.parts[list(heads).index(head)]] if head else run.definition.parts
    # A regression's loss is in the scale that the target was given, which follows from the training rows.
    scales = [(each.task.target.units, each.task.target.deviations) for each in parts if metric == "loss"]
    return (
        [_formula(each.loss) for each in parts],
        scales,
        [each.weight for each in heads.values() if not head],
    )


def _formula(loss: Loss | None) -> object:
    """Without what only serves training, or was filled in from the data."""
    options = loss.options.plain() | {"num_classes": None} if loss else {}
    return loss and (loss.kind, loss.scale, options)


def _obstacle(one: StoredRun, other: StoredRun, split: str) -> str:
    """Why two runs' scores on a split do not measure the same thing, or "" if they do."""
    if one.fingerprint and one.fingerprint == other.fingerprint:
        return ""
    runs = one, other
    ours, theirs = (cast(Mapping[str, Any], (run.metrics or {})[split]) for run in runs)

    def differ(key: Callable[[StoredRun], object]) -> bool:
        return key(one) != key(other)

    if differ(lambda run: (run.config.data.kind, _options(run.config, _TARGET_OPTIONS))) or (
        _truth_kind(ours) != _truth_kind(theirs)
    ):
        return "they predict different things"
    own_files = [f"{split}_{key}" for key in _FILE_OPTIONS]
    has_own_file = any(_options(one.config, own_files))
    if differ(lambda run: _options(run.config, own_files if has_own_file else (*own_files, *_FILE_OPTIONS))):
        return "they read different files"
    is_read_alike = not differ(lambda run: [*map(_reading, recipe_configs(run.config))])
    if is_read_alike and one.fingerprint and other.fingerprint:
        return "the data changed between them"
    if not has_own_file:
        are_listed = one.held_out is not None and other.held_out is not None
        if are_listed and differ(lambda run: (run.held_out or {}).get(split)):
            return "they held out different rows. Give both the same data, `seed` and `split`"
        if not are_listed and differ(lambda run: (run.config.seed, run.config.split)):
            return "they split the data differently, and one does not list the rows that it held out"
    if ours["rows"] != theirs["rows"] or _class_sizes(ours) != _class_sizes(theirs):
        return "the data changed between them"
    # The baseline follows from the targets alone, of the training rows too. That of quantiles is a median.
    is_split_alike = not differ(lambda run: (run.config.seed, run.config.split, _files(run.config)))
    is_baseline_alike = is_split_alike and ("pinball" in ours) == ("pinball" in theirs)
    errors = [each.get("baseline", {}).get("rmse") for each in (ours, theirs)]
    if is_baseline_alike and all(errors) and abs(errors[0] / errors[1] - 1) > 1e-5:
        return "the data changed between them"
    return ""


def _options(config: Config, names: Iterable[str]) -> list[object]:
    return [getattr(config.data.options, name, None) or None for name in names]


def _files(config: Config) -> list[object]:
    return [value for value in config.data.options.plain().values() if is_path(value)]


def _reading(config: Config) -> object:
    """All that decides how files become stored arrays. The ends of the network have a say in that."""
    ends = [(layer.kind, getattr(layer.options, "model", None)) for layer in config.layers]
    pretrained = [each for each in ends if each[1]]
    return config.seed, config.data, config.split, config.loss, config.heads, ends[0], ends[-1], pretrained


def _truth_kind(scores: Mapping[str, Any]) -> list[bool]:
    """Whether each task has classes, since whole numbers can be taken as classes or as values."""
    return ["accuracy" in (each or {}) for each in (scores, *scores.get("heads", {}).values())]


def _class_sizes(scores: Mapping[str, Any]) -> Counter[int]:
    return Counter(map(sum, scores.get("confusion_matrix", ())))
