// y = a * x + y, in a grid-stride loop: a grid of any size covers an array of any length.

#include <cstdint>

// inbounds: <<<min(cdiv(n, 256), 1024), 256>>>
//   x: in[n]; y: inout[n]
__global__ void saxpy(float a, const float* x, float* y, int64_t n) {
  const int64_t step = int64_t(gridDim.x) * blockDim.x;
  for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < n; i += step) {
    y[i] += a * x[i];
  }
}
