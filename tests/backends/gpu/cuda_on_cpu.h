// As much of CUDA as generated kernels use, for g++. Blocks run in turn, so they share one array as their shared memory.
struct Position { int x; };
extern Position blockIdx, threadIdx;
void __syncthreads();

#define __global__
#define __launch_bounds__(...)
#define __shared__
#define __device__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define expf __builtin_expf
#define logf __builtin_logf
#define sqrtf __builtin_sqrtf

inline int max(int left, int right) { return left < right ? right : left; }
inline int min(int left, int right) { return left < right ? left : right; }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

// A GPU faults on a vector that is not aligned to its size.
void check_alignment(const void* address, int bytes);
template <class Vector> inline void copy(Vector* to, const Vector* from) {
  check_alignment(to, sizeof(Vector));
  check_alignment(from, sizeof(Vector));
  __builtin_memcpy((void*)to, from, sizeof(Vector));
}
template <class T> struct alignas(8) Pair {
  T x, y;
  Pair(T x, T y) : x(x), y(y) {}
  Pair(const Pair& other) { copy(this, &other); }
  void operator=(const Pair& other) { copy(this, &other); }
};
template <class T> struct alignas(16) Quad {
  T x, y, z, w;
  Quad(T x, T y, T z, T w) : x(x), y(y), z(z), w(w) {}
  Quad(const Quad& other) { copy(this, &other); }
  void operator=(const Quad& other) { copy(this, &other); }
};
using float2 = Pair<float>;
using float4 = Quad<float>;
using int2 = Pair<int>;
using int4 = Quad<int>;

int pack_bfloat16(float low, float high);
void start_copy(int* to, const short* from, bool is_read);
#define start_cached_copy start_copy
void finish_copies(int pending);
template <int pending> void await_copies() { finish_copies(pending); }
void load_matrices(int& a, int& b, int& c, int& d, const int* line);
void load_matrices_transposed(int& a, int& b, int& c, int& d, const int* line);
void multiply_matrices(float& c0, float& c1, float& c2, float& c3, int a0, int a1, int a2, int a3, int b0, int b1);

// The driver keeps a word for each argument of a launch. Braces make arguments evaluate from left to right.
template <class... Types> int read_arguments(void (*)(Types...), void** arguments, long* words) {
  return ((*words++ = (long)*(Types*)*arguments++), ...), sizeof...(Types);
}
struct Call {
  template <class... Types> Call(void (*kernel)(Types...), Types... values) { kernel(values...); }
};
template <class... Types> void call(void (*kernel)(Types...), const long* words) {
  Call{kernel, (Types)*words++...};
}
struct Entry { int (*read_arguments)(void**, long*); void (*enter)(const long*); int more_shared_bytes; };
#define ENTRY(kernel) \
  Entry entry_##kernel = {[](void** arguments, long* words) { return read_arguments(kernel, arguments, words); }, \
                          [](const long* words) { call(kernel, words); }};
