"""What `init` drafts, trained briefly on each runtime."""

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose

import trainer
from tests.backends.gpu.devices_under_test import RUNTIMES, open_device
from tests.samples import table_columns, write_table


def sales():
    random, months = np.random.default_rng(0), np.tile(np.arange(48), 3)
    amounts = np.repeat([10, 200, 3000], 48) * (3 + np.sin(months * np.pi / 6) + random.normal(0, 0.1, 144))
    return {"shop": np.repeat(list("abc"), 48), "day": np.datetime64("2020-01") + months, "sold": amounts}


DRAFTS = {
    "classes": (table_columns, {"target": "kind"}),
    "values": (table_columns, {"target": "price"}),
    "forecast": (sales, {"target": "sold", "time": "day", "group": "shop", "horizon": 4}),
}


@pytest.mark.thorough
@pytest.mark.slow_on_gpu
@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("kind", DRAFTS)
def test_a_draft_starts_as_on_native_and_predicts_as_the_reference(workspace, kind, runtime):
    open_device(runtime)
    columns, options = DRAFTS[kind]
    path = write_table("data.csv", columns())
    trainer.init(path, output="draft.yaml", **options)
    config = yaml.safe_load((workspace / "draft.yaml").read_text())
    for own in [config, *config.get("members", {}).values()]:
        if "training" in own:
            own["training"]["epochs"] = 2
        for layer in own.get("layers", ()):
            if "trees" in layer:
                layer["trees"]["count"] = 4
    runs = [trainer.train(config, out=name, backend=name) for name in (runtime, "native")]
    found, expected = ([each["train_loss"] for each in run.history if each["epoch"] == 1] for run in runs)
    assert_allclose(found, expected, rtol=1e-3)
    found, expected = (
        trainer.load(runs[0].model_path, backend=name).predict(path).output for name in (runtime, "reference")
    )
    assert_allclose(found, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())
