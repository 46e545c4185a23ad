"""The scores of a model on some rows, as `evaluate` returns them and metrics.json holds them."""

from typing import TypedDict


class Scores(TypedDict, total=False):
    """A plain dict. It has the keys of its task, and a score that the rows leave undefined is None."""

    rows: int
    loss: float | None
    baseline: "Scores"
    """The task's metrics for the trivial prediction."""
    heads: dict[str, "Scores | None"]
    """The scores of each head, on the rows that have its target. None if there are no such rows."""
    folds: "list[Scores]"
    """Of out-of-fold scores, those on each fold."""
    spread: "Scores"
    """The standard deviation of each of them between the folds."""
    members: "dict[str, Scores | None]"
    """Of an ensemble's validation scores, each recipe's on its own. None for one that diverged."""
    weight: float
    """A recipe's in the blend: the mean, if heads have their own."""
    best_epochs: list[int]
    """A recipe's on each fold."""

    accuracy: float
    accuracy_interval: list[float]
    positive: str
    """Of two classes, the one that the scores are about."""
    thresholds: dict[str, float]
    """If the model has any: the probability above which each class or label is predicted."""
    precision: float
    recall: float
    f1: float
    roc_auc: float | None
    average_precision: float | None
    confusion_matrix: list[list[int]]

    rmse: float | None
    rmse_interval: list[float] | None
    mae: float | None
    r2: float | None
    deviance: float | None
    pinball: float | None
    coverage: float | None
    band: list[float]
    """The lowest and the highest level, between whose quantiles `coverage` counts the values."""

    mase: float | None
    """A forecast's mean absolute error over its series' mean seasonal difference. Series weigh alike."""
    wql: float | None
    """Twice the pinball loss, over the mean size of the values."""
    season: int
    by_series: "dict[str, Scores]"
    by_step: "list[Scores]"
    backtest: int
    """The most horizons that a series was scored on, if the rows are a backtest's."""
    blend: "dict[str, Scores]"
    """The `weight` of the network and of each rule, which a backtest chose, and their own scores on it."""
    width: float
    """The factor on the blend's band."""

    iou: float | None
    dice: float | None
    psnr: float | None

    characters: int
    bits_per_character: float | None


def history_key(metric: str, head: str | None) -> str:
    """What history.jsonl calls a metric, which may be a head's."""
    return metric if head is None else f"{head}.{metric}"
