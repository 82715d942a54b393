// Atomic accesses, on global or shared memory. Each is atomic per element, and orders nothing.

template <class T> INLINE T load_relaxed(const T* place) {
  if constexpr (sizeof(T) <= 8) {
    return bitcast<T>(Bits<T>(*(const volatile Bits<T>*)place));
  } else {
#ifdef __CUDA_ARCH__
    uint4 w;
    if (__isShared(place)) {
      asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(w.x), "=r"(w.y), "=r"(w.z), "=r"(w.w) : "r"(u32(__cvta_generic_to_shared(place))) : "memory");
    } else {
      asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(w.x), "=r"(w.y), "=r"(w.z), "=r"(w.w) : "l"(__cvta_generic_to_global(place)) : "memory");
    }
    return bitcast<T>(w);
#else
    return *place;
#endif
  }
}
template <int N, class T> INLINE Vec<T, N> load_relaxed(const T* place) {
  return load_relaxed((const Vec<T, N>*)place);
}

template <class T, class Data> INLINE void store_relaxed(T* place, Data x) {
  if constexpr (sizeof(Data) <= 8) {
    *(volatile Bits<Data>*)place = bitcast<Bits<Data>>(x);
  } else {
#ifdef __CUDA_ARCH__
    const uint4 w = bitcast<uint4>(x);
    if (__isShared(place)) {
      asm volatile("st.volatile.shared.v4.u32 [%4], {%0, %1, %2, %3};"
                   :: "r"(w.x), "r"(w.y), "r"(w.z), "r"(w.w), "r"(u32(__cvta_generic_to_shared(place))) : "memory");
    } else {
      asm volatile("st.relaxed.gpu.global.v4.u32 [%4], {%0, %1, %2, %3};"
                   :: "r"(w.x), "r"(w.y), "r"(w.z), "r"(w.w), "l"(__cvta_generic_to_global(place)) : "memory");
    }
#else
    *(Data*)place = x;
#endif
  }
}

template <class T> INLINE T atomic_add(T* place, T x) { return atomicAdd(place, x); }
INLINE s64 atomic_add(s64* place, s64 x) { return s64(atomicAdd((u64*)place, u64(x))); }

template <class T> INLINE T atomic_and(T* place, T x) { return T(atomicAnd((Bits<T>*)place, Bits<T>(x))); }

template <class T> INLINE T atomic_or(T* place, T x) { return T(atomicOr((Bits<T>*)place, Bits<T>(x))); }

template <class T> INLINE T atomic_xor(T* place, T x) { return T(atomicXor((Bits<T>*)place, Bits<T>(x))); }

template <int N> INLINE void atomic_add_global(f32* place, Vec<f32, N> v) {
#if __CUDA_ARCH__ >= 900
  if constexpr (N == 4) {
    asm volatile("red.relaxed.gpu.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                 :: "l"(__cvta_generic_to_global(place)), "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]));
  } else {
    asm volatile("red.relaxed.gpu.global.add.v2.f32 [%0], {%1, %2};"
                 :: "l"(__cvta_generic_to_global(place)), "f"(v[0]), "f"(v[1]));
  }
#else
  FOR_LANES(N) atomicAdd(place + L, v[L]);
#endif
}

// Floats order as signed integers above zero, and as unsigned ones, reversed, below it. A NaN goes in as
// the pattern that wins. A NaN that is already there might lose, so the caller must have seen none.
template <bool Max, class T> INLINE T push_extreme(T* place, T x) {
  if constexpr (T(0.5) == 0) {
    return Max ? atomicMax(place, x) : atomicMin(place, x);
  } else {
    using U = Bits<T>;
    using S = decltype(total_order(x));
    const U bits = x == x ? bitcast<U>(x) : ~U(0) >> int(Max);
    if (S(bits) >= 0) return bitcast<T>(push_extreme<Max>((S*)place, S(bits)));
    return bitcast<T>(push_extreme<!Max>((U*)place, bits));
  }
}

template <bool Max, class T> INLINE bool improves(T x, T seen) {
  if constexpr (T(0.5) == 0) return Max ? x > seen : x < seen;
  else return seen == seen && (x != x || improves<Max>(total_order(x), total_order(seen)));
}

// Reads first, and writes only what would change. Gives the old value.
template <bool Max, class T> INLINE T atomic_extreme(T* place, T x) {
  const T seen = load_relaxed(place);
  return improves<Max>(x, seen) ? push_extreme<Max>(place, x) : seen;
}
template <bool Max, class T, int N> INLINE Vec<T, N> atomic_extreme(T* place, Vec<T, N> v) {
  const Vec<T, N> seen = load_relaxed<N>(place);
  Vec<T, N> old;
  FOR_LANES(N) old.set(L, improves<Max>(v[L], seen[L]) ? push_extreme<Max>(place + L, v[L]) : seen[L]);
  return old;
}

template <class T, class Data> INLINE Data atomic_maximum(T* place, Data x) { return atomic_extreme<true>(place, x); }

template <class T, class Data> INLINE Data atomic_minimum(T* place, Data x) { return atomic_extreme<false>(place, x); }

// Compares bits, so that a NaN ends the loop. An element under 4 bytes is swapped with its whole word.
template <class T, class Update> INLINE void compare_and_swap(T* place, Update update) {
  using Word = Modular<T>;
  const int byte = sizeof(T) < 4 ? int(u64(place) & 3) : 0;
  Word* const word = (Word*)((u8*)place - byte);
  for (Word seen = load_relaxed(word);;) {
    const Bits<T> current = Bits<T>(seen >> 8 * byte);
    const T next = update(bitcast<T>(current));
    const Word wanted = seen ^ Word(current ^ bitcast<Bits<T>>(next)) << 8 * byte;
    if (wanted == seen) return;
    const Word found = atomicCAS(word, seen, wanted);
    if (found == seen) return;
    seen = found;
  }
}
