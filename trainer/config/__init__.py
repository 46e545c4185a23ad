"""YAML to Cap'n Proto messages and back, by walking the schema. Nothing here knows any one layer."""

from trainer.config.message import make_spec
from trainer.config.spec import Spec

__all__ = ["Spec", "make_spec"]
