// Elementwise operators that follow one another run on one piece of their arrays at a time, so that
// what passes between them stays in the cache. Each runs its own loop, and gives its own bits.
#include "core/threads.h"
#include "device/device.h"
#include "device/profiler_scope.h"
#include "dispatch/masks.h"
#include "graph/fusion.h"
#include "graph/node.h"

namespace widend {
namespace {

constexpr index_t kPiece = 1 << 13, kLeastChained = 1 << 17;

class Chain final : public Fusion {
 public:
  Chain(const Graph& graph, const Uses& uses, const std::vector<index_t>& nodes) {
    std::vector<index_t> made;
    for (index_t n : nodes) made.push_back(graph.nodes()[n].first_output);
    for (index_t n : nodes) {
      for (index_t array : graph.nodes()[n].inputs) {
        if (!std::ranges::count(made, array) && !std::ranges::count(inputs_, array))
          inputs_.push_back(array);
      }
    }
    std::vector<index_t> all = inputs_;
    all.insert(all.end(), made.begin(), made.end());
    for (index_t n : nodes) {
      const GraphNode& node = graph.nodes()[n];
      Link& link =
          links_.emplace_back(Link{node, uses.is_used_after(node.first_output, nodes.back())});
      for (index_t array : node.inputs)
        link.operands.push_back(std::ranges::find(all, array) - all.begin());
    }
    for (index_t k = 0; k < std::ssize(links_); ++k) {
      links_[k].last_read = k;
      for (index_t i : links_[k].operands) {
        if (i >= std::ssize(inputs_)) links_[i - inputs_.size()].last_read = k;
      }
    }
    // A result takes the room of one that no later link reads.
    std::vector<index_t> last_reads;
    for (index_t k = 0; k < std::ssize(links_); ++k) {
      auto room = std::ranges::find_if(last_reads, [&](index_t last) { return last <= k; });
      if (room == last_reads.end()) room = last_reads.emplace(room);
      *room = links_[k].last_read;
      links_[k].room = room - last_reads.begin();
    }
    rooms_ = std::ssize(last_reads);
  }

  bool run(Values& values, std::span<const index_t> dying) const override {
    const auto elements = [&](index_t array) { return values.any(array).shape().size(); };
    const auto is_moved = [&](index_t array) { return values.has_channels_last(array); };
    const bool moves = std::ranges::any_of(inputs_, is_moved);
    const index_t largest = std::ranges::max(inputs_, {}, elements);
    // The profiler would see each piece's calls.
    const bool is_long =
        links_.size() > 1 && elements(largest) >= kLeastChained && !profiling_calls;
    if (!moves && !is_long) return false;
    const Shape own = values.spec(largest).shape;
    const std::optional<SpecList> results = infer(values);
    const auto has_rank = [&](const Spec& spec) { return spec.shape.rank() == own.rank(); };
    const auto can_move = [&](index_t x) { return elements(x) == 1 || has_rank(values.spec(x)); };
    if (!results || (moves && !(own.rank() >= 3 && std::ranges::all_of(*results, has_rank) &&
                                std::ranges::all_of(inputs_, can_move)))) {
      return false;
    }
    ArrayList inputs;
    for (index_t array : inputs_)
      inputs.push_back(moves && elements(array) > 1 ? values.channels_last(array)
                                                    : values.get(array));
    const Shape shape = moves ? with_channels_last(own) : own;
    const auto is_whole = [&](const Spec& spec) { return spec.shape == own; };
    const index_t width =
        is_long && std::ranges::all_of(*results, is_whole) ? row_width(inputs, shape) : 0;
    if (width == 0) return moves && (run_whole(values, std::move(inputs)), true);

    ArrayList outputs;
    for (const Link& link : links_) {
      const bool is_last = &link == &links_.back();
      outputs.push_back(!link.is_output ? Array()
                        : is_last
                            ? room_for_last(values, dying, inputs, shape)
                            : Array::uninitialized(shape, DType::float32, inputs[0].context()));
    }
    run_in_pieces(inputs, outputs, shape.size() / width, width);
    for (std::size_t k = 0; k < links_.size(); ++k) {
      if (outputs[k]) values.set(links_[k].node.first_output, outputs[k], moves);
    }
    return true;
  }

 private:
  struct Link {
    const GraphNode& node;
    bool is_output;
    std::vector<index_t> operands = {};  // They count the inputs, and then the links.
    index_t last_read = 0, room = 0;
  };

