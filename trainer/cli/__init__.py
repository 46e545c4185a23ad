"""The commands. Each imports the library only when it runs, so that `--help` is quick."""

import click

import trainer
from trainer.cli.analysis import compare, explain
from trainer.cli.configs import init, schema, train, validate
from trainer.cli.devices import devices
from trainer.cli.generation import generate
from trainer.cli.interop import export, import_juice
from trainer.cli.listing import ir
from trainer.cli.models import evaluate, forecast, inspect, predict
from trainer.cli.options import CONTEXT
from trainer.cli.serving import serve
from trainer.cli.tuning import tune


@click.group(
    commands=[
        init,
        train,
        tune,
        validate,
        evaluate,
        predict,
        forecast,
        serve,
        explain,
        compare,
        generate,
        inspect,
        devices,
        export,
        import_juice,
        schema,
        ir,
    ],
    context_settings=CONTEXT,
)
@click.version_option(trainer.__version__, prog_name="trainer")
def main() -> None:
    """Train a neural network from one YAML file."""
