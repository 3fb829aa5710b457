// Loops and branches, whose bodies are graphs. The tape sees only the operators that they call.
#include "autograd/tape.h"
#include "core/threads.h"
#include "device/transfer.h"
#include "ops/common/ops.h"
#include "widend/graph.h"

namespace widend {
namespace {

template <class T>
std::vector<T> sources_of(const Subgraph& subgraph, std::span<const T> inputs) {
  std::vector<T> own;
  for (index_t source : subgraph.sources) {
    if (source < 0 || source >= std::ssize(inputs))
      fail(ErrorKind::value, "a subgraph takes input ", source, " of ", inputs.size());
    own.push_back(inputs[source]);
  }
  return own;
}

index_t head_count(const Subgraph& subgraph) {
  return std::ssize(subgraph.executor->graph().heads());
}

ArrayList run_subgraph(const Subgraph& subgraph, Arrays inputs) {
  return subgraph.executor->run(sources_of(subgraph, inputs), current_context());
}

void fill_spec(PartialSpec& spec, const PartialSpec& found) {
  spec.fill_shape(found.shape);
  spec.fill_dtype(found.dtype);
}

void infer_subgraph(const Subgraph& subgraph, PartialSpecs inputs, PartialSpecs heads) {
  const Graph& graph = subgraph.executor->graph();
  const std::vector<PartialSpec> specs =
      infer(graph, sources_of<PartialSpec>(subgraph, inputs), heads, Inferred::dtypes_too);
  for (std::size_t i = 0; i < subgraph.sources.size(); ++i)
    fill_spec(inputs[subgraph.sources[i]], specs[graph.variables()[i]]);
  for (std::size_t k = 0; k < heads.size(); ++k) heads[k] = specs[graph.heads()[k]];
}

bool holds(const Subgraph& condition, Arrays inputs) {
  const PauseRecording pause;
  const ArrayList answers = run_subgraph(condition, inputs);
  if (answers.size() != 1 || answers[0].shape().size() != 1)
    fail(ErrorKind::value, "a condition must be one array with one element");
  return element(densified(answers[0], "the condition"), 0).as<double>() != 0;
}

// As with indexing, a vector's rows are vectors of one element.
Shape row_shape(const Shape& shape) { return shape.rank() > 1 ? shape.slice(1) : Shape{1}; }

PartialSpec row_of(PartialSpec spec) {
  if (spec.shape) spec.shape = row_shape(*spec.shape);
  spec.stype = SType::dense;
  return spec;
}

void fill_from_row(PartialSpec& stack, index_t rows, const PartialSpec& row) {
  if (row.shape) stack.fill_shape(Shape{rows} + *row.shape);
  stack.fill_dtype(row.dtype);
}

class Loop : public Compound {
 protected:
  Loop(Subgraph body, std::vector<index_t> states)
      : body_(std::move(body)),
        states_(std::move(states)),
        stacks_(head_count(body_) - std::ssize(states_)) {
    const auto is_source = [&](index_t state) { return std::ranges::count(body_.sources, state); };
    if (stacks_ < 0 || !std::ranges::all_of(states_, is_source))
      fail(ErrorKind::value, "a loop's body must take each state, and give a new one");
  }

  // `inputs` are those of one turn.
  void infer_turns(PartialSpecs inputs, PartialSpecs outputs, index_t turns) const {
    if (std::ssize(outputs) != head_count(body_))
      fail(ErrorKind::value, "the loop gives ", head_count(body_), " results");
    sources_of<PartialSpec>(body_, inputs);
    std::vector<PartialSpec> heads(outputs.size());
    for (std::size_t i = 0; i < states_.size(); ++i) {
      fill_spec(inputs[states_[i]], outputs[stacks_ + i]);
      heads[stacks_ + i] = inputs[states_[i]];
    }
    infer_subgraph(body_, inputs, heads);
    bool is_steady = true;  // If a state changes its shape, the results' depend on the turns.
    for (std::size_t i = 0; i < states_.size(); ++i) {
      PartialSpec &state = inputs[states_[i]], &next = heads[stacks_ + i];
      fill_spec(state, next);
      fill_spec(next, state);
      is_steady &= state.shape == next.shape;
    }
    for (index_t k = 0; k < std::ssize(outputs); ++k) {
      if (!is_steady) heads[k].shape.reset();
      k < stacks_ ? fill_from_row(outputs[k], turns, heads[k]) : fill_spec(outputs[k], heads[k]);
    }
  }

