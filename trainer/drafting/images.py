"""The draft for a folder of images."""

from pathlib import Path

from trainer.data import Needs
from trainer.data.targets import class_target
from trainer.drafting.draft import Draft
from trainer.drafting.recipe import epochs_for, set_training
from trainer.layers import target_need

_TRAIN_NAMES = ("train", "training")
_TEST_NAMES = ("test", "testing", "val", "valid", "validation")
_BATCH_SIZE = 64
# Pooling goes on until the longer side is no more than this.
_LAST_SIDE = 8


def draft_images(draft: Draft) -> None:
    from trainer.data.images import survey_images

    _find_splits(draft)
    config = draft.read()
    options, loss = config.data.options, config.loss.kind if config.loss else "cross_entropy"
    with draft.observer.notes() as notes:
        counts, (height, width) = survey_images(options, notes)
    if (need := target_need(config.loss, ())) == "values":
        raise config.error(
            "Folders of images are classes, and need a class loss such as cross_entropy.", "loss"
        )
    class_target(options.path, "label", list(counts), Needs(need))
    draft.describe(f"Sorts images into {len(counts):,} classes, from {counts.total():,} examples.")
    draft.options["size"] = [height, width]

    held_out = config.split.validation + (0 if options.test_path else config.split.test)
    rows = max(round(counts.total() * (1 - held_out)), 1)
    epochs = epochs_for(rows, _BATCH_SIZE, 4000, 5, 40)
    # Shifts pay only where each image is seen many times.
    if epochs >= 10 and (shift := min(height, width) // 14):
        draft.options["augment"] = {"shift": shift}
        draft.comments["augment"] = "Add `flip: true` if a mirrored image keeps its class."
    head = ["flatten", {"dropout": {"probability": 0.2}}, {"linear": {"output_size": 128}}, "relu"]
    draft.set_network([*_stages(height, width), *head], loss)
    set_training(draft, 3e-3, 0.1, epochs, _BATCH_SIZE)
    draft.sections["optimizer"]["schedule"] = {"cosine": {}, "warmup_epochs": epochs / 20}


def _find_splits(draft: Draft) -> None:
    """Use the train and test folders, if that is what the folder holds."""
    root = Path(draft.options["path"])
    folders = {path.name.lower(): path for path in root.glob("[!._]*") if path.is_dir()}
    train = next((folders[name] for name in _TRAIN_NAMES if name in folders), None)
    if train is None or not set(folders) <= {*_TRAIN_NAMES, *_TEST_NAMES}:
        return
    draft.options["path"] = str(train)
    # A test folder with no class folders holds images to predict, and cannot be scored.
    tests = [folders[name] for name in _TEST_NAMES if name in folders and any(folders[name].glob("[!.]*/"))]
    if tests:
        draft.options["test_path"] = str(tests[0])
    if unused := [path.name for path in folders.values() if path not in (train, *tests[:1])]:
        draft.note(f"Folders left out: {', '.join(unused)}.")


def _stages(height: int, width: int) -> list[object]:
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
