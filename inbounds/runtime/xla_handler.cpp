// The one XLA FFI handler. It finds a program's entry by the key in its call, and runs it on XLA's buffers.

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

#define EXPORTED extern "C" __attribute__((visibility("default")))

struct Entry {  // as `Entry` in native.py
  int (*run)(void* const* bases, const int64_t* layout, void* stream, void* state);
  void* state;
  void* constants;
};

static std::mutex entries_mutex;
static std::map<std::pair<int64_t, int>, Entry> entries;  // by key and device

EXPORTED void inbounds_register(int64_t key, int device, decltype(Entry::run) run, void* state, void* constants) {
  const std::lock_guard lock(entries_mutex);
  entries.try_emplace({key, device}, Entry{run, state, constants});
}

static ffi::Error run(void* stream, int32_t device, ffi::RemainingArgs inputs, ffi::RemainingRets results,
                      int64_t key, ffi::Span<const int64_t> layout) {
  std::unique_lock lock(entries_mutex);
  const auto found = entries.find({key, device});
  if (found == entries.end()) return ffi::Error::Internal("this process has not loaded the inbounds program");
  const Entry entry = found->second;
  lock.unlock();

  std::vector<void*> bases;
  for (size_t k = 0; k < inputs.size(); ++k) bases.push_back(inputs.get<ffi::AnyBuffer>(k)->untyped_data());
  for (size_t k = 0; k < results.size(); ++k) bases.push_back((*results.get<ffi::AnyBuffer>(k))->untyped_data());
  for (void* base : bases) {
    if (reinterpret_cast<uintptr_t>(base) % 16) return ffi::Error::InvalidArgument("an array is not aligned to 16 bytes");
  }
  bases.push_back(entry.constants);
  const int status = entry.run(bases.data(), layout.begin(), stream, entry.state);
  return status ? ffi::Error::Internal("an inbounds program failed with status " + std::to_string(status))
                : ffi::Error::Success();
}

template <class Binding> static auto with_arguments(Binding binding) {
  return std::move(binding).RemainingArgs().RemainingRets().template Attr<int64_t>("key")
      .template Attr<ffi::Span<const int64_t>>("layout");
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
