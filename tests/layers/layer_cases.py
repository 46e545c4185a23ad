"""A row for each layer and each of its options, run by test_layers.py and test_pytorch.py."""

from tests.layers.custom_functions import gated, stored_layer
from tests.layers.trials import Trial

FLAT, SEQUENCE, IMAGE = (11,), (7, 6), (9, 8, 6)


def case(kind, shape, /, **options):
    described = " ".join(f"{name}={value}" for name, value in options.items())
    return Trial(f"{kind} {shape} {described}".strip(), [{kind: options}], shape)


def named(name, layer, *inputs, **shared):
    layer = {layer: {}} if isinstance(layer, str) else layer
    return {**layer, "name": name, "inputs": inputs or None, **shared}


def convolution(channels, **options):
    return {"convolution": {"channels": channels, "padding": "same", **options}}


BRANCHES = [named("left", {"linear": 6}), named("right", "tanh", "input")]
TOWER = {"sequential": [{"linear": 6}, "batch_norm", "tanh"]}
BODY = {
    "stem": [{"linear": 5}],
    "blocks": [["tanh"], [{"linear": 4}]],
    "end": [],
    "pooling": ["global_pool"],
    "licence": "",
}
LAYER_CASES = [
    Trial("custom", [stored_layer(gated, SEQUENCE)], SEQUENCE),
    case("linear", FLAT, output_size=19),
    case("linear", IMAGE, output_size=1, bias=False),
    case("convolution", IMAGE, channels=5),
    case("convolution", IMAGE, channels=17, kernel=[2, 4], padding="same", bias=False),
    case("convolution", IMAGE, channels=3, stride=2, padding="same"),
    case("convolution", IMAGE, channels=3, stride=[1, 3], padding=[2, 0]),
    case("convolution", IMAGE, channels=4, dilation=[2, 3], padding=[0, 1, 2, 3]),
    case("convolution", IMAGE, channels=9, groups=3, padding=1),
    case("convolution", IMAGE, channels=6, groups=6, stride=2, padding="valid"),
    case("convolution", SEQUENCE, channels=5, stride=2, padding=1),
    case("convolution", SEQUENCE, channels=4, dilation=2, groups=2, padding=[4, 0]),
    case("transposed_convolution", IMAGE, channels=5, kernel=2, stride=2),
    case("transposed_convolution", IMAGE, channels=17, stride=[2, 3], padding=1, output_padding=[1, 2]),
    case("transposed_convolution", IMAGE, channels=9, kernel=[1, 4], stride=2, padding="same", groups=3),
    case("transposed_convolution", IMAGE, channels=6, groups=6, dilation=[2, 1], padding=[0, 1, 2, 3]),
    case("transposed_convolution", SEQUENCE, channels=1, stride=2, dilation=2, padding=[5, 0], bias=False),
    *(
        row
        for kind in ("max_pool", "average_pool")
        for row in (
            case(kind, IMAGE, kernel=2),
            case(kind, IMAGE, kernel=3, stride=2, padding=1),
            case(kind, IMAGE, kernel=[2, 3], stride=[1, 2], padding="same"),
            case(kind, SEQUENCE, kernel=3, stride=1, padding=[2, 0]),
        )
    ),
    *(case("global_pool", IMAGE, mode=mode) for mode in ("average", "max", "sum", "min")),
    case("global_pool", SEQUENCE),
    *(case(kind, SEQUENCE) for kind in ("relu", "tanh", "sigmoid", "gelu", "silu", "softmax", "log_softmax")),
    case("leaky_relu", FLAT, alpha=0.2),
    case("clipped_relu", FLAT, ceiling=0.7),
    case("sigmoid", FLAT, alpha=2.5),
    case("dropout", IMAGE, probability=0.3),
    case("drop_path", IMAGE, probability=0.4),
    case("hard_swish", (40, 30)),
    case("slice", FLAT, start=-4),
    case("slice", SEQUENCE, start=1, stop=99, step=2),
    case("slice", IMAGE, axis=1, start=1, stop=-1, step=4),
    case("flatten", IMAGE),
    case("reshape", IMAGE, shape=[4, -1, 3]),
    case("permute", IMAGE, axes=[2, 0, 1]),
    case("batch_norm", FLAT),
    case("batch_norm", SEQUENCE, epsilon=0.1, momentum=0.4),
    case("batch_norm", IMAGE),
    case("layer_norm", FLAT),
    case("layer_norm", SEQUENCE, epsilon=0.1),
    case("group_norm", IMAGE, groups=2),
    case("group_norm", SEQUENCE, groups=6, epsilon=0.1),
    case("group_norm", FLAT, groups=1),
    case("rms_norm", SEQUENCE),
    case("l2_norm", FLAT),
    case("l2_norm", SEQUENCE, epsilon=2.4),
    Trial("embedding", [{"embedding": 7}], (6,), vocabulary=9),
    case("positional_embedding", SEQUENCE),
    *(
        row
        for kind in ("lstm", "gru", "rnn")
        for row in (
            case(kind, SEQUENCE, hidden_size=5),
            case(kind, (1, 3), hidden_size=1, return_sequence=True),
            case(kind, SEQUENCE, hidden_size=17, num_layers=2, bidirectional=True),
            case(kind, SEQUENCE, hidden_size=3, bidirectional=True, return_sequence=True),
        )
    ),
    case("rnn", SEQUENCE, hidden_size=5, activation="relu"),
    case("gru", SEQUENCE, hidden_size=4, num_layers=3, dropout=0.25),
    case("attention", SEQUENCE),
    case("attention", SEQUENCE, heads=3, causal=True),
    case("upsample", IMAGE, factor=[2, 3]),
    case("upsample", SEQUENCE, factor=3),
    case("upsample", IMAGE, factor=[3, 2], mode="linear"),
    case("upsample", SEQUENCE, factor=4, mode="linear"),
    case("pixel_shuffle", (3, 5, 18), factor=3),
    case("resize", IMAGE, size=[4, 11]),
    case("resize", IMAGE, size=5, crop=0.8, filter="bicubic"),
    case("normalize", (4, 5, 1), mean=[0.1, 0.2, 0.3], std=0.5),
    case("layer_scale", SEQUENCE),
    case("trees", FLAT, count=5, depth=3, output_size=2),
    case("patch_sequence", (3, 2, 6)),
    case("patch_sequence", (3, 5, 6), grid=4),
    Trial("pretrained", [{"pretrained": {"model": "any/name", "body": BODY, "tuned_blocks": 1}}], SEQUENCE),
    Trial("add", [*BRANCHES, named("sum", "add", "left", "right", "input")], SEQUENCE),
    Trial("subtract", [named("mean", "global_pool"), named("rest", "subtract", "mean", "input")], SEQUENCE),
    Trial("multiply", [*BRANCHES, named("product", "multiply", "left", "right")], SEQUENCE),
    Trial("gate", [named("gate", "global_pool"), named("gated", "multiply", "input", "gate")], IMAGE),
    Trial("concat", [*BRANCHES, named("both", "concat", "left", "right")], SEQUENCE),
    Trial(
        "concat steps", [*BRANCHES, named("all", {"concat": {"axis": 0}}, "right", "input", "left")], SEQUENCE
    ),
    Trial("sequential", [{"sequential": {"repeat": 3, "layers": [{"linear": 7}, "tanh"]}}], FLAT),
    Trial("residual", [{"residual": {"repeat": 2, "layers": [convolution(6), "gelu"]}}], IMAGE),
    Trial("projection", [{"residual": {"projection": True, "layers": [convolution(7, stride=2)]}}], IMAGE),
    Trial("shared block", [named("tower", TOWER), named("twin", TOWER, share="tower")], SEQUENCE),
    Trial("frozen", [{"linear": 6}, named("base", TOWER, frozen=True), {"linear": 3}], FLAT),
]
