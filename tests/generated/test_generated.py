"""A quick sample of the generated configs. `python -m tests.generated` runs thousands."""

import pytest

pytest.importorskip("onnxruntime")

from tests.generated.comparison import check

SAMPLE = (0, 9, 18, 27, 36, 60, 1068, 1074)
# Buffers swapped after an earlier program; signed bytes; two faults of ONNX Runtime's optimizer.
ONCE_WRONG = (168, 169, 196, 199, 666)


@pytest.mark.parametrize("seed", [*SAMPLE, *ONCE_WRONG])
def test_a_generated_config_agrees_with_the_reference(seed, tmp_path):
    check(seed, "native", tmp_path)
