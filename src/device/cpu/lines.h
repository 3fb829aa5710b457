// Running a function of lines on the CPU. Short lines go to one thread each, and stay in its cache
// from pass to pass. The threads share each pass along a long one.
#pragma once

#include "device/cpu/short_lines.h"

namespace widend::cpu {

// A loop over contiguous elements of the working dtype.
struct LinePass {
  enum Kind { sum, max, write };

  Kind kind;
  double (*run)(const void* function, void* out, const void* const* in, index_t count);
  const void* function;
};

void for_each_line(const LineJob& job, FunctionRef<void(index_t)> body);

// Over the first `length` elements of a line.
double run_pass(const LinePass& pass, const LineJob& job, index_t line, index_t length);
void zero_after(const LineJob& job, index_t line, index_t length);

// Divides results, which must have the working dtype, by their sum.
void make_shares(const LineJob& job, index_t line, index_t length);

template <LinePass::Kind kKind, class T, class Function, std::size_t... kInput>
struct LineBody {
  [[gnu::always_inline]] static double run(const void* function, void* out, const void* const* in,
                                           index_t count) {
    const Function f = *static_cast<const Function*>(function);
    const T* const from[] = {static_cast<const T*>(in[kInput])...};
    if constexpr (kKind == LinePass::write) {
      WIDEND_INDEPENDENT_ITERATIONS
      for (index_t i = 0; i < count; ++i) static_cast<T*>(out)[i] = f(from[kInput][i]...);
      return 0;
    } else {
      using Accumulator = std::conditional_t<kKind == LinePass::sum, double, T>;
      constexpr index_t kLanes = 32;
      const auto merge = [](Accumulator a, Accumulator b) {
        return kKind == LinePass::sum ? a + b : b > a ? b : a;
      };
      Accumulator total =
          kKind == LinePass::sum ? 0 : -std::numeric_limits<Accumulator>::infinity();
      index_t i = 0;
      if (count >= kLanes) {
        Accumulator lanes[kLanes];
        for (Accumulator& lane : lanes) lane = total;
        for (; i + kLanes <= count; i += kLanes) {
          for (index_t k = 0; k < kLanes; ++k)
            lanes[k] = merge(lanes[k], f(from[kInput][i + k]...));
        }
        WIDEND_UNROLL
        for (index_t half = kLanes / 2; half > 0; half /= 2) {
          for (index_t k = 0; k < half; ++k) lanes[k] = merge(lanes[k], lanes[half + k]);
        }
        total = lanes[0];
      }
      WIDEND_KEEP_LOOP
      for (; i < count; ++i) total = merge(total, f(from[kInput][i]...));
      return total;
    }
  }
};

template <class T, std::size_t... kInput>
class Line {
 public:
  using Real = T;

  Line(const LineJob& job, index_t line, index_t length)
      : job_(job), line_(line), length_(length) {}

  index_t length() const { return length_; }
  bool leads() const { return true; }
  void shorten(index_t count) { zero_after(job_, line_, length_ = count); }

  template <class F>
  double sum(const F& f) const {
    return pass<LinePass::sum>(f);
  }
  template <class F>
  T max(const F& f) const {
    return static_cast<T>(pass<LinePass::max>(f));
  }
  template <class F>
  void write(const F& f) const {
    pass<LinePass::write>(f);
  }
  template <class F>
  void write_shares(const F& f) const {
    const bool holds = job_.out_dtype == job_.working;
    const T scale = holds ? 1 : static_cast<T>(1 / sum(f));
    write([=](auto... x) { return f(x...) * scale; });
    if (holds) make_shares(job_, line_, length_);
  }

 private:
  template <LinePass::Kind kKind, class F>
  double pass(const F& f) const {
    using Body = LineBody<kKind, T, F, kInput...>;
    return run_pass({kKind, compiled<Body, std::is_same_v<T, float>>(), &f}, job_, line_, length_);
  }

  const LineJob& job_;
  index_t line_, length_;
};

template <class T, class Function, std::size_t... kInput>
void map_lines(const Function& function, const LineJob& job, std::index_sequence<kInput...>) {
  if (job.length > 0 && job.length <= kLongestShortLine) {
    using Body = ShortLinesBody<T, Function, kInput...>;
    const auto run = compiled<Body>();
    return for_padded_lines(job, [&](const LineJob& part) { run(&function, &part); });
  }
  for_each_line(job, [&](index_t i) {
    Line<T, kInput...> line(job, i, job.length);
    function(line, job.first + i);
  });
}

}  // namespace widend::cpu
