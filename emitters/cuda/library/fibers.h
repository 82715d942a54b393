// Runs a kernel with barriers or warp operations. Each thread is a fiber, which runs until it must wait.

extern "C" void* malloc(__SIZE_TYPE__) noexcept;
extern "C" void free(void*) noexcept;

#if defined(__x86_64__) && defined(__ELF__)
// swapcontext makes a system call for the signal mask. This saves only what a call must preserve.
extern "C" void switch_stacks(void** from, void* to);
asm(".pushsection .text\n.hidden switch_stacks\n.globl switch_stacks\nswitch_stacks:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "pop %rax; jmp *%rax\n.popsection");
struct Context {
  void* top;
  void prepare(char* stack, unsigned long bytes, void (*entry)()) {
    void** end = (void**)(stack + bytes);
    end[-1] = nullptr;
    end[-2] = (void*)entry;
    top = end - 8;
  }
  void switch_to(Context& next) { switch_stacks(&top, next.top); }
};
#else
#include <ucontext.h>
struct Context {
  ucontext_t state;
  void prepare(char* stack, unsigned long bytes, void (*entry)()) {
    getcontext(&state);
    state.uc_stack.ss_sp = stack;
    state.uc_stack.ss_size = bytes;
    makecontext(&state, entry, 0);
  }
  void switch_to(Context& next) { swapcontext(&state, &next.state); }
};
#endif

namespace host {

enum class Wait { block, warp, exchange, finished };

struct Fiber {
  Context context;
  Wait wait;
  int line;
  unsigned offer;
};

static thread_local Fiber* fibers;
static thread_local Context scheduler;
static thread_local void (*run_body)(void*);
static thread_local void* body_closure;
static thread_local unsigned offers[32], warp_threads;  // of the running warp, at its last exchange

static void wait_for(Wait what) {
  Fiber& self = fibers[threadIdx.x];
  self.wait = what;
  self.line = what == Wait::finished ? 0 : line;
  self.context.switch_to(scheduler);
}

static void enter_fiber() {
  run_body(body_closure);
  wait_for(Wait::finished);
}

static bool wait_together(unsigned first, unsigned end) {
  for (unsigned other = first + 1; other < end; ++other) {
    if (fibers[other].wait != fibers[first].wait || fibers[other].line != fibers[first].line) {
      report_divergence(first, fibers[first].line, other, fibers[other].line);
      return false;
    }
  }
  return true;
}

// Runs one warp up to the block's next barrier, or to its end.
static bool run_warp(unsigned warp, unsigned threads) {
  const unsigned first = warp * 32;
  warp_threads = min(32u, threads - first);
  for (;;) {
    const Order order(warp_threads);
    for (unsigned turn = 0; turn < warp_threads; ++turn) {
      threadIdx.x = first + order[turn];
      scheduler.switch_to(fibers[threadIdx.x].context);
    }
    if (!wait_together(first, first + warp_threads)) return false;
    if (fibers[first].wait == Wait::block || fibers[first].wait == Wait::finished) return true;
    if (fibers[first].wait == Wait::warp) pass_barrier(warp);
    for (unsigned lane = 0; lane < warp_threads; ++lane) offers[lane] = fibers[first + lane].offer;
  }
}

static bool run_block(unsigned threads) {
  const unsigned warps = (threads + 31) / 32;
  for (;;) {
    const Order order(warps);
    for (unsigned turn = 0; turn < warps; ++turn) {
      if (!run_warp(order[turn], threads)) return false;
    }
    if (!wait_together(0, threads)) return false;
    if (fibers[0].wait == Wait::finished) return true;
    pass_barrier(-1);
  }
}

static cudaError_t run_blocks(unsigned blocks, unsigned threads, unsigned long stack_bytes) {
  char* const stacks = (char*)malloc(threads * (stack_bytes + sizeof(Fiber)));
  if (!stacks) return cudaErrorMemoryAllocation;
  fibers = (Fiber*)(stacks + threads * stack_bytes);
  bool converged = true;
  const Order order(blocks);
  for (unsigned block = 0; block < blocks && converged; ++block) {
    blockIdx.x = order[block];
    start_block();
    for (unsigned thread = 0; thread < threads; ++thread) {
      fibers[thread].context.prepare(stacks + thread * stack_bytes, stack_bytes, enter_fiber);
    }
    converged = run_block(threads);
  }
  free(stacks);
  return converged ? cudaSuccess : cudaErrorDivergence;
}

template <class Body>
static cudaError_t run_fibers(unsigned blocks, unsigned threads, unsigned long stack_bytes, Body body) {
  run_body = [](void* closure) { (*(Body*)closure)(); };
  body_closure = &body;
  return run_blocks(blocks, threads, stack_bytes);
}

static unsigned exchange(unsigned x, unsigned source) {
  fibers[threadIdx.x].offer = x;
  wait_for(Wait::exchange);
  return source < warp_threads ? offers[source] : x;
}

static unsigned lanes_offering(unsigned x, unsigned wanted) {
  exchange(x, 0);
  unsigned mask = 0;
  for (unsigned lane = 0; lane < warp_threads; ++lane) mask |= unsigned(offers[lane] == wanted) << lane;
  return mask;
}

}  // namespace host

inline void __syncthreads() { host::wait_for(host::Wait::block); }
inline void __syncwarp() { host::wait_for(host::Wait::warp); }
inline unsigned __shfl_sync(unsigned, unsigned x, unsigned lane) { return host::exchange(x, lane % 32); }
inline unsigned __shfl_up_sync(unsigned, unsigned x, unsigned by) { return host::exchange(x, threadIdx.x % 32 - by); }
inline unsigned __shfl_down_sync(unsigned, unsigned x, unsigned by) { return host::exchange(x, threadIdx.x % 32 + by); }
inline unsigned __shfl_xor_sync(unsigned, unsigned x, unsigned by) { return host::exchange(x, threadIdx.x % 32 ^ by); }
inline unsigned __ballot_sync(unsigned, bool vote) { return host::lanes_offering(vote, 1); }
inline unsigned __match_any_sync(unsigned, unsigned x) { return host::lanes_offering(x, x); }
