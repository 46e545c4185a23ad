import json

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as oracle

from trainer.data.preprocessing import Target
from trainer.tasks import metrics, task_of

ROWS = 200


def classes(count, shape=()):
    return Target("classes", ("label",), shape, "int32", tuple(map(str, range(count))))


def score(target, predictions, truth, positive="", groups=None, horizon=1):
    """In batches, of which the last is short."""
    scorer = task_of(target, horizon).scorer(len(truth), positive)
    for start in range(0, len(truth), 64):
        scorer.add(predictions[start : start + 64], truth[start : start + 64])
    return scorer.scores(groups)


def numbers(scores):
    return {name: value for name, value in scores.items() if isinstance(value, float)}


def retrieval(truth, chosen, average):
    values = oracle.precision_recall_fscore_support(truth, chosen, average=average)
    return dict(zip(("precision", "recall", "f1"), values, strict=False))


@pytest.mark.parametrize("count", [2, 5])
def test_classification_matches_scikit_learn(count):
    random = np.random.default_rng(0)
    truth = random.integers(count, size=ROWS)
    # Few distinct values, so that ranks tie.
    votes = random.integers(1, 5, (ROWS, count)) + np.eye(count)[truth]
    probabilities = votes / votes.sum(1, keepdims=True)
    chosen, ranked = probabilities.argmax(1), probabilities[:, 1] if count == 2 else probabilities
    scores = score(classes(count), probabilities, truth)
    assert (
        json.loads(json.dumps(scores)).pop("confusion_matrix")
        == oracle.confusion_matrix(truth, chosen).tolist()
    )
    assert {name: scores[name] for name in task_of(classes(count)).metric_names} == pytest.approx(
        {
            "accuracy": oracle.accuracy_score(truth, chosen),
            "roc_auc": oracle.roc_auc_score(truth, ranked, multi_class="ovr"),
            "average_precision": oracle.average_precision_score(truth, ranked),
            **retrieval(truth, chosen, "binary" if count == 2 else "macro"),
        }
    )


def test_yes_no_matches_scikit_learn():
    random = np.random.default_rng(0)
    probabilities = random.random((ROWS, 3))
    truth = (random.random((ROWS, 3)) < probabilities).astype(np.float32)
    assert numbers(score(Target("yes_no", ("a", "b", "c"), (3,)), probabilities, truth)) == pytest.approx(
        {
            "accuracy": 1 - oracle.hamming_loss(truth, probabilities > 0.5),
            "roc_auc": oracle.roc_auc_score(truth, probabilities),
            "average_precision": oracle.average_precision_score(truth, probabilities),
            **retrieval(truth, probabilities > 0.5, "macro"),
        }
    )


