"""Specs to graphs: networks of layers, and their losses."""

from trainer.layers.custom.loss import acts_as
from trainer.layers.ends import (
    ending,
    ending_faults,
    ends_in_activation,
    input_embedding,
    keeps_steps,
    passes_input,
)
from trainer.layers.losses import RowLosses, probabilities, row_losses
from trainer.layers.masks import Masked
from trainer.layers.network import Forward, Network
from trainer.layers.scope import Weight
from trainer.layers.summary import LayerSummary

__all__ = [
    "Forward",
    "LayerSummary",
    "Masked",
    "Network",
    "RowLosses",
    "Weight",
    "acts_as",
    "ending",
    "ending_faults",
    "ends_in_activation",
    "input_embedding",
    "keeps_steps",
    "passes_input",
    "probabilities",
    "row_losses",
]