  // Replaces the states among `inputs`, and adds a row to each stack.
  void take_turn(ArrayList& inputs, std::vector<ArrayList>& stacks) const {
    allow_interrupt();
    const ArrayList results = run_subgraph(body_, inputs);
    for (index_t k = 0; k < stacks_; ++k)
      stacks[k].push_back(reshape(results[k], Shape{1} + results[k].shape()));
    for (std::size_t i = 0; i < states_.size(); ++i) inputs[states_[i]] = results[stacks_ + i];
  }

  // Each stack is padded with zeros to `rows`. `turn` is what the body takes.
  ArrayList results(std::vector<ArrayList> stacks, index_t rows, Arrays inputs,
                    std::vector<PartialSpec> turn) const {
    std::vector<PartialSpec> heads(head_count(body_));
    if (stacks_ > 0 && stacks[0].empty()) infer_subgraph(body_, turn, heads);
    ArrayList all;
    for (index_t k = 0; k < stacks_; ++k) {
      ArrayList& stack = stacks[k];
      if (stack.empty() && !(heads[k].has_whole_shape() && heads[k].dtype))
        fail(ErrorKind::value, "the loop took no turn, and so its results' shapes are unknown");
      if (stack.empty() || std::ssize(stack) < rows) {
        const Shape row = stack.empty() ? *heads[k].shape : stack[0].shape().slice(1);
        stack.push_back(eager_zeros(Shape{rows - std::ssize(stack)} + row,
                                    stack.empty() ? *heads[k].dtype : stack[0].dtype(),
                                    current_context()));
      }
      all.push_back(concat(stack, 0));
    }
    for (index_t state : states_) all.push_back(inputs[state]);
    return all;
  }

  static std::vector<PartialSpec> specs_of(Arrays arrays) {
    std::vector<PartialSpec> specs;
    for (const Array& array : arrays) specs.push_back(array.spec());
    return specs;
  }

  const Subgraph body_;
  const std::vector<index_t> states_;
  const index_t stacks_;
};

class Foreach final : public Loop {
 public:
  Foreach(Subgraph body, index_t sequences, std::vector<index_t> states)
      : Loop(std::move(body), std::move(states)), sequences_(sequences) {}

  void infer(PartialSpecs inputs, PartialSpecs outputs) const override {
    const index_t turns = turn_count(inputs);
    std::vector<PartialSpec> turn = one_turn({inputs.begin(), inputs.end()});
    infer_turns(turn, outputs, turns);
    for (index_t i = 0; i < std::ssize(inputs); ++i)
      i < sequences_ ? fill_from_row(inputs[i], turns, turn[i]) : fill_spec(inputs[i], turn[i]);
  }

  ArrayList run(Arrays given) const override {
    std::vector<PartialSpec> specs = specs_of(given);
    const index_t turns = turn_count(specs);
    ArrayList inputs(given.begin(), given.end()), sequences;
    for (const Array& sequence : given.first(sequences_))
      sequences.push_back(sequence.is_dense() ? sequence : call("_to_dense", {sequence}));
    std::vector<ArrayList> stacks(stacks_);
    for (index_t t = 0; t < turns; ++t) {
      for (index_t i = 0; i < sequences_; ++i) {
        const Shape row = row_shape(given[i].shape());
        inputs[i] = flat_view(sequences[i], t * row.size(), row);
      }
      take_turn(inputs, stacks);
    }
    return results(std::move(stacks), turns, inputs, one_turn(std::move(specs)));
  }

 private:
  index_t turn_count(PartialSpecs inputs) const {
    if (sequences_ < 1 || sequences_ > std::ssize(inputs))
      fail(ErrorKind::value, "foreach: `data` must hold at least one array");
    index_t turns = kUnknownExtent;
    for (const PartialSpec& sequence : inputs.first(sequences_)) {
      const index_t own = sequence.extent(0);
      if (sequence.rank() == 0 || (own >= 0 && turns >= 0 && own != turns))
        fail(ErrorKind::value, "foreach: the arrays of `data` must have first axes of one extent");
      turns = max(turns, own);
    }
    return turns;
  }

