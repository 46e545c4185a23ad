import typing
from collections.abc import Mapping

import pytest

from tests.samples import ROOT
from trainer.config import Spec, generator, make_spec, specs
from trainer.config.loader import load_config
from trainer.config.schema import find_struct
from trainer.layers.catalogue import CHECKS, JOINS, LAYERS


def test_the_classes_are_current():
    assert generator.OUTPUT.read_text() == generator.source(), "Run `python -m trainer.config.generator`."


def has_type(value, annotation):
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return value in arguments
    if origin is tuple:
        return isinstance(value, tuple) and all(has_type(item, arguments[0]) for item in value)
    if origin is Mapping:
        return isinstance(value, Mapping) and all(has_type(item, arguments[1]) for item in value.values())
    if origin is not None:
        return any(has_type(value, member) for member in arguments)
    if isinstance(value, Spec) and type(value) is annotation:
        fields = typing.get_type_hints(annotation)
        return all(has_type(getattr(value, name), fields[name]) for name in value._values)
    return type(value) is annotation


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_value_of_a_config_has_its_declared_type(path):
    assert has_type(load_config(path), specs.Config)


def test_a_member_of_a_union_has_its_own_class_and_a_copy_keeps_it():
    layer = make_spec("layers.Layer", {"max_pool": 2})
    assert type(layer) is type(layer.replace(name="pool")) is specs.MaxPoolLayer
    assert type(layer.options) is specs.MaxPoolConfig
    assert isinstance(layer, specs.Layer) and not isinstance(layer, specs.Loss)
    assert not has_type(layer.replace(frozen="yes"), specs.Layer)


def test_each_layers_function_is_declared_for_its_own_options():
    """The catalogue's tables hold functions of many types, so mypy cannot see this."""
    kinds = find_struct("layers.Layer").kinds
    for kind, function in [*LAYERS.items(), *JOINS.items(), *CHECKS.items()]:
        declared = typing.get_type_hints(function)["config"]
        assert getattr(specs, kinds[kind].type.name) in (typing.get_args(declared) or [declared]), kind
