"""What one request may hold or ask for. docs/serving.md states each of these."""

BODY_BYTES = 16 << 20
BODY_SECONDS = 60
WAITING_BYTES = 256 << 20
"""Of all the bodies that are being received or answered."""
ROWS = 100_000
INPUT_VALUES = 1 << 25
ANSWER_VALUES = 1 << 20
PIXELS = 50_000_000
"""Of all the images of a request together."""
IMAGE_SIDE = 20_000
"""Scaling or padding a thin strip takes far more memory than its pixels do."""
DRAWN_PIXELS = 1 << 24
"""Of all the images of an answer together."""
NAME_CHARACTERS = 200
"""Of a cell that names a series."""
TOKENS = 4096
"""Of one sequence, unless the model was trained on longer ones."""
