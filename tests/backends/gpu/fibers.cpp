// Runs a grid on the CPU. Each thread of a block is a fiber, which runs until it reaches a barrier or ends.
#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

struct Position { int x; };
Position blockIdx, threadIdx;
alignas(16) char shared[100 << 10];

enum { MOST_THREADS = 256, STACK_BYTES = 1 << 17, WAITING = 1, ENDED = 2, IN_WARP = 4 };
static char stacks[MOST_THREADS][STACK_BYTES];
// Jumps, because swapcontext makes a system call each time.
static jmp_buf scheduler, fibers[MOST_THREADS];
static void (*kernel)(const long*);
static const long* arguments;
static int started, state, misaligned;

static void pause(int reason) {
  state = reason;
  if (!_setjmp(fibers[threadIdx.x])) _longjmp(scheduler, 1);
}

void __syncthreads() { pause(WAITING); }
void __syncwarp() { pause(IN_WARP); }
void check_alignment(const void* address, int bytes) { misaligned |= (long)address % bytes; }

// Runs a warp up to the block's next barrier or its end, and returns the states that its threads are left in.
static __attribute__((noinline)) int run_warp(int first, bool backwards) {
  volatile int states, turn;
  do {
    states = 0;
    for (turn = 0; turn < 32; turn = turn + 1) {
      threadIdx.x = first + (backwards ? 31 - turn : turn);
      if (!_setjmp(scheduler)) _longjmp(fibers[threadIdx.x], 1);
      states = states | state;
    }
  } while (states == IN_WARP);
  return states;
}

static void serve() {
  for (;;) {
    pause(ENDED);
    kernel(arguments);
  }
}

// Returns 1 if the threads of a block disagreed about a barrier, or one used a bad address.
extern "C" int run_grid(void (*entry)(const long*), const long* words, int blocks, int threads, int shared_bytes) {
  for (; started < threads; started++) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[started], 0, STACK_BYTES};
    makecontext(&context, serve, 0);
    threadIdx.x = started;
    if (!_setjmp(scheduler)) setcontext(&context);
  }
  kernel = entry;
  misaligned = 0;
  arguments = words;
  // Blocks go backwards, and the threads of every other block too, so that no order can be relied on.
  for (blockIdx.x = blocks - 1; blockIdx.x >= 0; blockIdx.x--) {
    // Shared memory starts as NaN, and what lies past its end must stay so.
    memset(shared, 0xFF, shared_bytes + 1024);
    for (int states = WAITING; states != ENDED;) {
      states = 0;
      for (int turn = 0; turn < threads; turn += 32)
        states |= blockIdx.x % 2 ? run_warp(turn, false) : run_warp(threads - 32 - turn, true);
      if (states != WAITING && states != ENDED) return 1;
    }
    if (memcmp(shared + shared_bytes, shared + shared_bytes + 1, 1023)) return 1;
  }
  return misaligned != 0;
}
