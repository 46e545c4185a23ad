"""Numbers, shapes and layers as the terminal and the report show them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsFloat

# As in Python's repr: past this size, even a double has no digits left to write out.
EXPONENT_FROM = 1e16
_ABOUT_POSITIVE = ("precision", "recall", "f1", "average_precision", "iou", "dice")
# Control characters but for tabs and line ends, and the marks that reorder the text around them.
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int) or 1e4 <= abs(value) < EXPONENT_FROM:
        return f"{value:,.0f}"
    return f"{value:.4f}" if 1e-2 <= abs(value) < 1e4 or value == 0 else f"{value:#.4g}"


def numbers_alike(values: Sequence[float | None], sign: str = "") -> list[str]:
    """All with the decimals that the largest needs, so that a column of them can be scanned."""
    largest = max((abs(value) for value in values if value), default=1)
    decimals = max(3 - math.floor(math.log10(largest)), 0) if largest >= 1e4 or largest < 1e-2 else 4
    return ["-" if value is None else f"{value:{sign}z,.{decimals}f}" for value in values]


def in_full(value: SupportsFloat) -> str:
    """A value of the user's data with all its digits, and for a float32 no more than it has."""
    return repr(float(str(value))).removesuffix(".0")


def without_controls(text: str) -> str:
    """With escapes such as \\x1b for the characters that a terminal would obey."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def shape_text(shape: Sequence[object] | None) -> str:
    return "?" if shape is None else f"({', '.join(map(repr, shape))})"


def score_rows(splits: Mapping[str, Mapping[str, Any]], titles: Mapping[str, str]) -> list[list[str]]:
    """Headings, then a row for each score, with every split beside its baseline."""
    last = list(splits.values())[-1]
    if "heads" in last:
        totals = (("rows", "rows"), ("total loss", "loss"))
        return [
            ["", *splits],
            *([title, *(_scored(each, key) for each in splits.values())] for title, key in totals),
        ]
    rows = [["", *(heading for split in splits.items() for heading in (split_name(*split), "baseline"))]]
    for name in ("characters" if "characters" in last else "rows", "loss", *last["baseline"]):
        about = f" of {last['positive']!r}" if "positive" in last and name in _ABOUT_POSITIVE else ""
        if name == "coverage":
            about = " of q{:g} to q{:g}".format(*(100 * level for level in last["band"]))
        cells, intervals = [titles.get(name, name) + about], ["95% interval"]
        for scores in splits.values():
            cells += [
                _scored(scores, name),
                number(scores["baseline"][name]) if name in last["baseline"] else "",
            ]
            intervals += [" to ".join(map(number, scores.get(f"{name}_interval") or [None])), ""]
        rows += [cells, intervals] if f"{name}_interval" in last else [cells]
    if thresholds := last.get("thresholds"):
        low, high = (f"{pick(thresholds.values()):.4g}" for pick in (min, max))
        title = f"threshold of {next(iter(thresholds))!r}" if len(thresholds) == 1 else "thresholds"
        rows.append([title, *[low if low == high else f"{low} to {high}", ""] * len(splits)])
    return rows


def split_name(name: str, scores: Mapping[str, Any]) -> str:
    return "backtest" if "backtest" in scores else name


def baseline_in_words(season: int) -> str:
    """What that of a forecast does."""
    return (
        f"is seasonal naive: it repeats the last {season:,} values"
        if season > 1
        else "repeats the last value"
    )


def forecast_rows(
    heading: str, parts: Mapping[str, Mapping[str, Any]], titles: Mapping[str, str]
) -> list[list[str]]:
    """Headings, then the scores of each series or step."""
    names = [name for name in next(iter(parts.values())) if name not in ("mase", "baseline")]
    rows = [[heading, titles.get("mase", "mase"), "baseline", *(titles.get(name, name) for name in names)]]
    for label, own in parts.items():
        values = own["mase"], own["baseline"]["mase"], *(own[name] for name in names)
        rows.append([without_controls(label), *map(number, values)])
    return rows


def blend_rows(scores: Mapping[str, Any], titles: Mapping[str, str]) -> list[list[str]]:
    """Headings, then the network and each rule on its own, then their blend."""
    rows = [
        [name.replace("_", " "), f"{own['weight']:.0%}", number(own["mase"])]
        for name, own in scores["blend"].items()
    ]
    return [["forecast", "weight", titles.get("mase", "mase")], *rows, ["blend", "", number(scores["mase"])]]


def blend_in_words(scores: Mapping[str, Any]) -> str:
    """Which scores have had a say in the model."""
    words = "The weights were chosen on the backtest, which flatters the blend's scores but not its parts'."
    if "width" in scores:
        held = scores["blend"]["network"]["coverage"]
        words += f"\nSo was the factor of {scores['width']:.2f} on the blend's band. "
        words += f"The network's band, which is only part of that, covered {held:.0%} with no factor."
    return words


def worst_first(by_series: Mapping[str, Mapping[str, Any]]) -> list[str]:
    return sorted(by_series, key=lambda name: -(by_series[name]["mase"] or 0))


def series_won(by_series: Mapping[str, Mapping[str, Any]]) -> str:
    won = sum(own["mae"] < own["baseline"]["mae"] for own in by_series.values() if own["mae"] is not None)
    return f"The model beats the baseline on {won:,} of {len(by_series):,} series."


def _scored(scores: Mapping[str, Any], name: str) -> str:
    """With its standard deviation between the folds, if there are any."""
    shown, spread = number(scores[name]), scores.get("spread", {}).get(name)
    if spread is None:
        return shown
    decimals = len(shown.partition(".")[2])
    return f"{shown} ± {spread:.1e}" if "e" in shown else f"{shown} ± {spread:,.{decimals}f}"


def member_rows(validation: Mapping[str, Any], titles: Mapping[str, str]) -> list[list[str]]:
    """Headings, then each recipe's weight and own scores, then those of the blend."""
    names = ["loss", *[name for name in validation.get("baseline", ()) if name not in ("mase", "wql")][:1]]
    rows = [["member", "weight", *(titles.get(name, name) for name in names), "best epochs"]]
    for member, own in validation["members"].items():
        if own is None:
            rows.append([member, "0%", *["-"] * len(names), "diverged"])
        else:
            first, last = min(own["best_epochs"]), max(own["best_epochs"])
            epochs = f"{first:,}" + f" to {last:,}" * (first < last)
            rows.append([member, f"{own['weight']:.0%}", *(number(own[name]) for name in names), epochs])
    return [*rows, ["blend", "", *(number(validation[name]) for name in names), ""]]


