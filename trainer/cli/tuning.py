"""The command that searches a config's options."""

from pathlib import Path

import click

import trainer
from trainer.cli.options import PATH, Command, code_option, device_option, set_option, threads_option
from trainer.system.processes import shell_word


@click.command(cls=Command)
@click.argument("config", type=PATH)
@click.option("-o", "--output", type=PATH, metavar="CONFIG", required=True, help="Where to write the best.")
@click.option(
    "--budget", type=float, default=600, metavar="SECONDS", help="How long to search. Default: 600."
)
@click.option("--trials", default=100, metavar="N", show_default=True, help="The most configs to try.")
@click.option(
    "--search",
    multiple=True,
    metavar="a.b=VALUES",
    help="Search this option: [8, 16] or {min: 0.001, max: 0.1, log: true}. Default: the config's `tune`.",
)
@click.option("--metric", default="loss", metavar="NAME", show_default=True, help="What must improve.")
@click.option(
    "--folds", type=int, metavar="N", help="Default: the config's, or 5. 0 scores on the validation rows."
)
@set_option
@code_option
@threads_option
@device_option
@click.option("--resume", is_flag=True, help="Continue the search that was writing to -o.")
@click.option("--overwrite", is_flag=True, help="Replace that search, and the file at -o.")
def tune(
    config: Path,
    output: Path,
    budget: float,
    trials: int,
    search: tuple[str, ...],
    metric: str,
    folds: int | None,
    overrides: tuple[str, ...],
    threads: int | None,
    device: int | None,
    resume: bool,
    overwrite: bool,
) -> None:
    """Search a config's options, and write the best config."""
    from trainer.cli.progress import console_observer

    with console_observer() as observer:
        tuning = trainer.tune(
            config,
            output=output,
            search=search,
            budget=budget,
            trials=trials,
            metric=metric,
            folds=folds,
            overrides=overrides,
            threads=threads,
            device=device,
            resume=resume,
            overwrite=overwrite,
            observer=observer,
        )
    click.echo(tuning.summary)
    if tuning.best:
        click.echo(
            "The best of many scores is partly luck. Training gives an honest one, on the test rows.",
            err=True,
        )
    click.echo(f"Wrote {output}. Next: train {shell_word(output)}", err=True)
