"""Results as aligned text."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trainer.formatting import (
    baseline_in_words,
    blend_in_words,
    blend_rows,
    forecast_rows,
    layer_rows,
    member_rows,
    networks_of,
    number,
    pretrained_rows,
    score_rows,
    series_won,
    shape_text,
    worst_first,
)

if TYPE_CHECKING:
    from trainer.backends.interface import Timing
    from trainer.interop.onnx.model import Signature

_MAX_CLASSES_SHOWN = 20
_MAX_KERNELS_SHOWN = 15
_FORECAST_ROWS = 5


def aligned(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """The first `text_columns` are set to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = (
            cell.ljust(widths[index]) if index < text_columns else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        )
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def scores_table(
    splits: Mapping[str, Mapping[str, Any] | None],
    classes: Sequence[str],
    heads: Mapping[str, Sequence[str]] | None = None,
) -> str:
    """Each split's scores beside its baseline, then the last split's confusion matrix, for each head."""
    present = {name: scores for name, scores in splits.items() if scores}
    has_backtest = "backtest" in present.get("test", ())
    parts = [f"There are no {name} rows." for name in splits if name not in present and not has_backtest]
    if not present:
        return "\n".join(parts)
    last = list(present.values())[-1]
    validation = present.get("validation", {})
    if len(validation.get("members", ())) > 1:
        parts.append(aligned(member_rows(validation, {}), 1))
    parts.append(aligned(score_rows(present, {}), 1))
    if "folds" in validation:
        parts[-1] += "\nValidation scores are out of fold, ± their standard deviation between the folds."
    if "by_step" in last:
        parts[-1] += f"\nThe baseline {baseline_in_words(last['season'])}."
        parts += _forecast_tables(last)
    for head, own_classes in (heads or {}).items():
        own = {name: scores["heads"][head] for name, scores in present.items()}
        parts.append(f"Head {head}:\n{scores_table(own, own_classes)}")
    matrix = last.get("confusion_matrix")
    if matrix and len(matrix) == len(classes) <= _MAX_CLASSES_SHOWN:
        rows = [[name, *map(number, counts)] for name, counts in zip(classes, matrix, strict=True)]
        parts.append(aligned([["true \\ predicted", *classes], *rows], 1))
    return "\n\n".join(parts)


def _forecast_tables(scores: Mapping[str, Any]) -> list[str]:
    parts, steps = [], scores["by_step"]
    if "blend" in scores:
        parts.append(f"{aligned(blend_rows(scores, {}), 1)}\n{blend_in_words(scores)}")
    if len(steps) > 1:
        shown = {
            1 + round(place * (len(steps) - 1) / (_FORECAST_ROWS - 1)) for place in range(_FORECAST_ROWS)
        }
        by_step = {str(step): steps[step - 1] for step in sorted(shown)}
        parts.append(aligned(forecast_rows("steps ahead", by_step, {}), 1))
    if by_series := scores.get("by_series"):
        worst = {name: by_series[name] for name in worst_first(by_series)[:_FORECAST_ROWS]}
        heading = "worst series" if len(worst) < len(by_series) else "series"
        parts.append(f"{aligned(forecast_rows(heading, worst, {}), 1)}\n{series_won(by_series)}")
    return parts


def profile_tables(timings: Sequence["Timing"], every_kernel: bool = False) -> str:
    """Time by layer, then every kernel or else those that are furthest above their floor."""
    total = sum(timing.seconds for timing in timings)

    def figures(group: Sequence["Timing"]) -> list[str]:
        seconds, floor = sum(each.seconds for each in group), sum(each.floor for each in group)
        ratio = f"{seconds / floor:,.1f}" if floor else "-"
        return [f"{seconds * 1e6:,.1f}", f"{floor * 1e6:,.1f}", ratio, f"{seconds / total:.1%}"]

    layers: dict[str, list[Timing]] = {}
    for timing in timings:
        layer = timing.label.removesuffix(" packing").removesuffix(" gradient").strip()
        layers.setdefault(layer or "other", []).append(timing)
    by_layer = [[name, *figures(group)] for name, group in [*layers.items(), ("total", list(timings))]]
    worst = sorted(timings, key=lambda timing: timing.floor - timing.seconds)[:_MAX_KERNELS_SHOWN]
    title, listed = ("in order", timings) if every_kernel else ("largest gaps", worst)
    by_kernel = [[timing.label, timing.kernel, *figures([timing])] for timing in listed]
    headings = ["time", "floor", "ratio", "share"]
    return "\n\n".join(
        [
            "Microseconds a step, added over all threads. A fused kernel counts toward its first layer.",
            aligned([["layer", *headings], *by_layer], 1),
            aligned([[title, "kernel", *headings], *by_kernel], 2),
        ]
    )