def _input_rows(contents: Mapping[str, Any], embedded: int) -> list[list[str]]:
    """`embedded` counts the parameters that come before the layers."""
    rows = []
    for name, each in contents["named_inputs"].items():
        rows.append([name, each["type"], shape_text(each["shape"]), number(each["parameters"])])
        embedded -= each["parameters"]
    if contents["input_shape"] != (0,):
        rows.insert(0, ["input", contents["data"], shape_text(contents["input_shape"]), number(embedded)])
    return rows


def pretrained_rows(bodies: Iterable[Mapping[str, Any]]) -> list[list[str]]:
    """Headings, then a row for each pretrained layer of a described model."""
    rows = [
        [each["layer"], each["model"], each["revision"] or "", each["licence"] or "unknown"]
        for each in bodies
    ]
    return [["layer", "pretrained model", "revision", "licence"], *rows]


def networks_of(contents: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """Each recipe of a described ensemble with a title, or else the one network with none."""
    networks = []
    for name, own in contents.get("members", {}).items():
        facts = [f"{own['folds']} folds"] if own.get("folds", 1) > 1 else []
        # A config's recipes have no weights yet.
        facts += [f"weight {own['weight']:.0%}"] if "weight" in own and "rows" not in contents else []
        networks.append((", ".join([f"Member '{name}'", *facts]), own))
    return networks or [("", contents)]


def layer_rows(contents: Mapping[str, Any]) -> list[list[str]]:
    """Headings, then a row for each layer of a described model. The first three columns are text."""
    rows = [["layer", "kind", "shape", "parameters"]]
    if "input_shape" in contents:
        embedded = contents["parameters"] - sum(layer["parameters"] for layer in contents["layers"])
        rows += _input_rows(contents, embedded)
    for layer in contents["layers"]:
        kind = layer["kind"] + " (frozen)" * layer["frozen"]
        count = "?" if layer["parameters"] is None else number(layer["parameters"])
        rows.append([layer["name"], kind, shape_text(layer["shape"]), count])
    if "parameters" in contents:
        rows.append(["total", "", "", number(contents["parameters"])])
    return rows


def epoch_in_words(record: Mapping[str, float | None], epochs: int) -> str:
    """The losses, and the main metric of the target or of each head, which a record has before the others."""
    losses = "train_loss", "validation_loss"
    main: dict[str, str] = {}
    for name in record:
        head, _, metric = name.rpartition(".")
        if metric not in ("epoch", "seconds", "learning_rate", "loss", *losses):
            main.setdefault(head, name)
    shown = [name for name in (*losses, *main.values()) if record.get(name) is not None]
    scores = "  ".join(f"{name} {number(record[name])}" for name in shown)
    epoch, seconds = int(record["epoch"] or 0), record["seconds"] or 0
    return f"epoch {epoch:>{len(str(epochs))}}/{epochs}  {scores}  {seconds:.2f} s"
