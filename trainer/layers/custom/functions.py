"""The functions that users have declared, and tracing one. A config only ever names a function: it is the
user who runs the code that declares it."""

import contextlib
import inspect
import pickle
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args, overload

from trainer import graph
from trainer.config import make_spec, specs
from trainer.errors import InputError, suggestion
from trainer.graph import BATCH, Tensor
from trainer.layers.custom import tracing
from trainer.layers.custom.operations import Call, Sources, TraceError, check_work

Kind = Literal["layer", "loss"]
Like = Literal["mean_squared_error", "cross_entropy", "binary_cross_entropy"]
F = TypeVar("F", bound=Callable[..., Any])

_WORDS = {"true": True, "false": False}


@dataclass(frozen=True)
class Declared:
    function: Callable[..., Any]
    scales_target: bool
    like: Like = "mean_squared_error"


_DECLARED: dict[Kind, dict[str, Declared]] = {"layer": {}, "loss": {}}
# Those of the process that sent this one its work. Each is unpickled only once a config names it.
_RECEIVED: dict[tuple[Kind, str], bytes] = {}


@overload
def layer(function: F, /) -> F: ...
@overload
def layer(*, bounded: bool = False) -> Callable[[F], F]: ...
def layer(function: Any = None, /, *, bounded: bool = False) -> Any:
    """Let configs use a function of tensors as the layer `custom: <its name>`.

    `bounded` says that its output has a limited range, so that as the last layer its target is not scaled.
    """
    return _declare("layer", function, not bounded)


@overload
def loss(function: F, /) -> F: ...
@overload
def loss(*, like: Like = "mean_squared_error", scale_target: bool = True) -> Callable[[F], F]: ...
def loss(function: Any = None, /, *, like: Like = "mean_squared_error", scale_target: bool = True) -> Any:
    """Let configs use a function of the output and the target as the loss `custom: <its name>`.

    The network predicts what it would with the loss `like`. Without `scale_target`, values keep their units.
    """
    if like not in get_args(Like):
        raise InputError(f"A loss can be like {', '.join(get_args(Like))}, and not {like!r}.")
    return _declare("loss", function, scale_target, like)


def _declare(kind: Kind, function: Any, *settings: Any) -> Any:
    def declare(function: F) -> F:
        if not inspect.isfunction(function):
            raise InputError(f"@trainer.{kind} goes before a function, and not {function!r}.")
        # A later one of the same name takes its place, as when a notebook's cell is run again.
        _DECLARED[kind][function.__name__] = Declared(function, *settings)
        return function

    return declare if function is None else declare(function)


def pickled_functions() -> dict[tuple[Kind, str], bytes]:
    """For `receive` in another process. One that cannot be pickled is unknown there."""
    import cloudpickle

    pickles = {}
    for kind, known in _DECLARED.items():
        for name, each in known.items():
            with contextlib.suppress(pickle.PicklingError, TypeError):
                pickles[kind, name] = cloudpickle.dumps(each)
    return pickles


def receive(pickles: Mapping[tuple[Kind, str], bytes]) -> None:
    """They replace those received earlier."""
    global _RECEIVED
    _RECEIVED = dict(pickles)


def _find(kind: Kind, name: str) -> Declared | None:
    own = _DECLARED[kind].get(name)
    if (kind, name) not in _RECEIVED:
        return own
    import multiprocessing

    # A worker's own come from its imports, and may be older. Elsewhere, it is the pickle that may be.
    if own and multiprocessing.parent_process() is None:
        return own
    received: Declared = pickle.loads(_RECEIVED[kind, name])
    return received


def declared(kind: Kind, config: specs.CustomConfig) -> Declared:
    known, name = _DECLARED[kind], config.function
    if (found := _find(kind, name)) is None:
        raise config.error(
            f"No function '{name}' is declared with @trainer.{kind}.{suggestion(name, known)}"
            " Pass its file as `--code FILE`, if you trust it, or in Python define it first.",
            "function",
        )
    return found


def scales_target(kind: Kind, config: specs.CustomConfig) -> bool:
    """A function that is not declared is reported elsewhere."""
    found = _find(kind, config.function)
    return found is None or found.scales_target


