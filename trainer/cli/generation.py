"""The command that writes text with a language model."""

import io
import sys
from pathlib import Path

import click

import trainer
from trainer.cli.options import (
    PATH,
    Command,
    backend_option,
    device_option,
    load_model,
    threads_option,
)
from trainer.formatting import without_controls


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.option("--prompt", default="", metavar="TEXT", help="The text to continue.")
@click.option("--length", default=500, metavar="N", show_default=True, help="How many characters to add.")
@click.option(
    "--temperature", default=1.0, metavar="T", show_default=True, help="Lower is tamer, and 0 is greedy."
)
@click.option("--beams", type=int, metavar="K", help="Search with K beams, instead of sampling.")
@click.option("--seed", type=int, metavar="N", help="Makes a sample repeat. Default: a new one each time.")
@backend_option
@threads_option
@device_option
def generate(
    model: Path,
    prompt: str,
    length: int,
    temperature: float,
    beams: int | None,
    seed: int | None,
    backend: str | None,
    threads: int | None,
    device: int | None,
) -> None:
    """Write text with a language model."""
    loaded = load_model(model, backend, threads, device)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    def show(text: str) -> None:
        # Also in a pipe, which may end at a terminal.
        print(without_controls(text), end="", flush=True)

    trainer.generate(
        loaded, prompt, length=length, temperature=temperature, beams=beams, seed=seed, on_text=show
    )
    show("\n")
