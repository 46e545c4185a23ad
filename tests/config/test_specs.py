import typing

import pytest

from tests.samples import ROOT
from tests.typed import has_type
from trainer.config import generator, make_spec, specs
from trainer.config.loader import load_config
from trainer.config.schema import find_struct
from trainer.layers.catalogue import CHECKS, JOINS, LAYERS


def test_the_classes_are_current():
    assert generator.OUTPUT.read_text() == generator.source(), "Run `python -m trainer.config.generator`."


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
