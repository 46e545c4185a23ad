"""The commands that ask about finished runs."""

import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import click

import trainer
from trainer.cli.options import (
    PATH,
    Command,
    backend_option,
    check_output,
    device_option,
    json_option,
    load_model,
    overwrite_option,
    threads_option,
)

if TYPE_CHECKING:
    from trainer.analysis.comparison import Comparison
    from trainer.analysis.explanation import Explanation, Split

_BAR_WIDTH = 20
_SHOWN_COLUMNS = 40
_WIDEST_CELL, _WRAP_WIDTH = 24, 90


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option(
    "--split",
    type=click.Choice(["test", "validation", "all"]),
    help="Which rows of the training file. Default: those that the run held out.",
)
@click.option("--rows", type=int, metavar="N", help="The most rows to use. Default: as many as are quick.")
@click.option("--repeats", default=5, metavar="N", show_default=True, help="Shuffles of each column.")
@click.option(
    "--seed", default=0, metavar="N", show_default=True, help="Decides the sample and the shuffles."
)
@json_option
@click.option(
    "-o", "--output", type=PATH, metavar="FILE", help="Also write it, as .csv, .json, .jsonl or .parquet."
)
@overwrite_option
@backend_option
@threads_option
@device_option
def explain(
    model: Path,
    data: Path,
    split: "Split | None",
    rows: int | None,
    repeats: int,
    seed: int,
    as_json: bool,
    output: Path | None,
    overwrite: bool,
    backend: str | None,
    threads: int | None,
    device: int | None,
) -> None:
    """Show how much each column matters to a model."""
    from trainer.cli.progress import console_observer

    check_output(output, [model, data], overwrite=overwrite)
    loaded = load_model(model, backend, threads, device)
    with console_observer() as observer:
        found = trainer.explain(
            loaded, data, split=split, rows=rows, repeats=repeats, seed=seed, output=output, observer=observer
        )
    click.echo(json.dumps(found, indent=2) if as_json else _importance_table(found))


@click.command(cls=Command)
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=PATH)
@json_option
def compare(runs: tuple[Path, ...], as_json: bool) -> None:
    """Set runs' scores side by side, with the options that differ."""
    from trainer.cli.progress import console_observer

    with console_observer() as observer:
        found = trainer.compare(runs, observer=observer)
    click.echo(json.dumps(found, indent=2) if as_json else _comparison_tables(found))


def _one_line(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _importance_table(found: "Explanation") -> str:
    from trainer.cli.tables import aligned
    from trainer.formatting import number, numbers_alike

    columns, scores = found["columns"], found["scores"]
    shown, metrics = columns[:_SHOWN_COLUMNS], list(columns[0]["metrics"])
    largest = max(each["importance"] or 0 for each in shown)
    cells = [
        [_one_line(each["column"]) for each in shown],
        [
            "#" * round(_BAR_WIDTH * (each["importance"] or 0) / largest) if largest > 0 else ""
            for each in shown
        ],
        numbers_alike([each["importance"] for each in shown], "+"),
        numbers_alike([each["std"] for each in shown]),
        *(numbers_alike([each["metrics"][name]["change"] for each in shown], "+") for name in metrics),
    ]
    rows = [
        ["column", "", "loss", "std", *map(_one_line, metrics)],
        ["(none shuffled)", "", number(scores["loss"]), "", *(number(scores[name]) for name in metrics)],
        *zip(*cells, strict=True),
    ]
    noun = "rows" if found["split"] == "all" else f"{found['split']} rows"
    heading = (
        f"The change when a column is shuffled, over {found['repeats']} shuffles of {found['rows']:,} {noun}."
    )
    more = f"And {len(columns) - _SHOWN_COLUMNS:,} more, which --json and -o give."
    return "\n\n".join([heading, aligned(rows, 2), *[more] * (len(columns) > _SHOWN_COLUMNS)])


def _comparison_tables(found: "Comparison") -> str:
    from trainer.cli.tables import aligned
    from trainer.config.contrast import brief
    from trainer.formatting import number

    names = [_one_line(name) for name in found["runs"]]
    blank = [""] * (len(names) + 1)
    # Every cell ends in a place for the mark, so that the digits line up.
    rows = [["", *(f"{name}  " for name in names)]]
    if not all(found["finished"]):
        rows.append(["finished", *("yes  " if each else "no  " for each in found["finished"])])
    for split, scores in found["scores"].items():
        for name, score in scores.items():
            marks = (" *" if index in score["best"] else "  " for index in range(len(names)))
            cells = (number(value) + mark for value, mark in zip(score["values"], marks, strict=True))
            rows.append([_one_line(f"{split} {name}"), *cells])
        rows.append(blank)
    blocks = []
    for path, values in found["options"].items():
        texts = [_one_line(brief(value)) for value in values]
        if max(map(len, texts)) <= _WIDEST_CELL:
            rows.append([_one_line(path), *(f"{text}  " for text in texts)])
            continue
        lines, width = [_one_line(path)], max(map(len, names))
        for name, text in zip(names, texts, strict=True):
            parts = textwrap.wrap(text, _WRAP_WIDTH, break_long_words=False, break_on_hyphens=False)
            lines.append(f"  {name:<{width}}  " + f"\n{'':{width + 5}}".join(parts))
        blocks.append("\n".join(lines))
    if len(names) > 1 and not found["options"]:
        blocks.append("No option differs.")
    if any(score["best"] for scores in found["scores"].values() for score in scores.values()):
        blocks.append("* marks the best of the runs that can be compared.")
    return "\n\n".join([aligned(rows, 1).rstrip(), *blocks])
