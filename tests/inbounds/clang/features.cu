// One kernel for each thing that the front end reads, most with a twin that is wrong by a little.
// The line after `expect` is the contract. It is "proved", or the kind of a claim that is refuted, or "unknown:"
// and words of the reason, or "not proved".

#include <cassert>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cstdint>
#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>
namespace cg = cooperative_groups;
#define T threadIdx.x
#define B blockIdx.x

// Locals

// expect bounds
// inbounds: <<<1, 1>>>
__global__ void dead_store_past_a_local() { float t[4]; t[5] = 1; }
// expect bounds
// inbounds: <<<1, 5>>>; y: out[5]
__global__ void local_past_its_end(float* y) { float t[4] = {}; y[T] = t[T]; }
// expect proved
// inbounds: <<<1, 4>>>; y: out[4]
__global__ void local_permutation(float* y) { int t[4] = {2, 0, 3, 1}; y[t[T]] = 0; }
// expect races
// inbounds: <<<1, 4>>>; y: inout[4]
__global__ void local_repeats(float* y) { int t[4] = {2, 0, 3, 2}; y[t[T]] = 0; }
// expect not proved
// inbounds: <<<1, 1>>>; y: inout[4]
__global__ void uninitialised_on_one_path(float* y, int n) { int i; if (n > 1) i = 0; y[i] = 0; }
// expect not proved
// inbounds: <<<1, 1>>>; y: inout[4]
__global__ void uninitialised_in_a_later_iteration(float* y) { for (int k = 0; k < 2; ++k) { int i; if (k == 0) i = 0; y[i] = 0; } }
// expect not proved
// inbounds: <<<1, 1>>>; y: inout[4]; require n < 300
__global__ void large_local_overwritten(float* y, int n) { int t[300]; t[7] = 0; t[n] = 9; y[t[7]] = 0; }
// expect not proved
// inbounds: <<<1, 1>>>; y: inout[4]
__global__ void local_changed_late_in_a_loop(float* y, int n) { int i = 0, j = 0; for (int k = 0; k < n; ++k) { y[i] = 0; if (j == 1) i = 4; j = 1; } }
// expect bounds
// inbounds: <<<1, 1>>>; y: inout[1]; require n <= 4
__global__ void local_stored_between_its_elements(float* y, int n) { int t[2] = {}; memset((char*)t + n, 1, 4); y[n < 4 ? t[0] : 0] = 0; }
__device__ const int STEPS[3] = {0, 2, 5};
__constant__ int SET_BY_HOST[3] = {0, 2, 5};
// expect proved
// inbounds: <<<1, 3>>>; y: inout[6]
__global__ void constant_table(float* y) { y[STEPS[T]] = 0; }
// expect bounds
// inbounds: <<<1, 3>>>; y: inout[6]
__global__ void table_that_the_host_may_set(float* y) { y[SET_BY_HOST[T]] = 0; }

// expect proved
// inbounds: <<<1, 1>>>; ids: in[n]; y: inout[100]
__global__ void unsigned_key_of_the_last_iteration(const int* ids, float* y, int n) { unsigned key = 100; for (int k = 0; k < n; ++k) { if (key < 100) y[key] = 0; unsigned id = ids[k]; key = id < 100 ? id : 100; } }
// expect not proved
// inbounds: <<<1, 1>>>; ids: in[n]; y: inout[100]
__global__ void signed_key_of_the_last_iteration(const int* ids, float* y, int n) { int key = 100; for (int k = 0; k < n; ++k) { if (key < 100) y[key] = 0; key = ids[k]; } }

// expect proved
// inbounds: <<<1, 64>>>; x: in[64]
__global__ void bins_of_each_thread(const unsigned* x) { __shared__ char bins[64 * 256]; char* own = bins + (T % 16 * 4 + T / 16); for (int k = 0; k < 4; ++k) own[(x[T] >> 8 * k & 255) * 64]++; }
// expect races
// inbounds: <<<1, 65>>>; x: in[65]
__global__ void bins_of_one_thread_too_many(const unsigned* x) { __shared__ char bins[65 * 256]; for (int k = 0; k < 4; ++k) bins[T + (x[T] >> 8 * k & 255) * 64]++; }

