// The one launcher. It reads a plan's steps as a script, which `script.py` writes, and runs them on a GPU
// through the CUDA driver, or on the CPU. It needs no CUDA headers, and is built once for each machine.

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define EXPORTED extern "C" __attribute__((visibility("default")))
#define TRY(call) do { if (const Word status = (call)) return status; } while (false)

using Word = long long;
using Handle = void*;

enum Opcode { END, LAUNCH, COPY, JUMP, SWITCH };
enum Base { LITERAL = -1, CONSTANTS = -2 };

// A status is 0, a CUresult, or one of these. The first two are also `cudaError_t` in host.h.
enum Failure { DIVERGENCE = 10001, NO_STACKS, NO_DRIVER, TOO_MANY_GPUS, CAPTURED_WAIT, NO_MEMORY };

constexpr int MOST_GPUS = 256;
constexpr double SECONDS_BETWEEN_PAUSES = 0.05;

// Function and Program are laid out as in launcher.py, which owns their memory.
struct Function {
  const char* image;  // a cubin, or PTX. Functions of one image are adjacent.
  const char* symbol;
  unsigned threads, shared_bytes, starts_early;
};

struct Resident {  // a program's code and constants on one GPU
  Resident* next;
  int gpu;
  bool is_captured;  // a CUDA graph may point at it, so it is never unloaded
  char* constants;
  struct Loaded { Handle module, function; } *loaded;
};

struct Program {
  int (*launch_on_host)(Word kernel, unsigned blocks, const Word* cells);  // null for a GPU
  const Function* functions;
  Word function_count;
  char* constants;
  Word constant_bytes;
  Resident* residents;
};

// The driver

