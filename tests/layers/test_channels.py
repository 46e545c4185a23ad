import numpy as np
import pytest

from tests.layers.trials import layer_specs
from tests.samples import arrays_config
from trainer import Observer
from trainer.config.loader import read_config
from trainer.errors import ConfigError
from trainer.layers.channels import channels_first_advice
from trainer.training.plan import make_plan

IMAGES = np.random.default_rng(0).random((30, 3, 8, 9), np.float32)
SAME = {"convolution": {"channels": 4, "padding": "same"}}


def planned(folder, images, layers, **options):
    """The shape of the first kernel, and what was said about channels."""
    config = arrays_config(folder, images, np.arange(30) % 2, layers=[*layers, "flatten", "linear"])
    config["data"]["arrays"] |= options
    observer, said = Observer(), []
    observer.warn = said.append
    plan = make_plan(read_config(config), observer)
    return plan.network.trainable[0].shape, [each for each in said if "channels" in each]


def test_channels_first_arrays_get_a_warning_whose_advice_works(tmp_path):
    _, (warning,) = planned(tmp_path, IMAGES, [SAME])
    assert "(3, 8, 9), which looks like (channels, height, width)" in warning
    assert "numpy.moveaxis(images, 1, -1)" in warning and "permute: [1, 2, 0]" in warning
    assert planned(tmp_path, np.moveaxis(IMAGES, 1, -1), [SAME]) == ((3, 3, 3, 4), [])
    assert planned(tmp_path, IMAGES, [{"permute": [1, 2, 0]}, SAME]) == ((3, 3, 3, 4), [])


def test_layers_that_do_not_fit_channels_first_arrays_name_the_cause(tmp_path):
    with pytest.raises(ConfigError, match=r"looks like \(channels, height, width\)"):
        planned(tmp_path, IMAGES, [{"convolution": 4}, "max_pool"])


def test_a_permute_comes_too_late_for_augmentation(tmp_path):
    _, (warning,) = planned(tmp_path, IMAGES, [{"permute": [1, 2, 0]}, SAME], augment={"flip": True})
    assert "augment takes" in warning and "permute" not in warning


def test_a_permute_is_not_offered_where_the_targets_are_images_too(tmp_path):
    config = arrays_config(tmp_path, IMAGES, IMAGES, layers=[{"convolution": {"padding": "same"}}])
    observer, said = Observer(), []
    observer.warn = said.append
    make_plan(read_config(config), observer)
    assert said[-1].endswith("Save them, and any image targets, as numpy.moveaxis(images, 1, -1).")


@pytest.mark.parametrize(
    ("shape", "layers", "is_suspect"),
    [
        ((1, 28, 28), ["batch_norm", {"residual": [SAME]}], True),
        ((13, 64, 64), ["max_pool"], True),
        ((1, 28, 28), ["flatten", "linear"], False),
        ((28, 28, 1), [SAME], False),
        ((3, 100, 3), [SAME], False),
        ((7, 7, 512), [SAME], False),
        ((32, 32, 32), [SAME], False),
        ((3, 50), [SAME], False),
    ],
)
def test_which_shapes_are_pointed_out(shape, layers, is_suspect):
    assert bool(channels_first_advice(shape, layer_specs(layers), is_augmented=False)) == is_suspect
