#include "bags/sharded/exchange.h"

#include "device/cpu/cpu_device.h"
#include "device/transfer.h"

namespace widend::sharded {
namespace {

struct Size {
  index_t entries = 0, partials = 0, weights = 0;

  void operator+=(const Size& more) {
    *this = {entries + more.entries, partials + more.partials, weights + more.weights};
  }
};

// The requests to or from each process. One has all tables' rows, then their partials' ends, then
// their weights, unless those are all 1.
class Messages {
 public:
  struct Fields {
    index_t *rows, *ends;
    std::byte* weights;
    Size size;
  };

  // `sizes` has an entry for each process and table.
  Messages(const std::vector<Size>& sizes, index_t ranks, DType real) : totals_(ranks) {
    const index_t tables = std::ssize(sizes) / ranks;
    for (index_t i = 0; i < std::ssize(sizes); ++i) totals_[i / tables] += sizes[i];
    buffer.starts = {0};
    for (const Size& size : totals_) {
      buffer.starts.push_back(buffer.starts.back() + size.entries + size.partials +
                              ceil_div(size.weights * size_of(real), 8));
      total += size;
    }
    buffer.values = cpu::scratch({buffer.starts.back()}, DType::int64);
  }

  Fields of(index_t rank) const {
    index_t* rows = buffer.values.writable<index_t>() + buffer.starts[rank];
    const Size size = totals_[rank];
    return {rows, rows + size.entries,
            reinterpret_cast<std::byte*>(rows + size.entries + size.partials), size};
  }

  MessageBuffer buffer;
  Size total;

