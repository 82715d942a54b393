// Conversions. Each rounds once, to nearest even; a narrow float is reached through f32.

// Truncates and saturates. NaN gives 0.
template <class To, class From> INLINE To to_integer(From x) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(From) == 4 && WIDTH<To> == 32) {
    return IS_SIGNED<To> ? To(__float2int_rz(x)) : To(__float2uint_rz(x));
  } else if constexpr (sizeof(From) == 4 && WIDTH<To> < 32) {
    return To(greater(s32(LOWEST<To>), min(__float2int_rz(x), s32(HIGHEST<To>))));
  } else
#endif
  if (x >= From(HIGHEST<To>)) return To(HIGHEST<To>);
  else if (x <= From(LOWEST<To>)) return To(LOWEST<To>);
  else if constexpr (WIDTH<To> < 32) return To(x == x ? s32(x) : 0);
  else return x == x ? To(x) : To(0);
}

// An f32 whose last bit records whether anything was lost, so that a second rounding is still right.
INLINE f32 round_to_odd(f64 x) {
  const f32 near = f32(x);
  if (f64(near) == x || x != x) return near;
  return bitcast<f32>((bitcast<u32>(near) - (fabs(f64(near)) > fabs(x))) | 1);
}
template <class T> INLINE f32 round_to_odd(T x) {
  const Modular<T> size = Modular<T>(wrapping_abs(x));
  const int excess = WIDTH<T> - 24 - int(count_leading_zeros(size));
  const Modular<T> lost = excess > 0 ? (Modular<T>(1) << excess) - 1 : 0;
  const f32 odd = f32((size | ((size & lost) + lost)) & ~lost);
  return x < T(0) ? -odd : odd;
}

// The bits of a float with these field widths. With no infinity, all ones is the only NaN, and overflow.
template <int Exponent, int Mantissa, bool HasInfinity> INLINE u32 encode_float(f32 x) {
  constexpr u32 bias = (1 << (Exponent - 1)) - 1, dropped = 23 - Mantissa;
  constexpr u32 not_a_number = (1 << (Exponent + Mantissa)) - 1;
  constexpr u32 overflow = HasInfinity ? not_a_number >> Mantissa << Mantissa : not_a_number;
  const u32 sign = bitcast<u32>(x) >> 31 << (Exponent + Mantissa), size = bitcast<u32>(x) & 0x7fffffff;
  if (x != x) return sign | not_a_number;
  if (bias < 127 && size < (128 - bias) << 23) {  // subnormal: let an addition round it
    constexpr u32 pivot = (128 - bias + dropped) << 23;
    return sign | (bitcast<u32>(bitcast<f32>(size) + bitcast<f32>(pivot)) - pivot);
  }
  const u32 rounded = size - ((127 - bias) << 23) + (1 << (dropped - 1)) - 1 + (size >> dropped & 1);
  return sign | min(rounded >> dropped, overflow);
}

INLINE f32 from_bf16(bf16 x) { return bitcast<f32>(u32(x.bits) << 16); }

INLINE f32 from_f16(f16 x) {
#ifdef __CUDA_ARCH__
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  const u32 sign = u32(x.bits >> 15) << 31, size = u32(x.bits & 0x7fff) << 13;
  return bitcast<f32>(sign | (size >> 23 == 31 ? size | 0x7f800000 : bitcast<u32>(bitcast<f32>(size) * 0x1p112f)));
#endif
}

INLINE f32 from_f8e5m2(f8e5m2 x) { return from_f16({u16(x.bits << 8)}); }

INLINE f32 from_f8e4m3fn(f8e4m3fn x) {
  const u32 sign = u32(x.bits >> 7) << 31, size = u32(x.bits & 0x7f) << 20;
  return bitcast<f32>(sign | (size >> 20 == 0x7f ? 0x7fc00000 : bitcast<u32>(bitcast<f32>(size) * 0x1p120f)));
}

// Each of these converts two at a time, the first into the low bits.

INLINE u32 bf16_pair(f32 first, f32 second) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
#else
  return encode_float<8, 7, true>(first) | encode_float<8, 7, true>(second) << 16;
#endif
}

INLINE u32 f16_pair(f32 first, f32 second) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
#elif defined(__CUDA_ARCH__)
  u16 low, high;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(low) : "f"(first));
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(high) : "f"(second));
  return low | u32(high) << 16;
#else
  return encode_float<5, 10, true>(first) | encode_float<5, 10, true>(second) << 16;
#endif
}

INLINE u32 f8e4m3fn_pair(f32 first, f32 second) {
#if __CUDA_ARCH__ >= 890
  u16 pair;  // the instruction saturates, one code short of NaN
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
  return pair + (fabsf(first) > 464.0f) + (fabsf(second) > 464.0f ? 256 : 0);
#else
  return encode_float<4, 3, false>(first) | encode_float<4, 3, false>(second) << 8;
#endif
}

INLINE u32 f8e5m2_pair(f32 first, f32 second) {
#if __CUDA_ARCH__ >= 890
  u16 pair;  // the instruction saturates, one code short of infinity
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
  return pair + (fabsf(first) >= 61440.0f) + (fabsf(second) >= 61440.0f ? 256 : 0);
#else
  return encode_float<5, 2, true>(first) | encode_float<5, 2, true>(second) << 8;
#endif
}

template <class To, u32 Pair(f32, f32)> INLINE To by_pairs(f32 x) { return {Bits<To>(Pair(x, 0.0f))}; }
template <class To, u32 Pair(f32, f32), int N> INLINE Vec<To, N> by_pairs(Vec<f32, N> from) {
  constexpr int pairs = 2 / sizeof(To);  // in a word
  Vec<To, N> to = {};
  FOR_LANES((N + 1) / 2) {
    to.words[L / pairs] |= Pair(from[2 * L], 2 * L + 1 < N ? from[2 * L + 1] : 0.0f) << L % pairs * 16;
  }
  return to;
}

template <class T> INLINE auto to_bf16(T x) { return by_pairs<bf16, bf16_pair>(x); }

template <class T> INLINE auto to_f16(T x) { return by_pairs<f16, f16_pair>(x); }

template <class T> INLINE auto to_f8e4m3fn(T x) { return by_pairs<f8e4m3fn, f8e4m3fn_pair>(x); }

template <class T> INLINE auto to_f8e5m2(T x) { return by_pairs<f8e5m2, f8e5m2_pair>(x); }

// The product is exact in f64. A sum that is not gets an odd last bit, and so rounds as the exact one does.
INLINE f32 fma_to_odd(f32 a, f32 b, f32 c) {
  const f64 product = f64(a) * f64(b), total = product + c, added = total - product;
  const f64 lost = (product - (total - added)) + (c - added);
  const u64 bits = bitcast<u64>(total);
  return round_to_odd(fabs(lost) > 0 ? bitcast<f64>((bits - ((lost < 0) != (total < 0))) | 1) : total);
}
