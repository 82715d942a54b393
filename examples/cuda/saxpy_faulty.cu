// saxpy.cu with a counter of 32 bits. Near 2**31 elements, its last step wraps to a negative index.

// inbounds: <<<min(cdiv(n, 256), 1024), 256>>>
//   x: in[n]; y: inout[n]
__global__ void saxpy(float a, const float* x, float* y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    y[i] += a * x[i];
  }
}
