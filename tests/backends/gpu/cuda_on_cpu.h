// As much of CUDA as generated kernels use, for g++. Blocks run in turn, so shared memory can be static.
struct Position { int x; };
extern Position blockIdx, threadIdx;
void __syncthreads();

#define __global__
#define __launch_bounds__(threads)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define expf __builtin_expf
#define logf __builtin_logf
#define sqrtf __builtin_sqrtf

inline int max(int left, int right) { return left < right ? right : left; }
inline int min(int left, int right) { return left < right ? left : right; }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

// Calls a kernel with one word for each argument. Braces make the arguments evaluate from left to right.
struct Call {
  template <class... Types> Call(void (*kernel)(Types...), Types... values) { kernel(values...); }
};
template <class... Types> void call(void (*kernel)(Types...), const long* words) {
  Call{kernel, (Types)*words++...};
}
#define ENTRY(kernel) extern "C" void enter_##kernel(const long* words) { call(kernel, words); }
