// Sums each row in one block: a tree in shared memory down to one warp, and then shuffles.

#include <cstdint>

// inbounds: sizes rows, threads
//   <<<rows, threads, 4 * threads>>>
//   x: in[rows, columns]; sums: out[rows]
//   require pow2(threads) && 32 <= threads <= 1024 && rows < 2**31
__global__ void row_sum(const float* x, float* sums, int64_t columns) {
  extern __shared__ float partial[];
  const int thread = threadIdx.x;
  const float* row = x + blockIdx.x * columns;
  float sum = 0;
  for (int64_t column = thread; column < columns; column += blockDim.x) sum += row[column];
  partial[thread] = sum;
  __syncthreads();
  for (int half = blockDim.x / 2; half >= 32; half /= 2) {
    if (thread < half) partial[thread] += partial[thread + half];
    __syncthreads();
  }
  if (thread < 32) {
    sum = partial[thread];
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(0xffffffff, sum, distance);
    if (thread == 0) sums[blockIdx.x] = sum;
  }
}
