"""The command that prints what a config compiles to."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

import trainer
from trainer.cli.options import PATH, Command, code_option, set_option

if TYPE_CHECKING:
    from trainer.training.listing import IrStage


@click.command(cls=Command)
@click.argument("config", type=PATH)
@click.option(
    "--stage",
    type=click.Choice(["graph", "kernels", "llvm", "wgsl", "cuda"], case_sensitive=False),
    default="graph",
    show_default=True,
    help="How far to compile.",
)
@click.option("--predict", is_flag=True, help="Print the program that predicts, not the training step.")
@set_option
@code_option
def ir(config: Path, stage: "IrStage", predict: bool, overrides: tuple[str, ...]) -> None:
    """Print a config's graph, kernels or generated code."""
    click.echo(trainer.ir(config, stage, predict=predict, overrides=overrides), nl=False)
