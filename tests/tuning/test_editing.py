"""Changing a config's text in place."""

from pathlib import Path

import pytest

from trainer.config.loader import load_config
from trainer.config.overrides import read_settings
from trainer.tuning.editing import edited

DATA = "data: {table: {path: t.csv, target: größe}}  # é\n"
LAYERS = "layers: [linear]\n"
RATE = "optimizer.learning_rate=0.5"


@pytest.mark.parametrize(
    ("before", "setting", "after"),
    [
        (
            LAYERS + "optimizer: adam # why\n",
            RATE,
            LAYERS + "optimizer: {adam: {learning_rate: 0.5}} # why\n",
        ),
        (LAYERS + "# end", RATE, LAYERS + "optimizer: {adam: {learning_rate: 0.5}}\n# end"),
        (
            LAYERS + "optimizer:\n  sgd:\n    Learning-Rate: '1' # a\n  # b\n",
            RATE,
            LAYERS + "optimizer:\n  sgd:\n    Learning-Rate: 0.5 # a\n  # b\n",
        ),
        (
            LAYERS + "optimizer:\n  sgd:\n    momentum: 0.9 # a\n  # b\n",
            RATE,
            LAYERS + "optimizer:\n  sgd:\n    momentum: 0.9 # a\n    learning_rate: 0.5\n  # b\n",
        ),
        (LAYERS + "training:\n", "training.epochs=3", LAYERS + "training: {epochs: 3}\n"),
        (
            LAYERS + "training: {epochs: 2, }\n",
            "training.batch_size=3",
            LAYERS + "training: {epochs: 2, batch_size: 3, }\n",
        ),
        (
            "layers: [dropout: 0.1, linear]",
            "layers.0.probability=0.2",
            "layers: [dropout: {probability: 0.2}, linear]",
        ),
        ("layers: [linear: {bias: no}]", "layers.0.name=a", "layers: [{linear: {bias: no}, name: a}]"),
        ("layers:\n- relu\n- linear\n# c\n", "layers=[linear]", "layers:\n [linear]\n# c\n"),
        (
            "layers:\n  - &wide {linear: {output_size: 8}} # a\n  - *wide # b\n  - linear\n",
            "layers.1.output_size=4",
            "layers:\n  - &wide {linear: {output_size: 8}} # a\n"
            "  - {linear: {output_size: 4}} # b\n  - linear\n",
        ),
        (
            LAYERS + "members:\n  a: &a {optimizer: sgd}\n  b:\n    <<: *a # same\n",
            f"members.b.{RATE}",
            LAYERS + "members:\n  a: &a {optimizer: sgd}\n  b:\n    <<: {optimizer: sgd} # same\n"
            "    optimizer: {sgd: {learning_rate: 0.5}}\n",
        ),
    ],
)
def test_only_the_value_changes(workspace, before, setting, after):
    Path("c.yaml").write_text(DATA + before, "utf-8")
    wanted = load_config("c.yaml", [setting])
    assert edited(DATA + before, list(read_settings([setting])), wanted, workspace.resolve()) == DATA + after
