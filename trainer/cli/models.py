"""The commands that take a saved model."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from trainer.cli.options import (
    PATH,
    Command,
    Precision,
    backend_option,
    check_output,
    device_option,
    json_option,
    load_model,
    overwrite_option,
    precision_option,
    threads_option,
)
from trainer.errors import InputError

if TYPE_CHECKING:
    from trainer.model import Predictions

_FORMATS = "The suffix picks .csv, .jsonl, .parquet or .npy."


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option(
    "--targets",
    type=PATH,
    metavar="FILE",
    help="The targets, where DATA is an array or a folder of paired images.",
)
@json_option
@click.option(
    "-o", "--output", type=PATH, metavar="FILE", help=f"Write each row's prediction and loss. {_FORMATS}"
)
@overwrite_option
@backend_option
@threads_option
@device_option
@precision_option
def evaluate(
    model: Path,
    data: Path,
    targets: Path | None,
    as_json: bool,
    output: Path | None,
    overwrite: bool,
    backend: str | None,
    threads: int | None,
    device: int | None,
    precision: Precision,
) -> None:
    """Score a model on raw data."""
    from trainer.cli.progress import console_observer
    from trainer.cli.tables import scores_table

    check_output(output, [model, data, targets], overwrite=overwrite)
    loaded = load_model(model, backend, threads, device, precision)
    with console_observer() as observer, observer.notes() as notes:
        scores = loaded.evaluate(data, targets, output=output, notes=notes)
    click.echo(
        json.dumps(scores, indent=2)
        if as_json
        else scores_table({"model": scores}, loaded.classes, loaded.heads)
    )


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    help=f"Default: CSV on standard output. {_FORMATS} Predicted images go to a folder, or one .png.",
)
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy a column of DATA into the predictions.")
@click.option("--layer", metavar="NAME", help="Write this layer's output instead, such as an embedding.")
@overwrite_option
@backend_option
@threads_option
@device_option
@precision_option
def predict(
    model: Path,
    data: Path,
    output: Path | None,
    keep: tuple[str, ...],
    layer: str | None,
    overwrite: bool,
    backend: str | None,
    threads: int | None,
    device: int | None,
    precision: Precision,
) -> None:
    """Predict from raw data."""
    from trainer.cli.progress import console_observer
    from trainer.model.writers import SUFFIXES

    if keep and output is not None and output.suffix.lower() == ".npy":
        raise InputError(
            "A .npy file has no place for the columns of --keep. Write .csv, .jsonl or .parquet."
        )
    is_one_file = output is not None and output.suffix.lower() in SUFFIXES
    if is_one_file:
        check_output(output, [model, data], overwrite=overwrite)
    loaded = load_model(model, backend, threads, device, precision)
    gives_images = loaded.definition.preprocessing.target.is_image and layer is None and not keep
    if gives_images and (output is None or (is_one_file and output.suffix.lower() != ".npy")):
        raise InputError("This model predicts images. Give -o a folder for PNG files, a .png or a .npy.")
    if not (is_one_file or gives_images):
        check_output(output, [model, data], overwrite=overwrite)
    # A bar would be drawn across predictions that go to the same terminal.
    bars = output is not None or not sys.stdout.isatty()
    with console_observer(bars) as observer, observer.notes() as notes:
        if output and gives_images and not is_one_file:
            loaded.write_images(data, output, overwrite=overwrite, notes=notes)
            return
        _write(loaded.predict_batches(data, keep=keep, layer=layer, notes=notes), output)


def _write(batches: Iterable["Predictions"], output: Path | None) -> None:
    from trainer.model.writers import write_csv, write_predictions

    if output:
        write_predictions(batches, output)
    else:
        write_csv(batches, sys.stdout)
        sys.stdout.flush()


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option(
    "-o", "--output", type=PATH, metavar="FILE", help=f"Default: CSV on standard output. {_FORMATS}"
)
@overwrite_option
@backend_option
@threads_option
@device_option
def forecast(
    model: Path,
    data: Path,
    output: Path | None,
    overwrite: bool,
    backend: str | None,
    threads: int | None,
    device: int | None,
) -> None:
    """Forecast the steps after each series' last known target."""
    from trainer.cli.progress import console_observer

    check_output(output, [model, data], overwrite=overwrite)
    loaded = load_model(model, backend, threads, device)
    with console_observer() as observer, observer.notes() as notes:
        forecasts = loaded.forecast(data, notes=notes)
    _write([forecasts], output)


@click.command(cls=Command)
@click.argument("model", type=PATH)
@json_option
def inspect(model: Path, as_json: bool) -> None:
    """Show what a model or checkpoint holds."""
    from trainer.cli.tables import contents_tables
    from trainer.model import describe_file

    contents = describe_file(model)
    click.echo(json.dumps(contents, indent=2) if as_json else contents_tables(contents))
