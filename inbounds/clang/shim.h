// Read before the user's file. It declares what nvcc offers without an #include and clang does not.

#include <assert.h>

// For host code, which is only parsed. Device code calls clang's own overloads.
template <class A, class B> __host__ constexpr auto min(A a, B b) -> decltype(a + b) { return a < b ? a : b; }
template <class A, class B> __host__ constexpr auto max(A a, B b) -> decltype(a + b) { return a > b ? a : b; }
