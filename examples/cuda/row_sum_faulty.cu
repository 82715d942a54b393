// row_sum.cu with half a warp in its shuffles, though their mask names the whole warp.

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
  if (thread < 16) {
    sum = partial[thread] + partial[thread + 16];
    for (int distance = 8; distance > 0; distance /= 2) sum += __shfl_down_sync(0xffffffff, sum, distance);
    if (thread == 0) sums[blockIdx.x] = sum;
  }
}
