// Ops on f32 and f64 that the C library lacks.

template <class T> INLINE T infinity() { return T(bitcast<f32>(0x7f800000u)); }

// A NaN wins, and +0 is greater than -0.
template <class T> INLINE T maximum(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 4) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else
#endif
  return a == b ? bitcast<T>(bitcast<Bits<T>>(a) & bitcast<Bits<T>>(b)) : a > b || a != a ? a : b;
}

// A NaN wins, and -0 is less than +0.
template <class T> INLINE T minimum(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 4) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else
#endif
  return a == b ? bitcast<T>(bitcast<Bits<T>>(a) | bitcast<Bits<T>>(b)) : a < b || a != a ? a : b;
}

// Its relative error is at most 2^-11, an eighth of what rounding to bf16 may add.
INLINE f32 coarse_tanh(f32 x) {
#if __CUDA_ARCH__ >= 750
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return tanhf(x);
#endif
}

// An integer that orders -NaN < -inf < -0 < +0 < inf < NaN.
INLINE s32 total_order(f32 x) { return bitcast<s32>(x) ^ s32(u32(bitcast<s32>(x) >> 31) >> 1); }
INLINE s64 total_order(f64 x) { return bitcast<s64>(x) ^ s64(u64(bitcast<s64>(x) >> 63) >> 1); }

// Rounds to even at `Mantissa` bits. Outside the normal range of `Exponent` bits lie infinity and zero.
template <int Exponent, int Mantissa, class T> INLINE T reduce_precision(T x) {
  using U = Bits<T>;
  constexpr int mantissa = sizeof(T) == 4 ? 23 : 52, exponent = WIDTH<T> - 1 - mantissa;
  U bits = bitcast<U>(x);
  if constexpr (Mantissa < mantissa) {
    constexpr int dropped = mantissa - Mantissa;
    bits = (bits + (U(1) << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped << dropped;
  }
  if constexpr (Exponent < exponent) {
    constexpr U all_ones = (U(1) << exponent) - 1, bias = all_ones / 2, reach = (U(1) << (Exponent - 1)) - 1;
    const U sign = bits & U(1) << (WIDTH<T> - 1), field = bits >> mantissa & all_ones;
    bits = field > bias + reach ? sign | all_ones << mantissa : field <= bias - reach ? sign : bits;
  }
  return x != x ? x : bitcast<T>(bits);
}