struct LaunchAttribute {  // CUlaunchAttribute
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {  // CUlaunchConfig
  unsigned grid[3], block[3], shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

#define DRIVER_CALLS(CALL) \
  CALL(cuGetErrorString, int, const char**) \
  CALL(cuDeviceGet, int*, int) \
  CALL(cuDevicePrimaryCtxRetain, Handle*, int) \
  CALL(cuCtxPushCurrent_v2, Handle) \
  CALL(cuCtxPopCurrent_v2, Handle*) \
  CALL(cuModuleLoadData, Handle*, const void*) \
  CALL(cuModuleUnload, Handle) \
  CALL(cuModuleGetFunction, Handle*, Handle, const char*) \
  CALL(cuFuncSetAttribute, Handle, int, int) \
  CALL(cuMemAlloc_v2, char**, size_t) \
  CALL(cuMemFree_v2, char*) \
  CALL(cuMemcpyHtoDAsync_v2, char*, const void*, size_t, Handle) \
  CALL(cuMemcpyDtoDAsync_v2, char*, const char*, size_t, Handle) \
  CALL(cuMemcpyDtoHAsync_v2, void*, const char*, size_t, Handle) \
  CALL(cuStreamCreate, Handle*, unsigned) \
  CALL(cuStreamDestroy_v2, Handle) \
  CALL(cuStreamSynchronize, Handle) \
  CALL(cuStreamIsCapturing, Handle, int*) \
  CALL(cuThreadExchangeStreamCaptureMode, int*) \
  CALL(cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)

constexpr int CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
constexpr int CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6;
constexpr int CU_STREAM_NON_BLOCKING = 1;
constexpr int CU_STREAM_CAPTURE_MODE_RELAXED = 2;

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
DRIVER_CALLS(DECLARE)

static bool has_driver;
static pthread_once_t driver_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static Handle contexts[MOST_GPUS];

static void find_driver() {
  const Handle library = dlopen("libcuda.so.1", RTLD_NOW);
#define FIND(name, ...) && (name = (decltype(name))dlsym(library, #name))
  has_driver = library DRIVER_CALLS(FIND);
}

// Makes a GPU's primary context current, which all frameworks share. That fails in a forked child, which so
// never waits for a lock that its parent's threads held.
struct ActiveContext {
  const Word status;
  explicit ActiveContext(int gpu) : status(push(gpu)) {}
  ~ActiveContext() {
    Handle popped;
    if (!status) cuCtxPopCurrent_v2(&popped);
  }
  static Word push(int gpu) {
    pthread_once(&driver_once, find_driver);
    if (!has_driver) return NO_DRIVER;
    if (gpu >= MOST_GPUS) return TOO_MANY_GPUS;
    Handle context = __atomic_load_n(&contexts[gpu], __ATOMIC_ACQUIRE);
    if (!context) {
      int device;
      TRY(cuDeviceGet(&device, gpu));
      TRY(cuDevicePrimaryCtxRetain(&context, device));
      __atomic_store_n(&contexts[gpu], context, __ATOMIC_RELEASE);
    }
    return cuCtxPushCurrent_v2(context);
  }
};

// Lets this thread allocate and free without spoiling a graph that it, or another thread, is capturing.
struct BesideCaptures {
  int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  BesideCaptures() { cuThreadExchangeStreamCaptureMode(&mode); }
  ~BesideCaptures() { cuThreadExchangeStreamCaptureMode(&mode); }
};

// Loading and unloading

// On a stream of its own, which neither joins a capture nor waits for the caller's work.
static Word upload(char* target, const char* source, Word bytes) {
  Handle stream;
  TRY(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  Word status = cuMemcpyHtoDAsync_v2(target, source, bytes, stream);
  if (!status) status = cuStreamSynchronize(stream);
  cuStreamDestroy_v2(stream);
  return status;
}

static Word load(const Program& program, Resident& resident) {
  const BesideCaptures relaxed;
  Handle module = nullptr;
  for (Word k = 0; k < program.function_count; ++k) {
    const Function& function = program.functions[k];
    if (k == 0 || function.image != program.functions[k - 1].image) {
      TRY(cuModuleLoadData(&module, function.image));
      resident.loaded[k].module = module;
    }
    Handle& handle = resident.loaded[k].function;
    TRY(cuModuleGetFunction(&handle, module, function.symbol));
    if (function.shared_bytes) {
      TRY(cuFuncSetAttribute(handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function.shared_bytes));
    }
  }
  if (!program.constant_bytes) return 0;
  TRY(cuMemAlloc_v2(&resident.constants, program.constant_bytes));
  return upload(resident.constants, program.constants, program.constant_bytes);
}

// The driver waits for kernels in flight before it unloads or frees. Waiting for the whole context here would
// spoil any capture.
static void unload(const Program& program, Resident* resident) {
  const BesideCaptures relaxed;
  for (Word k = 0; k < program.function_count; ++k) {
    if (resident->loaded[k].module) cuModuleUnload(resident->loaded[k].module);
  }
  if (resident->constants) cuMemFree_v2(resident->constants);
  free(resident);
}

static Resident* find_resident(Program& program, int gpu) {
  Resident* resident = __atomic_load_n(&program.residents, __ATOMIC_ACQUIRE);
  while (resident && resident->gpu != gpu) resident = resident->next;
  return resident;
}

static Word add_resident(Program& program, int gpu) {
  const size_t bytes = sizeof(Resident) + program.function_count * sizeof(Resident::Loaded);
  Resident* const resident = (Resident*)calloc(1, bytes);
  if (!resident) return NO_MEMORY;
  *resident = {program.residents, gpu, false, nullptr, (Resident::Loaded*)(resident + 1)};
  const Word status = load(program, *resident);
  if (status) unload(program, resident);
  else __atomic_store_n(&program.residents, resident, __ATOMIC_RELEASE);
  return status;
}

// A program is loaded on a GPU when it first runs there.
static Word make_resident(Program& program, int gpu, Resident*& resident) {
  if ((resident = find_resident(program, gpu))) return 0;
  pthread_mutex_lock(&loading);
  const Word status = find_resident(program, gpu) ? 0 : add_resident(program, gpu);
  pthread_mutex_unlock(&loading);
  resident = find_resident(program, gpu);
  return status;
}

// The two machines that run a script

struct Host {
  const Program& program;
  char* constants() const { return program.constants; }
  Word launch(Word kernel, unsigned blocks, Word* cells, Word) const {
    return program.launch_on_host(kernel, blocks, cells);
  }
  Word copy(void* target, const char* source, Word bytes) const { return memcpy(target, source, bytes), 0; }
  Word read(void* target, const char* source, Word bytes) const { return copy(target, source, bytes); }
};

struct Gpu {
  const Program& program;
  const Resident& resident;
  Handle stream;
  bool is_capturing;
  char* constants() const { return resident.constants; }
  // An argument narrower than its cell is read from the cell's first bytes, which are its low ones.
  Word launch(Word kernel, unsigned blocks, Word* cells, Word count) const {
    void* arguments[count + 1];
    for (Word k = 0; k < count; ++k) arguments[k] = &cells[k];
    const Function& function = program.functions[kernel];
    // A capture gets an ordinary launch, which every driver can record.
    const LaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    const LaunchConfig config = {{blocks, 1, 1}, {function.threads, 1, 1}, function.shared_bytes, stream,
                                 &early, function.starts_early && !is_capturing};
    return cuLaunchKernelEx(&config, resident.loaded[kernel].function, arguments, nullptr);
  }
  Word copy(char* target, const char* source, Word bytes) const {
    return cuMemcpyDtoDAsync_v2(target, source, bytes, stream);
  }
  Word read(void* target, const char* source, Word bytes) const {
    if (is_capturing) return CAPTURED_WAIT;
    TRY(cuMemcpyDtoHAsync_v2(target, source, bytes, stream));
    return cuStreamSynchronize(stream);
  }
};

static double now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

template <class Machine>
static Word interpret(const Machine& machine, const Word* script, char* const* bases, Word position) {
  const auto next = [&] { return script[position++]; };
  const auto next_cell = [&] {
    const Word base = next();
    return Word(base == LITERAL ? nullptr : base == CONSTANTS ? machine.constants() : bases[base]) + next();
  };
  for (double pause = 0;;) {
    switch (next()) {
      case LAUNCH: {
        const Word kernel = next(), blocks = next(), count = next();
        Word cells[count + 1];
        for (Word k = 0; k < count; ++k) cells[k] = next_cell();
        if (blocks) TRY(machine.launch(kernel, blocks, cells, count));
        break;
      }
      case COPY: {
        const Word target = next_cell(), source = next_cell(), bytes = next();
        if (bytes) TRY(machine.copy((char*)target, (char*)source, bytes));
        break;
      }
      case SWITCH: {
        const Word place = next_cell(), bytes = next(), count = next();
        unsigned selector = 0;
        TRY(machine.read(&selector, (char*)place, bytes));
        position = script[position + (selector < count ? selector : count - 1)];
        break;
      }
      case JUMP:
        position = script[position];
        if (pause == 0) pause = now() + SECONDS_BETWEEN_PAUSES;
        else if (now() > pause) return ~position;
        break;
      default:
        return 0;
    }
  }
}

// Gives a status. A loop that has run for a while gives `~position` instead, so that the caller can handle
// signals before it calls again with that position.
EXPORTED Word inbounds_run(Program* program, const Word* script, char* const* bases, int gpu, Handle stream,
                           Word position) {
  if (program->launch_on_host) return interpret(Host{*program}, script, bases, position);
  const ActiveContext context(gpu);
  TRY(context.status);
  Resident* resident;
  TRY(make_resident(*program, gpu, resident));
  int is_capturing = 0;
  if (stream) TRY(cuStreamIsCapturing(stream, &is_capturing));
  if (is_capturing) __atomic_store_n(&resident->is_captured, true, __ATOMIC_RELAXED);
  return interpret(Gpu{*program, *resident, stream, is_capturing != 0}, script, bases, position);
}

EXPORTED void inbounds_release(Program* program) {
  while (Resident* const resident = program->residents) {
    program->residents = resident->next;
    const ActiveContext context(resident->gpu);
    if (!context.status && !resident->is_captured) unload(*program, resident);
  }
}

EXPORTED const char* inbounds_explain(Word status) {
  switch (status) {
    case DIVERGENCE: return "threads wait at different barriers; checked mode says where";
    case NO_STACKS: return "there is no memory for the threads' stacks";
    case NO_DRIVER: return "the CUDA driver, libcuda.so.1, is missing or too old";
    case TOO_MANY_GPUS: return "only the first 256 GPUs can be used";
    case CAPTURED_WAIT: return "a while or a conditional waits for the GPU, so a CUDA graph cannot capture it";
    case NO_MEMORY: return "the host is out of memory";
  }
  const char* text = nullptr;
  return has_driver && cuGetErrorString(status, &text) == 0 ? text : "the CUDA driver gave an unknown error";
}
