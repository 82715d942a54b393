// Runs a kernel whose threads never wait for each other.

namespace host {

template <class Body> static cudaError_t run_threads(unsigned blocks, unsigned threads, Body body) {
  const Order block_order(blocks);
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = block_order[block];
    start_block();
    const Order order(threads);
    for (unsigned thread = 0; thread < threads; ++thread) {
      threadIdx.x = order[thread];
      body();
    }
  }
  return cudaSuccess;
}

}  // namespace host
