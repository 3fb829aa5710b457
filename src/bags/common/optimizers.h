// The fused optimizers, each declared once for every device. To add one, write its struct and name
// it in Optimizers. Only the update kernels and optimizer_traits.cc may include this file, so that
// a change to it rebuilds little.
//
// `update` gets a Row of its device. row.each(f) calls f(cell) on all columns and stores the cells;
// row.sum(f) adds up f(cell). A cell has the weight `w`, the summed gradient `g`, and the state
// `m` and `v` of one column or of a vector of them. State for the whole row is `row.v`.
#pragma once

#include <tuple>

#include "bags/common/optimizer_traits.h"

namespace widend {

template <class V>
struct Cell {
  V w, g, m, v;
};

namespace optimizers {

struct Stateless {
  static constexpr Per kMomentum = Per::nothing, kSquares = Per::nothing;
};

struct Sgd : Stateless {
  static constexpr const char *kName = "sgd", *kSettings = "";

  template <class Row, class T>
  WIDEND_INLINE static void update(Row& row, const Hyperparameters<T>& r) {
    row.each([&](auto& c) { c.w -= r.lr * c.g; });
  }
};

struct Adagrad {
  static constexpr const char *kName = "adagrad", *kSettings = "eps";
  static constexpr Per kMomentum = Per::nothing, kSquares = Per::column;

  template <class Row, class T>
  WIDEND_INLINE static void update(Row& row, const Hyperparameters<T>& r) {
    row.each([&](auto& c) {
      c.v += c.g * c.g;
      c.w -= r.lr * c.g / (Row::sqrt(c.v) + r.eps);
    });
  }
};

struct RowwiseAdagrad {
  static constexpr const char* kName = "rowwise_adagrad";
  static constexpr const char* kSettings = "eps weight_decay weight_decay_mode max_norm";
  static constexpr Per kMomentum = Per::nothing, kSquares = Per::row;

  template <class Row, class T>
  WIDEND_INLINE static void update(Row& row, const Hyperparameters<T>& r) {
    const auto descend = [&](auto gradient, auto decayed) {
      row.v += row.sum([&](const auto& c) { return gradient(c) * gradient(c); }) / row.count();
      const T rate = r.lr / (Row::sqrt(row.v) + r.eps);
      row.each([&](auto& c) { c.w = decayed(c) - rate * gradient(c); });
    };
    if (r.decay == 0) {
      descend([](const auto& c) { return c.g; }, [](const auto& c) { return c.w; });
    } else {
      descend([&](const auto& c) { return c.g + r.l2 * c.w; },
              [&](const auto& c) { return r.kept * c.w; });
    }
    if (r.max_norm == 0) return;
    const T norm = Row::sqrt(row.sum([](const auto& c) { return c.w * c.w; }));
    const T shrink = r.max_norm / norm;
    if (norm > r.max_norm) row.each([&](auto& c) { c.w *= shrink; });
  }
};

// Adam, and with kLayerwise LAMB. The partial row-wise forms keep one mean square for a row.
template <Per kSquaresPer, bool kLayerwise>
struct AdamFamily {
  static constexpr const char* kSettings = "eps weight_decay beta1 beta2";
  static constexpr Per kMomentum = Per::column, kSquares = kSquaresPer;

