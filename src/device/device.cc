#include "device/device.h"

namespace widend {
namespace {

const Backend* cpus = nullptr;
const Backend* gpus = nullptr;
thread_local Context default_context;

}  // namespace

Context current_context() { return default_context; }
void set_current_context(Context context) { default_context = context; }

bool register_backend(DeviceType type, const Backend& backend) {
  (type == DeviceType::cpu ? cpus : gpus) = &backend;
  return true;
}

Device& device_of(Context context) {
  const Backend* backend = context.type == DeviceType::cpu ? cpus : gpus;
  if (!backend) {
    fail(ErrorKind::runtime, "cannot use ", context, ": this build has no CUDA back end. ",
         "Build with WIDEND_CUDA=1 pip install \".[cuda]\"");
  }
  return backend->find(context.id);
}

std::string gpu_build() { return gpus ? gpus->build : ""; }
index_t gpu_count() { return gpus ? gpus->count() : 0; }

std::string device_name(Context context) { return device_of(context).name(); }
MemoryInfo memory_info(Context context) { return device_of(context).memory_info(); }
void empty_cache(Context context) { device_of(context).empty_cache(); }
void synchronize(Context context) { device_of(context).synchronize(); }

void order_before(Context context, std::uintptr_t stream) {
  device_of(context).order_before(stream);
}

std::shared_ptr<void> kept_until_done(Context context, std::shared_ptr<void> owner) {
  Device& device = device_of(context);
  return {nullptr, [&device, owner](void*) mutable { device.keep_until_done(std::move(owner)); }};
}

void synchronize_all() {
  if (!gpus) return;
  for (Device* device : gpus->used()) device->synchronize();
}

}  // namespace widend
