#include "core/device.h"

namespace widend {
namespace {

Device& (*finders[3])(index_t id) = {};
thread_local Context default_context;

}  // namespace

Context current_context() { return default_context; }
void set_current_context(Context context) { default_context = context; }

Device& device_of(Context context) {
  const auto find = finders[static_cast<int>(context.type)];
  if (!find) fail(ErrorKind::runtime, "cannot use ", context, ": this build has no CUDA back end");
  return find(context.id);
}

bool register_devices(DeviceType type, Device& (*find)(index_t id)) {
  finders[static_cast<int>(type)] = find;
  return true;
}

}  // namespace widend
