"""The two ways to multiply a tile: float32 multiply-adds in each thread, and bfloat16 on tensor cores.

A micro-kernel decides how the operands lie in workgroup memory, and which results each thread holds.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from trainer.backends.gpu.code import THREADS, Code
from trainer.graph import DType

WARP = 32
# Words after each line of workgroup memory, so that neighbouring lines start in different banks.
PADDING = 4

# PTX's instructions as functions. The tests define the same names from the documented fragment layouts.
TENSOR_CORE_FUNCTIONS = r"""
__device__ __forceinline__ int pack_bfloat16(float low, float high) {
  int pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
// Copies 16 bytes or, reading nothing, writes as many zeros. The thread does not wait for it.
#define START_COPY(name, level) \
  __device__ __forceinline__ void name(int* to, const short* from, bool is_read) { \
    asm volatile("cp.async" level ".shared.global [%0], [%1], 16, %2;" \
        :: "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(is_read ? 16 : 0) : "memory"); \
  }
START_COPY(start_copy, ".cg")
START_COPY(start_cached_copy, ".ca")
// Ends a group of copies, and waits until no more than the latest few groups are pending.
template <int pending> __device__ __forceinline__ void await_copies() {
  asm volatile("cp.async.commit_group; cp.async.wait_group %0;" :: "n"(pending) : "memory");
}
#define LOAD_MATRICES(name, modifier) \
  __device__ __forceinline__ void name(int& a, int& b, int& c, int& d, const int* line) { \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
        : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(unsigned(__cvta_generic_to_shared(line))) : "memory"); \
  }
LOAD_MATRICES(load_matrices, "")
LOAD_MATRICES(load_matrices_transposed, ".trans")
__device__ __forceinline__ void multiply_matrices(
    float& c0, float& c1, float& c2, float& c3, int a0, int a1, int a2, int a3, int b0, int b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
"""
BFLOAT16_FUNCTIONS = """
__device__ __forceinline__ float load_bfloat16(const short* from) { return __int_as_float(*from << 16); }
__device__ __forceinline__ void store_bfloat16(short* to, float a) { *to = pack_bfloat16(a, a); }
__device__ __forceinline__ void store_bfloat16(short* to, float a, float b) {
  *(int*)to = pack_bfloat16(a, b);
}
__device__ __forceinline__ void store_bfloat16(short* to, float a, float b, float c, float d) {
  *(int2*)to = int2{pack_bfloat16(a, b), pack_bfloat16(c, d)};
}
"""


class Panel(NamedTuple):
    """An operand's part of a tile in workgroup memory, from `start` on in `array`."""

    array: str
    start: str
    rows: int
    along_terms: bool
    """Whether the operand's neighbouring terms, and not its neighbouring rows, lie side by side."""


class Totals(NamedTuple):
    """A thread's sums. Each vector is keyed by how many rows and columns it lies past the thread's first."""

    slice: str
    row: str
    column: str
    vectors: dict[tuple[int, int], list[str]]


@dataclass(frozen=True)
class Tile(ABC):
    """A workgroup's results, whose terms are staged `depth` at a time.

    Where the results are too few for all threads, each of `slices` teams sums a share of the terms.
    """

    rows: int
    columns: int
    depth: int
    slices: int
    stages: int
    """How many turns' panels there is room for. Those that are not being multiplied are being filled."""

    dtype: ClassVar[DType]
    unit: ClassVar[tuple[int, int, int]]
    """The threads that multiply together, and the side and depth of their smallest product."""
    totals_allowed: ClassVar[tuple[int, ...]]
    """How many sums a thread may hold."""

    @property
    def totals(self) -> int:
        return self.rows * self.columns * self.slices // THREADS

    @property
    def grid(self) -> tuple[int, int]:
        """The units of one slice, down and across. Each share is as square as can be, which loads least."""
        threads, side, _ = self.unit
        down, across = 1, 1
        while down * across * self.slices * threads < THREADS:
            if self.rows // down >= self.columns // across and self.rows // down > side:
                down *= 2
            else:
                across *= 2
        return down, across

    @abstractmethod
    def words(self, rows: int, along_terms: bool) -> int:
        """The size of a panel."""

    @abstractmethod
    def stage(self, code: Code, panel: Panel, row: str, term: str, values: Sequence[str]) -> None:
        """Put four neighbouring values of an operand into its panel."""

    @abstractmethod
    def start(self, code: Code) -> Totals:
        """Sums of nothing."""

    @abstractmethod
    def multiply(self, code: Code, totals: Totals, down: Panel, across: Panel) -> None:
        """Add the staged terms to the sums."""

    def _place(self, code: Code, unit: str) -> tuple[str, str, str]:
        """A unit's slice, and its place down and across."""
        rest, across = code.divide(unit, self.grid[1])
        return *code.divide(rest, self.grid[0]), across


class ThreadTile(Tile):
    """Each thread multiplies vectors of four rows by vectors of four columns. A panel has a line a term."""

    dtype, unit, totals_allowed = "float", (1, 4, 2), (16, 32, 64)

    def words(self, rows: int, along_terms: bool) -> int:
        return self.depth * (rows + PADDING)

    def stage(self, code: Code, panel: Panel, row: str, term: str, values: Sequence[str]) -> None:
        # Terms are dealt into four piles of lines, so that threads that transpose write to different banks.
        line, pile = code.divide(term, 4)
        pitch, pile_lines = panel.rows + PADDING, self.depth // 4
        first = code.let("int", f"{panel.start} + ({pile} * {pile_lines} + {line}) * {pitch} + {row}")
        if not panel.along_terms:
            code.write(panel.array, "float", first, values)
            return
        for step, value in enumerate(values):
            code.write(panel.array, "float", f"{first} + {step * pile_lines * pitch}", [value])

    def start(self, code: Code) -> Totals:
        team, down, across = self._place(code, "thread")
        vectors = {
            (first + step, column): [code.variable("float", "0") for _ in range(4)]
            for first in self._firsts(0)
            for step in range(4)
            for column in self._firsts(1)
        }
        return Totals(team, code.let("int", f"{down} * 4"), code.let("int", f"{across} * 4"), vectors)

    def multiply(self, code: Code, totals: Totals, down: Panel, across: Panel) -> None:
        with code.loop(0, self.depth, self.slices, unroll=16) as term:

            def read(panel: Panel, own: str, side: int) -> Iterator[tuple[int, str]]:
                line = f"{panel.start} + ({term} + {totals.slice}) * {panel.rows + PADDING} + {own}"
                for first in self._firsts(side):
                    yield from enumerate(code.read(panel.array, "float", f"{line} + {first}", 4), first)

            lefts, rights = dict(read(down, totals.row, 0)), dict(read(across, totals.column, 1))
            for (row, first), vector in totals.vectors.items():
                for column, total in enumerate(vector, first):
                    code.line(f"{total} += {lefts[row]} * {rights[column]};")

    def _firsts(self, side: int) -> range:
        return range(0, (self.rows, self.columns)[side], 4 * self.grid[side])


class TensorCoreTile(Tile):
    """Each warp multiplies blocks of 16 rows by 16 terms with `mma.sync.m16n8k16`.

    A panel holds pairs of bfloat16 in the operand's own order, and `ldmatrix` transposes where that is
    needed. It gives a block as four registers: rows 0-7 and 8-15 of terms 0-7, then the same of terms 8-15.
    """

    dtype, unit, totals_allowed = "int", (WARP, 16, 16), (8, 16, 32, 64, 128)

    def words(self, rows: int, along_terms: bool) -> int:
        lines, length = (rows, self.depth) if along_terms else (self.depth, rows)
        return lines * (length // 2 + PADDING)

    def stage(self, code: Code, panel: Panel, row: str, term: str, values: Sequence[str]) -> None:
        pairs = [code.let("int", f"pack_bfloat16({values[low]}, {values[low + 1]})") for low in (0, 2)]
        code.write(panel.array, "int", self.offset(panel, row, term), pairs)

    def start(self, code: Code) -> Totals:
        warp, lane = code.divide("thread", WARP)
        team, down, across = self._place(code, warp)
        vectors = {
            (row + lower, column + right): [code.variable("float", "0") for _ in range(2)]
            for row in self._firsts(0)
            for lower in (0, 8)
            for column in self._firsts(1)
            for right in (0, 8)
        }
        row = code.let("int", f"{down} * 16 + {lane} / 4")
        return Totals(team, row, code.let("int", f"{across} * 16 + {lane} % 4 * 2"), vectors)

    def multiply(self, code: Code, totals: Totals, down: Panel, across: Panel) -> None:
        with code.loop(0, self.depth, 16 * self.slices, unroll=8) as turn:
            term = f"{turn} + {totals.slice} * 16"
            lefts = {
                row: self._block(code, down, f"{totals.row} / 16 * 16 + {row}", term)
                for row in self._firsts(0)
            }
            for column in self._firsts(1):
                right = self._block(code, across, f"{totals.column} / 16 * 16 + {column}", term)
                for row, left in lefts.items():
                    for half in (0, 1):
                        sums = [totals.vectors[row + lower, column + 8 * half] for lower in (0, 8)]
                        code.line(
                            f"multiply_matrices({', '.join([*sums[0], *sums[1], *left, *right[half::2]])});"
                        )

    def _block(self, code: Code, panel: Panel, row: str, term: str) -> list[str]:
        # Each eight lanes name the eight lines of one register's matrix.
        row, term = f"{row} + (thread & 8)", f"{term} + (thread & 16) / 2"
        row, term = (f"{row} + (thread & 7)", term) if panel.along_terms else (row, f"{term} + (thread & 7)")
        registers = [code.variable("int", "0") for _ in range(4)]
        function = "load_matrices" if panel.along_terms else "load_matrices_transposed"
        code.line(f"{function}({', '.join(registers)}, &{panel.array}[{self.offset(panel, row, term)}]);")
        return registers

    def offset(self, panel: Panel, row: str, term: str) -> str:
        line, place, length = (row, term, self.depth) if panel.along_terms else (term, row, panel.rows)
        return f"{panel.start} + ({line}) * {length // 2 + PADDING} + (({place}) >> 1)"

    def _firsts(self, side: int) -> range:
        return range(0, (self.rows, self.columns)[side], 16 * self.grid[side])
