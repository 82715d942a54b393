// What a launcher needs on the host. A status of 0 is success.

#define TRY(call) do { if (const auto status = (call)) return status; } while (false)

constexpr s64 floor_divide(s64 a, s64 b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

constexpr s64 floor_remainder(s64 a, s64 b) { return a - floor_divide(a, b) * b; }

constexpr s64 smaller_size(s64 a, s64 b) { return a < b ? a : b; }

constexpr s64 larger_size(s64 a, s64 b) { return a > b ? a : b; }
