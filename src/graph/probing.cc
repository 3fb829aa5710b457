#include "graph/probing.h"

#include <algorithm>

#include "graph/node.h"

namespace widend {
namespace {

// Most strides, splits and reshapes divide it.
constexpr index_t kTrialExtent = 5040;

std::optional<SpecList> attempt(const GraphNode& node, SpecList inputs) {
  try {
    return infer_node(node, std::move(inputs));
  } catch (const Error&) {
    return std::nullopt;
  }
}

// The unknown extents of all inputs along one axis are taken to be the same.
class ExtentProbe {
 public:
  ExtentProbe(const GraphNode& node, PartialSpecs inputs) : node_(node), inputs_(inputs) {
    for (index_t axis = 0; axis < kMaxRank; ++axis) {
      const auto lacks = [&](const PartialSpec& in) {
        return axis < in.rank() && in.extent(axis) < 0;
      };
      if (std::ranges::any_of(inputs, lacks)) axes.push_back(axis);
    }
  }

  static index_t trial(index_t axis) { return kTrialExtent * (axis + 1); }

  // The results with `extent` along `changed`, and trial extents along the other axes.
  std::optional<SpecList> with(index_t changed, index_t extent) const {
    SpecList specs;
    for (const PartialSpec& input : inputs_) {
      Shape& shape = specs.emplace_back(Spec{*input.shape, DType::float32, input.stype}).shape;
      for (index_t axis = 0; axis < shape.rank(); ++axis) {
        if (shape[axis] < 0) shape[axis] = axis == changed ? extent : trial(axis);
      }
    }
    return attempt(node_, std::move(specs));
  }

  // The only extent along `changed` that makes an output's `wanted`, given the output's extents at
  // the trial one and at twice that.
  index_t solve(index_t changed, index_t output, index_t axis, index_t once, index_t twice,
                index_t wanted) const {
    const __int128 solution =
        trial(changed) + __int128{wanted - once} * trial(changed) / (twice - once);
    if (solution < 1 || solution >= INT64_MAX) return kUnknownExtent;
    const auto extent = static_cast<index_t>(solution);
    const auto fits = [&](index_t candidate) {
      const std::optional<SpecList> results = with(changed, candidate);
      return results && PartialSpec((*results)[output]).extent(axis) == wanted;
    };
    return fits(extent) && !fits(extent - 1) && !fits(extent + 1) ? extent : kUnknownExtent;
  }

  std::vector<index_t> axes;

