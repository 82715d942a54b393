// What a launcher needs on the host. A status of 0 is success.

#define TRY(call) do { if (const auto status = (call)) return status; } while (false)

constexpr s64 floor_divide(s64 a, s64 b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

constexpr s64 floor_remainder(s64 a, s64 b) { return a - floor_divide(a, b) * b; }

constexpr s64 smaller_size(s64 a, s64 b) { return a < b ? a : b; }

constexpr s64 larger_size(s64 a, s64 b) { return a > b ? a : b; }

template <int Count> struct Allocations {  // each is a base's number and an offset in `layout`
  char* starts[Count + 1];
  Allocations(char* const* bases, const s64* layout) {
    for (int k = 0; k < Count; ++k) starts[k] = bases[layout[2 * k]] + layout[2 * k + 1];
  }
};
