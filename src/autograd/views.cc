#include "autograd/views.h"

#include <map>

#include "core/threads.h"
#include "dispatch/builtins.h"

namespace widend {

struct ViewRecord {
  struct Write {
    Shape shape;
    index_t number;
    std::shared_ptr<Node> node;
  };

  Array base;              // None, unless this is a view's.
  index_t writes_cut = 0;  // A view ignores the writes that are numbered below this.

  // A base's writes, by their offsets in elements. They do not overlap.
  std::map<index_t, Write> writes;
  index_t write_count = 0;
};

namespace {

// Passes each write the range of the gradient that it filled.
class ReadWrites final : public Operation {
 public:
  ReadWrites() : Operation(description()) {}

  Gradients gradient(const Backward& b) const override {
    Gradients gradients;
    for (index_t i = 0; i < b.inputs(); ++i) {
      const Shape& shape = b.spec(i).shape;
      const index_t first = max(offsets[i], 0);
      const index_t last = min(offsets[i] + shape.size(), b.dy.size());
      const Array part = builtins.flat_view(b.dy, first, {last - first});
      const index_t before = first - offsets[i], after = shape.size() - before - part.size();
      if (before + after == 0) {
        gradients.push_back(builtins.reshape(part, shape));
      } else if (is_recording()) {
        const Array pieces[] = {builtins.zeros({before}, part.dtype(), part.context()), part,
                                builtins.zeros({after}, part.dtype(), part.context())};
        gradients.push_back(builtins.reshape(builtins.concat(Arrays(pieces), 0), shape));
      } else {
        gradients.push_back(builtins.strided_gradient(shape, {before, part.shape(), {1}}, part));
      }
    }
    return gradients;
  }

  static const OpInfo& description() {
    static const OpInfo& info = *new OpInfo{.names = {"a write to a view"},
                                            .inputs = {{"values"}},
                                            .second_order = SecondOrder::composed};
    return info;
  }

  std::vector<index_t> offsets;  // Of each write, from the start of the array that is read.
};

const Array& base_unlocked(const Array& array) {
  const ViewRecord* record = array.view_record().get();
  return record && record->base ? record->base : array;
}

ViewRecord& record_of(const Array& array) {
  if (!array.view_record()) array.view_record() = std::make_shared<ViewRecord>();
  return *array.view_record();
}

index_t offset_in_base(const Array& array) {
  return (array.address() - base_unlocked(array).address()) / size_of(array.dtype());
}

// Clang before 16 cannot compile libstdc++'s ranges::subrange.
struct WriteRange {
  std::map<index_t, ViewRecord::Write>::iterator first, last;

  auto begin() const { return first; }
  auto end() const { return last; }
};

// The writes that share an element with `array`, whose base has a record.
WriteRange writes_in(const Array& array) {
  auto& writes = base_unlocked(array).view_record()->writes;
  const index_t first = offset_in_base(array);
  auto from = writes.lower_bound(first);
  if (array.size() == 0) return {from, from};
  if (from != writes.begin()) {
    const auto before = std::prev(from);
    if (before->first + before->second.shape.size() > first) from = before;
  }
  return {from, writes.lower_bound(first + array.size())};
}

}  // namespace

void note_view(const Array& view, const Array& of, bool recorded) {
  auto record = std::make_shared<ViewRecord>();
  const auto guard = lock(LockId::tape);
  record->base = base_unlocked(of);
  const ViewRecord* source = (recorded ? of : record->base).view_record().get();
  if (source) record->writes_cut = recorded ? source->writes_cut : source->write_count;
  view.view_record() = std::move(record);
}

Array base_of(const Array& array) {
  const auto guard = lock(LockId::tape);
  return base_unlocked(array);
}

void note_write(const Array& target) {
  if (!target.is_dense() || target.size() == 0) return;
  std::vector<ViewRecord::Write> ended;  // Their nodes are released without the lock.
  const auto guard = lock(LockId::tape);
  const Array& base = base_unlocked(target);
  const bool is_tracked = is_live(target.node());
  if (!is_tracked && !base.view_record()) return;
  ViewRecord& record = record_of(base);
  const auto old = writes_in(target);
  for (auto& [offset, write] : old) ended.push_back(std::move(write));
  record.writes.erase(old.begin(), old.end());
  if (!is_tracked) return;
  record.writes[offset_in_base(target)] = {target.shape(), record.write_count++, target.node()};
  if (&base != &target) target.node() = nullptr;
}

void forget_writes(const Array& array) {
  std::shared_ptr<ViewRecord> ended;
  const auto guard = lock(LockId::tape);
  const ViewRecord* record = array.view_record().get();
  if (!record) return;
  if (record->base) {
    const ViewRecord* of_base = record->base.view_record().get();
    array.view_record()->writes_cut = of_base ? of_base->write_count : 0;
  } else {
    ended = std::exchange(array.view_record(), std::make_shared<ViewRecord>());
    array.view_record()->write_count = ended->write_count;
  }
}

bool has_own_node(const Array& array) {
  const auto guard = lock(LockId::tape);
  return is_live(array.node());
}

bool overwrites_tracked(const Array& target, bool fills) {
  const auto guard = lock(LockId::tape);
  const Array& base = base_unlocked(target);
  if (is_live(target.node()) || is_live(base.node())) return true;
  if (!base.view_record()) return false;
  const index_t first = offset_in_base(target);
  return std::ranges::any_of(writes_in(target), [&](const auto& entry) {
    const auto& [offset, write] = entry;
    const bool is_covered = offset >= first && offset + write.shape.size() <= first + target.size();
    return is_live(write.node) && !(fills && is_covered);
  });
}

std::shared_ptr<Node> node_for_writes(const Array& array) {
  const ViewRecord* record = base_unlocked(array).view_record().get();
  if (!record || record->writes.empty()) return nullptr;
  const auto operation = std::make_shared<ReadWrites>();
  const auto step = std::make_shared<TapeEntry>();
  for (const auto& [offset, write] : writes_in(array)) {
    if (write.number < array.view_record()->writes_cut || !is_live(write.node)) continue;
    operation->offsets.push_back(offset - offset_in_base(array));
    step->inputs.push_back({{write.shape, array.dtype()}, array.context(), write.node});
  }
  if (step->inputs.empty()) return nullptr;
  step->operation = operation;
  step->outputs.push_back({array.spec(), array.context()});
  auto node = std::make_shared<Node>();
  node->step = step;
  return node;
}

}  // namespace widend