  template <class Row, class T>
  WIDEND_INLINE static void update(Row& row, const Hyperparameters<T>& r) {
    T shared = 0;
    if constexpr (kSquares == Per::row) {
      const T mean = row.sum([](const auto& c) { return c.g * c.g; }) / row.count();
      row.v = r.beta2 * row.v + r.rest2 * mean;
      shared = r.unbias1 / (Row::sqrt(row.v * r.unbias2) + r.eps);
    }
    const auto direction = [&](const auto& c) {
      return (kSquares == Per::row ? c.m * shared
                                   : c.m * r.unbias1 / (Row::sqrt(c.v * r.unbias2) + r.eps)) +
             r.decay * c.w;
    };
    row.each([&](auto& c) {
      c.m = r.beta1 * c.m + r.rest1 * c.g;
      if (kSquares == Per::column) c.v = r.beta2 * c.v + r.rest2 * c.g * c.g;
      if (!kLayerwise) c.w -= r.lr * direction(c);
    });
    if constexpr (kLayerwise) {
      const T w = Row::sqrt(row.sum([](const auto& c) { return c.w * c.w; }));
      const T u = Row::sqrt(row.sum([&](const auto& c) { return direction(c) * direction(c); }));
      const T rate = w == 0 || u == 0 ? r.lr : r.lr * (w / u);
      row.each([&](auto& c) { c.w -= rate * direction(c); });
    }
  }
};

struct Adam : AdamFamily<Per::column, false> {
  static constexpr const char* kName = "adam";
};
struct PartialRowwiseAdam : AdamFamily<Per::row, false> {
  static constexpr const char* kName = "partial_rowwise_adam";
};
struct Lamb : AdamFamily<Per::column, true> {
  static constexpr const char* kName = "lamb";
};
struct PartialRowwiseLamb : AdamFamily<Per::row, true> {
  static constexpr const char* kName = "partial_rowwise_lamb";
};

struct Lars {
  static constexpr const char *kName = "lars", *kSettings = "weight_decay momentum eta";
  static constexpr Per kMomentum = Per::column, kSquares = Per::nothing;

  template <class Row, class T>
  WIDEND_INLINE static void update(Row& row, const Hyperparameters<T>& r) {
    const T w = Row::sqrt(row.sum([](const auto& c) { return c.w * c.w; }));
    const T g = Row::sqrt(row.sum([](const auto& c) { return c.g * c.g; }));
    const T rate = w == 0 || g == 0 ? r.lr : r.lr * (r.eta * w / (g + r.decay * w));
    row.each([&](auto& c) {
      c.m = r.momentum * c.m + rate * (c.g + r.decay * c.w);
      c.w -= c.m;
    });
  }
};

// FTRL-Proximal, as the operator ftrl_update has it. `m` is its z, and `v` its n.
struct Ftrl {
  static constexpr const char *kName = "ftrl", *kSettings = "lamda1 beta weight_decay";
  static constexpr Per kMomentum = Per::column, kSquares = Per::column;

  template <class Row, class T>
  WIDEND_INLINE static void update(Row& row, const Hyperparameters<T>& r) {
    if (r.lr == 0) return;
    row.each([&](auto& c) {
      const decltype(c.w) zero{}, before = Row::sqrt(c.v);
      c.v += c.g * c.g;
      const auto root = Row::sqrt(c.v);
      c.m += c.g - (root - before) * c.w / r.lr;
      const auto size = c.m < 0 ? -c.m : c.m;
      const auto excess = c.m < 0 ? -r.lamda1 - c.m : r.lamda1 - c.m;
      const auto trained = size > r.lamda1 ? excess / ((r.beta + root) / r.lr + r.decay) : zero;
      c.w = size + c.v == 0 ? c.w : trained;
    });
  }
};

// Whether an optimizer's first sum along a row is that of the gradient's squares. A row whose
// columns lie in several processes is then not read to find it.
template <class Optimizer, class T>
WIDEND_INLINE bool starts_with_gradient_norm(const Hyperparameters<T>& r) {
  return Optimizer::kSquares == Per::row && r.l2 == 0;
}

// Not offered to users: it turns the fused update into a plain sparse gradient.
struct StoreGradient : Stateless {
  template <class Row, class T>
  WIDEND_INLINE static void update(Row& row, const Hyperparameters<T>&) {
    row.each([](auto& c) { c.w = c.g; });
  }
};

using Optimizers = std::tuple<Sgd, Adagrad, RowwiseAdagrad, Adam, PartialRowwiseAdam, Lamb,
                              PartialRowwiseLamb, Lars, Ftrl>;

}  // namespace optimizers

inline constexpr index_t kOptimizerCount = std::tuple_size_v<optimizers::Optimizers>;

// Calls body<Optimizer>() for the one at `position`, or for StoreGradient if that is negative.
template <index_t kAt = 0, class Body>
[[gnu::always_inline]] inline void with_optimizer(index_t position, const Body& body) {
  if constexpr (kAt == kOptimizerCount) {
    body.template operator()<optimizers::StoreGradient>();
  } else if (position == kAt) {
    body.template operator()<std::tuple_element_t<kAt, optimizers::Optimizers>>();
  } else {
    with_optimizer<kAt + 1>(position, body);
  }
}

}  // namespace widend
