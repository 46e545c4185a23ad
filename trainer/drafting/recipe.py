"""The way of training that every draft shares: AdamW on a cosine schedule, with averaged weights."""

import math

from trainer.drafting.draft import Draft

# The fraction of a run over which weights are averaged.
_AVERAGED_FRACTION = 0.125


def epochs_for(rows: int, batch_size: int, steps: int, fewest: int, most: int) -> int:
    """As many epochs as make up `steps`, within limits."""
    return min(max(round(steps / math.ceil(rows / batch_size)), fewest), most)


def table_weight_decay(rows: int) -> float:
    return min(2000 / rows, 8)


def set_training(
    draft: Draft, learning_rate: float, weight_decay: float, epochs: int, batch_size: int
) -> None:
    adamw = {"learning_rate": learning_rate, "weight_decay": rounded(weight_decay), "spare_biases": True}
    draft.sections["optimizer"] = {"adamw": adamw, "schedule": "cosine"}
    average_epochs = rounded(epochs * _AVERAGED_FRACTION)
    draft.sections["training"] = {
        "epochs": epochs,
        "batch_size": batch_size,
        "average_epochs": average_epochs,
    }
    draft.comments["optimizer"] = "More weight_decay gives a smoother model, and less a closer fit."
    draft.comments["training"] = "The weights are averaged over recent epochs, and the best average is kept."


def warm_up(draft: Draft, epochs: int) -> None:
    """A wide layer after convolutions overshoots in its first steps at the full rate."""
    draft.sections["optimizer"]["schedule"] = {"cosine": {}, "warmup_epochs": epochs / 20}


def rounded(value: float) -> float:
    short = float(f"{value:.2g}")
    return int(short) if short.is_integer() else short
