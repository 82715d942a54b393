// What CUDA C needs in order to run on a CPU. Threads run one at a time, so atomics are plain.
// No header is included: the C++ library's would cost more to compile than a kernel does.

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static thread_local
#define __align__(bytes) __attribute__((aligned(bytes)))
#define memcpy __builtin_memcpy

#define UNARY(name) extern "C" float name##f(float); extern "C" double name(double);
#define BINARY(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(cbrt) UNARY(ceil)
UNARY(cos) UNARY(cosh) UNARY(erf) UNARY(exp) UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(log)
UNARY(exp2) UNARY(log2)
UNARY(log1p) UNARY(rint) UNARY(round) UNARY(sin) UNARY(sinh) UNARY(sqrt) UNARY(tan) UNARY(tanh)
BINARY(atan2) BINARY(copysign) BINARY(fmax) BINARY(fmin) BINARY(fmod) BINARY(hypot) BINARY(pow)
extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
inline float rsqrtf(float x) { return float(1 / sqrt(x)); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

template <class T> inline T min(T a, T b) { return a < b ? a : b; }
template <class T> inline T max(T a, T b) { return a > b ? a : b; }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }

#define ATOMIC(name, value) \
  template <class T> inline T name(T* place, T x) { const T old = *place; *place = value; return old; }
ATOMIC(atomicAdd, old + x) ATOMIC(atomicMin, min(old, x)) ATOMIC(atomicMax, max(old, x))
ATOMIC(atomicAnd, old & x) ATOMIC(atomicOr, old | x) ATOMIC(atomicXor, old ^ x)
inline int atomicAdd(int* place, int x) { return atomicAdd((unsigned*)place, unsigned(x)); }
template <class T> inline T atomicCAS(T* place, T expected, T x) {
  const T old = *place;
  if (old == expected) *place = x;
  return old;
}

// A block's state belongs to the CPU thread that runs it, so calls need no lock, which a fork could leave held.
static thread_local struct { unsigned x; } blockIdx, threadIdx;

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorDivergence = 10001, cudaErrorMemoryAllocation };

static inline cudaError_t copy_bytes(void* target, const void* source, long long bytes, cudaStream_t) {
  memcpy(target, source, bytes);
  return cudaSuccess;
}
#define read_bytes copy_bytes

namespace host {

alignas(16) static thread_local unsigned char dynamic_memory[1 << 18];

// What the schedulers ask and tell. Checked mode has its own.
#ifndef CHECKED
struct Order {
  explicit Order(unsigned) {}
  unsigned operator[](unsigned turn) const { return turn; }
};
static const int line = 0;
static inline void start_block() {}
static inline void pass_barrier(int) {}
static inline void report_divergence(unsigned, int, unsigned, int) {}
#endif

}  // namespace host
