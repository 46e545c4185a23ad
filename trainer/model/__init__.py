"""The model file, and predicting from it."""

from trainer.model.contents import describe, describe_file
from trainer.model.model import Model, load
from trainer.model.predictions import Predictions

__all__ = ["Model", "Predictions", "describe", "describe_file", "load"]
