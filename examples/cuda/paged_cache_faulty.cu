// paged_cache.cu with a page's offset in 32 bits, which overflows once the cache passes 8 GB.

#include <cstdint>

constexpr int PAGE = 16;  // tokens

struct Cache {
  const float* keys;
  const int* table;
  int pages_per_sequence, width;
};

// inbounds: sizes sequences, pages
//   <<<(tokens, sequences), 128>>>
//   cache.keys: in[pages, 16, cache.width]
//   cache.table: in[sequences, cache.pages_per_sequence] values(0, pages - 1)
//   out: out[sequences, tokens, cache.width]
//   require cache.width % 4 == 0 && tokens <= 16 * cache.pages_per_sequence && sequences <= 65535
__global__ void gather_keys(Cache cache, float* out, int tokens) {
  const int64_t sequence = blockIdx.y, token = blockIdx.x;
  const int page = cache.table[sequence * cache.pages_per_sequence + token / PAGE];
  const float* from = cache.keys + page * PAGE * cache.width + token % PAGE * cache.width;
  float* to = out + (sequence * tokens + token) * cache.width;
  for (int i = threadIdx.x; i < cache.width / 4; i += 128) {
    reinterpret_cast<float4*>(to)[i] = reinterpret_cast<const float4*>(from)[i];
  }
}
