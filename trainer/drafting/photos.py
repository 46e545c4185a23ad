"""Whether images are photos, which pretrained models then read them, and at what size."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.data.preprocessing import Array
from trainer.drafting.budget import Part, Recipe, first_that_fits, settle_epochs
from trainer.drafting.draft import Draft, LossKinds
from trainer.drafting.recipe import epochs_for, set_training

SAMPLED_PHOTOS = 32
# A smaller image is mostly a digit or an icon that fills its frame.
PHOTO_SIDE = 64
# In a drawing, this fraction of the pixels equal their neighbours. In noise, neighbours differ by this
# fraction of what any two pixels do.
_DRAWN_FLATNESS, _NOISY_ROUGHNESS = 0.85, 0.8
_FULL_SIDE = 224
# On 1,000 images, tuning took several times as long and only drew level.
_TUNED_BLOCKS, _FEWEST_TUNED_ROWS, _TUNED_RATE_FACTOR = 2, 2000, 0.05
_BATCH_SIZE, _HEAD_TENSORS = 32, 100
# Decoding a photo of a few megapixels takes as long as reading this many stored values.
_DECODED_VALUES = 150_000


@dataclass(frozen=True)
class Body:
    """What a draft must know of a model, since `init` downloads nothing. A ResNet has no `patch`."""

    model: str
    name: str
    width: int
    parameters: int
    blocks: int
    patch: int = 0
    multiply_adds_a_pixel: int = 0

    def multiply_adds(self, size: Sequence[int]) -> float:
        if not self.patch:
            return math.prod(size) * self.multiply_adds_a_pixel
        tokens = math.prod(side // self.patch for side in size) + 1
        return self.blocks * tokens * self.width * (12 * self.width + 2 * tokens)


DINOV2 = Body("facebook/dinov2-small", "dinov2", 384, 22_056_576, 12, patch=14)
VIT = Body("google/vit-base-patch16-224", "vit", 768, 86_567_656, 12, patch=16)
RESNET_50 = Body("timm/resnet50.a1_in1k", "resnet", 2048, 25_610_152, 16, multiply_adds_a_pixel=81_500)
RESNET_18 = Body("timm/resnet18.a1_in1k", "resnet", 512, 11_699_112, 8, multiply_adds_a_pixel=36_200)

# The best first. DINOv2 learned without labels and the others with them, so a pair errs less than either.
_FROZEN = (
    ((DINOV2, VIT), _FULL_SIDE),
    ((DINOV2, RESNET_50), _FULL_SIDE),
    *(((DINOV2,), side) for side in (_FULL_SIDE, 182, 140, 112)),
    *(((RESNET_18,), side) for side in (160, 128, 96)),
)


@dataclass(frozen=True)
class PhotoRecipe:
    """Each of `bodies` reads every photo. `tuned_blocks` are the first one's."""

    bodies: tuple[Body, ...]
    size: tuple[int, ...]
    tuned_blocks: int
    recipe: Recipe

    def branch(
        self, source: str, after: Sequence[Any], unused: Callable[[str], str], first: str = ""
    ) -> list[Any]:
        """The layers that read the input `source`, with `after` on each body.

        They share the weights of the branch of the input `first`, if one is named.
        """

        def name(body: Body, source: str, suffix: str = "") -> str:
            return unused(f"{source.replace('.', '_')}_".removeprefix("input_") + body.name + suffix)

        layers: list[Any] = []
        for body in self.bodies:
            options: dict[str, Any] = {"model": body.model, "name": name(body, source)}
            if self.tuned_blocks and not layers:
                options |= {"tuned_blocks": self.tuned_blocks, "learning_rate_factor": _TUNED_RATE_FACTOR}
            else:
                options["frozen"] = True
            options |= ({"inputs": source} if layers else {}) | (
                {"share": name(body, first)} if first else {}
            )
            layers += [{"pretrained": options}, *after]
            if len(self.bodies) > 1:
                layers[-1] = with_options(layers[-1], name=name(body, source, "_vector"))
        if len(self.bodies) > 1:
            layers.append({"concat": {"inputs": [name(body, source, "_vector") for body in self.bodies]}})
        return layers

    def describe(self) -> str:
        models, are_several = " and ".join(body.model for body in self.bodies), len(self.bodies) > 1
        state = "frozen"
        if self.tuned_blocks:
            state = f"and the last {self.tuned_blocks} blocks {'of the first ' * are_several}are tuned"
        megabytes = sum(4 * body.parameters for body in self.bodies) / 1e6
        return (
            f"The photos are read at {self.size[0]} by {self.size[1]} pixels by {models}, {state}."
            f" Training downloads {'them' if are_several else 'it'} once ({megabytes:.0f} MB)."
            " --from-scratch does without."
        )


