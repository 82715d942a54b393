// clang includes this header for every CUDA file, but not every installation has it.
#if __has_include_next(<texture_fetch_functions.h>)
#include_next <texture_fetch_functions.h>
#endif
