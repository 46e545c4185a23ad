// cvt.rn.bf16x2, cp.async, ldmatrix and mma.m16n8k16, from the fragment layouts in the PTX manual.
// A warp's lanes each leave their operands, wait for the others, and take their results.
#include "cuda_on_cpu.h"

void __syncwarp();

static int lane() { return threadIdx.x % 32; }
// In every layout, a lane belongs to a group of four, which picks a row, and has a place in it.
static int group() { return lane() / 4; }
static int place() { return lane() % 4; }

static unsigned rounded(float value) {
  const unsigned bits = __builtin_bit_cast(unsigned, value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

int pack_bfloat16(float low, float high) { return rounded(low) | rounded(high) << 16; }

// A copy spoils its destination at once, and arrives as late as it may.
struct Copy { int* to; const short* from; int group; };
static struct { Copy copies[256]; unsigned char first, end; int groups; } queues[256];

void start_copy(int* to, const short* from, bool is_read) {
  auto& queue = queues[threadIdx.x];
  check_alignment(to, 16);
  check_alignment(from, 16);
  __builtin_memset(to, 0xFF, 16);
  queue.copies[queue.end++] = {to, is_read ? from : 0, queue.groups};
}

void finish_copies(int pending) {
  static const short zeros[8] = {};
  auto& queue = queues[threadIdx.x];
  queue.groups++;
  while (queue.first != queue.end && queue.copies[queue.first].group < queue.groups - pending) {
    const Copy& copy = queue.copies[queue.first++];
    __builtin_memcpy(copy.to, copy.from ? copy.from : zeros, 16);
  }
}

// Lanes 8m to 8m + 7 name the rows of matrix m, each of eight 16-bit values.
static void load(int* registers[4], const int* line, bool transposed) {
  static unsigned short rows[32][8];
  check_alignment(line, 16);
  __builtin_memcpy(rows[lane()], line, 16);
  __syncwarp();
  for (int matrix = 0; matrix < 4; matrix++) {
    auto at = [&](int column) -> unsigned {
      return transposed ? rows[8 * matrix + column][group()] : rows[8 * matrix + group()][column];
    };
    *registers[matrix] = at(2 * place()) | at(2 * place() + 1) << 16;
  }
  __syncwarp();
}

void load_matrices(int& a, int& b, int& c, int& d, const int* line) {
  int* registers[] = {&a, &b, &c, &d};
  load(registers, line, false);
}

void load_matrices_transposed(int& a, int& b, int& c, int& d, const int* line) {
  int* registers[] = {&a, &b, &c, &d};
  load(registers, line, true);
}

static void unpack(float* pair, unsigned bits) {
  pair[0] = __int_as_float(bits << 16);
  pair[1] = __int_as_float(bits & 0xffff0000);
}

void multiply_matrices(float& c0, float& c1, float& c2, float& c3, int a0, int a1, int a2, int a3, int b0, int b1) {
  static float a[16][16], b[8][16];  // By row or column, and then by term.
  const int first = 2 * place();
  unpack(&a[group()][first], a0);
  unpack(&a[group() + 8][first], a1);
  unpack(&a[group()][first + 8], a2);
  unpack(&a[group() + 8][first + 8], a3);
  unpack(&b[group()][first], b0);
  unpack(&b[group()][first + 8], b1);
  __syncwarp();
  for (int term = 0; term < 16; term++) {
    c0 += a[group()][term] * b[first][term];
    c1 += a[group()][term] * b[first + 1][term];
    c2 += a[group() + 8][term] * b[first][term];
    c3 += a[group() + 8][term] * b[first + 1][term];
  }
  __syncwarp();
}
