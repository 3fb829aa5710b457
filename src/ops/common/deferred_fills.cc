// A fill runs the very operators that an eager call would, on one piece of the array at a time.
#include "ops/common/deferred_fills.h"

#include <cstring>

#include "core/random_stream.h"
#include "core/threads.h"
#include "device/device.h"
#include "device/transfer.h"
#include "memory/memory_budget.h"
#include "memory/nonzero_runs.h"
#include "memory/pages.h"
#include "memory/pending_fill.h"
#include "widend/fills.h"

namespace widend {
namespace {

using FillSteps = std::vector<FillStep>;

bool is_plain_dtype(DType dtype) { return !is_complex(dtype) && !is_storage_dtype(dtype); }

// Element i of its result depends only on i and on where it starts in the stream.
bool is_sampler(const OpInfo& info) {
  const std::string& name = info.names[0];
  return info.inputs.empty() ? name.starts_with("random_") : name.starts_with("random.");
}

// A float result cannot be refused for its value, when that is worked out later.
bool is_pointwise(const OpInfo& info, DType result) {
  if (info.names[0] == "cast") return true;
  const auto is_number = [](const ParamInfo& param) { return param.load != nullptr; };
  return info.elementwise && info.promotion != Promotion::none && is_float(result) &&
         std::ranges::all_of(info.params, is_number);
}

Array run_on_piece(const Operation& operation, DType dtype, index_t count, Arrays inputs) {
  const Uninterrupted no_handler_may_draw;
  return operation.run(device_of(Context{}), Context{}, {{count}, dtype}, inputs, {});
}

// Also returns where the stream is afterwards.
std::pair<Array, RandomStream> draw_piece(const FillStep& step, RandomStream from, index_t count) {
  const ArrayList like(step.operation->info.inputs.size(), scalar_array(0, step.dtype, Context{}));
  const PrivateStream stream(from);
  const Array values = run_on_piece(*step.operation, step.dtype, count, like);
  return {values, stream.next};
}

// How many elements a sampler makes from each block of the random stream.
index_t draws_per_block(const FillStep& step) {
  return kFillBlock / static_cast<index_t>(draw_piece(step, {}, kFillBlock).second.first);
}

Array repeat_piece(const Array& row, index_t first, index_t count) {
  const Array piece = Array::uninitialized({count}, row.dtype(), Context{});
  std::byte* to = piece.writable();
  const index_t phase = first % row.size() * size_of(row.dtype());
  const index_t period = min(row.bytes(), piece.bytes()), head = min(period, row.bytes() - phase);
  std::memcpy(to, row.data() + phase, head);
  std::memcpy(to + head, row.data(), period - head);
  for (index_t done = period; done < piece.bytes(); done *= 2)
    std::memcpy(to + done, to, min(done, piece.bytes() - done));
  return piece;
}

Array constant_piece(const Array& constant, index_t first, index_t count) {
  return constant.shape().rank() == 0 ? constant : repeat_piece(constant, first, count);
}

class Formula final : public Fill {
 public:
  explicit Formula(FillSteps given) : Fill(given.back().dtype), steps(std::move(given)) {
    for (const FillStep& step : steps) {
      const bool draws = step.operation && is_sampler(step.operation->info);
      draws_per_block_.push_back(draws ? draws_per_block(step) : 0);
    }
  }

  Array values(index_t first, index_t count) const override {
    ArrayList stack;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const FillStep& step = steps[i];
      if (!step.operation) {
        stack.push_back(constant_piece(step.constant, first, count));
      } else if (const index_t each = draws_per_block_[i]) {
        stack.push_back(draw_piece(step, {step.seed, step.block + first / each}, count).first);
      } else {
        const std::size_t taken = step.operation->info.inputs.size();
        Array result = run_on_piece(*step.operation, step.dtype, count, Arrays(stack).last(taken));
        stack.resize(stack.size() - taken);
        stack.push_back(std::move(result));
      }
    }
    return stack.back();
  }

  const FillSteps steps;

