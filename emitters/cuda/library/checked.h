// Checked mode: a program of its own, which holds each access against its buffer's extent, its alignment
// and the other threads' accesses. It reports the first fault on standard error, citing lines as @N.

extern "C" {
void* calloc(__SIZE_TYPE__, __SIZE_TYPE__) noexcept;
void free(void*) noexcept;
int dprintf(int, const char*, ...);
long read(int, void*, __SIZE_TYPE__);
long write(int, const void*, __SIZE_TYPE__);
[[noreturn]] void _exit(int);
}

#define FAULT(...) (dprintf(2, __VA_ARGS__), _exit(1))
#define KERNEL_FAULT(text, ...) FAULT("kernel %s: " text, host::kernel, __VA_ARGS__)

namespace host {

constexpr int POISON = 0xff;  // NaN in every float type, and -1 or the largest value in every integer
static const char* kernel;
static int line;

// A random permutation of [0, count): a stride that is coprime to it, from a random start.
struct Order {
  unsigned long long count, start, stride;
  explicit Order(unsigned n) : count(n), start(draw()), stride(draw()) {
    while (count && divisor(stride, count) != 1) ++stride;
  }
  unsigned operator[](unsigned turn) const { return unsigned((start + turn * stride) % count); }
  static unsigned long long divisor(unsigned long long a, unsigned long long b) { return b ? divisor(b, a % b) : a; }
  static unsigned draw() {
    static unsigned long long state = 1;
    state = state * 6364136223846793005ull + 1442695040888963407ull;
    return unsigned(state >> 33);
  }
};

// Memory

struct Extent {
  char* start;
  long long bytes;
  bool writable;
  bool holds(const char* place, long long count) const { return start <= place && place + count <= start + bytes; }
};
static Extent* allocations;
static int allocation_count;

static bool allocated(const char* place, long long bytes, bool written) {
  for (int each = 0; each < allocation_count; ++each) {
    if (allocations[each].holds(place, bytes) && (allocations[each].writable || !written)) return true;
  }
  return bytes == 0;
}

static void* zeros(long long count, long long size) {
  void* memory = calloc(count + 1, size);
  if (!memory) FAULT("checked mode cannot allocate %lld bytes", count * size);
  return memory;
}

// Races. Barriers advance a clock, and an access is ordered before whatever follows a barrier that it preceded.

enum Use { READ, WRITE, ATOMIC_READ, ATOMIC_WRITE, USES };
enum Space { GLOBAL, SHARED, LOCAL };
static const char* const VERBS[USES] = {"reads", "writes", "atomically reads", "atomically writes"};
static const bool CONFLICTS[USES][USES] = {{0, 1, 0, 1}, {1, 1, 1, 1}, {0, 1, 0, 0}, {1, 1, 0, 0}};

struct Visit { unsigned block, thread, time; int line; };
// The last visit of one kind, and the earlier one that is furthest from it. A race with any is one with these.
struct History { Visit last, furthest; };

struct Region {
  const char* name;
  char* start;
  long long elements, size;
  Space space;
  bool written;
  unsigned started_at;
  History* histories[USES];
};
static Region regions[1024];
static int region_count;
static unsigned clock, block_started_at, block_synced_at, warp_synced_at[32];

static void pass_barrier(int warp) { (warp < 0 ? block_synced_at : warp_synced_at[warp]) = ++clock; }
static void start_block() { block_started_at = block_synced_at = ++clock; }

// 0 if the visit is ordered before this thread's; else more, the wider the barrier that would order it.
static int distance(const Visit& visit, Space space) {
  if (!visit.line) return 0;
  if (visit.time < block_started_at) return space == GLOBAL ? 3 : 0;
  if (visit.time < block_synced_at || visit.thread == threadIdx.x) return 0;
  if (visit.thread / 32 != threadIdx.x / 32) return 2;
  return visit.time < warp_synced_at[threadIdx.x / 32] ? 0 : 1;
}

static void visit(Region& region, long long element, Use use) {
  for (int earlier = 0; earlier < USES; ++earlier) {
    if (!CONFLICTS[use][earlier] || !region.histories[earlier]) continue;
    const History& history = region.histories[earlier][element];
    const Visit& other = distance(history.last, region.space) ? history.last : history.furthest;
    if (distance(other, region.space)) {
      KERNEL_FAULT("data race on %s[%lld]: block %u thread %u %s it @%d and block %u thread %u %s it @%d", region.name,
                   element, other.block, other.thread, VERBS[earlier], other.line, blockIdx.x, threadIdx.x, VERBS[use], line);
    }
  }
  if (!region.histories[use]) region.histories[use] = (History*)zeros(region.elements, sizeof(History));
  History& history = region.histories[use][element];
  if (distance(history.last, region.space) > distance(history.furthest, region.space)) history.furthest = history.last;
  history.last = {blockIdx.x, threadIdx.x, clock, line};
}

// What the instrumented program calls

static void start_kernel(const char* name, int buffers) {
  for (int slot = 0; slot < region_count; ++slot) {
    for (History* history : regions[slot].histories) free(history);
    regions[slot] = {};
  }
  kernel = name;
  region_count = buffers;
}

static void bind(int slot, const char* name, char* start, long long elements, long long size, bool written) {
  const long long bytes = elements * size;
  if (!allocated(start, bytes, written)) {
    KERNEL_FAULT("%s, of %lld bytes, lies in no allocation that it may %s", name, bytes, written ? "write" : "read");
  }
  for (const Region* other = regions; other < regions + slot; ++other) {
    const bool overlap = max(start, other->start) < min(start + bytes, other->start + other->elements * other->size);
    if (overlap && (written || other->written)) KERNEL_FAULT("%s overlaps %s, and one is written", name, other->name);
  }
  regions[slot] = {name, start, elements, size, GLOBAL, written};
}

static void declare(int slot, const char* name, void* start, long long elements, long long size, Space space) {
  Region& region = regions[slot];
  if (!region.name) region = {name, (char*)start, elements, size, space, space == SHARED};
  if (space == LOCAL || region.started_at != block_started_at) __builtin_memset(start, POISON, elements * size);
  region.started_at = block_started_at;
}

static void check(int slot, __int128 offset, int lanes, Use use, int at_line) {
  Region& region = regions[slot];
  line = at_line;
  if (offset < 0 || offset + lanes > region.elements) {
    KERNEL_FAULT("out of bounds: block %u thread %u %s %d from %s[%lld], which has %lld elements @%d", blockIdx.x,
                 threadIdx.x, VERBS[use], lanes, region.name, (long long)offset, region.elements, line);
  }
  const long long first = offset, width = lanes * region.size;
  if (width > 16 || (width & (width - 1)) || (unsigned long)(region.start + first * region.size) % width) {
    KERNEL_FAULT("misaligned: block %u thread %u %s %lld bytes at %s[%lld] @%d", blockIdx.x, threadIdx.x, VERBS[use],
                 width, region.name, first, line);
  }
  for (int lane = 0; lane < lanes && region.written; ++lane) visit(region, first + lane, use);
}

static void report_divergence(unsigned thread, int at_line, unsigned other, int other_line) {
  const unsigned waiting = at_line ? thread : other, absent = at_line ? other : thread;
  KERNEL_FAULT("divergent barrier: in block %u, thread %u waits @%d for thread %u, which does not come", blockIdx.x,
               waiting, at_line ? at_line : other_line, absent);
}

static cudaError_t checked_copy(void* target, const void* source, long long bytes, cudaStream_t stream) {
  const char *to = (char*)target, *from = (const char*)source;
  if (!allocated(to, bytes, true) || !allocated(from, bytes, false)) FAULT("a copy of %lld bytes leaves its allocation", bytes);
  if (max(to, from) < min(to, from) + bytes) FAULT("a copy of %lld bytes overlaps itself", bytes);
  return copy_bytes(target, source, bytes, stream);
}

static cudaError_t checked_read(void* target, const void* source, long long bytes, cudaStream_t stream) {
  if (!allocated((const char*)source, bytes, false)) FAULT("a loop's flag or a branch's selector lies in no allocation");
  return copy_bytes(target, source, bytes, stream);
}

// The program. In come the sizes, and for each allocation its length, its kind and, if it is an input, its
// bytes. Out go the bytes of the results.

enum Kind : long long { INPUT, RESULT, SCRATCH, DONATED };

static void transfer(bool in, void* place, long long bytes) {
  for (long done = 0, step; done < bytes; done += step) {
    step = in ? read(0, (char*)place + done, bytes - done) : write(1, (char*)place + done, bytes - done);
    if (step <= 0) FAULT("the caller has gone");
  }
}

static int serve(int size_count, int count, int (*run)(char* const*, const long long*)) {
  long long* sizes = (long long*)zeros(size_count, sizeof(long long));
  char** memory = (char**)zeros(count, sizeof(char*));
  Kind* kinds = (Kind*)zeros(count, sizeof(Kind));
  allocations = (Extent*)zeros(allocation_count = count, sizeof(Extent));
  transfer(true, sizes, size_count * sizeof(long long));
  for (int each = 0; each < count; ++each) {
    long long bytes;
    transfer(true, &bytes, sizeof bytes);
    transfer(true, kinds + each, sizeof(Kind));
    memory[each] = (char*)zeros(bytes + 16, 1);
    allocations[each] = {memory[each], bytes, kinds[each] != INPUT};
    if (kinds[each] == INPUT || kinds[each] == DONATED) transfer(true, memory[each], bytes);
    else __builtin_memset(memory[each], POISON, bytes);
  }
  if (run(memory, sizes)) FAULT("checked mode cannot allocate the threads' stacks");
  for (int each = 0; each < count; ++each) {
    if (kinds[each] == RESULT || kinds[each] == DONATED) transfer(false, memory[each], allocations[each].bytes);
  }
  return 0;
}

}  // namespace host

#undef read_bytes
#define read_bytes host::checked_read
#define copy_bytes host::checked_copy
