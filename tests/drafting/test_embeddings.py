import numpy as np
import pytest
import yaml

import trainer
from tests.samples import write_table
from trainer.data.preprocessing import Column
from trainer.drafting.budget import Part

CATEGORIES = {"data.features.categories": "embedding", "data.features.embedding_size": 1000}


def drafted(folder, kinds, overrides):
    """The lazy options of each network's optimizer."""
    random = np.random.default_rng(0)
    words = np.array(["".join(each) for each in random.choice(list("abcdefghijklmnop"), (300, 6))])
    columns = {
        "few": np.resize(words[:5], 1500),
        "many": np.resize(words, 1500),
        "text": list(map(" ".join, random.choice(words, (1500, 8)))),
    }
    table = {kind: columns[kind] for kind in kinds} | {"y": random.normal(size=1500)}
    path = write_table(folder / "t.csv", table)
    options = {"from_scratch": True, "overrides": overrides, "observer": trainer.Observer()}
    config = yaml.safe_load(trainer.init(path, target="y", **options))
    recipes = [config, *filter(None, config.get("members", {}).values())]
    return [{key: value for key, value in each["optimizer"].items() if "lazy" in key} for each in recipes]


@pytest.mark.parametrize(
    "kinds, overrides, expected",
    [
        (["many"], CATEGORIES, [{"lazy_embeddings": True, "lazy_rate_factor": 10}] * 2),
        (["few"], CATEGORIES, [{}] * 2),
        (["text", "few"], {}, [{"lazy_embeddings": True}]),
        pytest.param(["text", "many"], CATEGORIES, [{}], marks=pytest.mark.thorough),
    ],
)
def test_large_tables_of_one_kind_are_lazy(workspace, kinds, overrides, expected):
    assert drafted(workspace, kinds, overrides) == expected


def test_the_estimate_counts_only_the_rows_that_a_batch_can_read():
    table = Column("id", "category", categories=tuple(map(str, range(1000))), embedding_size=8)
    part = Part(0, 8000 + 50, lazy_tables=[table])
    assert (part.updated(64), part.updated(2000)) == (64 * 8 + 50, 8000 + 50)