// Pointers

// expect proved
// inbounds: <<<1, 1>>>; a: inout[3]; b: inout[2]
__global__ void either_buffer(float* a, float* b, bool first) { float* p = first ? a + 1 : b; p[1] = 0; }
// expect bounds
// inbounds: <<<1, 1>>>; a: inout[3]; b: inout[2]
__global__ void either_buffer_wrong(float* a, float* b, bool first) { float* p = first ? a : b + 1; p[1] = 0; }
// expect not proved
// inbounds: <<<1, 1>>>; a: inout[3]; b: inout[2]; require n <= 2
__global__ void swapped_buffers(float* a, float* b, int n) { for (int k = 0; k < n; ++k) { a[2] = 0; float* t = a; a = b; b = t; } }
// expect proved
// inbounds: <<<1, 1>>>; x: inout[n]
__global__ void pointer_to_its_end(float* x, int n) { for (float* p = x; p < x + n; ++p) *p = 0; }
// expect bounds
// inbounds: <<<1, 1>>>; x: inout[n]
__global__ void pointer_past_its_end(float* x, int n) { for (float* p = x; p <= x + n; ++p) *p = 0; }
// expect proved
// inbounds: <<<1, 1>>>; x: in[1] or null; y: out[1]
__global__ void null_is_tested(const float* x, float* y) { *y = x ? *x : 0; }
// expect bounds
// inbounds: <<<1, 1>>>; x: in[1] or null; y: out[1]
__global__ void null_is_not_tested(const float* x, float* y) { *y = *x; }
// expect bounds
// inbounds: <<<1, 1>>>; x: in[2] or null; y: out[1]
__global__ void null_is_tested_too_late(const float* x, float* y) { x += 1; *y = x ? *x : 0; }
// expect races
// inbounds: <<<1, 32>>>; x: inout[33]; y = x
__global__ void aliases(const float* x, float* y) { y[T] = x[T + 1]; }
// expect bounds
// inbounds: <<<1, 1>>>; x: in[1]
__global__ void write_to_an_input(float* x) { *x = 0; }
// expect proved
// inbounds: <<<1, 1>>>; x: in[4] aligned(4); y: out[1]
__global__ void alignment_is_tested(const float* x, float4* y) { *y = uintptr_t(x) % 16 ? make_float4(x[0], x[1], x[2], x[3]) : *(const float4*)x; }
// expect alignment
// inbounds: <<<1, 1>>>; x: in[4] aligned(4); y: out[1]
__global__ void alignment_is_tested_badly(const float* x, float4* y) { *y = uintptr_t(x) % 8 ? make_float4(x[0], x[1], x[2], x[3]) : *(const float4*)x; }
// expect alignment
// inbounds: <<<1, 1>>>; y: out[1]
__global__ void shared_array_after_another(float4* y) { __shared__ char a[3]; __shared__ float s[4]; a[0] = 0; *y = *(float4*)s; }
// expect alignment
// inbounds: <<<1, 2>>>; y: out[2]
__global__ void padded_row_as_a_vector(float4* y) { __shared__ __align__(16) float s[2][5]; y[T] = *(float4*)&s[T][0]; }
// expect alignment
// inbounds: <<<1, 2>>>
__global__ void both_sides_are_cast() { __shared__ __align__(16) float s[2][5]; float t[4]; ((float4*)t)[0] = ((float4*)s[T])[0]; }
struct Quantised { short scale; char values[32]; };
// expect alignment
// inbounds: <<<1, 1>>>; x: in[1]; y: out[1]
__global__ void member_as_a_word(const Quantised* x, int* y) { *y = *(const int*)x->values; }
struct __attribute__((packed)) Packed { char tag; int value; };
struct Plain { float a, b, c, d; };
// expect proved
// inbounds: <<<1, 2>>>; x: in[2]; y: out[2]
__global__ void types_that_ask_for_less(const Packed* x, Plain* y) { __shared__ float s[2][5]; s[T][0] = x[T].value; y[T] = *(Plain*)s[T]; }
// expect bounds
// inbounds: <<<1, 1>>>; x: inout[3]
__global__ void through_an_integer(float* x) { *(float*)(uintptr_t(x) + 12) = 0; }
// expect unknown: loaded from memory
// inbounds: <<<1, 1>>>; rows: in[1]
__global__ void table_of_pointers(float* const* rows) { rows[0][0] = 0; }
// expect proved
// inbounds: <<<1, 1>>>; x: in[n]; y: inout[n]
__global__ void copy_of_any_size(const char* x, char* y, int n) { memcpy(y, x, n); }
// expect bounds
// inbounds: <<<1, 1>>>; y: inout[n]
__global__ void fill_too_long(char* y, int n) { memset(y + 1, 0, n); }

