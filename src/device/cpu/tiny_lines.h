// Running a function of lines that are shorter than a vector. Their length is compiled in, so the
// vectors run across the lines. Only a function without branches or calls gains by this.
#pragma once

#include "device/cpu/short_lines.h"

namespace widend::cpu {

template <int kLength, std::size_t... kInput>
class TinyLine {
 public:
  using Real = float;

  TinyLine(const LineJob& job, index_t line)
      : in_{reinterpret_cast<const float*>(job.inputs[kInput].data) + line * kLength...},
        out_(reinterpret_cast<float*>(job.out) + line * kLength) {}

  template <class F>
  double sum(const F& f) const {
    double total = 0;
    each([&](int i) { total += f(in_[kInput][i]...); });
    return total;
  }
  template <class F>
  float max(const F& f) const {
    float top = -std::numeric_limits<float>::infinity();
    each([&](int i) {
      const float own = f(in_[kInput][i]...);
      top = own > top ? own : top;
    });
    return top;
  }
  template <class F>
  void write(const F& f) const {
    float results[kLength];
    each([&](int i) { results[i] = f(in_[kInput][i]...); });
    each([&](int i) { out_[i] = results[i]; });
  }
  template <class F>
  void write_shares(const F& f) const {
    write([&, scale = static_cast<float>(1 / sum(f))](auto... x) { return f(x...) * scale; });
  }

 private:
  template <class Step>
  static void each(const Step& step) {
    WIDEND_UNROLL
    for (int i = 0; i < kLength; ++i) step(i);
  }

  const float* in_[sizeof...(kInput)];
  float* out_;
};

template <class Function, int kLength, std::size_t... kInput>
struct TinyLinesBody {
  [[gnu::always_inline]] static void run(const Function* shared, const LineJob* given) {
    const Function function = *shared;
    const LineJob job = *given;
    WIDEND_INDEPENDENT_ITERATIONS
    for (index_t i = 0; i < job.count; ++i) {
      TinyLine<kLength, kInput...> line(job, i);
      function.plain(line);
    }
  }
};

// Returns whether it has run: the lines must have two to four elements. They share no input.
template <class Function, std::size_t... kInput>
bool map_tiny_lines(const Function& function, const LineJob& job, std::index_sequence<kInput...>) {
  const auto run = [&]<int kLength>() {
    using Body = TinyLinesBody<Function, kLength, kInput...>;
    const auto body = compiled<Body>();
    for_padded_lines(job, [&](const LineJob& part) { body(&function, &part); });
    return true;
  };
  if (job.working != DType::float32) return false;
  switch (job.length) {
    case 2: return run.template operator()<2>();
    case 3: return run.template operator()<3>();
    case 4: return run.template operator()<4>();
    default: return false;
  }
}

}  // namespace widend::cpu