def with_options(layer: Any, **options: str) -> dict[str, Any]:
    ((kind, own),) = [(layer, {})] if isinstance(layer, str) else layer.items()
    return {kind: own | options}


def are_photos(pixels: Array) -> bool:
    """Whether a sample of images, as bytes, is neither small, nor drawn in flat colours, nor noise."""
    if max(pixels.shape[1:3]) < PHOTO_SIDE or min(pixels.shape[1:3]) < PHOTO_SIDE // 4:
        return False
    grey = pixels.mean(-1, dtype=np.float32)
    steps = np.abs(np.diff(grey, axis=2))
    across = np.abs(grey - np.roll(grey, (grey.shape[1] // 2, grey.shape[2] // 2), (1, 2)))
    flatness = np.median((steps <= 1).mean((1, 2)))
    roughness = np.median(steps.mean((1, 2)) / np.maximum(across.mean((1, 2)), 1))
    return bool(flatness < _DRAWN_FLATNESS and roughness < _NOISY_ROUGHNESS)


def may_be_pretrained(draft: Draft) -> bool:
    return not draft.from_scratch and draft.read_network().layers == draft.read().layers


def photo_schedule(rows: int, held_out: int) -> Recipe:
    """That of a last layer on frozen bodies, before it has any parts."""
    return Recipe([], rows, epochs_for(rows, _BATCH_SIZE, 1500, 10, 200), _BATCH_SIZE, held_out)


def choose_photo_recipe(
    draft: Draft, base: Recipe, outputs: int, size: Sequence[int] | None, columns: int = 1
) -> PhotoRecipe | None:
    """The best that fits the budget, at the user's `size` if there is one.

    `base` has the rest of the network, if there is more than a layer of `outputs` on the photos.
    """
    data = draft.read().data.options.plain()
    is_augmented = any(value for key, value in data["augment"].items() if key != "invariant_targets")
    choices = list(_choices(base, outputs, size, columns, is_augmented))
    given: dict[str, Any] = draft.given_training()
    recipes = [dataclasses.replace(each.recipe, **given) for each in choices]
    index = first_that_fits(draft, recipes)
    if index != 0:
        what = "The photos train from scratch" if index is None else "The photos get a cheaper recipe"
        best = math.ceil(recipes[0].seconds)
        draft.note(f"{what}, to fit the budget of {draft.budget:g} s. For the best, pass --budget {best}.")
    return None if index is None else choices[index]


def set_photo_network(draft: Draft, chosen: PhotoRecipe, source: str, loss: LossKinds) -> None:
    """For data whose only input is the photo."""
    branch = chosen.branch(source, ["layer_norm"], str)
    draft.note(chosen.describe())
    draft.set_network([*branch, {"dropout": {"probability": 0.2}}], loss)
    layers = draft.sections["layers"]
    # A few hundred rows would not undo a random start, which tuned blocks would also learn from.
    layers[:] = [
        {"linear": {"initializer": {"constant": 0}}} if each == "linear" else each for each in layers
    ]
    epochs = settle_epochs(draft, chosen.recipe)
    set_training(draft, 1e-3, 0.1, epochs, chosen.recipe.batch_size)
    draft.comments["layers"] = (
        "Frozen layers run once for each photo. With `augment` they would in every epoch."
    )
    if chosen.tuned_blocks:
        draft.sections["optimizer"]["schedule"] = {"cosine": {}, "warmup_epochs": epochs / 10}


def _choices(
    base: Recipe, outputs: int, size: Sequence[int] | None, columns: int, is_augmented: bool
) -> Iterator[PhotoRecipe]:
    may_tune = not base.parts and base.rows >= _FEWEST_TUNED_ROWS
    ladder = [*[(*_FROZEN[0], _TUNED_BLOCKS)] * may_tune, *((*each, 0) for each in _FROZEN)]
    for bodies, side, tuned in ladder:
        own_size = (size[0], size[-1]) if size else (side, side)
        head = columns * sum(body.width for body in bodies) * outputs
        parts = [*base.parts, Part(head, head, tensors=_HEAD_TENSORS)]
        for body in bodies:
            work = columns * body.multiply_adds(own_size)
            fraction = tuned / body.blocks if body is bodies[0] else 0
            parts.append(Part(work * (1 - fraction), body.parameters, frozen=True))
            # Augmented photos go through frozen layers at every step, but only forward: a third of the work.
            if repeated := work * (fraction + is_augmented * (1 - fraction) / 3):
                parts.append(Part(repeated, round(body.parameters * fraction)))
        is_dear = tuned or is_augmented
        epochs = epochs_for(base.rows, base.batch_size, 300, 4, 10) if is_dear else base.epochs
        stored = base.stored_values + columns * _DECODED_VALUES
        recipe = dataclasses.replace(base, parts=parts, epochs=epochs, stored_values=stored)
        yield PhotoRecipe(bodies, own_size, tuned, recipe)
