#include "autograd/accumulator.h"

#include "device/device.h"
#include "device/transfer.h"
#include "dispatch/builtins.h"
#include "memory/memory_budget.h"
#include "memory/pages.h"

namespace widend {
namespace {

bool are_by_rows(const std::vector<Gradient>& parts) {
  return std::ranges::all_of(parts, [](const Gradient& part) { return bool(part.as_row_sparse); });
}

bool may_overlap(const std::vector<Gradient>& parts) {
  std::vector<std::pair<index_t, index_t>> ranges;
  for (const Gradient& part : parts) ranges.push_back(part.range);
  std::sort(ranges.begin(), ranges.end());
  const auto overlap = [](const auto& a, const auto& b) { return a.second > b.first; };
  return std::adjacent_find(ranges.begin(), ranges.end(), overlap) != ranges.end();
}

}  // namespace

void GradientAccumulator::add(Gradient gradient) {
  Array whole = gradient.whole;
  if (whole && whole.stype() == SType::row_sparse && !is_recording()) {
    return add(builtins.stored_rows_gradient(whole));
  }
  if (whole && !whole.is_dense()) whole = builtins.to_dense(whole);
  if (whole) {
    // A view refers to its base, so it would never count as a sole owner, and would be copied.
    if (whole.bytes() >= 64 * kKiB && !is_recording()) whole = whole.detached();
    // Two terms are rounded once anyway.
    if (++terms_ == 3 && is_half(whole.dtype())) whole_ = builtins.astype(whole_, DType::float32);
    whole_ = whole_ ? builtins.add(whole_, whole, {}) : whole;
  }
  if (gradient.add_to) parts_.push_back(std::move(gradient));
}

void GradientAccumulator::add_parts(const Array& total, bool is_zero) const {
  // Many 16-bit terms of one element are summed wide, and rounded once.
  if (is_half(total.dtype()) && parts_.size() > 2 && are_by_rows(parts_) && may_overlap(parts_)) {
    ArrayList terms;
    for (const Gradient& part : parts_) terms.push_back(part.as_row_sparse());
    return builtins.stored_rows_gradient(builtins.add_row_sparse(terms)).add_to(total);
  }
  for (const Gradient& part : parts_) {
    (is_zero && part.put_among ? part.put_among : part.add_to)(total);
    is_zero = false;
  }
}

Array GradientAccumulator::dense(const Spec& spec, Context context) const {
  if (whole_ && parts_.empty()) return builtins.astype(whole_, spec.dtype);
  const Array total =
      whole_ ? copy_of(whole_, spec.dtype) : builtins.zeros(spec.shape, spec.dtype, context);
  add_parts(total, !whole_);
  return total;
}

Array GradientAccumulator::separate(const Spec& spec, Context context) const {
  const bool is_shared = whole_ && parts_.empty() && !whole_.is_sole_owner();
  return is_shared ? copy_of(whole_, spec.dtype) : dense(spec, context).detached();
}

GradientAccumulator::Need GradientAccumulator::prepare_dense(const Array& buffer, GradReq req,
                                                             bool exactly) const {
  if (buffer.size() == 0) return {};
  if (whole_ || buffer.is_read_only() || (req != GradReq::add && buffer.bytes() < kDiscardedFrom)) {
    buffer.writable();
  }
  Need need;
  const index_t lazy = buffer.storage().lazy_bytes();
  for (const Gradient& part : parts_) {
    if (exactly && part.as_row_sparse) {
      writable_rows(as_table(buffer), part.as_row_sparse().parts().indices);
      continue;
    }
    // A run may also take a partly used page at both ends, and a page table.
    const index_t each = part.run_bytes + 3 * page_size();
    need.pages = min(lazy, need.pages + (part.runs > lazy / each ? lazy : part.runs * each));
    need.scratch = max(need.scratch, part.scratch_bytes);
  }
  return need;
}

void make_room_for(std::span<const DenseWrite> writes) {
  index_t host = 0;
  for (const bool exactly : {false, true}) {
    index_t scratch = host = 0;
    for (const auto& [total, buffer, req] : writes) {
      const GradientAccumulator::Need need = total->prepare_dense(buffer, req, exactly);
      host += need.pages;
      if (buffer.context().type == DeviceType::cpu) {
        scratch = max(scratch, need.scratch);
      } else {
        // A GPU's allocator keeps the block for the write.
        Array::uninitialized({need.scratch}, DType::uint8, buffer.context());
      }
    }
    host += scratch;
    if (host < kMiB || has_room(host)) return;
  }
  if (can_spill()) return;
  fail(ErrorKind::memory, "out of memory: writing the gradients needs up to ", size_text(host),
       ", which is more than is available within the `memory_limit` of ",
       size_text(memory_limit()));
}

void GradientAccumulator::write_dense(const Array& buffer, GradReq req) const {
  if (req == GradReq::add) {
    if (whole_) builtins.add(buffer, whole_, buffer);
  } else {
    Device& device = device_of(buffer);
    if (!whole_) {
      device.zero(buffer);
    } else {
      whole_.dtype() == buffer.dtype() ? assign(buffer, whole_) : device.convert(buffer, whole_);
    }
  }
  add_parts(buffer, req != GradReq::add && !whole_);
}

Array GradientAccumulator::sparse(const Array& buffer) const {
  const Context context = buffer.context();
  if (buffer.stype() == SType::csr)
    return builtins.in_storage(dense(buffer.spec(), context), SType::csr);
  ArrayList terms;
  if (whole_ || !are_by_rows(parts_)) {
    const SparseParts every_row{
        copy_of(dense(buffer.spec(), context)), builtins.iota(buffer.shape()[0], context), {}};
    terms.push_back(Array::sparse(SType::row_sparse, buffer.shape(), every_row));
  } else {
    for (const Gradient& part : parts_) terms.push_back(part.as_row_sparse());
  }
  return terms.empty() ? Array::zeros(buffer.spec(), context) : builtins.add_row_sparse(terms);
}

}  // namespace widend
