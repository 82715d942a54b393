// A stand-in for libcuda.so.1 with four unlike GPUs. Memory is the host's and kernels do nothing, but it prints
// what is loaded, launched and unloaded on each GPU. Stream 7 is always being captured.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <string>

static const struct { int capability, threads, blocks, shared_kib; } GPUS[] = {
    {90, 2048, 32, 228}, {89, 1536, 24, 100}, {190, 1024, 16, 64}, {61, 2048, 32, 96}};
static thread_local long contexts[16], depth;  // a context is its GPU's number plus 1
static thread_local int capture_mode;

static long gpu() { return contexts[depth] - 1; }
static int say(const char* event, long detail = 0) { return dprintf(1, "%s %ld %ld\n", event, gpu(), detail) < 0; }

extern "C" {
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return *version = atoi(getenv("DRIVER_VERSION")), 0; }
int cuGetErrorString(int, const char** text) { return *text = "an error of the stand-in", 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, ordinal < 4 ? 0 : 101; }
int cuDeviceGetName(char* name, int, int device) { return sprintf(name, "Card %d", GPUS[device].capability) < 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const auto& facts = GPUS[device];
  switch (attribute) {
    case 16: return *value = 60, 0;
    case 38: return *value = 40 << 20, 0;
    case 39: return *value = facts.threads, 0;
    case 75: return *value = facts.capability / 10, 0;
    case 76: return *value = facts.capability % 10, 0;
    case 81: return *value = facts.shared_kib << 10, 0;
    case 82: return *value = 1 << 16, 0;
    case 97: return *value = (facts.shared_kib - 1) << 10, 0;
    case 106: return *value = facts.blocks, 0;
    case 111: return *value = 1 << 10, 0;
  }
  return 1;
}
int cuDevicePrimaryCtxRetain(long* context, int device) { return *context = device + 1, 0; }
int cuCtxPushCurrent_v2(long context) { return contexts[++depth] = context, 0; }
int cuCtxPopCurrent_v2(long* context) { return *context = contexts[depth--], 0; }
int cuCtxGetCurrent(long* context) { return *context = contexts[depth], 0; }
int cuCtxGetDevice(int* device) { return *device = gpu(), depth ? 0 : (say("no context"), 201); }

// The detail is the capability that a cubin is for, which lies in its ELF flags, or 0 for PTX.
int cuModuleLoadData(long* module, const unsigned char* image) {
  *module = 1;
  return say("load", memcmp(image, "\177ELF", 4) ? 0 : image[8] < 8 ? image[48] : image[49]);
}
int cuModuleUnload(long) { return say("unload", capture_mode); }
int cuModuleGetFunction(long* function, long, const char*) { return *function = 1, 0; }
int cuFuncSetAttribute(long, int, int bytes) { return bytes >= GPUS[gpu()].shared_kib << 10; }
// The detail says whether the kernel starts early, by the count of attributes in a CUlaunchConfig.
int cuLaunchKernelEx(const unsigned* config) { return say("launch", config[12]); }

int cuMemAlloc_v2(void** block, size_t bytes) { return (*block = calloc(bytes, 1)) ? 0 : 2; }
int cuMemFree_v2(void* block) { return free(block), 0; }
#define COPY(name) int name(void* target, const void* source, size_t bytes) { return !memcpy(target, source, bytes); }
COPY(cuMemcpyHtoD_v2) COPY(cuMemcpyDtoH_v2)
COPY(cuMemcpyHtoDAsync_v2) COPY(cuMemcpyDtoDAsync_v2) COPY(cuMemcpyDtoHAsync_v2)

int cuStreamCreate(long* stream, unsigned) { return *stream = 5, 0; }
int cuStreamDestroy_v2(long) { return 0; }
int cuStreamSynchronize(long stream) { return stream == 7 ? 900 : 0; }
int cuStreamIsCapturing(long stream, int* status) { return *status = stream == 7, 0; }
int cuThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, capture_mode), 0; }

int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long, int*) {
  void* const self = dlopen("libcuda.so.1", RTLD_NOW);
  if (!(*function = dlsym(self, name))) *function = dlsym(self, (std::string(name) + "_v2").c_str());
  return 0;
}
}
