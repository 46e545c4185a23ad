"""The class that a two-class task's scores are about."""

import re

from trainer.config import specs
from trainer.data.notes import listed
from trainer.data.parsing.columns import label_key, match_labels
from trainer.data.parsing.numerals import BOOLEAN_FAMILIES
from trainer.data.preprocessing import Array, Target

# No, then yes, as `label_key` spells them.
_ANSWERS = [
    *(sorted({label_key(word) for word in family}, key=family.__getitem__) for family in BOOLEAN_FAMILIES),
    ["0", "1"],
    ["-1", "1"],
    ["negative", "positive"],
    ["neg", "pos"],
    *(["nein", "ja"], ["nee", "ja"], ["non", "oui"], ["false", "si"], ["false", "sí"], ["não", "sim"]),
]
_NEGATION = re.compile(r"^(not|non|no)[ _-]?")


def check_positive(config: specs.Config | specs.Head, target: Target) -> None:
    if config.positive is None:
        return
    if len(target.classes) != 2 or target.separator:
        found = (
            "several labels a cell"
            if target.separator
            else f"{len(target.classes):,}"
            if target.classes
            else "none"
        )
        message = f"positive is for a target with two classes, and this one has {found}. Leave it out."
        raise config.error(message, "positive")
    if match_labels([config.positive], target.classes)[0] < 0:
        message = f"{config.positive!r} is not one of the classes, {listed(target.classes)}."
        raise config.error(message, "positive")


def positive_class(config: specs.Config | specs.Head, target: Target, baseline: Array) -> str:
    """The config's `positive`, the yes of yes/no labels, or the rarer class. Empty unless there are two."""
    check_positive(config, target)
    classes = target.classes
    if config.positive is not None:
        return classes[int(match_labels([config.positive], classes)[0])]
    if len(classes) != 2 or target.separator:
        return ""
    keys = [label_key(name) for name in classes]
    for no, yes in _ANSWERS:
        if {no, yes} == set(keys):
            return classes[keys.index(yes)]
    for index, key in enumerate(keys):
        # As spam is beside not spam.
        if _NEGATION.sub("", keys[1 - index]) == key != keys[1 - index]:
            return classes[index]
    second_fraction = baseline[..., -1].mean()
    return classes[int(second_fraction <= 0.5)]
