"""Kernels' bodies as whole modules of CUDA C or WGSL. This needs neither runtime's library."""

from __future__ import annotations

from collections.abc import Sequence

from trainer.backends.gpu.code import THREADS, Source
from trainer.backends.gpu.dialects import CUDA, WGSL
from trainer.backends.gpu.microkernels import BFLOAT16_FUNCTIONS, TENSOR_CORE_FUNCTIONS
from trainer.compiler.memory import ceiling

# For each of a kernel's buffers, the bindings of its pages.
_Bindings = tuple[tuple[int, ...], ...]


def cuda_module(sources: Sequence[Source]) -> str:
    functions = [_function(f"kernel{number}", source) for number, source in enumerate(sources)]
    instructions = f"#if __CUDA_ARCH__ >= 800{TENSOR_CORE_FUNCTIONS}#endif"
    rounding = BFLOAT16_FUNCTIONS if any("_bfloat16" in source.body for source in sources) else ""
    return "\n".join([instructions, rounding, "extern __shared__ __align__(16) char shared[];", *functions])


def _function(name: str, source: Source) -> str:
    parameters = ["const int* __restrict__ row_count", "const int time"]
    for number, (dtype, written) in enumerate(source.buffers):
        # Threads see each other's stores across a barrier, which `__restrict__` would deny.
        pointer = f"{CUDA.types[dtype]}*" if written else f"const {CUDA.types[dtype]}* __restrict__"
        parameters.append(f"{pointer} buffer{number}")
    # Unless it is told otherwise, the compiler saves registers by keeping fewer loads in flight.
    bounds = f"{THREADS}, 1" if source.takes_all_registers else THREADS
    lines = [
        f'extern "C" __global__ void __launch_bounds__({bounds}) {name}({", ".join(parameters)}) {{',
        *(f"  {dtype}* {array} = ({dtype}*)shared;" for array, dtype, _ in source.shared),
        "  const int group = blockIdx.x, thread = threadIdx.x, rows = *row_count;",
        source.body,
        "}",
    ]
    return "\n".join(lines)


def wgsl_module(source: Source, bindings: _Bindings, page_words: int) -> str:
    """A whole shader. Where its buffers start is data, so that layers of one shape share it."""
    lines = [
        "@group(0) @binding(0) var<uniform> clock: vec4<i32>;",
        f"@group(0) @binding(1) var<uniform> starts: array<vec4<u32>, {ceiling(len(bindings), 4)}>;",
    ]
    # All are writable, since a page may hold both a kernel's operands and its results.
    for page in sorted({page for pages in bindings for page in pages}):
        lines.append(f"@group(0) @binding({page + 2}) var<storage, read_write> page{page}: array<u32>;")
    for name, dtype, length in source.shared:
        lines.append(f"var<workgroup> {name}: array<{WGSL.types[dtype]}, {length}>;")
    for number, ((stored, written), pages) in enumerate(zip(source.buffers, bindings, strict=True)):
        lines += _accessors(number, stored, written, pages, page_words)
    lines += [
        f"@compute @workgroup_size({THREADS})",
        "fn main(@builtin(workgroup_id) cell: vec3<u32>, @builtin(local_invocation_index) place: u32) {",
        "  let group = clock.z + i32(cell.x);",
        "  let thread = i32(place);",
        "  let rows = clock.x;",
        "  let time = clock.y;",
        source.body,
        "}",
    ]
    return "\n".join(lines)


def _accessors(number: int, dtype: str, written: bool, pages: Sequence[int], page_words: int) -> list[str]:
    """The functions that load from a buffer and store to it, in whichever of its pages an offset lies."""

    def in_page(statement: str) -> str:
        branches = []
        for order, page in enumerate(pages):
            test = f"if (word < {(order + 1) * page_words}u) " if order + 1 < len(pages) else ""
            place = f"page{page}[word - {order * page_words}u]"
            branches.append(f"{test}{{ {statement.format(place)} }}")
        return " else ".join(branches)

    start = f"let word = starts[{number // 4}][{number % 4}] + u32(offset)"
    if dtype == "byte":
        # WGSL has no bytes, so four lie in each word.
        read = in_page("return ({} >> (u32(offset) % 4u * 8u)) & 255u;")
        return [f"fn load{number}(offset: i32) -> u32 {{ {start} / 4u; {read} }}"]
    functions = [f"fn load{number}(offset: i32) -> u32 {{ {start}; {in_page('return {};')} }}"]
    if written:
        functions.append(f"fn store{number}(offset: i32, bits: u32) {{ {start}; {in_page('{} = bits;')} }}")
    return functions