// Arguments

struct Base { int rows; };
struct View : Base { float* data; int64_t strides[2]; const int* unused; };
enum class Side { left = 0, right = 2 };
// expect proved
// inbounds: <<<v.rows, 8>>>; v.data: out[v.rows, 8] strides(v.strides[0], v.strides[1])
//   v.strides[1] = 1; require v.strides[0] >= 8
__global__ void struct_by_value(View v) { v.data[B * v.strides[0] + T * v.strides[1]] = 0; }
// expect races
// inbounds: <<<v.rows, 8>>>; v.data: out[v.rows, 8] strides(v.strides[0], 1)
__global__ void rows_that_overlap(View v) { v.data[B * v.strides[0] + T] = 0; }
// expect proved
// inbounds: <<<1, 1>>>; y: inout[3]
__global__ void enumerators(float* y, Side side) { y[int(side) == 1 ? 9 : int(side)] = 0; }
// expect bounds
// inbounds: <<<1, 1>>>; y: inout[1]
__global__ void a_bool_may_be_false(float* y, bool flag) { y[!flag] = 0; }
// expect bounds
// inbounds: <<<1, 1>>>; y: inout[1]
__global__ void a_half_may_be_zero(float* y, __half h) { y[__half_as_ushort(h) == 0] = 0; }
// expect bounds
// inbounds: <<<1, 1>>>; y: inout[n]; i >= -1; require i < n
__global__ void negative_argument(float* y, int i, int n) { y[i] = 0; }
// expect arguments
// inbounds: sizes n; k = n; <<<1, 1>>>; y: inout[n]
__global__ void argument_too_narrow(float* y, short k) { y[k - 1] = 0; }
// expect launch
// inbounds: <<<1, 256>>>
__global__ void __launch_bounds__(128) past_its_launch_bounds() {}
// expect launch
// inbounds: <<<1, 1, 200000>>>
__global__ void too_much_shared_memory() { __shared__ char s[40000]; s[0] = 0; }

// Arithmetic

