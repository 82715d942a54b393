// The one XLA FFI handler. It finds a program's entry by the key in its call, and runs it on XLA's buffers.
// It uses XLA's C interface: the C++ one takes seconds to compile, which a first call would wait for.

#include <cstdio>
#include <map>
#include <mutex>
#include <vector>

#include "xla/ffi/api/c_api.h"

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

static XLA_FFI_Error* failure(const XLA_FFI_CallFrame* frame, const char* cause) {
  char message[1024];
  std::snprintf(message, sizeof message, "an inbounds program could not run: %s", cause);
  XLA_FFI_Error_Create_Args error{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message, XLA_FFI_Error_Code_INTERNAL};
  return frame->api->XLA_FFI_Error_Create(&error);
}

// XLA calls a handler once as it registers it, to ask which version of the interface it was built for.
static bool answered_metadata(const XLA_FFI_CallFrame* frame) {
  if (!frame->extension_start || frame->extension_start->type != XLA_FFI_Extension_Metadata) return false;
  XLA_FFI_Metadata* metadata = reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start)->metadata;
  metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
  metadata->traits = 0;
  metadata->state_type_id = {};
  return true;
}

static XLA_FFI_Error* run(const XLA_FFI_CallFrame* frame, void* stream, int device) {
  if (frame->attrs.size != 1 || frame->attrs.types[0] != XLA_FFI_AttrType_SCALAR) {
    return failure(frame, "its call has no key");
  }
  const int64_t key = *static_cast<const int64_t*>(static_cast<const XLA_FFI_Scalar*>(frame->attrs.attrs[0])->value);
  std::unique_lock lock(entries_mutex);
  const auto found = entries.find({key, device});
  if (found == entries.end()) return failure(frame, "this process has no inbounds program for this device");
  const Entry entry = found->second;
  lock.unlock();

  std::vector<void*> bases(frame->args.args, frame->args.args + frame->args.size);
  bases.insert(bases.end(), frame->rets.rets, frame->rets.rets + frame->rets.size);
  for (void*& base : bases) {
    base = static_cast<const XLA_FFI_Buffer*>(base)->data;
    if (reinterpret_cast<uintptr_t>(base) % 16) return failure(frame, "an array is not aligned to 16 bytes");
  }
  int64_t status = ~0;
  while (status < 0) status = run_script(entry.program, entry.script, bases.data(), device, stream, ~status);
  return status ? failure(frame, explain(status)) : nullptr;
}

EXPORTED XLA_FFI_Error* inbounds_cuda(XLA_FFI_CallFrame* frame) {
  if (answered_metadata(frame)) return nullptr;
  XLA_FFI_Stream_Get_Args stream{XLA_FFI_Stream_Get_Args_STRUCT_SIZE, nullptr, frame->ctx, nullptr};
  if (XLA_FFI_Error* error = frame->api->XLA_FFI_Stream_Get(&stream)) return error;
  XLA_FFI_DeviceOrdinal_Get_Args device{XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, nullptr, frame->ctx, 0};
  if (XLA_FFI_Error* error = frame->api->XLA_FFI_DeviceOrdinal_Get(&device)) return error;
  return run(frame, stream.stream, device.device_ordinal);
}

EXPORTED XLA_FFI_Error* inbounds_cpu(XLA_FFI_CallFrame* frame) {
  return answered_metadata(frame) ? nullptr : run(frame, nullptr, 0);
}
