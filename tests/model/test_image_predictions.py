import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trainer
from tests.datasets.test_pairs import COLOURS, noise, save
from trainer.data.preprocessing import Target
from trainer.model import any_size
from trainer.tasks import task_of

POOLED = [
    {"convolution": {"channels": 4, "padding": "same", "name": "fine"}},
    {"max_pool": {"kernel": 2}},
    {"upsample": {"name": "coarse"}},
    {"concat": {"inputs": ["fine", "coarse"]}},
    "linear",
]


def train(layers, target_of, epochs=30, out="run", resume=False, **options):
    for index in range(10):
        image = (noise(8, 8, seed=index) > 170) * np.uint8(200) + noise(8, 8, seed=index + 10) // 8
        save(f"x/{index}.png", image)
        save(f"y/{index}.png", target_of(image))
    config = {
        "data": {"images": {"path": "x", "targets": "y", **options}},
        "layers": layers,
        "optimizer": {"adam": {"learning_rate": 0.1}},
        "training": {"epochs": epochs, "batch_size": 2},
    }
    return trainer.train(config, out=out, resume=resume)


def opened(path):
    with Image.open(path) as image:
        return np.asarray(image)


def two_colours(image):
    return COLOURS[(image > 100) * 2]


@pytest.mark.parametrize("ending", [[], ["sigmoid"]])
def test_masks_are_predicted_at_any_size_in_their_own_colours(command, ending):
    run = train(POOLED + ending, two_colours)
    assert run.metrics["test"]["iou"] == 1 and run.metrics["test"]["baseline"]["iou"] == 0
    assert Path("run/report.html").read_text().count('alt="The target"') == 1
    image = (noise(13, 7) > 170) * np.uint8(200) + 16
    save("new/deep/a.bmp", image)
    command("predict", run.model_path, "new", "-o", "out")
    np.testing.assert_array_equal(opened("out/deep/a.png"), two_colours(image))
    assert "--overwrite" in command("predict", run.model_path, "new", "-o", "out", status=2).stderr
    command("predict", run.model_path, "new", "-o", "out", "--overwrite")
    assert (
        "among the images"
        in command("predict", run.model_path, "x", "-o", "x", "--overwrite", status=2).stderr
    )
    assert "predicts images" in command("predict", run.model_path, "x", status=2).stderr
    command("evaluate", run.model_path, "x", "--targets", "y", "-o", "losses.csv")
    assert Path("losses.csv").read_text().startswith("file,loss\n")


def test_unlabelled_pixels_count_in_neither_the_loss_nor_the_scores(workspace):
    def mask(image):
        # The label hides bright pixels, so it would pull them from their class if it were learned.
        return np.where(image > 208, 255, image > 100).astype(np.uint8)

    run = train(["linear"], mask, augment={"flip": True})
    assert run.classes == ("0", "1")
    model = trainer.load(run.model_path)
    scores, found = model.evaluate("x", "y"), model.predict("x").probabilities
    masks = np.stack([opened(f"y/{index}.png") for index in range(10)])
    labelled = masks != 255
    assert scores["iou"] == scores["accuracy"] == 1 and found[~labelled][:, 1].min() > 0.9
    assert np.sum(scores["confusion_matrix"]) == labelled.sum() < 0.9 * masks.size
    losses = -np.log(found[labelled][np.arange(labelled.sum()), masks[labelled]])
    assert scores["loss"] == pytest.approx(losses.mean(), rel=1e-3)
    assert scores["baseline"]["accuracy"] == pytest.approx((masks[labelled] == 0).mean())
    with pytest.raises(trainer.ConfigError, match="Use cross_entropy"):
        train(["linear", "sigmoid"], mask, out="binary")


def test_an_export_takes_the_size_that_is_asked_for(command):
    onnxruntime = pytest.importorskip("onnxruntime")
    run = train(POOLED, two_colours, epochs=1)
    export = ["export", run.model_path, "-o", "m.onnx", "--size"]
    assert "Take 14x20" in command(*export, "13x20", status=2).stderr
    assert "480x640" in command(*export, "large", status=2).stderr
    assert "14 high by 20 wide" in command(*export, "14x20").stdout
    images = noise(14, 20)[None, ..., None]
    (output,) = onnxruntime.InferenceSession("m.onnx").run(None, {"input": images})
    np.testing.assert_allclose(output, trainer.load(run.model_path).predict(images).output, atol=1e-5)