 private:
  std::vector<index_t> draws_per_block_;
};

FillStep constant_step(const Array& constant) {
  return {.dtype = constant.dtype(), .constant = constant};
}

FillSteps steps_of(const LazyContents& contents, DType dtype) {
  if (contents.fill) return static_cast<const Formula&>(*contents.fill).steps;
  return {constant_step(Array::zeros({{1}, dtype}, Context{}))};
}

// A formula of single numbers is worked out now, and zeros need no fill.
std::shared_ptr<const Fill> fill_of(FillSteps steps) {
  const auto is_uniform = [](const FillStep& step) {
    return step.operation ? !is_sampler(step.operation->info) : step.constant.size() == 1;
  };
  if (std::ranges::all_of(steps, is_uniform)) {
    const Array value = Formula(std::move(steps)).values(0, 2).view(0, {1});
    if (is_zero({value.data(), value.bytes()})) return nullptr;
    steps = {constant_step(value)};
  }
  return std::make_shared<Formula>(std::move(steps));
}

Array untouched(const Spec& spec, Context context, FillSteps steps) {
  const Array result = Array::zeros({spec.shape, spec.dtype}, context);
  set_lazy_contents(result, {fill_of(std::move(steps)), {}},
                    [](index_t, index_t) { return Array(); });
  return result;
}

// A copy as a vector, if broadcasting `values` to `shape` only repeats them whole.
Array repeated_row(const Array& values, const Shape& shape) {
  if (!values.is_dense() || values.size() > kLongestFillRow || values.size() >= shape.size() ||
      !is_plain_dtype(values.dtype())) {
    return {};
  }
  const Shape& own = values.shape();
  const index_t ones = std::ranges::find_if(own, [](index_t n) { return n != 1; }) - own.begin();
  const Shape row = own.slice(ones);
  const bool repeats = row.rank() <= shape.rank() && row == shape.slice(shape.rank() - row.rank());
  return repeats ? copy_of(values).flat() : Array();
}

Array defer_draw(const std::shared_ptr<const Operation>& sampler, Context context,
                 const Spec& result) {
  FillStep step{sampler, result.dtype};
  const Array array = Array::zeros(result, context);  // A refusal must leave the stream alone.
  const RandomStream start = reserve_random(ceil_div(result.size(), draws_per_block(step)));
  step.seed = start.seed;
  step.block = start.first;
  set_lazy_contents(array, {fill_of({step}), {}}, [](index_t, index_t) { return Array(); });
  return array;
}

Array defer_pointwise(const std::shared_ptr<const Operation>& operation, Context context,
                      const Spec& result, Arrays inputs) {
  FillSteps steps;
  LazyContents contents;
  ArrayList constants(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Array& input = inputs[i];
    if (Array row = repeated_row(input, result.shape)) {
      if (row.size() == 1) row = row.reshaped({});
      steps.push_back(constant_step(constants[i] = row));
      continue;
    }
    const std::optional<LazyContents> own = lazy_contents(input);
    if (!own || input.size() != result.size() || !is_plain_dtype(input.dtype())) return {};
    for (FillStep& step : steps_of(*own, input.dtype())) steps.push_back(std::move(step));
    contents.touched.insert(contents.touched.end(), own->touched.begin(), own->touched.end());
  }
  if (std::ssize(steps) >= kMostFillSteps) return {};
  steps.push_back({operation, result.dtype});
  contents.fill = fill_of(std::move(steps));
  merge_ranges(contents.touched);
  const Array array = Array::zeros(result, context);
  set_lazy_contents(array, contents, [&](index_t first, index_t count) {
    ArrayList parts;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      parts.push_back(constants[i] ? constant_piece(constants[i], first, count)
                                   : inputs[i].view(first, {count}));
    }
    return run_on_piece(*operation, result.dtype, count, parts);
  });
  return array;
}

// What the formula's steps leave, with a vector of two for each that has all the array's elements.
SpecList check_steps(const FillSteps& steps) {
  SpecList stack;
  for (const FillStep& step : steps) {
    Spec result{{2}, step.dtype};
    bool is_valid = is_plain_dtype(step.dtype);
    if (!step.operation) {
      const Array& row = step.constant;
      is_valid &= row && row.is_dense() && row.context().type == DeviceType::cpu &&
                  row.dtype() == step.dtype && row.size() > 0 && row.size() <= kLongestFillRow;
      if (is_valid && row.shape().rank() == 0) result = row.spec();
    } else if (const OpInfo& info = step.operation->info; is_sampler(info)) {
      const SpecList like(info.inputs.size(), result);
      is_valid = is_valid && step.operation->infer(like, &result).dtype == step.dtype;
    } else if (is_valid && is_pointwise(info, step.dtype) && info.inputs.size() <= stack.size()) {
      const std::size_t kept = stack.size() - info.inputs.size();
      const Spec inferred = infer(*step.operation, Specs(stack).subspan(kept))[0];
      is_valid =
          inferred.shape == result.shape &&
          (inferred.dtype == step.dtype || (is_float(inferred.dtype) && is_float(step.dtype)));
      stack.resize(kept);
    } else {
      is_valid = false;
    }
    if (!is_valid) fail(ErrorKind::value, "step ", &step - steps.data(), " of the fill is invalid");
    stack.push_back(result);
  }
  return stack;
}

