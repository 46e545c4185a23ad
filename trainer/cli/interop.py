"""The commands that write and read other formats."""

import re
from pathlib import Path

import click

import trainer
from trainer.cli.options import PATH, Command, check_output, overwrite_option


def _sides(text: str) -> list[int]:
    try:
        return [int(side) for side in re.split("[xX,]", text)]
    except ValueError:
        raise ValueError("Write the height and width as 480x640, or one number for both.") from None


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.option(
    "-o", "--output", type=PATH, required=True, metavar="FILE", help="An .onnx or .safetensors file."
)
@click.option(
    "--size", type=_sides, metavar="HEIGHTxWIDTH", help="Of the images, for a network of convolutions."
)
@click.option("--length", type=int, metavar="N", help="Of the rows, for a model of padded tokens.")
@overwrite_option
def export(model: Path, output: Path, size: list[int] | None, length: int | None, overwrite: bool) -> None:
    """Write a model as ONNX, preprocessing included, or its weights for PyTorch."""
    from trainer.cli.tables import signature_tables, tensors_table

    _check_new_model(output, model, overwrite)
    exported = trainer.export(model, output, size=size, length=length)
    if exported.signature is None:
        click.echo(tensors_table(exported.tensors))
        click.echo(f"\nWrote {output}. It holds the weights alone, without the preprocessing.", err=True)
        return
    click.echo(signature_tables(exported.signature))
    agreement = f"ONNX Runtime agrees with the model to a relative {exported.difference:.0e}"
    click.echo(f"\nWrote {output}. On made-up inputs, {agreement}.", err=True)


@click.command("import", cls=Command)
@click.argument("file", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, metavar="MODEL", help="The file to write.")
@overwrite_option
def import_juice(file: Path, output: Path, overwrite: bool) -> None:
    """Read a model that Juice saved."""
    from trainer.cli.tables import contents_tables
    from trainer.model import describe

    _check_new_model(output, file, overwrite)
    model = trainer.import_juice(file)
    model.save(output)
    click.echo(contents_tables(describe(model.definition)))
    click.echo(
        f"\nWrote {output}. It takes arrays in Juice's layout, scaled as they were for Juice.", err=True
    )


def _check_new_model(output: Path, source: Path, overwrite: bool) -> None:
    check_output(output, [source], overwrite=overwrite)
    # Models in other formats cannot be told from other files, so no file is replaced unasked.
    if output.is_file() and not overwrite:
        raise trainer.InputError(f"{output}: exists. Choose another -o, or pass --overwrite.")