// expect overflow
// inbounds: <<<1, 1>>>; y: inout[1]
__global__ void overflow_that_cancels(float* y, int n) { y[(n + 1) - n - 1] = 0; }
// expect overflow
// inbounds: <<<1, 1>>>
__global__ void overflow_in_an_empty_loop(int n) { for (int i = 0; i <= n; ++i) {} }
// expect proved
// inbounds: <<<1, 1>>>; x: in[2]; y: out[1]
__global__ void overflow_of_data(const int* x, int* y) { *y = x[0] * x[1]; }
// expect not proved
// inbounds: <<<1, 1>>>; y: inout[2]
__global__ void overflow_through_shared_memory(float* y, int n) { __shared__ int s; s = n * 2 / n; __syncthreads(); y[s - 1] = 0; }
// expect not proved
// inbounds: <<<1, 32>>>; y: in[2]
__global__ void overflow_through_a_shuffle(volatile float* y, int n) { y[__shfl_sync(~0u, n * 2 / n, 0) - 1]; }
// expect overflow
// inbounds: <<<1, 1>>>; y: inout[9]; d >= 0
__global__ void division_by_zero(float* y, int d) { y[8 / d] = 0; }
// expect overflow
// inbounds: <<<1, 1>>>; y: inout[9]
__global__ void shift_too_far(float* y, int s) { y[8u >> s] = 0; }
// expect bounds
// inbounds: <<<1, 4>>>; y: in[4]
__global__ void remainder_is_negative(volatile float* y) { y[(int(T) - 1) % 4]; }
// expect proved
// inbounds: <<<1, 4>>>; y: out[4]
__global__ void unsigned_wraps_on_purpose(float* y) { y[(T - 1) % 4] = 0; }
// expect bounds
// inbounds: <<<1, 1>>>; y: inout[n]
__global__ void unsigned_countdown(float* y, unsigned n) { for (unsigned i = n - 1; i >= 0; --i) y[i] = 0; }
// expect proved
// inbounds: <<<1, 1>>>; y: inout[64]; require n < 1000
__global__ void bound_through_floats(float* y, int n) { y[int(fminf(n, 64)) - 1] = 0; }
// expect not proved
// inbounds: <<<1, 1>>>; y: inout[n + 1]
__global__ void floats_round_up(float* y, int n) { y[int(float(n))] = 0; }
// expect bounds
// inbounds: <<<1, 1>>>; x: in[1]; y: inout[1]
__global__ void not_a_number(const float* x, float* y) { if (!(*x < 0) && !(*x >= 0)) y[1] = 0; }
// expect proved
// inbounds: <<<cdiv(n, 64), 32>>>; x: in[n]; y: out[n]; require n % 2 == 0
__global__ void halves(const __half* x, __nv_bfloat16* y, int n) {
  const int64_t i = (B * 32ll + T) * 2;
  if (i < n) *(__nv_bfloat162*)(y + i) = __float22bfloat162_rn(__half22float2(__hmul2(*(const __half2*)(x + i), *(const __half2*)(x + i))));
}

// Loaded indices

// expect proved
// inbounds: <<<1, 1>>>; ids: in[2] values(0, n - 1); y: inout[n]
__global__ void promised_pair(const int* ids, float* y, int n) { const int2 pair = *(const int2*)ids; y[pair.x] = y[pair.y]; }
// expect not proved
// inbounds: <<<1, 1>>>; ids: in[2] values(0, 3); y: inout[4]
__global__ void promise_of_another_width(const int* ids, float* y) { y[*(const int64_t*)ids] = 0; }
// expect not proved
// inbounds: <<<1, 1>>>; ids: inout[1] values(0, 3); y: inout[4]
__global__ void promise_then_overwritten(int* ids, float* y) { atomicAdd(ids, 4); y[*ids] = 0; }
// expect proved
// inbounds: <<<1, 1>>>; ids: in[1]; y: inout[256]
__global__ void byte_as_an_index(const unsigned char* ids, float* y) { y[*ids] = 0; }
// expect bounds
// inbounds: <<<1, 1>>>; ids: in[1]; y: inout[256]
__global__ void signed_byte_as_an_index(const signed char* ids, float* y) { y[*ids] = 0; }
// expect proved
// inbounds: sizes rows, n; <<<rows, 32>>>; starts: in[rows + 1] values(0, n) sorted; y: inout[n]; require rows < 2**31 && n < 2**30
__global__ void ragged_rows(const int* starts, float* y) { for (int i = starts[B] + T; i < starts[B + 1]; i += 32) y[i] = 0; }
// expect races
// inbounds: sizes rows, n; <<<rows, 32>>>; starts: in[rows + 1] values(0, n); y: inout[n]; require rows < 2**31 && n < 2**30
__global__ void ragged_rows_unsorted(const int* starts, float* y) { for (int i = starts[B] + T; i < starts[B + 1]; i += 32) y[i] = 0; }

// Threads together

