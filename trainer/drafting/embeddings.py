"""Tables of categories or n-grams so large that a step should update only the rows that it reads."""

from collections.abc import Collection

from trainer.data.preprocessing import Column, Preprocessing
from trainer.drafting.draft import Draft

# Below this, a pass over the table takes less than the rest of a small network's step.
_FEWEST_VALUES = 200_000
# Ordinary Adam moves a row that is seldom read about ten times as far as lazy Adam does. A rare category
# needs that, whereas a bag does better without, since its many n-grams move together.
_CATEGORY_RATE_FACTOR = 10


def lazy_tables(preprocessing: Preprocessing, pretrained: Collection[str] = ()) -> list[Column]:
    """The embedded columns, if they are large together and one rate suits them all.

    A pretrained model reads the texts that are named, which then have no table of their own.
    """
    embedded = [each for each in preprocessing.columns if each.embedding_size and each.name not in pretrained]
    is_large = sum(len(each.categories) * each.embedding_size for each in embedded) >= _FEWEST_VALUES
    are_alike = all(each.ngram_weights for each in embedded) or all(
        each.type == "category" for each in embedded
    )
    return embedded if is_large and are_alike else []


def update_lazily(draft: Draft, preprocessing: Preprocessing, pretrained: Collection[str] = ()) -> None:
    if not (tables := lazy_tables(preprocessing, pretrained)):
        return
    rate = {"lazy_rate_factor": _CATEGORY_RATE_FACTOR} if tables[0].type == "category" else {}
    for recipe in (draft.sections, *draft.sections.get("members", {}).values()):
        if "optimizer" in recipe:
            recipe["optimizer"] |= {"lazy_embeddings": True, **rate}
