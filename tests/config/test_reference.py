import json
import re

import pytest
import yaml

from tests.samples import ROOT
from trainer.config.loader import CONFIG, load_config
from trainer.config.reference import json_schema, markdown, structs_under
from trainer.config.schema import find_struct
from trainer.config.walker import Walker, default_node
from trainer.errors import Place

EXAMPLES = sorted((ROOT / "configs").glob("*.yaml"))
FIELDS = {
    f"{struct.name}.{field.name}": field
    for struct in structs_under(find_struct(CONFIG)).values()
    for field in (struct.fields | struct.kinds).values()
}


class EditorLoader(yaml.SafeLoader):
    """Reads 1e-3 as a number, as the YAML 1.2 of editors does."""


EditorLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"\d+e-?\d+$"), list("0123456789"))


@pytest.fixture(scope="module")
def validator():
    jsonschema = pytest.importorskip("jsonschema")
    schema = json.loads(json_schema())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_reference_page_is_current():
    assert (ROOT / "docs/config.md").read_text() == markdown(), "Run `make docs`."


def test_every_option_is_described():
    assert [name for name, field in FIELDS.items() if not field.doc] == []


def test_every_default_is_valid():
    for name, field in FIELDS.items():
        if field.default is not None:
            walker = Walker(Place(name))
            walker.value(field.type, field, default_node(field.default), ())
            assert walker.faults == [], name


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_json_schema_accepts_the_examples_as_written_and_filled_in(validator, path):
    validator.validate(yaml.load(path.read_text(), EditorLoader))
    validator.validate(load_config(path).plain())


@pytest.mark.parametrize("layer", ["rleu", {"linear": {"outputsize": 3}}, {"dropout": {"probability": 1}}])
def test_json_schema_refuses_mistakes(validator, layer):
    data = {"table": {"path": "a.csv", "target": "y"}}
    assert validator.is_valid({"data": data, "layers": ["relu"]})
    assert not validator.is_valid({"data": data, "layers": [layer]})
