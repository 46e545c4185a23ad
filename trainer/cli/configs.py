"""The commands that take or describe a config."""

import io
import sys
from pathlib import Path

import click

import trainer
from trainer.cli.options import (
    CONTEXT,
    PATH,
    Command,
    backend_option,
    check_output,
    code_option,
    device_option,
    overwrite_option,
    set_option,
    threads_option,
)
from trainer.system.processes import shell_word


@click.command(cls=Command)
@click.argument("data", type=PATH)
@click.option("--target", multiple=True, metavar="COLUMN", help="The column to predict.")
@click.option("--ignore", multiple=True, metavar="COLUMN", help="A column to leave out.")
@click.option("--time", multiple=True, metavar="COLUMN", help="The column that makes the table a series.")
@click.option("--horizon", type=int, metavar="N", help="How many rows of a series to forecast. Default: 1.")
@click.option("--group", multiple=True, metavar="COLUMN", help="A column that tells several series apart.")
@click.option("--future", multiple=True, metavar="COLUMN", help="A column of a series that is known ahead.")
@click.option("--season", type=int, metavar="N", help="After how many rows a series repeats. Default: found.")
@click.option("--language-model", is_flag=True, help="Predict the next character of a text file.")
@click.option(
    "--budget", type=float, default=300, metavar="SECONDS", help="How long training may take. Default: 300."
)
@click.option("--from-scratch", is_flag=True, help="Use no pretrained model.")
@set_option
@click.option("-o", "--output", type=PATH, metavar="CONFIG", help="Default: standard output.")
@overwrite_option
def init(
    data: Path,
    target: tuple[str, ...],
    ignore: tuple[str, ...],
    time: tuple[str, ...],
    horizon: int | None,
    group: tuple[str, ...],
    future: tuple[str, ...],
    season: int | None,
    language_model: bool,
    budget: float,
    from_scratch: bool,
    overrides: tuple[str, ...],
    output: Path | None,
    overwrite: bool,
) -> None:
    """Draft a config for a table, a series, a text or a folder of images."""
    from trainer.cli.progress import console_observer

    check_output(output, [data], overwrite=overwrite)
    with console_observer() as observer:
        text = trainer.init(
            data,
            target=target,
            ignore=ignore,
            time=time,
            horizon=horizon,
            group=group,
            future=future,
            season=season,
            language_model=language_model,
            budget=budget,
            from_scratch=from_scratch,
            overrides=overrides,
            output=output,
            overwrite=overwrite,
            observer=observer,
        )
    if output:
        click.echo(f"Wrote {output}. Next: train {shell_word(output)}", err=True)
    else:
        click.echo(text, nl=False)


@click.command(cls=Command, context_settings=CONTEXT)
@click.argument("config", type=PATH)
@click.option(
    "--out", type=PATH, metavar="DIR", help="The run folder. Default: runs/<config name>, numbered."
)
@backend_option
@threads_option
@device_option
@set_option
@code_option
@click.option("--resume", is_flag=True, help="Continue from the folder's checkpoint.")
@click.option("--overwrite", is_flag=True, help="Replace the run that the folder holds.")
@click.option("--profile", is_flag=True, help="Also print the time of each layer and kernel, and its floor.")
@click.option("--profile-all", is_flag=True, help="As --profile, with every kernel in the network's order.")
def train(
    config: Path,
    out: Path | None,
    backend: str | None,
    threads: int | None,
    device: int | None,
    overrides: tuple[str, ...],
    resume: bool,
    overwrite: bool,
    profile: bool,
    profile_all: bool,
) -> None:
    """Train a model, then score its best weights."""
    from trainer.cli.progress import console_observer
    from trainer.cli.tables import profile_tables, scores_table
    from trainer.parallel import join

    if not join().leads:
        # Every rank has the same results and errors, and the leader prints them.
        sys.stdout = sys.stderr = io.StringIO()
    with console_observer() as observer:
        run = trainer.train(
            config,
            out=out,
            overrides=overrides,
            backend=backend,
            threads=threads,
            device=device,
            resume=resume,
            overwrite=overwrite,
            profile=profile or profile_all,
            observer=observer,
        )
    if run.profile:
        click.echo(profile_tables(run.profile, profile_all) + "\n")
    splits = dict(run.metrics)
    on_file = splits.pop("test_file", None)
    click.echo(scores_table(splits, run.classes, run.heads))
    if on_file:
        click.echo("\n" + scores_table({"test file": on_file}, run.classes, run.heads))
    saved = "The blend is" if "fold" in run.history[0] else f"The weights of epoch {run.best_epoch} are"
    if "backtest" in (run.metrics["test"] or ()):
        saved = "The model was then trained again on all the history, and is"
    click.echo(f"\n{saved} in {run.model_path}")
    click.echo(f"The report is {run.folder / 'report.html'}")


@click.command(cls=Command)
@click.argument("configs", metavar="CONFIG...", nargs=-1, required=True, type=PATH)
@set_option
@code_option
@click.option("--no-data", is_flag=True, help="Open no data file, and check all that can be without one.")
def validate(configs: tuple[Path, ...], overrides: tuple[str, ...], no_data: bool) -> None:
    """Check configs and their data without training."""
    from trainer.cli.progress import console_observer
    from trainer.cli.tables import contents_tables

    status = 0
    for config in configs:
        try:
            with console_observer(summarize=False) as observer:
                contents = trainer.validate(config, overrides=overrides, data=not no_data, observer=observer)
        except trainer.InputError as error:
            click.echo(error, err=True)
            status = error.exit_status
            continue
        click.echo(contents_tables(contents) + "\n")
        click.echo(f"{config} is valid{', as far as can be told without its data' if no_data else ''}.")
    raise SystemExit(status)


@click.command(cls=Command)
@click.option(
    "--format", "form", type=click.Choice(["json", "capnp", "markdown"]), default="json", show_default=True
)
def schema(form: str) -> None:
    """Print the config schema."""
    from trainer.config.reference import capnp_source, json_schema, markdown

    click.echo({"json": json_schema, "capnp": capnp_source, "markdown": markdown}[form](), nl=False)