  std::vector<PartialSpec> one_turn(std::vector<PartialSpec> inputs) const {
    for (index_t i = 0; i < sequences_; ++i) inputs[i] = row_of(inputs[i]);
    return inputs;
  }

  const index_t sequences_;
};

class WhileLoop final : public Loop {
 public:
  WhileLoop(Subgraph condition, Subgraph body, std::vector<index_t> states, index_t most_turns)
      : Loop(std::move(body), std::move(states)),
        condition_(std::move(condition)),
        most_turns_(most_turns) {
    if (most_turns < 0)
      fail(ErrorKind::value, "while_loop: `max_iterations` must be at least 0, not ", most_turns);
  }

  void infer(PartialSpecs inputs, PartialSpecs outputs) const override {
    infer_turns(inputs, outputs, most_turns_);
    infer_subgraph(condition_, inputs, {});
  }

  ArrayList run(Arrays given) const override {
    ArrayList inputs(given.begin(), given.end());
    sources_of<Array>(body_, inputs);
    std::vector<ArrayList> stacks(stacks_);
    for (index_t t = 0; t < most_turns_ && holds(condition_, inputs); ++t)
      take_turn(inputs, stacks);
    return results(std::move(stacks), most_turns_, inputs, specs_of(given));
  }

 private:
  const Subgraph condition_;
  const index_t most_turns_;
};

class Cond final : public Compound {
 public:
  Cond(Subgraph condition, Subgraph if_true, Subgraph if_false)
      : condition_(std::move(condition)), branches_{std::move(if_false), std::move(if_true)} {
    if (head_count(branches_[0]) != head_count(branches_[1])) {
      fail(ErrorKind::value, "cond: the branches give ", head_count(branches_[1]), " and ",
           head_count(branches_[0]), " results");
    }
  }

  // An extent in which the branches differ depends on values.
  void infer(PartialSpecs inputs, PartialSpecs outputs) const override {
    if (std::ssize(outputs) != head_count(branches_[0]))
      fail(ErrorKind::value, "cond: the branches give ", head_count(branches_[0]), " results");
    infer_subgraph(condition_, inputs, {});
    std::vector<PartialSpec> first(outputs.begin(), outputs.end());
    infer_subgraph(branches_[1], inputs, first);
    std::vector<PartialSpec> second(first.size());
    infer_subgraph(branches_[0], inputs, second);
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      outputs[k].fill_dtype(first[k].dtype ? first[k].dtype : second[k].dtype);
      const bool were_whole = first[k].has_whole_shape() && second[k].has_whole_shape();
      share_shape(first[k], second[k]);
      if (!first[k].shape || first[k].rank() != second[k].rank()) continue;
      for (index_t axis = 0; were_whole && axis < first[k].rank(); ++axis) {
        if (first[k].extent(axis) != second[k].extent(axis))
          (*first[k].shape)[axis] = kUnknownExtent;
      }
      outputs[k].fill_shape(first[k].shape);
    }
    std::vector<PartialSpec> known(outputs.begin(), outputs.end());
    if (!std::ranges::all_of(inputs, &PartialSpec::has_whole_shape))
      infer_subgraph(branches_[0], inputs, known);
  }

  ArrayList run(Arrays inputs) const override {
    return run_subgraph(branches_[holds(condition_, inputs)], inputs);
  }

 private:
  const Subgraph condition_, branches_[2];
};

}  // namespace

std::shared_ptr<const Compound> make_foreach(Subgraph body, index_t sequences,
                                             std::vector<index_t> states) {
  return std::make_shared<Foreach>(std::move(body), sequences, std::move(states));
}

std::shared_ptr<const Compound> make_while_loop(Subgraph condition, Subgraph body,
                                                std::vector<index_t> states, index_t most_turns) {
  return std::make_shared<WhileLoop>(std::move(condition), std::move(body), std::move(states),
                                     most_turns);
}

std::shared_ptr<const Compound> make_cond(Subgraph condition, Subgraph if_true, Subgraph if_false) {
  return std::make_shared<Cond>(std::move(condition), std::move(if_true), std::move(if_false));
}

}  // namespace widend