def keywords(kind: Kind, config: specs.CustomConfig) -> dict[str, Any]:
    """The config's options as the function's arguments."""
    parameters = dict(inspect.signature(declared(kind, config).function).parameters)
    parameters.pop("scope", None)
    result: dict[str, Any] = {}
    for name, text in config.options.items():
        if name not in parameters:
            message = f"{config.function} has no option '{name}'.{suggestion(name, parameters)}"
            raise config.error(message, "options", name)
        default = parameters[name].default
        result[name] = value = text if isinstance(default, str) else _parsed(text)
        if isinstance(default, int | float) and (
            isinstance(value, str) or isinstance(value, bool) != isinstance(default, bool)
        ):
            wanted = "true or false" if isinstance(default, bool) else "a number"
            raise config.error(f"{name} must be {wanted}, but is '{text[:60]}'.", "options", name)
    return result


def _parsed(text: str) -> Any:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return _WORDS.get(text.lower(), text)


def stand_ins(kind: Kind, shapes: Sequence[graph.Shape], training: bool) -> Sources:
    """For a graph that is never run, and that leaves no weight behind."""
    inputs = [graph.placeholder("input", shape) for shape in shapes]
    if kind == "loss":
        return Sources(inputs, [None] * len(inputs))
    return Sources(
        inputs,
        [None] * len(inputs),
        lambda name, shape, initializer: graph.weight(name, shape),
        (lambda shape: graph.placeholder("random", shape)) if training else None,
    )


def trace(kind: Kind, config: specs.CustomConfig, inputs: Sequence[Tensor]) -> specs.Trace:
    shapes = [x.shape for x in inputs]
    modes = (False, True) if kind == "layer" else (False,)
    graphs = [_calls(kind, config, shapes, training) for training in modes]
    if graphs != [_calls(kind, config, shapes, training) for training in modes]:
        raise config.error(
            f"{config.function} does something else at each call. For random numbers, use scope.uniform or"
            " scope.normal, and keep no state outside scope.parameter."
        )
    first, last = ({each for each in calls if each.name == "parameter"} for calls in (graphs[0], graphs[-1]))
    if first != last or len({each.text for each in first}) < len(first):
        raise config.error(
            f"{config.function} must give each parameter a name of its own, and ask for the same ones in"
            " training and in prediction."
        )
    plain = [[each._asdict() for each in calls] for calls in graphs]
    traced = make_spec(
        "custom.Trace", {"prediction": plain[0], "training": plain[-1] if plain[-1] != plain[0] else []}
    )
    assert isinstance(traced, specs.Trace)
    return traced


def _calls(
    kind: Kind, config: specs.CustomConfig, shapes: Sequence[graph.Shape], training: bool
) -> list[Call]:
    function, options = declared(kind, config).function, keywords(kind, config)
    recorder = tracing.Recorder(stand_ins(kind, shapes, training))
    if "scope" in inspect.signature(function).parameters:
        options["scope"] = tracing.Scope(recorder, training)
    try:
        inputs = [recorder.record("input", sizes=(index, len(shape))) for index, shape in enumerate(shapes)]
        _check_arity(function, len(inputs))
        result = function(*inputs, **options)
        if not isinstance(result, tracing.Tensor) or result.shape[:1] != (BATCH,):
            raise TraceError(f"it must return one tensor with the batch first, and not {result!r:.80}")
        recorder.record("result", result)
        check_work(recorder.calls, recorder.results)
    except Exception as error:
        raise config.error(
            f"{config.function} fails{failure(error, function.__code__.co_filename)}"
        ) from error
    return recorder.calls


def _check_arity(function: Callable[..., Any], count: int) -> None:
    """An input too many would silently take the place of an option."""
    for parameter in list(inspect.signature(function).parameters.values())[:count]:
        if parameter.name == "scope" or parameter.default is not parameter.empty:
            raise TraceError(f"it is given {count} inputs, but its argument '{parameter.name}' is no input")


def failure(error: BaseException, file: str) -> str:
    """Where in a user's file an error arose, and what it says."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    place = f" at {file}:{lines[-1]}" if lines else ""
    kind = "" if isinstance(error, TraceError | InputError) else f"{type(error).__name__}: "
    return f"{place}: {kind}{str(error).rstrip('.')}."
