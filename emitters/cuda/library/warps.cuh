// Shuffles of any scalar or vector, 32 bits at a time, and waiting.

constexpr u32 WHOLE_WARP = 0xffffffff;

template <class T, class Move> INLINE T by_words(T x, Move move) {
  constexpr int count = (sizeof(T) + 3) / 4;
  u32 words[count] = {};
  memcpy(words, &x, sizeof x);
  FOR_LANES(count) words[L] = move(words[L]);
  memcpy(&x, words, sizeof x);
  return x;
}

template <class T> INLINE T shuffle_index(T x, u32 source) {
  return by_words(x, [=](u32 word) { return __shfl_sync(WHOLE_WARP, word, source); });
}

template <class T> INLINE T shuffle_up(T x, u32 distance) {
  return by_words(x, [=](u32 word) { return __shfl_up_sync(WHOLE_WARP, word, distance); });
}

template <class T> INLINE T shuffle_down(T x, u32 distance) {
  return by_words(x, [=](u32 word) { return __shfl_down_sync(WHOLE_WARP, word, distance); });
}

template <class T> INLINE T shuffle_xor(T x, u32 mask) {
  return by_words(x, [=](u32 word) { return __shfl_xor_sync(WHOLE_WARP, word, mask); });
}

// After a programmatic dependent launch, waits until all that the kernel before wrote is visible. After an
// ordinary launch, it does nothing.
INLINE void wait_for_earlier_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
