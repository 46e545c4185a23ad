"""The names of the primitives. They are literal types, so mypy checks them and they cost what strings do."""

from typing import Final, Literal, TypeAlias, get_args

ReduceOp: TypeAlias = Literal["add", "maximum"]
ComparisonOp: TypeAlias = Literal["less", "less_equal", "equal"]
ArithmeticOp: TypeAlias = Literal["negate", "subtract", "multiply", "divide", "minimum", "exp", "log", "sqrt"]
IntegerOp: TypeAlias = Literal["and", "or", "xor", "shift_right", "quotient", "remainder"]
ScalarOp: TypeAlias = Literal[ReduceOp, ComparisonOp, ArithmeticOp, IntegerOp, "is_nan", "cast", "where"]
"""What a kernel applies to single values, and so what every backend must write."""
FunctionOp: TypeAlias = Literal["log1p", "tanh", "sigmoid", "erf"]
"""The compiler expands these into scalar ops."""
ElementwiseOp: TypeAlias = Literal[ScalarOp, FunctionOp]
ViewOp: TypeAlias = Literal[
    "identity", "bounded", "reshape", "permute", "broadcast", "slice", "reverse", "pad", "window"
]
ContractionOp: TypeAlias = Literal[
    "contract", "convolution", "convolution_input_gradient", "convolution_weight_gradient"
]
SourceOp: TypeAlias = Literal["variable", "placeholder", "constant", "arange", "row_count"]
AxisOp: TypeAlias = Literal["sum", "max", "concat", "fold", "take", "scatter_add", "put", "last_occurrence"]
ScanOp: TypeAlias = Literal["scan", "carry", "step", "stacked"]
RewriteOp: TypeAlias = Literal["copy", "transform_tiles", "place_tiles", "all_reduce"]
"""No layer makes these. They come from rewriting a graph for a backend or for several ranks."""
Op: TypeAlias = Literal[ElementwiseOp, ViewOp, ContractionOp, SourceOp, AxisOp, ScanOp, RewriteOp]

COMPARISONS: Final[frozenset[ComparisonOp]] = frozenset(get_args(ComparisonOp))
ELEMENTWISE: Final[frozenset[ElementwiseOp]] = frozenset(get_args(ElementwiseOp))
VIEWS: Final[frozenset[ViewOp]] = frozenset(get_args(ViewOp))
CONTRACTIONS: Final[frozenset[ContractionOp]] = frozenset(get_args(ContractionOp))
