#include <pthread.h>

#include <chrono>
#include <fstream>
#include <map>

#include "core/threads.h"
#include "device/device.h"
#include "device/profiler_scope.h"
#include "memory/pages.h"

namespace widend {

struct ProfilerScope::Open {
  CallRecord record;
  Open* outer = nullptr;
  int exceptions = std::uncaught_exceptions();
  index_t held = 0;
  // On a device that works behind the host.
  Device* device = nullptr;
  std::unique_ptr<Event> first, last;
};

namespace {

// An event of a device, and the host's time for it.
struct Anchor {
  std::unique_ptr<Event> event;
  index_t time = 0;
};

// Each GPU call holds two events until they are read, so that is done after this many.
constexpr index_t kMostPending = 4096;
constexpr index_t kResidentEvery = 1'000'000;

// Guarded by LockId::profile, and never destroyed: arrays may outlive static objects.
struct Log {
  ProfileRecords records;
  std::vector<std::unique_ptr<ProfilerScope::Open>> pending;
  std::map<Device*, Anchor> anchors;
  std::map<std::tuple<Gauge, DeviceType, index_t>, index_t> levels;
  index_t next_resident = 0;
}& log = *new Log;

std::atomic<index_t> calls = 0;
thread_local ProfilerScope::Open* innermost = nullptr;

bool stands_alone(Phase phase) {
  if (phase == Phase::forward || phase == Phase::walk) return !innermost;
  return innermost && innermost->record.phase == Phase::walk;
}

void append(std::string& list, const Spec& spec) {
  list += cat(list.empty() ? "" : ", ", spec.shape, " ", spec.dtype);
  if (spec.stype != SType::dense) list += cat(" ", spec.stype);
}

// An idle device reaches an event at once, which ties its clock to the host's.
void anchor(Device& device) {
  const auto guard = lock(LockId::profile);
  if (log.anchors.contains(&device)) return;
  const std::unique_ptr<Event> idle = device.record_event();
  idle->since(*idle);
  std::unique_ptr<Event> event = device.record_event();
  log.anchors[&device] = {std::move(event), profile_clock()};
}

// The anchor moves along, because a device measures long gaps less exactly.
void read_pending() {
  for (const auto& open : std::exchange(log.pending, {})) {
    CallRecord& record = open->record;
    Anchor& anchor = log.anchors.at(open->device);
    record.device = {anchor.time + open->first->since(*anchor.event),
                     open->last->since(*open->first)};
    anchor = {std::move(open->first), record.device.start};
    log.records.calls.push_back(std::move(record));
  }
}

void note_resident(index_t now) {
  if (!profiling_memory || now < log.next_resident) return;
  log.next_resident = now + kResidentEvery;
  index_t mapped = 0, resident = 0;
  if (std::ifstream("/proc/self/statm") >> mapped >> resident) {
    log.records.memory.push_back({Gauge::resident, Context{}, now, resident * page_size()});
  }
}

void change_level(Gauge gauge, Context context, index_t bytes) {
  for (ProfilerScope::Open* open = innermost; open && gauge == Gauge::arrays; open = open->outer) {
    open->record.allocated += max(bytes, 0);
    open->record.peak = max(open->record.peak, open->held += bytes);
  }
  const auto guard = lock(LockId::profile);
  const index_t level = log.levels[{gauge, context.type, context.id}] += bytes;
  if (profiling_memory) log.records.memory.push_back({gauge, context, profile_clock(), level});
}

class Counted {
 public:
  Counted(std::shared_ptr<Storage> storage, Context context, index_t bytes)
      : storage(std::move(storage)),
        gauge_(this->storage->lazy_bytes() ? Gauge::lazy_zeros : Gauge::arrays),
        context_(context),
        bytes_(bytes) {
    change_level(gauge_, context_, bytes_);
  }
  Counted(const Counted&) = delete;
  ~Counted() { change_level(gauge_, context_, -bytes_); }

  const std::shared_ptr<Storage> storage;

 private:
  const Gauge gauge_;
  const Context context_;
  const index_t bytes_;
};

}  // namespace

index_t profile_clock() {
  using namespace std::chrono;
  return duration_cast<nanoseconds>(steady_clock::now().time_since_epoch()).count();
}

void set_profiling(bool calls, bool memory) {
  profiling_calls = calls;
  profiling_memory = memory;
}

ProfileRecords take_profile() {
  const auto guard = lock(LockId::profile);
  read_pending();
  return std::exchange(log.records, {});
}

std::shared_ptr<Storage> counted(std::shared_ptr<Storage> storage, Context context, index_t bytes) {
  const auto owner = std::make_shared<Counted>(std::move(storage), context, bytes);
  return {owner, owner->storage.get()};
}

void ProfilerScope::begin(Phase phase, const char* name, Context context, index_t continued) {
  if (!stands_alone(phase)) return;
  auto open = std::make_unique<Open>();
  open->record = {continued ? continued : ++calls, phase, name, context,
                  (std::uint64_t)(pthread_self())};
  if (const NodeScope::Name node = NodeScope::current()) open->record.node = *node;
  if (context.type != DeviceType::cpu) {
    open->device = &device_of(context);
    anchor(*open->device);
    {
      const auto guard = lock(LockId::profile);
      if (std::ssize(log.pending) >= kMostPending) read_pending();
    }
    open->first = open->device->record_event();
  }
  open->record.host.start = profile_clock();
  open->outer = std::exchange(innermost, open.get());
  open_ = open.release();
}

void ProfilerScope::end() noexcept {
  std::unique_ptr<Open> open(open_);
  innermost = open->outer;
  CallRecord& record = open->record;
  const index_t now = profile_clock();
  record.host.length = now - record.host.start;
  record.device = record.host;
  record.failed = std::uncaught_exceptions() > open->exceptions;
  try {
    if (open->device) open->last = open->device->record_event();
  } catch (const Error&) {
    record.failed = true;  // A device that has failed says so again at its next call.
  }
  const auto guard = lock(LockId::profile);
  note_resident(now);
  if (open->last) {
    log.pending.push_back(std::move(open));
  } else {
    log.records.calls.push_back(std::move(record));
  }
}

void ProfilerScope::cancel() noexcept {
  if (const std::unique_ptr<Open> open{std::exchange(open_, nullptr)}) innermost = open->outer;
}

void ProfilerScope::add_input(const Spec& spec) const { append(open_->record.inputs, spec); }
void ProfilerScope::add_output(const Spec& spec) const { append(open_->record.outputs, spec); }
index_t ProfilerScope::number() const { return open_->record.call; }

}  // namespace widend
