// The element types, and what generic code asks of them.

#define INLINE static __device__ __forceinline__

using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

struct f16 { u16 bits; };

struct bf16 { u16 bits; };

struct f8e4m3fn { u8 bits; };

struct f8e5m2 { u8 bits; };

template <int Bytes> struct OfSize { using Type = u32; };
template <> struct OfSize<1> { using Type = u8; };
template <> struct OfSize<2> { using Type = u16; };
template <> struct OfSize<8> { using Type = u64; };
template <class T> using Bits = typename OfSize<sizeof(T)>::Type;

template <class To, class From> INLINE To bitcast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T> constexpr int WIDTH = 8 * sizeof(T);
template <class T> constexpr bool IS_SIGNED = T(-1) < T(1);

template <class T> constexpr u64 HIGHEST = ~0ull >> (64 - WIDTH<T> + IS_SIGNED<T>);
template <class T> constexpr s64 LOWEST = IS_SIGNED<T> ? s64(~HIGHEST<T>) : 0;

// An integer in the low bits of a byte. The other bits are written as zeros, and never read.
template <int Width, bool Signed> struct NarrowInt {
  u8 bits;
  NarrowInt() = default;
  template <class T> __device__ explicit NarrowInt(T x) : bits(u8(x) & ((1 << Width) - 1)) {}
  __device__ operator int() const {
    const u32 top = u32(bits) << (32 - Width);
    return Signed ? s32(top) >> (32 - Width) : s32(top >> (32 - Width));
  }
};
template <int Width, bool Signed> constexpr int WIDTH<NarrowInt<Width, Signed>>{Width};
template <int Width, bool Signed> constexpr bool IS_SIGNED<NarrowInt<Width, Signed>>{Signed};
using s2 = NarrowInt<2, true>;
using s4 = NarrowInt<4, true>;
using u2 = NarrowInt<2, false>;
using u4 = NarrowInt<4, false>;

template <class T> struct alignas(2*sizeof(T)) Complex {
  T re, im;
  __device__ Complex operator-() const { return {-re, -im}; }
  __device__ Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  __device__ Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
  __device__ Complex operator*(Complex z) const { return {re * z.re - im * z.im, re * z.im + im * z.re}; }
  __device__ bool operator==(Complex z) const { return re == z.re && im == z.im; }
  __device__ bool operator!=(Complex z) const { return re != z.re || im != z.im; }
  __device__ bool operator<(Complex z) const { return re == z.re ? im < z.im : re < z.re; }
  __device__ bool operator<=(Complex z) const { return re == z.re ? im <= z.im : re < z.re; }
  __device__ bool operator>(Complex z) const { return z < *this; }
  __device__ bool operator>=(Complex z) const { return z <= *this; }
};
using c64 = Complex<f32>;
using c128 = Complex<f64>;

// Shared memory past 48 KB is sized at the launch.
template <class T> INLINE T* dynamic_shared(u32 byte) {
#ifdef __CUDACC__
  extern __shared__ __align__(16) u8 memory[];
#else
  u8* memory = host::dynamic_memory;
#endif
  return (T*)(memory + byte);
}
