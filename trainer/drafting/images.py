"""The draft for a folder of images."""

from collections import Counter
from pathlib import Path

from trainer.config import specs
from trainer.data import Needs, Notes
from trainer.data.notes import listed
from trainer.data.preprocessing import Preprocessing
from trainer.data.readers.image_folders import (
    Folder,
    are_split_names,
    find_pair,
    find_splits,
    is_ordered,
    is_resolution_name,
    paired_folders,
    target_word,
)
from trainer.datasets.own_files import fractions_of
from trainer.datasets.targets import class_target
from trainer.drafting.budget import image_recipe, settle_epochs
from trainer.drafting.draft import Draft
from trainer.drafting.photos import (
    PHOTO_SIDE,
    SAMPLED_PHOTOS,
    are_photos,
    choose_photo_recipe,
    may_be_pretrained,
    photo_schedule,
    set_photo_network,
)
from trainer.drafting.recipe import epochs_for, set_training, warm_up
from trainer.errors import InputError
from trainer.layers.wiring import INPUT
from trainer.system.processes import shell_word
from trainer.tasks import target_need

# Folders with no telling names are splits if one is this many times the size of the other.
_TRAIN_TO_TEST = 1.5
# A few dozen images need smaller batches and more epochs to get this many.
_FEWEST_STEPS = 300
# Pooling goes on until the longer side is no more than this.
_LAST_SIDE = 8
_CROP = 0.3


def draft_images(draft: Draft) -> None:
    from trainer.datasets.images import sample_pixels, survey_images

    _choose_folders(draft)
    config = draft.read()
    options = draft.read_options(specs.ImagesConfig)
    if options.targets is not None:
        from trainer.drafting.pairs import draft_pairs

        draft_pairs(draft)
        return
    loss = config.loss.kind if config.loss else "cross_entropy"
    with draft.observer.notes() as notes:
        files, counts, (height, width) = survey_images(options, notes)
    if (need := target_need(config.loss, ())) == "values":
        raise config.error(
            "Folders of images are classes, and need a class loss such as cross_entropy.", "loss"
        )
    target = class_target(options.path, "label", list(counts), Needs(need))
    draft.describe(f"Sorts images into {len(counts):,} classes, from {counts.total():,} examples.")
    draft.options["size"] = [height, width]

    held_out = sum(fractions_of(options, config.split))
    rows = max(round(counts.total() * (1 - held_out)), 1)
    is_small = options.size and max(options.size) < PHOTO_SIDE
    if may_be_pretrained(draft) and not is_small and are_photos(sample_pixels(files, SAMPLED_PHOTOS)):
        schedule = photo_schedule(rows, len(files) - rows + _own_held_out(options))
        if chosen := choose_photo_recipe(draft, schedule, len(counts), options.size):
            draft.options["size"] = list(chosen.size)
            set_photo_network(draft, chosen, INPUT, loss)
            return
    batch_size = 16 if rows < 256 else 32 if rows < 512 else 64
    epochs = max(
        epochs_for(rows, batch_size, 4000, 5, 40), epochs_for(rows, batch_size, _FEWEST_STEPS, 1, 150)
    )
    head = ["flatten", {"dropout": {"probability": 0.2}}, {"linear": {"output_size": 128}}, "relu"]
    draft.set_network([*stages(height, width), *head], loss)
    images = Preprocessing("images", target, array_shape=(height, width, 3), array_dtype="uint8")
    epochs = settle_epochs(draft, image_recipe(draft, images, counts.total(), rows, epochs, batch_size))
    set_augment(draft, min(height, width), epochs)
    set_training(draft, 3e-3, 0.1, epochs, batch_size)
    warm_up(draft, epochs)


def _own_held_out(options: specs.ImagesConfig) -> int:
    """A frozen body takes as long over these images as over any other."""
    from trainer.datasets.images import find_images

    folders = filter(None, (options.validation_path, options.test_path))
    return sum(len(find_images(Path(folder), Notes())) for folder in folders)