// expect proved
// inbounds: <<<4, 64>>>; y: inout[1]
__global__ void atomics(int* y) { atomicAdd(y, 1); atomicMax(y, 2); atomicCAS(y, 0, 1); atomicExch(y, 1); atomicInc((unsigned*)y, 9); }
// expect races
// inbounds: <<<4, 64>>>; y: inout[1]
__global__ void atomic_and_plain(int* y) { if (B + T == 0) *y = 0; atomicAdd(y, 1); }
// expect not proved
// inbounds: <<<4, 64>>>; y: inout[1]
__global__ void atomic_within_a_block(int* y) { atomicAdd_block(y, 1); }
// expect races
// inbounds: <<<1, 32>>>
__global__ void volatile_is_no_barrier() { __shared__ volatile int s[33]; s[T] = s[T + 1]; }
// expect proved
// inbounds: <<<1, 64>>>
__global__ void warp_barrier() { __shared__ int s[64]; s[T] = 0; __syncwarp(); int v = s[T ^ 1]; __syncwarp(); s[T] = v; }
// expect races
// inbounds: <<<1, 64>>>
__global__ void warp_barrier_across_warps() { __shared__ int s[64]; s[T] = 0; __syncwarp(); volatile int v = s[T ^ 32]; }
// expect not proved
// inbounds: <<<1, 32>>>
__global__ void barrier_of_half_a_warp() { __shared__ int s[32]; s[T] = 0; __syncwarp(T < 16 ? 0xffffu : 0xffff0000u); volatile int v = s[T ^ 16]; }
// expect races
// inbounds: <<<1, 32>>>
__global__ void shuffle_is_no_barrier() { __shared__ int s[32]; s[T] = 0; __shfl_sync(~0u, 0, 0); volatile int v = s[T ^ 1]; }
// expect races
// inbounds: <<<2, 1>>>; y: inout[2]
__global__ void barrier_across_blocks(int* y) { y[B] = 0; __syncthreads(); __threadfence(); volatile int v = y[1 - B]; }
// expect races
// inbounds: <<<1, 2, 8>>>
__global__ void dynamic_arrays_overlap() { extern __shared__ int a[]; extern __shared__ short b[]; if (T) a[0] = 0; else b[1] = 0; }
// expect bounds
// inbounds: <<<1, 32, 124>>>
__global__ void dynamic_memory_too_small() { extern __shared__ int a[]; a[T] = 0; }
// expect convergence
// inbounds: <<<1, 64>>>
__global__ void barrier_in_a_branch() { if (T < 32) __syncthreads(); }
// expect convergence
// inbounds: <<<1, 64>>>
__global__ void barrier_in_a_ragged_loop(int n) { for (int i = T; i < n; i += 64) __syncthreads(); }
// expect proved
// inbounds: <<<1, 64>>>
__global__ void barrier_under_uniform_floats(float scale) { if (scale * scale > 2) __syncthreads(); }
// expect not proved
// inbounds: <<<1, 64>>>
__global__ void barrier_under_varying_floats(float scale) { if (scale * T > 2) __syncthreads(); }
// expect not proved
// inbounds: <<<1, 64>>>
__global__ void barrier_under_the_clock() { if (clock() & 1) __syncthreads(); }
// expect proved
// inbounds: <<<1, 64>>>; x: in[64]
__global__ void barrier_under_a_block_vote(const int* x) { if (__syncthreads_or(x[T])) __syncthreads(); }
// expect not proved
// inbounds: <<<1, 64>>>; x: in[64]
__global__ void barrier_under_a_warp_vote(const int* x) { if (__any_sync(~0u, x[T])) __syncthreads(); }
// expect proved
// inbounds: <<<1, 64>>>
__global__ void mask_from_a_ballot() { const unsigned mask = __ballot_sync(~0u, T < 40); if (T < 40) __shfl_down_sync(mask, 1, 1); }
// expect convergence
// inbounds: <<<1, 64>>>
__global__ void mask_from_another_ballot() { const unsigned mask = __ballot_sync(~0u, T < 41); if (T < 40) __shfl_down_sync(mask, 1, 1); }
// expect proved
// inbounds: <<<1, 64>>>; y: out[64]
__global__ void shuffled_index(float* y) { y[__shfl_xor_sync(~0u, T, 5)] = 0; }
// expect not proved
// inbounds: <<<1, 16>>>; y: in[32]
__global__ void shuffled_from_no_thread(volatile float* y) { y[__shfl_sync(0xffff, T, 20)]; }
// expect not proved
// inbounds: <<<1, 32>>>; y: in[32]
__global__ void shuffled_from_outside_the_mask(volatile float* y) { if (T < 16) y[__shfl_sync(0xffff, T, 20)]; }
// expect races
// inbounds: <<<1, 32>>>; y: inout[32]
__global__ void shuffled_in_segments(float* y) { y[__shfl_down_sync(~0u, T, 1, 8)] = 0; }
// expect proved
// inbounds: <<<1, (16, 4)>>>; x: in[64]; y: out[4]
__global__ void groups(const float* x, float* y) {
  const auto block = cg::this_thread_block();
  const auto tile = cg::tiled_partition<16>(block);
  const float sum = cg::reduce(tile, x[block.thread_rank()], cg::plus<float>());
  block.sync();
  if (tile.thread_rank() == 0) y[tile.meta_group_rank()] = sum;
}
__device__ void rotate(cg::thread_group group, int* cells) {
  cells[group.thread_rank()] = 1;
  group.sync();
  volatile int next = cells[(group.thread_rank() + 1) % group.size()];
}
// expect proved
// inbounds: <<<1, 64>>>
__global__ void group_of_any_kind() { __shared__ int cells[64]; rotate(cg::this_thread_block(), cells); }
// expect coverage
// inbounds: <<<n / 32 + 1, 32>>>; y: out[n]
__global__ void tail_is_not_written(float* y, int n) { if (B < n / 32) y[B * 32 + T] = 0; }
// expect coverage
// inbounds: <<<1, 4>>>; y: out[4]
__global__ void half_of_each_element(float2* y) { y[T].x = 0; }
// expect proved
// inbounds: <<<1, 4>>>; y: out[4]
__global__ void member_by_member(float2* y) { y[T].x = 0; y[T].y = 0; }

