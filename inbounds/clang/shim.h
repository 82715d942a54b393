// Read before the user's file. It declares what nvcc offers without an #include and clang does not.

#include <assert.h>

// For host code, which is only parsed. Device code calls clang's own overloads.
template <class A, class B> __host__ constexpr auto min(A a, B b) -> decltype(a + b) { return a < b ? a : b; }
template <class A, class B> __host__ constexpr auto max(A a, B b) -> decltype(a + b) { return a > b ? a : b; }
__host__ unsigned umin(unsigned, unsigned), umax(unsigned, unsigned);
__host__ long long llmin(long long, long long), llmax(long long, long long);
__host__ unsigned long long ullmin(unsigned long long, unsigned long long), ullmax(unsigned long long, unsigned long long);

// Loads and stores with a hint for the cache. They are templates, so any that clang has come first.
#define INBOUNDS_LOAD(name) template <class T> __device__ T name(const T* place) { return *place; }
#define INBOUNDS_STORE(name) template <class T> __device__ void name(T* place, decltype(T()) value) { *place = value; }
INBOUNDS_LOAD(__ldca) INBOUNDS_LOAD(__ldcg) INBOUNDS_LOAD(__ldcs) INBOUNDS_LOAD(__ldcv) INBOUNDS_LOAD(__ldlu)
INBOUNDS_STORE(__stcg) INBOUNDS_STORE(__stcs) INBOUNDS_STORE(__stwb) INBOUNDS_STORE(__stwt)
#undef INBOUNDS_LOAD
#undef INBOUNDS_STORE

template <class = void> __device__ float __tanhf(float x) { return tanhf(x); }
