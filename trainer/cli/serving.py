"""The command that serves a model over HTTP."""

from pathlib import Path

import click

import trainer
from trainer.cli.options import (
    PATH,
    Command,
    Precision,
    backend_option,
    device_option,
    load_model,
    precision_option,
    threads_option,
)


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="ADDRESS",
    help="Default: 127.0.0.1, which only this machine can reach. 0.0.0.0 lets anyone on the network in.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    metavar="N",
    help="Default: 8000. 0 takes a free one.",
)
@backend_option
@threads_option
@device_option
@precision_option
def serve(
    model: Path,
    host: str,
    port: int,
    backend: str | None,
    threads: int | None,
    device: int | None,
    precision: Precision,
) -> None:
    """Answer HTTP requests for predictions."""
    from trainer.cli.progress import console_observer

    loaded = load_model(model, backend, threads, device, precision)
    with console_observer(False) as observer:
        trainer.serve(loaded, host=host, port=port, observer=observer)