std::vector<index_t> changed_rows(const Array& matrix, const LazyContents& contents) {
  std::vector<index_t> rows;
  const index_t width = matrix.shape()[1], element = size_of(matrix.dtype());
  for (const PageRange run : contents.touched) {
    const index_t end = min(matrix.size(), run.last * kFillBlock);
    for (index_t first = run.first * kFillBlock; first < end; first += kFillPiece) {
      allow_interrupt();
      const index_t count = min(kFillPiece, end - first);
      const Array initial = contents.fill->values(first, count), now = matrix.view(first, {count});
      for (index_t at = 0, length; at < count; at += length) {
        const index_t row = (first + at) / width;
        length = min(count, (row + 1) * width - first) - at;
        if ((!rows.empty() && rows.back() == row) ||
            !std::memcmp(initial.data() + at * element, now.data() + at * element,
                         length * element))
          continue;
        if (rows.size() == rows.capacity()) commit_host(16 * std::ssize(rows));
        rows.push_back(row);
      }
    }
  }
  return rows;
}

}  // namespace

Array try_defer(const std::shared_ptr<const Operation>& operation, Context context,
                const Spec& result, Arrays inputs, const Array& out) {
  const OpInfo& info = operation->info;
  if (context.type != DeviceType::cpu || info.shape_depends_on_values || !result.is_dense() ||
      !is_plain_dtype(result.dtype) || (out && !can_become_lazy(out))) {
    return {};
  }
  const std::string& name = info.names[0];
  if (std::ranges::any_of(inputs, stays_lazy) && result.size() >= kLeastGiantSize) {
    if (name == "identity" || (name == "cast" && inputs[0].dtype() == result.dtype))
      return out ? inputs[0].detached() : copy_of(inputs[0]);
    if (is_pointwise(info, result.dtype))
      return defer_pointwise(operation, context, result, inputs);
  }
  if (!is_deferring_fills() || !is_giant(result)) return {};
  if (is_sampler(info)) return defer_draw(operation, context, result);
  const Array row = name == "_full" ? run_on_piece(*operation, result.dtype, 1, {})
                    : name == "broadcast_to" || name == "broadcast_like"
                        ? repeated_row(inputs[0], result.shape)
                        : Array();
  return row ? untouched(result, context, {constant_step(row)}) : Array();
}

bool try_defer_broadcast(const Array& out, const Array& values) {
  if (!is_deferring_fills() || !is_giant(out.spec()) || !can_become_lazy(out)) return false;
  const Array row = repeated_row(values, out.shape());
  if (row) assign(out, untouched(out.spec(), out.context(), {constant_step(row)}));
  return static_cast<bool>(row);
}

std::string fill_operator(const FillStep& step) { return step.operation->info.names[0]; }

std::vector<std::pair<std::string, Scalar>> fill_parameters(const FillStep& step) {
  const Operation& operation = *step.operation;
  std::vector<std::pair<std::string, Scalar>> numbers;
  for (const ParamInfo& param : operation.info.params) {
    if (param.load)
      numbers.emplace_back(param.name, param.load(operation.parameters() + param.offset));
  }
  return numbers;
}

FillAndRows split_fill(const Array& matrix, index_t most) {
  if (matrix.shape().rank() != 2 || !is_whole_lazy_block(matrix)) return {};
  const std::optional<LazyContents> contents =
      has_pending_fill(matrix) ? lazy_contents(matrix) : std::nullopt;
  const bool has_fill = contents && contents->fill;
  auto rows = std::make_shared<std::vector<index_t>>(has_fill ? changed_rows(matrix, *contents)
                                                              : nonzero_rows(matrix, most));
  if (!has_fill && std::ssize(*rows) > most) return {};
  // Outside the memory limit, so that an array that has reached it can be saved.
  return {has_fill ? steps_of(*contents, matrix.dtype()) : FillSteps(),
          rows->empty() ? Array::zeros({{0}, DType::int64}, Context{})
                        : Array::adopt(rows->data(), {std::ssize(*rows)}, DType::int64, Context{},
                                       rows, true)};
}

Array with_fill(const Shape& shape, DType dtype, Context context, FillSteps steps) {
  const Spec spec{shape, dtype};
  if (context.type != DeviceType::cpu || spec.size() < kLeastGiantSize) {
    fail(ErrorKind::value, "a fill is for at least ", kLeastGiantSize, " elements on the CPU, not ",
         "for shape ", shape, " on ", context);
  }
  if (steps.empty()) return Array::zeros(spec, context);
  if (std::ssize(steps) > kMostFillSteps)
    fail(ErrorKind::value, "a fill has up to ", kMostFillSteps, " steps, not ", steps.size());
  const SpecList left = check_steps(steps);
  if (left.size() != 1 || left[0].shape.rank() != 1 || left[0].dtype != dtype)
    fail(ErrorKind::value, "the steps of the fill do not give one array of ", dtype);
  return untouched(spec, context, std::move(steps));
}

}  // namespace widend
