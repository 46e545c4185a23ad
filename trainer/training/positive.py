"""The class that a two-class task's scores are about."""

from trainer.config import Spec
from trainer.data.columns import label_key, match_labels
from trainer.data.notes import listed
from trainer.data.numerals import BOOLEAN_FAMILIES
from trainer.data.preprocessing import Array, Target

# No, then yes, as `label_key` spells them.
_ANSWERS = [
    *(sorted({label_key(word) for word in family}, key=family.__getitem__) for family in BOOLEAN_FAMILIES),
    ["0", "1"],
    ["-1", "1"],
    ["negative", "positive"],
    ["neg", "pos"],
]


def positive_class(config: Spec, target: Target, baseline: Array) -> str:
    """The config's `positive`, the yes of yes/no labels, or the rarer class. Empty unless there are two."""
    classes = target.classes
    if config.positive is not None:
        if len(classes) != 2:
            found = f"{len(classes):,}" if classes else "none"
            message = f"positive is for a target with two classes, and this one has {found}. Leave it out."
            raise config.error(message, "positive")
        if (index := int(match_labels([config.positive], classes)[0])) < 0:
            raise config.error(
                f"{config.positive!r} is not one of the classes, {listed(classes)}.", "positive"
            )
        return classes[index]
    if len(classes) != 2:
        return ""
    keys = [label_key(name) for name in classes]
    for no, yes in _ANSWERS:
        if {no, yes} == set(keys):
            return classes[keys.index(yes)]
    second_share = baseline[..., -1].mean()
    return classes[int(second_share <= 0.5)]
