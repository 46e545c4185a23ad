"""Each kind of model in each format still predicts and resumes as it did when it was written."""

import json
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import trainer
from tests.model.earlier_runs import RUNS
from tests.samples import read_history


@pytest.mark.parametrize(("version", "make"), [(version, make) for version in RUNS for make in RUNS[version]])
def test_it_predicts_the_same_and_resumes_to_the_same_history(workspace, version, make):
    (config, data), stem = make(), Path(__file__).with_name(f"format-{version}-runs") / make.__name__
    expected = json.loads(stem.with_suffix(".json").read_text())
    output = trainer.load(stem.with_suffix(".model"), backend="reference").predict(data).output
    # Another backend sums in another order.
    assert_allclose(output.ravel(), expected["output"], rtol=1e-4, atol=1e-5)

    if make.__name__ == "series":
        forecast = trainer.load(stem.with_suffix(".model"), backend="reference").forecast(data)
        assert forecast["t"].tolist() == [30, 31]
        assert_allclose(forecast["predicted_y"], expected["output"][-2:], rtol=1e-4)

    Path("run").mkdir()
    shutil.copy(stem.with_suffix(".checkpoint"), "run/last.checkpoint")
    trainer.train(config, out="run", resume=True, backend="reference")
    for record, wanted in zip(read_history("run"), expected["history"], strict=True):
        assert {key: record[key] for key in wanted} == pytest.approx(wanted, rel=1e-4)
