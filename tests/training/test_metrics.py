import json

import numpy as np
import pytest
from sklearn import metrics as oracle

from trainer.data.preprocessing import Target
from trainer.training.metrics import baseline, metric_names, score, trivial_prediction

ROWS = 200


def classes(count, shape=()):
    return Target("classes", ("label",), shape, "int32", tuple(map(str, range(count))))


@pytest.fixture(params=["unweighted", "weighted"])
def weights(request):
    return np.random.default_rng(1).random(ROWS) if request.param == "weighted" else None


def retrieval(truth, chosen, average, weights):
    values = oracle.precision_recall_fscore_support(truth, chosen, average=average, sample_weight=weights)
    return dict(zip(("precision", "recall", "f1"), values, strict=False))


@pytest.mark.parametrize("count", [2, 5])
def test_classification_matches_scikit_learn(count, weights):
    random = np.random.default_rng(0)
    truth = random.integers(count, size=ROWS)
    # Few distinct values, so that ranks tie.
    votes = random.integers(1, 5, (ROWS, count)) + np.eye(count)[truth]
    probabilities = votes / votes.sum(1, keepdims=True)
    chosen, ranked = probabilities.argmax(1), probabilities[:, 1] if count == 2 else probabilities
    scores = score(classes(count), probabilities, truth, weights)
    assert (
        json.loads(json.dumps(scores)).pop("confusion_matrix")
        == oracle.confusion_matrix(truth, chosen).tolist()
    )
    assert {name: scores[name] for name in metric_names("classes")} == pytest.approx(
        {
            "accuracy": oracle.accuracy_score(truth, chosen, sample_weight=weights),
            "roc_auc": oracle.roc_auc_score(truth, ranked, multi_class="ovr", sample_weight=weights),
            **retrieval(truth, chosen, "binary" if count == 2 else "macro", weights),
        }
    )


def test_yes_no_matches_scikit_learn(weights):
    random = np.random.default_rng(0)
    probabilities = random.random((ROWS, 3))
    truth = (random.random((ROWS, 3)) < probabilities).astype(np.float32)
    assert score(Target("yes_no", ("a", "b", "c"), (3,)), probabilities, truth, weights) == pytest.approx(
        {
            "accuracy": 1 - oracle.hamming_loss(truth, probabilities > 0.5, sample_weight=weights),
            "roc_auc": oracle.roc_auc_score(truth, probabilities, sample_weight=weights),
            **retrieval(truth, probabilities > 0.5, "macro", weights),
        }
    )


def test_regression_matches_scikit_learn(weights):
    random = np.random.default_rng(0)
    truth = random.normal([1e9, 0], [1, 30], (ROWS, 2))
    predictions = truth + random.normal(size=(ROWS, 2))
    assert score(Target("values", ("a", "b"), (2,)), predictions, truth, weights) == pytest.approx(
        {
            "rmse": oracle.mean_squared_error(truth, predictions, sample_weight=weights) ** 0.5,
            "mae": oracle.mean_absolute_error(truth, predictions, sample_weight=weights),
            "r2": oracle.r2_score(truth, predictions, sample_weight=weights),
        }
    )


def test_each_step_of_a_sequence_counts():
    truth, chosen = np.array([[0, 1, 2], [2, 2, 2]]), np.array([[0, 1, 2], [2, 0, 0]])
    assert score(classes(3, (3,)), np.eye(3)[chosen], truth)["accuracy"] == pytest.approx(4 / 6)


def test_soft_labels_are_scored_by_their_likeliest_class():
    truth, probabilities = np.array([[0.7, 0.3], [0.4, 0.6]]), np.array([[0.9, 0.1], [0.9, 0.1]])
    assert score(Target("soft_labels", ("label",), (2,)), probabilities, truth)["accuracy"] == 0.5


def test_undefined_scores_are_absent_and_not_zero():
    assert score(classes(2), np.array([[0.2, 0.8]]), np.array([1]))["roc_auc"] is None
    assert score(Target("values", ("y",), (1,)), np.zeros((7, 1)), np.full((7, 1), 0.1))["r2"] is None


def test_the_baseline_guesses_from_the_training_rows():
    trivial = trivial_prediction(classes(3), np.array([2, 2, 0]))
    scores = baseline(classes(3), trivial, np.array([0, 0, 1, 2]))
    assert (scores["accuracy"], scores["roc_auc"]) == (0.25, 0.5)
    target = Target("values", ("y",), (1,))
    trivial = trivial_prediction(target, np.array([[1.0], [3.0]]))
    assert baseline(target, trivial, np.array([[2.0], [6.0]])) == pytest.approx(
        {"rmse": 8**0.5, "mae": 2, "r2": -1}
    )
