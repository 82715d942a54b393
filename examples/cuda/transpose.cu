// A transpose through a tile of shared memory, whose extra column avoids bank conflicts.

#include <cstdint>

constexpr int TILE = 32, ROWS_AT_ONCE = 8;

// inbounds: <<<(cdiv(columns, 32), cdiv(rows, 32)), (32, 8)>>>
//   in: in[rows, columns]; out: out[columns, rows]
//   require rows <= 32 * 65535
__global__ void transpose(const float* in, float* out, int64_t rows, int64_t columns) {
  __shared__ float tile[TILE][TILE + 1];
  const int64_t top = int64_t(blockIdx.y) * TILE, left = int64_t(blockIdx.x) * TILE;
  const int x = threadIdx.x;
  for (int y = threadIdx.y; y < TILE; y += ROWS_AT_ONCE) {
    if (top + y < rows && left + x < columns) tile[y][x] = in[(top + y) * columns + left + x];
  }
  __syncthreads();
  for (int y = threadIdx.y; y < TILE; y += ROWS_AT_ONCE) {
    if (left + y < columns && top + x < rows) out[(left + y) * rows + top + x] = tile[x][y];
  }
}
