// clang includes this header for every CUDA file, but not every installation has it.
#if __has_include_next(<curand_mtgp32_kernel.h>)
#include_next <curand_mtgp32_kernel.h>
#endif