 private:
  std::vector<Size> totals_;
};

MessageBuffer equal_splits(std::vector<Size>& sizes, index_t ranks) {
  MessageBuffer buffer{Array::borrow(sizes.data(), {3 * std::ssize(sizes)}, DType::int64)};
  for (index_t rank = 0; rank <= ranks; ++rank)
    buffer.starts.push_back(buffer.values.size() / ranks * rank);
  return buffer;
}

void copy_shifted(index_t* to, const index_t* from, index_t count, index_t shift) {
  for (index_t i = 0; i < count; ++i) to[i] = from[i] + shift;
}

Messages packed(const Layout& layout, const std::vector<Route>& routes,
                const std::vector<Size>& sizes, index_t minibatch) {
  Messages messages(sizes, layout.ranks, layout.real);
  const index_t weight_bytes = size_of(layout.real);
  for (index_t rank = 0; rank < layout.ranks; ++rank) {
    const Messages::Fields to = messages.of(rank);
    Size at;
    for (index_t t = 0; t < layout.tables(); ++t) {
      const Size size = sizes[rank * layout.tables() + t];
      if (size.partials == 0) continue;
      const Route& route = routes[t];
      const index_t bucket = minibatch * layout.parts(t) + layout.part_for(t, rank);
      const index_t first = route.first_entry[bucket];
      std::copy_n(route.rows.data<index_t>() + first, size.entries, to.rows + at.entries);
      if (route.weights) {
        std::copy_n(route.weights.data() + first * weight_bytes, size.entries * weight_bytes,
                    to.weights + at.entries * weight_bytes);
      }
      copy_shifted(to.ends + at.partials, route.ends.data<index_t>() + route.first_partial[bucket],
                   size.partials, at.entries - first);
      at += size;
    }
  }
  return messages;
}

// The requests of all processes as one batch, without its runs.
bags::Batch unpacked(const Layout& layout, const Messages& messages) {
  bags::Batch batch{.is_flat = true,
                    .ids = cpu::scratch({messages.total.entries}, DType::int64),
                    .offsets = cpu::scratch({messages.total.partials + 1}, DType::int64)};
  if (messages.total.weights > 0) batch.weights = cpu::scratch(batch.ids.shape(), layout.real);
  const index_t weight_bytes = size_of(layout.real);
  index_t* offsets = batch.offsets.writable<index_t>();
  offsets[0] = 0;
  Size at;
  for (index_t rank = 0; rank < layout.ranks; ++rank) {
    const auto [rows, ends, weights, size] = messages.of(rank);
    std::copy_n(rows, size.entries, batch.ids.writable<index_t>() + at.entries);
    if (size.weights > 0) {
      std::copy_n(weights, size.entries * weight_bytes,
                  batch.weights.writable() + at.entries * weight_bytes);
    } else if (batch.weights) {
      broadcast_into(batch.weights.rows(at.entries, at.entries + size.entries),
                     scalar_array(1, layout.real, Context{}));
    }
    copy_shifted(offsets + 1 + at.partials, ends, size.partials, at.entries);
    at += size;
  }
  if (layout.config.context.type == DeviceType::cpu) return batch;
  for (Array* list : {&batch.ids, &batch.offsets, &batch.weights})
    if (*list) *list = copy_to(*list, layout.config.context);
  return batch;
}

}  // namespace

Exchange::Exchange(const Layout& layout, Communicator& communicator,
                   const std::vector<Route>& routes, index_t minibatch)
    : real_(layout.real) {
  const index_t tables = layout.tables();
  std::vector<Size> asked(layout.ranks * tables), wanted(asked.size());
  for (index_t rank = 0, start = 0; rank < layout.ranks; ++rank) {
    for (index_t t = 0; t < tables; ++t) {
      const Route& route = routes[t];
      const TableSlice slice = layout.slice(t, rank);
      if (minibatch >= route.minibatches || slice.shape.rows == 0) continue;
      const index_t bucket = minibatch * layout.parts(t) + layout.part_for(t, rank);
      const index_t first = route.first_partial[bucket],
                    partials = route.first_partial[bucket + 1] - first;
      if (partials == 0) continue;
      const index_t entries = route.first_entry[bucket + 1] - route.first_entry[bucket];
      asked[rank * tables + t] = {entries, partials, route.weights ? entries : 0};
      segments.push_back({t, first, partials, start, slice.shape.width, slice.origin.first_column});
      start = checked_add(start, checked_mul(partials, slice.shape.width));
    }
    reply_starts_.push_back(start);
  }
  communicator.all_to_all("announcing ids", equal_splits(asked, layout.ranks),
                          equal_splits(wanted, layout.ranks));
  const Messages received(wanted, layout.ranks, real_);
  communicator.all_to_all("sending ids", packed(layout, routes, asked, minibatch).buffer,
                          received.buffer);

  requests_ = unpacked(layout, received);
  Size at;
  for (index_t rank = 0, start = 0; rank < layout.ranks; ++rank) {
    for (index_t t = 0; t < tables; ++t) {
      const auto [entries, partials, weights] = wanted[rank * tables + t];
      if (partials == 0) continue;
      requests_.runs.push_back({t, at.entries, at.entries + entries, at.partials, partials});
      at += {entries, partials, weights};
      start =
          checked_add(start, checked_mul(partials, layout.slice(t, communicator.rank).shape.width));
    }
    answer_starts_.push_back(start);
  }
}

Array Exchange::allocate_replies() const { return cpu::scratch({reply_starts_.back()}, real_); }

Array Exchange::allocate_answers(const bags::Model& local) const {
  return Array::uninitialized({answer_starts_.back()}, real_, local.config.context);
}

Array Exchange::forward_all_to_all(const bags::Model& local, Communicator& communicator,
                                   bool is_recorded, bags::Batch& served) const {
  const Array answers = allocate_answers(local), replies = allocate_replies();
  local.pool(answers, served = requests_, is_recorded);
  communicator.all_to_all("sending rows", {answers, answer_starts_}, {replies, reply_starts_});
  return replies;
}

Array Exchange::backward_all_to_all(const bags::Model& local, Communicator& communicator,
                                    index_t batch, const Array& gradient) const {
  const Array answers = allocate_answers(local);
  communicator.all_to_all(cat("sending the gradients of batch ", batch), {gradient, reply_starts_},
                          {answers, answer_starts_});
  return answers;
}

}  // namespace widend::sharded