// Assembly, calls and traps

// expect bounds
// inbounds: <<<1, 1>>>; y: inout[4]
__global__ void assembly_with_an_offset(float* y) { asm volatile("st.global.v2.f32 [%0+16], {%1, %1};" ::"l"(y), "f"(0.f)); }
// expect proved
// inbounds: <<<1, 64>>>; y: out[n]; require n <= 64
__global__ void predicated_assembly(float* y, int n) {
  asm volatile("{ .reg .pred p; setp.lt.s32 p, %1, %2; @p st.global.f32 [%0], %3; }" ::"l"(y + T), "r"(T), "r"(n), "f"(0.f));
}
// expect bounds
// inbounds: <<<1, 64>>>; y: inout[n]; require n <= 64
__global__ void assembly_predicated_wrongly(float* y, int n) {
  asm volatile("{ .reg .pred p; setp.lt.s32 p, %1, %2; @!p st.global.f32 [%0], %3; }" ::"l"(y + T), "r"(T), "r"(n), "f"(0.f));
}
// expect bounds
// inbounds: <<<1, 33>>>
__global__ void shared_address_in_assembly() {
  __shared__ int s[32];
  asm volatile("st.shared.u32 [%0], 0;" ::"r"(unsigned(__cvta_generic_to_shared(s)) + 4 * T));
}
// expect bounds
// inbounds: <<<1, 1>>>; y: inout[2]
__global__ void assembly_changes_its_operand(float* y) { int i = 0; asm("add.s32 %0, %0, 2;" : "+r"(i)); y[i] = 0; }
// expect not proved
// inbounds: <<<1, 1>>>; y: inout[2]
__global__ void unmodelled_assembly_changes_it(float* y) { int i = 1; asm("brev.b32 %0, %0;" : "+r"(i)); y[i] = 0; }
// expect unknown: another space
// inbounds: <<<1, 1>>>; y: inout[1]
__global__ void global_address_as_a_shared_one(float* y) { asm volatile("st.shared.u32 [%0], 0;" ::"l"(y)); }
// expect unknown: asynchronous copy lands
// inbounds: <<<1, 32>>>; x: in[32]
__global__ void asynchronous_copy(const float4* x) { __shared__ float4 s[32]; __pipeline_memcpy_async(s + T, x + T, 16); __pipeline_commit(); __pipeline_wait_prior(0); }
// expect bounds
// inbounds: <<<1, 32>>>; x: in[127]
__global__ void asynchronous_copy_too_long(const float* x) { __shared__ float4 s[32]; __pipeline_memcpy_async(s + T, x + 4 * T, 16); }
using Left = nvcuda::wmma::fragment<nvcuda::wmma::matrix_a, 32, 8, 16, half, nvcuda::wmma::row_major>;
using Sum = nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 32, 8, 16, float>;
// expect proved
// inbounds: <<<1, 32>>>; x: in[32, 16] strides(24, 1)
__global__ void matrix_load(const half* x) { Left a; load_matrix_sync(a, x, 24); }
// expect bounds
// inbounds: <<<1, 32>>>; x: in[16, 32]
__global__ void matrix_load_of_another_shape(const half* x) { Left a; load_matrix_sync(a, x, 32); }
// expect unknown: which lane
// inbounds: <<<1, 32>>>; y: out[8, 32]
__global__ void matrix_store(float* y) { Sum c; fill_fragment(c, 0); store_matrix_sync(y, c, 32, nvcuda::wmma::mem_col_major); }
// expect unknown: discard
// inbounds: <<<1, 1>>>; y: inout[32]
__global__ void unknown_assembly(float* y) { asm volatile("discard.global.L2 [%0], 128;" ::"l"(y)); }
// expect unknown: PTX
// inbounds: <<<1, 1>>>; y: inout[2]
__global__ void assembly_with_a_loop(float* y) { asm volatile("again: st.u32 [%0], 0; add.u64 %0, %0, 4; bra again;" : "+l"(y)); }
__device__ int depth(float* y, int n) { y[n] = 0; return n ? depth(y, n - 1) : 0; }
// expect unknown: recursive
// inbounds: <<<1, 1>>>; y: inout[n + 1]
__global__ void recursion(float* y, int n) { depth(y, n); }
// expect unknown: through a pointer
// inbounds: <<<1, 1>>>; y: inout[1]
__global__ void function_pointer(float* y, void (*f)(float*)) { f(y); }
extern __device__ void elsewhere(int*);
// expect unknown: no body
// inbounds: <<<1, 1>>>; y: inout[1]
__global__ void external_function(float* y) { int i = 5; elsewhere(&i); y[i] = 0; }
// expect unknown: middle of a loop
// inbounds: <<<1, 1>>>; y: inout[1]
__global__ void jump_into_a_loop(float* y, int n) { if (n > 3) goto inside; while (n < 9) { y[0] = 0; inside: ++n; } }
// expect proved
// inbounds: <<<1, 1>>>; y: inout[4]
__global__ void assertion(float* y, int i) { printf("%d", i); assert(i < 4); y[i] = 0; }
// expect bounds
// inbounds: <<<1, 1>>>; y: inout[4]
__global__ void assertion_too_late(float* y, int i) { y[i] = 0; assert(i < 4); }
// expect not proved
// inbounds: <<<1, 2>>>; y: inout[4]
__global__ void another_thread_traps(float* y) { if (T == 0) __trap(); y[T * 9] = 0; }
// expect bounds
// inbounds: <<<1, 1>>>; y: inout[1]
__global__ void library_writes_through_pointers(float* y) { sincosf(1.f, y, y + 1); }
// expect proved
// inbounds: <<<1, 8>>>; x: in[8]; y: out[8]
__global__ void lambdas_and_cached_loads(const float4* x, float* y) { [&](int i) { y[i] = __ldg(x + i).w + __ldcs(&x[i].x); }(T); }
