// Short vectors in one thread's registers.

#define FOR_LANES(n) _Pragma("unroll") for (int L = 0; L < (n); ++L)

template <class T> constexpr bool SHARES_REGISTERS = sizeof(T) < 4;
template <> constexpr bool SHARES_REGISTERS<bool> = false;
template <int Bytes> constexpr int ALIGNMENT = Bytes % 16 ? Bytes & -Bytes : 16;

// N lanes in registers, moved to and from memory as one word. Lanes are set once each, in order.
template <class T, int N, bool = SHARES_REGISTERS<T>> struct alignas(ALIGNMENT<N*sizeof(T)>) Vec {
  T lanes[N];
  __device__ T operator[](int i) const { return lanes[i]; }
  __device__ void set(int i, T x) { lanes[i] = x; }
};
template <class T, int N> struct alignas(N * sizeof(T) % 4 ? 0 : ALIGNMENT<N * sizeof(T)>) Vec<T, N, true> {
  using Word = typename OfSize<N * sizeof(T) == 2 ? 2 : 4>::Type;
  static constexpr int PER_WORD = sizeof(Word) / sizeof(T);
  Word words[(N + PER_WORD - 1) / PER_WORD];
  __device__ T operator[](int i) const {
    return bitcast<T>(Bits<T>(words[i / PER_WORD] >> i % PER_WORD * 8 * sizeof(T)));
  }
  __device__ void set(int i, T x) {
    const u32 earlier = i % PER_WORD ? words[i / PER_WORD] : 0;
    words[i / PER_WORD] = earlier | u32(bitcast<Bits<T>>(x)) << i % PER_WORD * 8 * sizeof(T);
  }
};

template <int N, class T> INLINE Vec<T, N> load(const T* place) { return *(const Vec<T, N>*)place; }

template <int N, class T> INLINE void store(T* place, Vec<T, N> v) { *(Vec<T, N>*)place = v; }

// These move 16 bytes of global memory, which the cache is to give up first.
template <int N, class T> INLINE Vec<T, N> load_streamed(const T* place) {
#ifdef __CUDA_ARCH__
  uint4 w;
  asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(w.x), "=r"(w.y), "=r"(w.z), "=r"(w.w) : "l"(__cvta_generic_to_global(place)));
  return bitcast<Vec<T, N>>(w);
#else
  return load<N>(place);
#endif
}

template <int N, class T> INLINE void store_streamed(T* place, Vec<T, N> v) {
#ifdef __CUDA_ARCH__
  const uint4 w = bitcast<uint4>(v);
  asm volatile("st.global.cs.v4.u32 [%4], {%0, %1, %2, %3};"
               :: "r"(w.x), "r"(w.y), "r"(w.z), "r"(w.w), "l"(__cvta_generic_to_global(place)) : "memory");
#else
  store(place, v);
#endif
}

template <int N, class T> INLINE Vec<T, N> splat(T x) {
  Vec<T, N> v;
  FOR_LANES(N) v.set(L, x);
  return v;
}

template <class T, class... Rest> INLINE Vec<T, 1 + sizeof...(Rest)> pack(T first, Rest... rest) {
  const T parts[] = {first, rest...};
  Vec<T, 1 + sizeof...(Rest)> v;
  FOR_LANES(1 + int(sizeof...(Rest))) v.set(L, parts[L]);
  return v;
}

// A pred is a byte in memory, and any byte but zero is true.
template <class To, class From, int N> INLINE Vec<To, N> recast(Vec<From, N> from) {
  Vec<To, N> to;
  FOR_LANES(N) to.set(L, To(from[L]));
  return to;
}
