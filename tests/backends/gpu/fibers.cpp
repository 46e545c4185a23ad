// Runs a grid on the CPU. Each thread of a block is a fiber, which runs until it reaches a barrier or ends.
#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#include <setjmp.h>
#include <ucontext.h>

struct Position { int x; };
Position blockIdx, threadIdx;

enum { MOST_THREADS = 256, STACK_BYTES = 1 << 17, WAITING = 1, ENDED = 2 };
static char stacks[MOST_THREADS][STACK_BYTES];
// Jumps, because swapcontext makes a system call each time.
static jmp_buf scheduler, fibers[MOST_THREADS];
static void (*kernel)(const long*);
static const long* arguments;
static int started, state;

static void pause(int reason) {
  state = reason;
  if (!_setjmp(fibers[threadIdx.x])) _longjmp(scheduler, 1);
}

void __syncthreads() { pause(WAITING); }

static void serve() {
  for (;;) {
    pause(ENDED);
    kernel(arguments);
  }
}

// Returns 1 if some threads of a block ended while others waited at a barrier.
extern "C" int run_grid(void (*entry)(const long*), const long* words, int blocks, int threads) {
  for (; started < threads; started++) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[started], 0, STACK_BYTES};
    makecontext(&context, serve, 0);
    threadIdx.x = started;
    if (!_setjmp(scheduler)) setcontext(&context);
  }
  kernel = entry;
  arguments = words;
  // Blocks go backwards, and the threads of every other block too, so that no order can be relied on.
  for (blockIdx.x = blocks - 1; blockIdx.x >= 0; blockIdx.x--) {
    for (int states = WAITING; states != ENDED;) {
      states = 0;
      for (int turn = 0; turn < threads; turn++) {
        threadIdx.x = blockIdx.x % 2 ? turn : threads - 1 - turn;
        if (!_setjmp(scheduler)) _longjmp(fibers[threadIdx.x], 1);
        states |= state;
      }
      if (states == (WAITING | ENDED)) return 1;
    }
  }
  return 0;
}
