"""What the commands share: options, exit statuses, and the guard on output files."""

import atexit
import errno
import gc
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

import trainer
from trainer.errors import InputError, Interrupted, TrainerError
from trainer.system.processes import closed_output_signal, use_utf8_output

if TYPE_CHECKING:
    from trainer.model import Model

Precision = Literal["float32", "bfloat16"]
CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
PATH = click.Path(path_type=Path, readable=False)
_OBJECTS_BETWEEN_COLLECTIONS = 500_000
_SWITCH_SECONDS = 0.0003

backend_option = click.option(
    "--backend",
    type=click.Choice(["native", "gpu", "cuda", "wgpu", "reference"], case_sensitive=False),
    help="Where to compute.",
)
threads_option = click.option(
    "--threads", type=click.IntRange(1, 1024), metavar="N", help="CPU threads. Default: every core allowed."
)
device_option = click.option(
    "--device", type=click.IntRange(0), metavar="N", help="Which GPU, as `trainer devices` numbers them."
)
precision_option = click.option(
    "--precision",
    type=click.Choice(["float32", "bfloat16"], case_sensitive=False),
    default="float32",
    help="Default: float32. bfloat16 is less exact, and quicker for large networks on some devices.",
)
set_option = click.option(
    "--set", "overrides", multiple=True, metavar="a.b=VALUE", help="Change one value of the config."
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Let -o replace a config or model.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _run_code(context: click.Context, parameter: click.Parameter, files: Sequence[Path]) -> None:
    for file in files:
        import runpy

        from trainer.layers.custom.functions import failure

        # As for a script, the modules beside it can be imported.
        sys.path.append(str(file.absolute().parent))
        try:
            runpy.run_path(str(file), run_name=file.stem)
        except Exception as error:
            raise click.BadParameter(f"{file} fails{failure(error, str(file))}") from error


code_option = click.option(
    "--code",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    callback=_run_code,
    expose_value=False,
    metavar="FILE",
    help="Run this Python file first, for the custom layers and losses that it declares.",
)


class Command(click.Command):
    """A command that ends with a message and an exit status where the library raises."""

    def invoke(self, context: click.Context) -> Any:
        # Loading the library makes many objects that last as long as the process. Searching them for garbage
        # while they are made, and again at exit, would take a seventh of a short command's time.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
        # A thread that returns from native code waits this long for one that compiles, and does so often.
        sys.setswitchinterval(_SWITCH_SECONDS)
        use_utf8_output()
        try:
            return super().invoke(context)
        except (TrainerError, Interrupted) as error:
            message, status = str(error), error.exit_status
        except KeyboardInterrupt:
            message, status = "Stopped.", 130
        except MemoryError:
            message, status = "Ran out of memory. Try a smaller network or batch.", 1
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            message, status = str(error), 1
        try:
            click.echo(message, err=True)
        except OSError as error:
            abandon_messages(error)
        context.exit(status)


def abandon_messages(error: OSError) -> int:
    """Drop all further messages if their pipe or terminal has closed, and return the signal for that."""
    number = closed_output_signal(error)
    if number is None:
        raise error
    # Python flushes the stream as it exits, and a failure then would change the exit status.
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stderr.fileno())
    return number


def check_output(output: Path | None, inputs: Iterable[Path | None], *, overwrite: bool = False) -> None:
    """Refuse an `-o` that names an input, or a model or config without `overwrite`."""
    from trainer.files import refuse_input_as_output
    from trainer.model.file import is_model_file

    if output is None:
        return
    if output.is_dir():
        raise InputError(f"{output}: is a folder. -o takes the name of a file.")
    if not output.parent.is_dir():
        raise InputError(f"{output}: the folder {output.parent} does not exist.")
    if not output.is_file():
        return
    refuse_input_as_output(output, inputs)
    if not overwrite and (output.suffix.lower() in (".yaml", ".yml") or is_model_file(output)):
        raise InputError(f"{output}: is an existing config or model. Choose another -o, or pass --overwrite.")


def load_model(
    path: Path, backend: str | None, threads: int | None, device: int | None, precision: Precision = "float32"
) -> "Model":
    return trainer.load(
        path, backend=backend or "native", threads=threads, device=device, precision=precision
    )
