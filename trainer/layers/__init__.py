"""Specs to graphs: networks of layers, and their losses."""

from trainer.layers.losses import RowLosses, probabilities, row_losses
from trainer.layers.network import Forward, LayerSummary, Network
from trainer.layers.scope import Weight
from trainer.layers.task import (
    complete_loss,
    default_loss,
    ends_in_activation,
    input_embedding,
    loss_faults,
    passes_input,
    target_need,
)

__all__ = [
    "Forward",
    "LayerSummary",
    "Network",
    "RowLosses",
    "Weight",
    "complete_loss",
    "default_loss",
    "ends_in_activation",
    "input_embedding",
    "loss_faults",
    "passes_input",
    "probabilities",
    "row_losses",
    "target_need",
]
