// The one XLA FFI handler. It finds a program's entry by the key in its call, and runs it on XLA's buffers.

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

#define EXPORTED extern "C" __attribute__((visibility("default")))

struct Entry {
  void* program;
  const int64_t* script;
};

// From launcher.cpp
static int64_t (*run_script)(void* program, const int64_t* script, void* const* bases, int gpu, void* stream,
                             int64_t position);
static const char* (*explain)(int64_t status);

static std::mutex entries_mutex;
static std::map<std::pair<int64_t, int>, Entry> entries;  // by key and device

EXPORTED void inbounds_connect(decltype(run_script) run, decltype(explain) explainer) {
  run_script = run;
  explain = explainer;
}

EXPORTED void inbounds_register(int64_t key, int device, void* program, const int64_t* script) {
  const std::lock_guard lock(entries_mutex);
  entries.try_emplace({key, device}, Entry{program, script});
}

static ffi::Error run(void* stream, int32_t device, ffi::RemainingArgs inputs, ffi::RemainingRets results,
                      int64_t key) {
  std::unique_lock lock(entries_mutex);
  const auto found = entries.find({key, device});
  if (found == entries.end()) return ffi::Error::Internal("this process has no inbounds program for this device");
  const Entry entry = found->second;
  lock.unlock();

  std::vector<void*> bases;
  for (size_t k = 0; k < inputs.size(); ++k) bases.push_back(inputs.get<ffi::AnyBuffer>(k)->untyped_data());
  for (size_t k = 0; k < results.size(); ++k) bases.push_back((*results.get<ffi::AnyBuffer>(k))->untyped_data());
  for (void* base : bases) {
    if (reinterpret_cast<uintptr_t>(base) % 16) return ffi::Error::InvalidArgument("an array is not aligned to 16 bytes");
  }
  int64_t status = ~0;
  while (status < 0) status = run_script(entry.program, entry.script, bases.data(), device, stream, ~status);
  return status ? ffi::Error::Internal(std::string("an inbounds program could not run: ") + explain(status))
                : ffi::Error::Success();
}

template <class Binding> static auto with_arguments(Binding binding) {
  return std::move(binding).RemainingArgs().RemainingRets().template Attr<int64_t>("key");
}

EXPORTED XLA_FFI_Error* inbounds_cuda(XLA_FFI_CallFrame* frame) {
  static const auto* handler =
      with_arguments(ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void*>>().Ctx<ffi::DeviceOrdinal>()).To(run).release();
  return handler->Call(frame);
}

EXPORTED XLA_FFI_Error* inbounds_cpu(XLA_FFI_CallFrame* frame) {
  static const auto* handler =
      with_arguments(ffi::Ffi::Bind()).To([](auto... arguments) { return run(nullptr, 0, arguments...); }).release();
  return handler->Call(frame);
}
