// Running a function of lines that are too short to pay for a call in each pass. The function is
// compiled whole, and its passes run in whole vectors, on copies with room after the last line.
#pragma once

#include "device/cpu/map.h"
#include "device/line_job.h"

namespace widend::cpu {

inline constexpr index_t kLongestShortLine = 192;
inline constexpr int kShortLanes = 8;

// Gives `body` the lines a few at a time, as such copies in the working dtype.
void for_padded_lines(const LineJob& job, FunctionRef<void(const LineJob&)> body);

template <class T, std::size_t... kInput>
class ShortLine {
 public:
  using Real = T;

  ShortLine(const LineJob& job, index_t line)
      : in_{reinterpret_cast<const T*>(job.inputs[kInput].data) +
            line * job.inputs[kInput].stride...},
        out_(reinterpret_cast<T*>(job.out) + line * job.length),
        whole_(static_cast<int>(job.length)),
        length_(whole_) {}

  index_t length() const { return length_; }
  bool leads() const { return true; }
  void shorten(index_t count) { length_ = static_cast<int>(count); }

  template <class F>
  double sum(const F& f) const {
    return reduce(0.0, [&](int i) { return f(in_[kInput][i]...); }, std::plus<double>());
  }
  template <class F>
  T max(const F& f) const {
    return reduce(
        -std::numeric_limits<T>::infinity(), [&](int i) { return f(in_[kInput][i]...); },
        [](T a, T b) { return b > a ? b : a; });
  }
  template <class F>
  void write(const F& f) const {
    put([&](int i) { return f(in_[kInput][i]...); });
  }
  template <class F>
  void write_shares(const F& f) const {
    write(f);
    const double total = reduce(0.0, [&](int i) { return out_[i]; }, std::plus<double>());
    put([&, scale = static_cast<T>(1 / total)](int i) { return out_[i] * scale; });
  }

 private:
  // Kept as a loop, this becomes one vector.
  template <class Step>
  static void in_lanes(int count, const Step& step) {
    for (int first = 0; first < count; first += kShortLanes) {
      WIDEND_INDEPENDENT_ITERATIONS
      for (int lane = 0; lane < kShortLanes; ++lane) step(first + lane, lane);
    }
  }
  // What this writes after the line's end, the next line replaces.
  template <class Value>
  void put(const Value& value) const {
    in_lanes(whole_, [&](int i, int) {
      const T own = value(i);
      out_[i] = i < length_ ? own : 0;
    });
  }
  template <class Accumulator, class Value, class Merge>
  Accumulator reduce(Accumulator start, const Value& value, const Merge& merge) const {
    Accumulator lanes[kShortLanes];
    for (Accumulator& lane : lanes) lane = start;
    in_lanes(length_, [&](int i, int lane) {
      const auto own = value(i);
      lanes[lane] = merge(lanes[lane], i < length_ ? own : static_cast<decltype(own)>(start));
    });
    return merge(merge(merge(lanes[0], lanes[4]), merge(lanes[2], lanes[6])),
                 merge(merge(lanes[1], lanes[5]), merge(lanes[3], lanes[7])));
  }

  const T* in_[sizeof...(kInput)];
  T* out_;
  int whole_, length_;
};

template <class T, class Function, std::size_t... kInput>
struct ShortLinesBody {
  [[gnu::always_inline]] static void run(const Function* shared, const LineJob* given) {
    const Function function = *shared;
    const LineJob job = *given;
    for (index_t i = 0; i < job.count; ++i) {
      ShortLine<T, kInput...> line(job, i);
      function(line, job.first + i);
    }
  }
};

}  // namespace widend::cpu
