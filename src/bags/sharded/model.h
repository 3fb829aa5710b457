// What a ShardedBags handle points to.
#pragma once

#include "bags/sharded/partials.h"

namespace widend::sharded {

class Model;

// What a RoutedBatch handle points to.
struct Input {
  std::shared_ptr<const Model> model;
  index_t number;  // The same in all processes, as the model's is.
  Routing routing;
  Array weights;  // The caller's handle, only for its node on the tape.
};

class Model final : public FusedOptimizer, public std::enable_shared_from_this<Model> {
 public:
  Model(Layout layout, PartitionLimits limits, std::shared_ptr<Communicator> communicator,
        bool blank);

  std::shared_ptr<const Input> route(const Array& indices, const Array& offsets,
                                     const Array& weights);
  Array forward(const std::shared_ptr<const Input>& input, BagsCall* kept);
  Array rows(index_t table, const Array& ids) const;

  std::function<void()> plan(const std::vector<PendingUpdate>& updates) override;

  const Layout layout;
  const PartitionLimits limits;
  const std::shared_ptr<Communicator> communicator;
  const index_t name;
  const std::shared_ptr<bags::Model> local;

 private:
  // Returns plain sums or rows, on the CPU. `served` gets what this process answered in each
  // minibatch.
  Array look_up(const Routing& routing, const Shape& shape, bool is_recorded,
                std::vector<bags::Batch>& served) const;
  Array as_result(const Array& values) const;
};

// Puts a lookup into `kept` if that is given, or else on the tape.
void record(std::shared_ptr<Model> model, std::shared_ptr<const Input> input,
            std::vector<bags::Batch> served, const Array& winners, const Array& out,
            BagsCall* kept);

}  // namespace widend::sharded