def _class_list(classes: Sequence[str]) -> str:
    more = f" and {len(classes) - _MAX_CLASSES_SHOWN:,} more" * (len(classes) > _MAX_CLASSES_SHOWN)
    shown = (name if name.isprintable() and name.strip() else repr(name) for name in classes)
    return ", ".join(itertools.islice(shown, _MAX_CLASSES_SHOWN)) + more


def _facts(contents: Mapping[str, Any]) -> list[list[str]]:
    facts = [
        [key.replace("_", " "), str(contents[key])]
        for key in ("kind", "format_version", "epoch", "step")
        if key in contents
    ]
    if rows := contents.get("rows"):
        if (folds := max((each["folds"] for each in contents.get("members", {}).values()), default=1)) > 1:
            rows = {f"in {folds} folds": rows["train"], "test": rows["test"]}
        facts.append(["rows", ", ".join(f"{count:,} {name}" for name, count in rows.items())])
    if (token := contents.get("padding_token")) is not None:
        facts.append(["padding token", str(token)])
    if target := contents.get("target"):
        facts.append(["target", ", ".join(target["names"])])
        if classes := target["classes"]:
            facts.append(["classes", _class_list(classes)])
    if forecast := contents.get("forecast"):
        facts += [[key, f"{forecast[key]:,}"] for key in ("horizon", "window", "season")]
        if future := forecast["future"]:
            facts.append(["known ahead", _class_list(future)])
        if blend := forecast["blend"]:
            facts.append(
                ["blend", ", ".join(f"{each:.0%} {name.replace('_', ' ')}" for name, each in blend.items())]
            )
    if temperatures := contents.get("temperatures"):
        facts.append(["temperature", ", ".join(map(number, temperatures))])
    if thresholds := contents.get("thresholds"):
        facts.append(
            ["threshold", _class_list([f"{name!r} above {at:.4g}" for name, at in thresholds.items()])]
        )
    if "loss" in contents:
        facts.append(["loss", next(iter(contents["loss"]))])
    return facts


def contents_tables(contents: Mapping[str, Any]) -> str:
    """What `trainer.validate` or `describe_file` returned."""
    parts = [aligned(_facts(contents), 2)]
    if heads := contents.get("heads"):
        rows = [
            [name, next(iter(head["loss"])), f"{head['weight']:g}", _class_list(head["classes"])]
            for name, head in heads.items()
        ]
        parts.append(aligned([["head", "loss", "weight", "classes"], *rows], 4))
    if columns := contents.get("columns"):
        parts.append(aligned([["column", "type", "encoding"], *(list(each.values()) for each in columns)], 3))
    if bodies := contents.get("pretrained"):
        parts.append(aligned(pretrained_rows(bodies), 4))
    for title, own in networks_of(contents):
        parts.append(f"{title}:\n" * bool(title) + aligned(layer_rows(own), 3))
    return "\n\n".join(filter(None, parts))


def tensors_table(shapes: Mapping[str, Sequence[int]]) -> str:
    return aligned([["tensor", "shape"], *([name, shape_text(each)] for name, each in shapes.items())], 2)


def signature_tables(signature: "Signature") -> str:
    """How to call an exported model."""
    parts = []
    for heading, ports in (("input", signature.inputs), ("output", signature.outputs)):
        rows = [
            [port.name, port.dtype.replace("object", "string"), shape_text(port.shape), port.meaning]
            for port in ports.values()
        ]
        parts.append(aligned([[heading, "type", "shape", "holds"], *rows], 4))
    if signature.classes:
        parts.append(f"Classes, in order: {_class_list(signature.classes)}")
    for head, classes in signature.heads.items():
        if classes:
            parts.append(f"Classes of {head}, in order: {_class_list(classes)}")
    if signature.caller_steps:
        parts.append("\n- ".join(["Left to the caller:", *signature.caller_steps]))
    return "\n\n".join(parts)