def test_pictures_resume_export_and_agree_in_windows(command, monkeypatch):
    layers = [{"convolution": {"padding": "same"}}, "pixel_shuffle"]

    def doubled(image):
        return image.repeat(2, 0).repeat(2, 1)

    train(layers, doubled, epochs=20)
    run = train(layers, doubled, resume=True)
    assert run.history[-1]["psnr"] == train(layers, doubled, out="whole").history[-1]["psnr"]
    image = opened("x/0.png")
    bicubic = np.asarray(Image.fromarray(image).resize((16, 16), Image.Resampling.BICUBIC), float)
    save("one/0.png", image)
    save("two/0.png", doubled(image))
    model = trainer.load(run.model_path)
    scores = model.evaluate("one", "two")
    for score, guess in ((scores, model.predict("one").output[0, ..., 0]), (scores["baseline"], bicubic)):
        assert score["psnr"] == pytest.approx(10 * np.log10(255**2 / np.mean((guess - doubled(image)) ** 2)))

    whole = model.predict(noise(21, 37)).output
    assert whole.shape == (1, 42, 74, 1)
    monkeypatch.setattr(any_size, "_LONGEST_WINDOW", 16)
    np.testing.assert_allclose(model.predict(noise(21, 37)).output, whole, atol=0.01)
    save("one/1.png", noise(16, 16))
    assert "several sizes" in command("predict", run.model_path, "one", "-o", "a.npy", status=2).stderr
    pytest.importorskip("onnxruntime")
    assert "tiles of 8 high" in command("export", run.model_path, "-o", "m.onnx").stdout


@pytest.mark.parametrize(
    ("layers", "options"),
    [(["linear"], {"size": 4}), (["flatten", "linear", {"reshape": {"shape": [8, 8, 2]}}], {})],
    ids=["resized", "dense"],
)
def test_other_models_give_a_mask_of_the_size_of_the_image_too(workspace, layers, options):
    model = trainer.load(train(layers, lambda image: image > 100, epochs=1, **options).model_path)
    save("a.png", noise(5, 19))
    (path,) = model.write_images("a.png", "b.png")
    assert opened(path).shape == (5, 19)
    np.testing.assert_array_equal(opened(path), model.predict("a.png").predicted[0])


@pytest.mark.parametrize("fit", ["resize", "tile"])
def test_a_mask_is_written_without_holding_every_class_of_every_pixel(workspace, monkeypatch, fit):
    monkeypatch.setattr(any_size, "_LONGEST_WINDOW", 32)
    monkeypatch.setattr(any_size, "_VALUES_A_BAND", 1 << 15)
    run = train([{"linear": {"output_size": 32}}], lambda image: image // 128 * 31, fit=fit)
    model = trainer.load(run.model_path)
    save("a.png", noise(8, 8).repeat(32, 0).repeat(25, 1))
    whole = model.predict("a.png")
    tracemalloc.start()
    try:
        (path,) = model.write_images("a.png", "b.png")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < whole.probabilities.nbytes / 2
    assert len(np.unique(opened(path))) > 1
    np.testing.assert_array_equal(opened(path), whole.predicted[0].astype(int))


@pytest.mark.parametrize(
    ("classes", "iou", "dice"), [("01", 1 / 3, 1 / 2), ("012", (1 / 3 + 3 / 5) / 2, (1 / 2 + 3 / 4) / 2)]
)
def test_overlap_is_of_the_positive_class_or_a_mean_over_those_that_occur(classes, iou, dice):
    task = task_of(Target("classes", ("mask",), (1, 6), "int32", tuple(classes), is_image=True))
    scorer = task.scorer(1)
    scorer.add(task.as_estimates(np.array([[[1, 0, 1, 0, 0, 0]]])), np.array([[[1, 1, 0, 0, 0, 0]]]))
    assert (scorer.scores()["iou"], scorer.scores()["dice"]) == pytest.approx((iou, dice))
