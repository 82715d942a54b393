// What a printed launcher needs in order to run on the CUDA driver. `launches.py` fills in a `Resident`.

struct Function {
  void* handle;
  unsigned threads, shared_bytes;
};

struct Resident {  // a program on one GPU
  int (*push_context)(void* context);
  int (*pop_context)(void** context);
  int (*launch)(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                unsigned shared_bytes, void* stream, void** arguments, void** extra);
  int (*copy)(void* target, const void* source, unsigned long bytes, void* stream);
  int (*download)(void* target, const void* source, unsigned long bytes, void* stream);
  int (*synchronize)(void* stream);
  void* context;
  const Function* functions;
};

struct Queue {
  const Resident& on;
  void* stream;
};

using cudaStream_t = const Queue&;
using cudaError_t = int;
constexpr cudaError_t cudaSuccess = 0;

static int copy_bytes(void* target, const void* source, long long bytes, const Queue& queue) {
  return bytes ? queue.on.copy(target, source, bytes, queue.stream) : cudaSuccess;
}

static int read_bytes(void* target, const void* source, long long bytes, const Queue& queue) {
  const int status = queue.on.download(target, source, bytes, queue.stream);
  return status ? status : queue.on.synchronize(queue.stream);
}

// Each argument is a cell of 8 bytes. A narrower one is read from the cell's first bytes, which are its low ones.
template <int Count> static int launch(int number, unsigned blocks, long long (&cells)[Count], const Queue& queue) {
  if (blocks == 0) return cudaSuccess;
  void* arguments[Count];
  for (int k = 0; k < Count; ++k) arguments[k] = &cells[k];
  const Function& f = queue.on.functions[number];
  return queue.on.launch(f.handle, blocks, 1, 1, f.threads, 1, 1, f.shared_bytes, queue.stream, arguments, nullptr);
}

struct ActiveContext {
  const Resident& on;
  const int status = on.push_context(on.context);
  ~ActiveContext() {
    void* popped;
    if (status == cudaSuccess) on.pop_context(&popped);
  }
};

