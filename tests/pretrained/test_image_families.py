"""Each image family against transformers, or against a ResNet written in plain PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import trainer
from tests.layers.trials import Trial, apply, exact_backend
from tests.pretrained import tiny_images
from tests.pretrained.tiny_images import photo_config, write_photos
from tests.samples import ROOT
from trainer.backends import open_backend
from trainer.config.loader import load_config
from trainer.data import Needs, Notes, Preprocessing, Target
from trainer.features.image import ImageFeature
from trainer.layers.bodies import body_inputs
from trainer.observer import Observer
from trainer.parallel import Ranks
from trainer.pretrained import pretrained_weights, resolve
from trainer.pretrained.family import architecture_of
from trainer.pretrained.repository import Repository

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
F = torch.nn.functional


def resolved(model, **options):
    return resolve(load_config(photo_config(model=str(model), **options)), list, Ranks(), Observer())


def built(config, shape, training=False):
    trial = Trial("body", [config.layers[0]], shape, rows=3).build(training)
    weights = pretrained_weights(trial.network, (), Observer())
    return trial, {name: np.asarray(values) for name, values in weights.items()}


def decoded(config, files):
    needs, unfitted = (
        Needs(pretrained=body_inputs(config, ())),
        Preprocessing("images", Target("values", (), ())),
    )
    files = list(map(str, files))
    return ImageFeature(ImageFeature.fit_files(unfitted, files, config.data.options, needs)).store_files(
        files, Notes()
    )


def features(config, pixels):
    x = pixels.astype(np.float32) / 255
    _, weights = built(config, x.shape[1:])
    return apply(open_backend("native", 1, None), [config.layers[0]], x, weights=weights)


def their_output(model, x):
    if model.config.model_type == "resnet":
        return model(x).pooler_output.flatten(1)
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
    return model(x, **options).last_hidden_state[:, 0]


def their_pixels(model, model_type, files):
    name = {"resnet": "ConvNext", "vit": "ViT", "dinov2": "Bit"}[model_type]
    processor = getattr(transformers, f"{name}ImageProcessorPil").from_pretrained(model)
    return processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt").pixel_values


@pytest.mark.parametrize(
    "family, size",
    [
        ("resnet", 16),
        ("basic_resnet", [20, 13]),
        ("vit", 16),
        ("vit", [8, 24]),
        ("dinov2", 16),
        ("dinov2", [30, 12]),
    ],
)
def test_outputs_and_gradients_match_transformers(workspace, family, size):
    folder = getattr(tiny_images, family)("tiny")
    config = resolved(folder, size=size)
    trial, weights = built(config, (*(config.layers[0].options.size * 2)[:2], 3), training=True)
    ours = trial.run(exact_backend(), weights=weights)

    model = transformers.AutoModel.from_pretrained(folder).double().train()
    x = torch.tensor(trial.inputs(), dtype=torch.float64, requires_grad=True)
    mean, std = map(torch.tensor, ([0.5], [0.5]) if family == "vit" else tiny_images.MOMENTS.values())
    output = their_output(model, ((x - mean) / std).permute(0, 3, 1, 2))
    output.backward(torch.tensor(trial.upstream()))
    assert_allclose(ours["output"], output.detach(), atol=1e-5)
    assert_allclose(ours["gradient x"], x.grad, atol=1e-5 * x.grad.abs().max())

    # Saving gives each gradient the name that its weight has in a file, whatever the library calls it inside.
    for parameter in model.parameters():
        parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    model.save_pretrained("gradients")
    from safetensors.numpy import load_file

    theirs, sources = load_file("gradients/model.safetensors"), architecture_of(Repository("tiny")).sources()
    for variable in trial.network.trainable:
        names, convert = sources[variable.name.removeprefix("body.")]
        is_token = variable.name.endswith("class_token")
        expected = theirs[names[0]][0, 0] if is_token else convert(*(theirs[name] for name in names))
        assert_allclose(ours[f"gradient {variable.name}"], expected, atol=1e-5 * max(abs(expected).max(), 1))


@pytest.mark.parametrize("family", ["resnet", "vit", "dinov2"])
def test_a_saved_model_gives_what_transformers_does_for_the_same_files(workspace, family):
    folder, files = getattr(tiny_images, family)("tiny"), write_photos()
    Image.open(files[0]).convert("L").save(files[0])
    model = trainer.load(trainer.train(photo_config(frozen=True)).model_path, backend="reference")
    expected = their_output(
        transformers.AutoModel.from_pretrained(folder), their_pixels(folder, family, files)
    )
    assert_allclose(model.predict("photos", layer="body").output, expected.detach(), atol=1e-5)


@pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
def test_resize_is_pillows(filter):
    x = np.random.default_rng(0).random((1, 9, 31, 1), np.float32)
    image, resampling = Image.fromarray(x[0, ..., 0]), Image.Resampling[filter.upper()]
    stretched = apply(exact_backend(), [{"resize": {"size": [20, 7], "filter": filter}}], x)
    assert_allclose(stretched[0, ..., 0], image.resize((7, 20), resampling), atol=1e-6)
    cropped = apply(exact_backend(), [{"resize": {"size": 4, "crop": 0.8, "filter": filter}}], x)
    assert_allclose(cropped[0, ..., 0], image.resize((17, 5), resampling).crop((6, 0, 10, 4)), atol=1e-6)


def test_a_long_strip_is_cut_before_it_is_scaled(workspace):
    strip = np.zeros((2, 60_000, 3), np.uint8)
    strip[:, 29_990:30_010] = 200
    Image.fromarray(strip).save("strip.png")
    pixels = decoded(resolved(tiny_images.dinov2("tiny"), size=2000), ["strip.png"])
    assert_array_equal(np.unique(pixels), [200])


@pytest.fixture
def photos(tmp_path):
    """A wide JPEG and a tall PNG."""
    photo = Image.open(ROOT / "data/photos/test/hr/chelsea.png").convert("RGB")
    photo.resize((500, 333)).save(tmp_path / "wide.jpg")
    photo.resize((187, 260)).save(tmp_path / "tall.png")
    return [tmp_path / "wide.jpg", tmp_path / "tall.png"]


@pytest.mark.real_weights
@pytest.mark.parametrize(
    "name", ["microsoft/resnet-50", "google/vit-base-patch16-224", "facebook/dinov2-small"]
)
def test_real_weights_match_transformers_from_the_files(photos, name):
    config, model = resolved(name), transformers.AutoModel.from_pretrained(name)
    expected = their_output(model, their_pixels(name, model.config.model_type, photos))
    assert_allclose(features(config, decoded(config, photos)), expected.detach(), atol=1e-4)


@pytest.mark.real_weights
@pytest.mark.parametrize(
    "name, size", [("google/vit-base-patch16-224", [96, 64]), ("facebook/dinov2-small", 126)]
)
def test_real_weights_match_transformers_at_another_size(photos, name, size):
    config = resolved(name, size=size)
    pixels = decoded(config, photos)
    mean, std = map(torch.tensor, ([0.5], [0.5]) if "vit" in name else tiny_images.MOMENTS.values())
    x = ((torch.tensor(pixels) / 255 - mean) / std).permute(0, 3, 1, 2)
    expected = their_output(transformers.AutoModel.from_pretrained(name), x)
    assert_allclose(features(config, pixels), expected.detach(), atol=1e-4)


def plain_resnet(weights, x):
    def layer(x, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        statistics = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2), *statistics)

    x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted(name.removesuffix(".conv2.weight") for name in weights if ".conv2." in name):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in weights else (stride, 1)
        y = x
        for number, each in enumerate(strides, 1):
            y = layer(y.relu(), f"{block}.conv{number}", f"{block}.bn{number}", each)
        if f"{block}.downsample.0.weight" in weights:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return x.mean((2, 3))


@pytest.mark.real_weights
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_real_weights_of_timm_match_plain_pytorch(photos, name):
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    config = resolved(name)
    pixels = decoded(config, photos)
    # The shorter side becomes 224 / 0.95.
    assert_array_equal(pixels[0], Image.open(photos[0]).resize((352, 235), 3).crop((64, 5, 288, 229)))
    mean, std = map(torch.tensor, tiny_images.MOMENTS.values())
    x = ((torch.tensor(pixels) / 255 - mean) / std).permute(0, 3, 1, 2)
    expected = plain_resnet(load_file(hf_hub_download(name, "model.safetensors")), x)
    assert_allclose(features(config, pixels), expected, atol=1e-4)
