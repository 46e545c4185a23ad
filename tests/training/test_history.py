import pytest

from trainer.config import make_spec
from trainer.training.history import History


@pytest.mark.parametrize(
    ("options", "losses", "accuracies", "best", "complete"),
    [
        ({"patience": 2}, [3, 1, 2, 2], [0, 0, 0, 1], 2, True),
        ({"patience": 2}, [3, 1, 2, 0.9], [0, 0, 0, 0], 4, False),
        ({"patience": 2, "min_delta": 0.5}, [3, 1, 2, 0.9], [0, 0, 0, 0], 4, True),
        ({"patience": 2, "metric": "accuracy"}, [1, 2, 3, 4], [0.1, 0.2, 0.3, 0.2], 3, False),
        ({"patience": 2, "metric": "accuracy"}, [3, 2, 1, 2], [0.1, 0.5, 0.5, 0.5], 3, True),
        ({"patience": 2, "metric": "accuracy"}, [4, 3, 2, 1], [None] * 4, 4, False),
    ],
)
def test_best_epoch_and_patience_survive_a_resume(options, losses, accuracies, best, complete):
    spec = make_spec("config.EarlyStoppingConfig", options)
    history = History(spec)
    for loss, accuracy in zip(losses, accuracies, strict=True):
        history.add({"validation_loss": loss, "accuracy": accuracy})
    for each in (history, History(spec, history.text)):
        assert (each.best_epoch, each.is_complete(epochs=10)) == (best, complete)
