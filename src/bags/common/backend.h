// What bags need from a device beyond its primitives. bags/cpu and bags/cuda implement it.
#pragma once

#include <functional>

#include "bags/common/jobs.h"
#include "device/device.h"

namespace widend {
namespace bags {

// Pools bags into a matrix. Returns the first position whose id is outside its table, if any is.
using Pool = std::optional<index_t>(Device& device, const Array& out, const PoolJob& job);

// Does all of a fused update that can be refused, and returns the part that changes the tables.
// What the job points to must live until that has run.
using PlanUpdate = std::function<void()>(Device& device, const UpdateJob& job);

// These call the back end of the device's type.
Pool pool;
PlanUpdate plan_update;

}  // namespace bags

namespace cpu {
bags::Pool pool;
bags::PlanUpdate plan_update;
}  // namespace cpu

namespace cuda {
bags::Pool pool;
bags::PlanUpdate plan_update;
}  // namespace cuda

}  // namespace widend
