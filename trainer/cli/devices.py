"""The command that lists backends and their devices."""

import functools

import click

from trainer.cli.options import Command
from trainer.errors import InputError, TrainerError


@click.command(cls=Command)
@click.option("--check", is_flag=True, help="Train and compute on each, and compare with the reference.")
def devices(check: bool) -> None:
    """List the backends and their devices."""
    from trainer.backends import gpu, open_backend

    choices = [("--backend native", open_backend().description, functools.partial(open_backend, "native"))]
    searches = {"cuda": gpu.find_cuda(), "wgpu": gpu.find_wgpu()}
    for runtime, search in searches.items():
        for number, offer in enumerate(search.offers):
            opener = functools.partial(open_backend, runtime, device=number)
            choices.append((f"--backend {runtime} --device {number}", offer.name, opener))

    failures = 0
    for options, name, opener in choices:
        click.echo(f"{options:<28}{name}")
        if check:
            from trainer.backends.check import TOLERANCE, differences_from_reference

            try:
                differences = differences_from_reference(opener())
                failed = "".join(f"; wrong: {name}" for name, each in differences.items() if each > TOLERANCE)
                passed = not failed
                detail = f"differs from the reference by {max(differences.values()):.0e}{failed}"
            except TrainerError as error:
                passed, detail = False, str(error)
            click.echo(f"{'':<28}{'ok' if passed else 'FAILED'}: {detail}")
            failures += not passed
    try:
        best = gpu.choose("gpu")
        click.echo(f"{'--backend gpu':<28}{best.name}")
        if best.advice:
            click.echo(best.advice, err=True)
    except InputError:
        click.echo(f"{'--backend gpu':<28}none found")
        for search in searches.values():
            click.echo(search.advice, err=True)
    if failures:
        raise TrainerError("Do not train on a device that failed the check. A newer driver may fix it.")