def set_augment(draft: Draft, side: int, epochs: int) -> None:
    """For images that are to be classified, whose shorter side is `side`."""
    # Shifts pay only where each image is seen many times.
    if epochs >= 10 and (shift := side // 14):
        draft.options["augment"] = {"shift": shift}
        draft.comments["augment"] = "Add `flip: true` if a mirrored image keeps its class."
        # A crop would cut a digit or an icon.
        if side >= PHOTO_SIDE:
            draft.options["augment"]["crop"] = _CROP
            draft.comments["augment"] += " Remove `crop` if size or the edges tell it."


def _choose_folders(draft: Draft) -> None:
    """Find the folder of classes, and the test folder if there is one, unless the user has set the path."""
    from trainer.datasets.images import find_images

    if any(
        setting.keys[0] == "data" and setting.keys[-1] in ("path", "targets") for setting in draft.settings
    ):
        return
    given = Path(draft.options["path"])
    root = Folder.holding(given, find_images(given, Notes())).unwrapped
    splits = find_splits(root)
    if_classes = f"If they are classes, pass --set data.path={shell_word(root.path)}"
    if folders := _paired_folders(root, splits.train if splits and splits.is_named else root, if_classes):
        draft.options |= {key: str(path) for key, path in folders.items()}
        draft.note(f"The files are taken for images paired with their targets. {if_classes}")
        return
    draft.options["path"] = str(splits.train.path if splits else root.path)
    if splits is None:
        if are_split_names(root.children):
            raise InputError(f"{root.path}: holds splits, but each must hold one folder a class.")
        return
    if splits.test and not splits.is_named:
        train, test = (shell_word(folder.path) for folder in (splits.train, splits.test))
        alike = f"{listed(list(root.children))} hold the same folders"
        if len(root.children) > 3 or len(splits.train.images) < _TRAIN_TO_TEST * len(splits.test.images):
            raise InputError(
                f"{root.path}: {alike}, and may be splits or classes. If they are splits, pass "
                f"--set data.path={train} --set data.test_path={test}\n{if_classes}"
            )
        draft.note(f"{alike}, and are taken for splits. {if_classes}")
    if splits.test:
        draft.options["test_path"] = str(splits.test.path)
    if splits.validation:
        draft.options["validation_path"] = str(splits.validation.path)
    if splits.unused:
        draft.note(f"Folders left out: {', '.join(splits.unused)}.")


def _paired_folders(root: Folder, train: Folder, if_classes: str) -> dict[str, Path]:
    """The options that name folders, if these hold pairs."""
    pair = find_pair(train)
    if pair is None:
        # As 7.png lies beside 7_mask.png.
        marked = Counter(tuple(steps[:-1]) for steps in root.images if target_word(steps[-1]))
        counts = Counter(tuple(steps[:-1]) for steps in root.images)
        is_mixed = all(2 * marked[folder] == count for folder, count in counts.items())
        return {"path": root.path, "targets": root.path} if is_mixed else {}
    if any(map(is_resolution_name, pair)) and not _have_partners(train, pair):
        # low_res and high_res may well be classes, and hr a department.
        return {}
    for ordered in (pair, pair[::-1]):
        if is_ordered(ordered):
            return paired_folders(root, ordered)
    first, second = (shell_word(train.path / name) for name in pair)
    raise InputError(
        f"{root.path}: {listed(pair)} look like images paired with their targets, but which is which? Pass "
        f"--set data.path={first} --set data.targets={second} or the reverse.\n{if_classes}"
    )


def _have_partners(root: Folder, pair: tuple[str, str]) -> bool:
    """Whether most files of the two folders pair by name, in `root` or in one of its folders."""
    from trainer.data.readers.image_pairs import count_partners

    holder = root if set(pair) <= set(root.children) else next(iter(root.children.values()))
    names = [["/".join(steps) for steps in holder.children[name].images] for name in pair]
    return 2 * count_partners(*names) > min(map(len, names))


def stages(height: int, width: int) -> list[object]:
    layers: list[object] = []
    channels = 32
    while not layers or max(height, width) > _LAST_SIDE:
        convolution = {"channels": channels, "kernel": 3, "padding": "same", "bias": False}
        if not layers and min(height, width) > 64:
            convolution["stride"] = 2
            height, width = -(-height // 2), -(-width // 2)
        kernel = [min(height, 2), min(width, 2)]
        height, width = height // kernel[0], width // kernel[1]
        pool = {"max_pool": {"kernel": 2 if kernel == [2, 2] else kernel}}
        layers += [{"convolution": convolution}, "batch_norm", pool, "relu"]
        channels = min(2 * channels, 128)
    return layers