  // The links' results, if all is float32. Masks are told by their history, which would be lost.
  std::optional<SpecList> infer(const Values& values) const {
    SpecList specs;
    for (index_t array : inputs_) {
      const Array& x = values.any(array);
      if (!suits_fusion(x) || is_mask(x) || is_sum_of_masks(x) ||
          !(x.context() == values.any(inputs_[0]).context())) {
        return std::nullopt;
      }
      specs.push_back(values.spec(array));
    }
    for (const Link& link : links_) {
      SpecList operands;
      for (index_t i : link.operands) operands.push_back(specs[i]);
      const std::optional<Spec> result = try_infer(link.node, std::move(operands));
      if (!result || result->dtype != DType::float32) return std::nullopt;
      specs.push_back(*result);
    }
    return SpecList(specs.begin() + inputs_.size(), specs.end());
  }

  // A piece is whole rows, which each smaller input must repeat along. 0 if there are no such rows.
  static index_t row_width(Arrays inputs, const Shape& shape) {
    index_t width = 1;
    for (const Array& x : inputs) {
      if (x.size() == shape.size() || x.size() == 1) continue;
      const Shape& own = x.shape();
      const Shape row =
          own.slice(std::ranges::find_if(own, [](index_t n) { return n != 1; }) - own.begin());
      if (row != shape.slice(shape.rank() - row.rank()) || x.size() > kPiece ||
          (width > 1 && width != x.size()))
        return 0;
      width = x.size();
    }
    return width;
  }

  static ArrayList operands_of(const Link& link, Arrays arrays) {
    ArrayList operands;
    for (index_t i : link.operands) operands.push_back(arrays[i]);
    return with_number(link.node, std::move(operands));
  }

  // On images whose channels are last.
  void run_whole(Values& values, ArrayList arrays) const {
    for (index_t k = 0; k < std::ssize(links_); ++k) {
      const Link& link = links_[k];
      arrays.push_back(invoke(link.node.operation, operands_of(link, arrays)));
      if (link.is_output) values.set(link.node.first_output, arrays.back(), true);
      for (index_t i : link.operands) {
        if (i >= std::ssize(inputs_) && links_[i - inputs_.size()].last_read == k) arrays[i] = {};
      }
    }
  }

  // Nothing reads an input after the last link has. Once it is dropped, `inputs` may be its owner.
  Array room_for_last(Values& values, std::span<const index_t> dying, Arrays inputs,
                      const Shape& shape) const {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (!std::ranges::count(dying, inputs_[i])) continue;
      values.drop(inputs_[i]);
      if (inputs[i].shape() == shape && inputs[i].is_sole_owner()) return inputs[i];
    }
    return Array::uninitialized(shape, DType::float32, inputs[0].context());
  }

  void run_in_pieces(Arrays inputs, Arrays outputs, index_t rows, index_t width) const {
    const index_t each = kPiece / width;
    std::vector<float*> targets;
    for (const Array& output : outputs)
      targets.push_back(output ? output.writable<float>() : nullptr);
    parallel_for(rows, 8 * each, [&](index_t first, index_t last) {
      const auto rooms = std::make_unique_for_overwrite<float[]>(rooms_ * kPiece);
      ArrayList pieces;
      for (; first < last; first += each) {
        const Spec spec{{min(each, last - first), width}, DType::float32};
        const auto piece_at = [&](const float* start, const Shape& shape) {
          return Array::borrow(const_cast<float*>(start), shape, DType::float32);
        };
        pieces.clear();
        for (const Array& input : inputs) {
          pieces.push_back(input.size() == rows * width
                               ? piece_at(input.data<float>() + first * width, spec.shape)
                               : piece_at(input.data<float>(), {input.size()}));
        }
        for (std::size_t k = 0; k < links_.size(); ++k) {
          const Link& link = links_[k];
          const Array out = piece_at(
              targets[k] ? targets[k] + first * width : &rooms[link.room * kPiece], spec.shape);
          Device& device = device_of(out);
          const Array result =
              link.node.operation->run(device, out.context(), spec, operands_of(link, pieces), out);
          if (!result.same_elements(out)) device.convert(out, result);
          pieces.push_back(out);
        }
      }
    });
  }

  std::vector<index_t> inputs_;
  std::vector<Link> links_;
  index_t rooms_ = 0;
};

}  // namespace

bool is_pointwise(const GraphNode& node) {
  if (!node.operation || node.context || node.outputs != 1 || node.inputs.empty()) return false;
  if (is_call_of(node, "Activation")) return true;
  if (is_call_of(node, "LeakyReLU")) return node.inputs.size() == 1;  // A gamma has its own axis.
  const OpInfo& info = node.operation->info;
  return info.elementwise && info.promotion != Promotion::none && !info.many && !info.gives_view &&
         info.gives_mask != GivesMask::always;
}

Step fuse_chain(const Graph& graph, const Uses& uses, std::vector<index_t> nodes) {
  auto chain = std::make_unique<Chain>(graph, uses, nodes);
  return {std::move(nodes), std::move(chain)};
}

}  // namespace widend
