"""Numbers and shapes as the terminal and the report show them."""

from collections.abc import Sequence


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int) or 1e4 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.4f}" if 1e-2 <= abs(value) < 1e4 or value == 0 else f"{value:.3e}"


def shape_text(shape: Sequence[object] | None) -> str:
    return "?" if shape is None else f"({', '.join(map(repr, shape))})"
