"""Pretrained models, from the Hugging Face hub or a folder, as layer specs and weights like any other."""

from trainer.pretrained.resolution import resolve
from trainer.pretrained.weights import pretrained_weights

__all__ = ["pretrained_weights", "resolve"]
