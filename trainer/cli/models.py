"""The commands that take a saved model."""

import json
import sys
from pathlib import Path
from typing import Literal

import click

import trainer
from trainer.cli.options import (
    PATH,
    Command,
    backend_option,
    check_output,
    device_option,
    json_option,
    overwrite_option,
    threads_option,
)
from trainer.errors import InputError

_FORMATS = "The suffix picks .csv, .jsonl, .parquet or .npy."
precision_option = click.option(
    "--precision",
    type=click.Choice(["float32", "bfloat16"], case_sensitive=False),
    default="float32",
    help="Default: float32. bfloat16 is less exact, and quicker for large networks on some devices.",
)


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
    precision: Literal["float32", "bfloat16"],
) -> None:
    """Score a model on raw data."""
    from trainer.cli.progress import console_observer
    from trainer.cli.tables import scores_table

    check_output(output, [model, data, targets], overwrite=overwrite)
    loaded = trainer.load(
        model, backend=backend or "native", threads=threads, device=device, precision=precision
    )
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
    precision: Literal["float32", "bfloat16"],
) -> None:
    """Predict from raw data."""
    from trainer.cli.progress import console_observer
    from trainer.model.writers import SUFFIXES, write_csv, write_predictions

    if keep and output is not None and output.suffix.lower() == ".npy":
        raise InputError(
            "A .npy file has no place for the columns of --keep. Write .csv, .jsonl or .parquet."
        )
    is_one_file = output is not None and output.suffix.lower() in SUFFIXES
    if is_one_file:
        check_output(output, [model, data], overwrite=overwrite)
    loaded = trainer.load(
        model, backend=backend or "native", threads=threads, device=device, precision=precision
    )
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
        batches = loaded.predict_batches(data, keep=keep, layer=layer, notes=notes)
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
    from trainer.model.writers import write_csv, write_predictions

    check_output(output, [model, data], overwrite=overwrite)
    loaded = trainer.load(model, backend=backend or "native", threads=threads, device=device)
    with console_observer() as observer, observer.notes() as notes:
        forecasts = loaded.forecast(data, notes=notes)
    if output:
        write_predictions([forecasts], output)
    else:
        write_csv([forecasts], sys.stdout)
        sys.stdout.flush()


@click.command(cls=Command)
@click.argument("model", type=PATH)
@json_option
def inspect(model: Path, as_json: bool) -> None:
    """Show what a model or checkpoint holds."""
    from trainer.cli.tables import contents_tables
    from trainer.model import describe_file

    contents = describe_file(model)
    click.echo(json.dumps(contents, indent=2) if as_json else contents_tables(contents))
