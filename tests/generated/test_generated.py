"""A quick sample of the generated configs. `python -m tests.generated` runs thousands."""

import pytest

pytest.importorskip("onnxruntime")

from tests.generated.comparison import check


@pytest.mark.parametrize("seed", [0, 9, 18, 27, 36, 45, 50, 51, 60, 147, 196, 199])
def test_a_generated_config_agrees_with_the_reference(seed, tmp_path):
    check(seed, "native", tmp_path)
