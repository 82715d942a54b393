// Integer ops on every width, with XLA's results where C leaves them undefined.

// The unsigned type in which arithmetic on T wraps.
template <class T> using Modular = typename OfSize<sizeof(T) == 8 ? 8 : 4>::Type;

template <class T> INLINE Modular<T> zero_extend(T x) {
  return Modular<T>(x) & Modular<T>(~0ull >> (64 - WIDTH<T>));
}

// Keeps the operation before it in 32 bits: ptxas widens a 16-bit negation of -32768 to 32768.
template <class T> INLINE T wrapped(Modular<T> x) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 2) asm("" : "+r"(x));
#endif
  return T(x);
}

template <class T> INLINE T wrapping_add(T a, T b) { return T(Modular<T>(a) + Modular<T>(b)); }

template <class T> INLINE T wrapping_subtract(T a, T b) { return wrapped<T>(Modular<T>(a) - Modular<T>(b)); }

template <class T> INLINE T wrapping_multiply(T a, T b) { return wrapped<T>(Modular<T>(a) * Modular<T>(b)); }

template <class T> INLINE T wrapping_negate(T x) { return wrapped<T>(Modular<T>(0) - Modular<T>(x)); }

template <class T> INLINE T wrapping_abs(T x) { return x < T(0) ? wrapping_negate(x) : x; }

template <class T> INLINE T integer_divide(T a, T b) {
  if (b == T(0)) return T(-1);
  return IS_SIGNED<T> && b == T(-1) ? wrapping_negate(a) : T(a / b);
}

template <class T> INLINE T integer_remainder(T a, T b) {
  if (b == T(0)) return a;
  return IS_SIGNED<T> && b == T(-1) ? T(0) : T(a % b);
}

template <class T> INLINE T integer_power(T base, T exponent) {
  if (exponent < T(0) && base != T(1) && base != T(-1)) return T(0);
  Modular<T> result = 1, square = Modular<T>(base);
  for (Modular<T> rest = zero_extend(exponent); rest; rest >>= 1, square *= square) {
    if (rest & 1) result *= square;
  }
  return T(result);
}

template <class T> INLINE T multiply_high(T a, T b) {
  if constexpr (WIDTH<T> < 64) return T((u64(a) * u64(b)) >> WIDTH<T>);
  else if constexpr (IS_SIGNED<T>) return __mul64hi(a, b);
  else return __umul64hi(a, b);
}

template <class T> INLINE T shift_left(T x, T by) {
  return zero_extend(by) < WIDTH<T> ? T(Modular<T>(x) << zero_extend(by)) : T(0);
}

template <class T> INLINE T shift_right_logical(T x, T by) {
  return zero_extend(by) < WIDTH<T> ? T(zero_extend(x) >> zero_extend(by)) : T(0);
}

template <class T> INLINE T shift_right_arithmetic(T x, T by) {
  const int distance = zero_extend(by) < WIDTH<T> ? int(zero_extend(by)) : WIDTH<T> - 1;
  if constexpr (IS_SIGNED<T>) return T(x >> distance);
  else return T(s64(u64(x) << (64 - WIDTH<T>)) >> (64 - WIDTH<T> + distance));
}

template <class T> INLINE T count_leading_zeros(T x) {
  if constexpr (WIDTH<T> == 64) return T(__clzll(s64(x)));
  else return T(__clz(s32(zero_extend(x))) - (32 - WIDTH<T>));
}

template <class T> INLINE T population_count(T x) {
  if constexpr (WIDTH<T> == 64) return T(__popcll(u64(x)));
  else return T(__popc(zero_extend(x)));
}

template <class T> INLINE T lesser(T a, T b) { return a <= b ? a : b; }

// Before CUDA 13.4, ptxas miscompiles some uses of the instruction that joins a minimum with a signed maximum
// of 0. It cannot form that one if it does not see the 0: a grid has one row, but only the launch says so.
template <class T> INLINE T greater(T a, T b) {
#if __CUDA_ARCH__ >= 900
  if constexpr (sizeof(T) <= 4) {
    if (IS_SIGNED<T>) return T(max(s32(a) ^ s32(gridDim.y - 1), s32(b) ^ s32(gridDim.y - 1)));
  }
#endif
  return a >= b ? a : b;
}
