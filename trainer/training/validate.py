"""`validate`: all that `train` checks, with no need to load the loop."""

from typing import Any

from trainer.config.loader import ConfigSource, read_config
from trainer.config.overrides import Overrides
from trainer.model import describe
from trainer.model.contents import Description, describe_layers
from trainer.observer import Observer, WarningsObserver
from trainer.training.plan import Plan, check_without_data, make_plan


def validate(
    config: ConfigSource, *, overrides: Overrides = None, data: Any = True, observer: Observer | None = None
) -> Description:
    """Raise whatever `train` would before its first step, or describe the layers and the data.

    `data` is True to read the config's files, False to read nothing, or data in memory as for `train`.
    """
    reading = read_config(config, overrides)
    if data is False:
        recipes: dict[str, Description] = {
            name: {"layers": describe_layers(layers)} for name, layers in check_without_data(reading).items()
        }
        return recipes.get("") or {"layers": [], "members": recipes}
    plan = make_plan(reading, observer or WarningsObserver(), data=None if data is True else data)
    return describe(plan.definition) | {"rows": split_sizes(plan), "notes": list(plan.dataset.notes)}


def split_sizes(plan: Plan) -> dict[str, int]:
    return {name: len(getattr(plan.dataset, name)) for name in ("train", "validation", "test")}