def test_regression_matches_scikit_learn():
    random = np.random.default_rng(0)
    truth = random.normal([1e9, 0], [1, 30], (ROWS, 2))
    predictions = truth + random.normal(size=(ROWS, 2))
    assert numbers(score(Target("values", ("a", "b"), (2,)), predictions, truth)) == pytest.approx(
        {
            "rmse": oracle.mean_squared_error(truth, predictions) ** 0.5,
            "mae": oracle.mean_absolute_error(truth, predictions),
            "r2": oracle.r2_score(truth, predictions),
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
    trivial = task_of(classes(3)).baseline(np.array([2, 2, 0]))
    scores = score(classes(3), np.tile(trivial, (4, 1)), np.array([0, 0, 1, 2]))
    assert (scores["accuracy"], scores["roc_auc"]) == (0.25, 0.5)
    target = Target("values", ("y",), (1,))
    trivial = task_of(target).baseline(np.array([[1.0], [3.0]]))
    assert numbers(score(target, np.tile(trivial, (2, 1)), np.array([[2.0], [6.0]]))) == pytest.approx(
        {"rmse": 8**0.5, "mae": 2, "r2": -1}
    )


@pytest.mark.parametrize("kind", ["classes", "yes_no"])
def test_scores_can_be_about_the_first_class(kind):
    random = np.random.default_rng(0)
    first = random.random(ROWS)
    is_first = random.random(ROWS) < first**3
    target, probabilities = classes(2), np.stack([first, 1 - first], 1)
    if kind == "yes_no":
        target, probabilities = Target(kind, ("y",), (1,), classes=("0", "1")), probabilities[:, 1:]
    scores = score(target, probabilities, 1 - is_first, positive="0")
    assert scores["positive"] == "0"
    assert numbers(scores) == pytest.approx(
        {
            "accuracy": np.mean(is_first == (first > 0.5)),
            "roc_auc": oracle.roc_auc_score(is_first, first),
            "average_precision": oracle.average_precision_score(is_first, first),
            **retrieval(is_first, first > 0.5, "binary"),
        }
    )


@pytest.mark.parametrize(
    ("shape", "averaging"),
    [((16,), "uniform_average"), ((16, 1), "uniform_average"), ((4, 4), "variance_weighted")],
)
def test_knowing_only_each_outputs_mean_scores_an_r2_of_zero(shape, averaging):
    means = 10.0 * np.arange(16)
    truth, guesses = np.random.default_rng(0).normal(means, means + 1, (ROWS, 16)), np.tile(means, (ROWS, 1))
    r2 = score(Target("values", ("label",), shape), guesses, truth.reshape(ROWS, *shape))["r2"]
    assert r2 == pytest.approx(oracle.r2_score(truth, guesses, multioutput=averaging))
    assert abs(r2) < 0.02


def test_the_steps_of_a_forecast_are_one_target():
    truth, guesses = np.random.default_rng(0).normal([0, 50] * 3, [1, 9] * 3, (2, ROWS, 6))
    scores = score(Target("values", ("a", "b"), (6,)), guesses, truth, horizon=3)
    assert scores["r2"] == pytest.approx(oracle.r2_score(truth.reshape(-1, 2), guesses.reshape(-1, 2)))


def test_too_many_probabilities_to_rank_are_sampled(monkeypatch):
    random = np.random.default_rng(0)
    truth = random.integers(3, size=(1000, 40))
    probabilities = random.random((1000, 40, 3)) + 0.3 * np.eye(3)[truth]
    exact = score(classes(3, (40,)), probabilities, truth)
    monkeypatch.setattr(metrics, "_MAX_RANKED_VALUES", 30_000)
    sampled = score(classes(3, (40,)), probabilities, truth)
    assert sampled["confusion_matrix"] == exact["confusion_matrix"]
    # Two standard errors of an area over 10,000 labels.
    assert 0 < abs(sampled["roc_auc"] - exact["roc_auc"]) < 0.01


@pytest.mark.parametrize(("right", "rows"), [(34, 34), (30, 34), (0, 5), (1, 1), (900, 1000)])
def test_the_interval_of_accuracy_is_wilsons(right, rows):
    truth = (np.arange(rows) < right).astype(np.int32)
    interval = score(classes(2), np.tile([0.0, 1.0], (rows, 1)), truth)["accuracy_interval"]
    assert interval == pytest.approx(tuple(stats.binomtest(right, rows).proportion_ci(method="wilson")))


def test_copies_of_a_row_do_not_narrow_the_interval():
    truth = np.random.default_rng(0).integers(2, size=(30, 1))
    guesses, groups = np.full((240, 1), 0.6), np.arange(240) // 8
    for kind, name in (("yes_no", "accuracy_interval"), ("values", "rmse_interval")):
        target = Target(kind, ("y",), (1,))
        alone = score(target, guesses[:30], truth)[name]
        assert score(target, guesses, truth.repeat(8, 0), groups=groups)[name] == pytest.approx(alone)


def test_the_interval_of_rmse_covers_the_truth():
    target, errors = Target("values", ("y",), (1,)), np.random.default_rng(0).normal(0, 3, (400, 34, 1))
    low, high = np.transpose([score(target, each, np.zeros((34, 1)))["rmse_interval"] for each in errors])
    assert 0.92 < np.mean((low < 3) & (high > 3)) < 0.98
    assert score(target, errors[0, :1], np.zeros((1, 1)))["rmse_interval"] is None