 private:
  const GraphNode& node_;
  const PartialSpecs inputs_;
};

// Whether its one result has the shape of its one input, whatever the rank.
bool keeps_shape(const GraphNode& node) {
  const auto keeps = [&](const Shape& shape) {
    const std::optional<SpecList> results = attempt(node, {{shape}});
    return results && (*results)[0].shape == shape;
  };
  return node.outputs == 1 && keeps({kTrialExtent, 1, 3 * kTrialExtent, 2 * kTrialExtent}) &&
         keeps({7});
}

// The inputs' specs, with `rank` axes where the rank is unknown and `dtype` where that is.
SpecList made_up(const GraphNode& node, PartialSpecs known, index_t rank, DType dtype) {
  std::vector<PartialSpec> inputs(known.begin(), known.end()), outputs(node.outputs);
  SpecList specs;
  for (PartialSpec& input : inputs) {
    input.fill_shape(Shape::filled(input.shape ? input.rank() : rank, 12));
    if (specs.empty()) node.operation->infer_inputs(inputs, outputs);
    specs.push_back({*input.shape, input.dtype.value_or(dtype), input.stype});
  }
  return specs;
}

std::optional<SpecList> results_with(const GraphNode& node, PartialSpecs inputs, DType dtype) {
  const bool has_ranks = std::ranges::all_of(inputs, [](auto& in) { return in.rank() >= 0; });
  for (index_t rank = 1; rank <= (has_ranks ? 1 : 5); ++rank) {
    try {
      return infer_node(node, made_up(node, inputs, rank, dtype));
    } catch (const Error&) {  // Another rank may suit it.
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<SpecList> infer_shapes_alone(const GraphNode& node, PartialSpecs inputs) {
  SpecList specs;
  for (const PartialSpec& in : inputs) specs.push_back({*in.shape, DType::float32, in.stype});
  try {
    return infer_node(node, specs);
  } catch (const Error& error) {
    if (error.kind != ErrorKind::type || specs.empty()) throw;
  }
  // An operator for sparse arrays alone, on a variable that has yet to be given one.
  for (const SType stype : {SType::row_sparse, SType::csr}) {
    specs[0].stype = stype;
    if (auto results = attempt(node, specs)) return results;
  }
  return std::nullopt;
}

void probe_shapes(const GraphNode& node, PartialSpecs inputs, PartialSpecs outputs) {
  if (inputs.size() == 1 && !outputs.empty() && keeps_shape(node))
    return share_shape(inputs[0], outputs[0]);
  if (std::ranges::any_of(inputs, [](const PartialSpec& in) { return !in.shape; })) return;
  const ExtentProbe probe(node, inputs);
  const std::optional<SpecList> once = probe.with(-1, 0);
  if (!once) return;
  std::vector<SpecList> doubled;
  for (index_t axis : probe.axes) {
    std::optional<SpecList> results = probe.with(axis, 2 * probe.trial(axis));
    if (!results) return;
    doubled.push_back(std::move(*results));
  }
  Shape solved = Shape::filled(kMaxRank, kUnknownExtent);
  for (index_t k = 0; k < std::ssize(outputs); ++k) {
    const Shape& first = (*once)[k].shape;
    outputs[k].fill_shape(Shape::filled(first.rank(), kUnknownExtent));
    outputs[k].stype = (*once)[k].stype;
    for (index_t axis = 0; axis < first.rank(); ++axis) {
      index_t causes = 0, cause = 0, twice = 0;
      for (std::size_t i = 0; i < doubled.size(); ++i) {
        const index_t other = PartialSpec(doubled[i][k]).extent(axis);
        if (other == first[axis]) continue;
        ++causes;
        cause = probe.axes[i];
        twice = other;
      }
      const index_t wanted = outputs[k].extent(axis);
      if (causes == 0) outputs[k].fill_extent(axis, first[axis]);
      if (causes == 1 && wanted >= 0 && solved[cause] < 0)
        solved[cause] = probe.solve(cause, k, axis, first[axis], twice, wanted);
    }
  }
  for (PartialSpec& input : inputs) input.fill_shape(solved.slice(0, input.rank()));
}

void probe_dtypes(const GraphNode& node, PartialSpecs inputs, PartialSpecs outputs) {
  const OpInfo& info = node.operation->info;
  const auto shares_dtype = [&](index_t i) { return node.number || !info.input(i).own_dtype; };
  const auto spread = [&](std::optional<DType> dtype) {
    for (index_t i = 0; i < std::ssize(inputs); ++i) {
      if (shares_dtype(i)) inputs[i].fill_dtype(dtype);
    }
  };
  std::optional<DType> shared;
  for (index_t i = 0; i < std::ssize(inputs) && !shared; ++i) {
    if (shares_dtype(i)) shared = inputs[i].dtype;
  }
  spread(shared);

  const bool is_whole = std::ranges::all_of(inputs, [](auto& in) { return in.dtype.has_value(); });
  const std::optional<SpecList> narrow = results_with(node, inputs, DType::float32);
  const std::optional<SpecList> wide =
      is_whole ? narrow : results_with(node, inputs, DType::float64);
  const auto is_fixed = [&](index_t k) {
    return narrow && wide && (*narrow)[k].dtype == (*wide)[k].dtype;
  };
  // Where no made-up shapes suit the operator, its results are taken to have its inputs' dtype.
  for (index_t k = 0; k < std::ssize(outputs); ++k)
    outputs[k].fill_dtype(is_fixed(k) ? (*narrow)[k].dtype : narrow ? std::nullopt : shared);
  if (!outputs.empty() && !is_fixed(0)) spread(outputs[0].dtype);
}

}  // namespace widend
