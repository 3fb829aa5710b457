// Bounding boxes, and the checks that their operators share.
#pragma once

#include <cmath>

#include "device/elements.h"
#include "ops/common/checks.h"
#include "ops/common/ids.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"

namespace widend {

enum class BoxFormat { corner, center };

template <class Real>
struct CenteredBox {
  Real x, y, width, height;

  WIDEND_INLINE static CenteredBox read(const Reader& from, index_t at) {
    return {Real(from.get(at)), Real(from.get(at + 1)), Real(from.get(at + 2)),
            Real(from.get(at + 3))};
  }
  WIDEND_INLINE void write(const Writer& to, index_t at) const {
    to.set(at, x);
    to.set(at + 1, y);
    to.set(at + 2, width);
    to.set(at + 3, height);
  }
};

template <class Real>
WIDEND_INLINE Real clipped_to(Real value, Real highest) {
  const Real below = value > highest ? highest : value;
  return below < 0 ? 0 : below;
}

template <class Real>
struct Box {
  Real left, top, right, bottom, area;

  WIDEND_INLINE static Box around(const CenteredBox<Real>& box) {
    return {box.x - box.width / 2, box.y - box.height / 2, box.x + box.width / 2,
            box.y + box.height / 2, box.width * box.height};
  }
  // With a `margin` of 1, the corners are pixels, and both belong to the box.
  WIDEND_INLINE static Box between(Real left, Real top, Real right, Real bottom, Real margin = 0) {
    return {left, top, right, bottom, (right - left + margin) * (bottom - top + margin)};
  }
  WIDEND_INLINE static Box read(const Reader& from, index_t at,
                                BoxFormat format = BoxFormat::corner) {
    const auto four = CenteredBox<Real>::read(from, at);
    return format == BoxFormat::center ? around(four)
                                       : between(four.x, four.y, four.width, four.height);
  }
  WIDEND_INLINE void write(const Writer& to, index_t at) const {
    CenteredBox<Real>{left, top, right, bottom}.write(to, at);
  }
  WIDEND_INLINE CenteredBox<Real> centered() const {
    return {(left + right) / 2, (top + bottom) / 2, right - left, bottom - top};
  }
  WIDEND_INLINE Box clipped(Real last_x, Real last_y) const {
    return between(clipped_to(left, last_x), clipped_to(top, last_y), clipped_to(right, last_x),
                   clipped_to(bottom, last_y));
  }
};

// The intersection over the union. It has no branch, so that loops over it run in vectors.
template <class Real>
WIDEND_INLINE Real iou(const Box<Real>& a, const Box<Real>& b, Real margin = 0) {
  const Real width =
      (a.right < b.right ? a.right : b.right) - (a.left > b.left ? a.left : b.left) + margin;
  const Real height =
      (a.bottom < b.bottom ? a.bottom : b.bottom) - (a.top > b.top ? a.top : b.top) + margin;
  const Real common = width * height, ratio = common / (a.area + b.area - common);
  return ((width <= 0) | (height <= 0)) ? 0 : ratio;
}

// The regression target that turns `anchor` into `box`.
template <class Real>
WIDEND_INLINE CenteredBox<Real> encoded(const CenteredBox<Real>& box,
                                        const CenteredBox<Real>& anchor) {
  return {(box.x - anchor.x) / anchor.width, (box.y - anchor.y) / anchor.height,
          std::log(box.width / anchor.width), std::log(box.height / anchor.height)};
}

template <class Real>
WIDEND_INLINE CenteredBox<Real> decoded(const CenteredBox<Real>& target,
                                        const CenteredBox<Real>& anchor) {
  return {target.x * anchor.width + anchor.x, target.y * anchor.height + anchor.y,
          std::exp(target.width) * anchor.width, std::exp(target.height) * anchor.height};
}

template <class Real>
WIDEND_INLINE CenteredBox<Real> scaled(const CenteredBox<Real>& box,
                                       const CenteredBox<double>& factors) {
  return {box.x * Real(factors.x), box.y * Real(factors.y), box.width * Real(factors.width),
          box.height * Real(factors.height)};
}

inline Array new_indices(const Shape& shape, Context context) {
  return Array::uninitialized(shape, DType::int64, context);
}

// Scratch memory of the dtype in which `like` is computed.
inline Array new_reals(const Array& like, const Shape& shape) {
  return Array::uninitialized(shape, working_dtype(like.dtype()), like.context());
}

inline ArrayList new_results(const SpecList& specs, Context context) {
  ArrayList results;
  for (const Spec& spec : specs) {
    results.push_back(Array::uninitialized(spec.shape, spec.dtype, context));
  }
  return results;
}

// For each row of a matrix, the int64 positions of its first `count` in stable order.
inline Array ranking(const Array& keys, index_t count, bool descending) {
  const index_t rows = keys.shape()[0];
  const Array positions = new_indices({rows, count, 1}, keys.context());
  if (positions.size() > 0) {
    device_of(keys).sort({}, positions, keys.reshaped({rows, keys.shape()[1], 1}), descending);
  }
  return positions;
}

// Throws unless a result with the dtype of the input `name` can number `count` things.
inline void require_countable(const Spec& input, std::string_view name, index_t count,
                              std::string_view things) {
  if (count - 1 > largest_exact(input.dtype)) {
    fail(ErrorKind::value, "`", name, "` is ", input.dtype, ", in which the result cannot number ",
         count, " ", things, "; convert it to a wider dtype with astype");
  }
}

inline void require_entries(const std::vector<double>& list, std::string_view name, index_t count) {
  if (std::ssize(list) != count) {
    fail(ErrorKind::value, "`", name, "` must have ", count, " entries, not ", list.size());
  }
}

inline void require_positive_entries(const std::vector<double>& list, std::string_view name) {
  if (list.empty()) fail(ErrorKind::value, "`", name, "` must have at least one entry");
  for (double entry : list) {
    if (!(entry > 0)) fail(ErrorKind::value, "`", name, "` must be positive, but holds ", entry);
  }
}

// A parameter that is a list of numbers, with its default in the signature.
template <class Op, class Owner>
void declare_list(Schema<Op>& op, const char* name, std::vector<double> Owner::* member,
                  const char* doc) {
  const std::vector<double>& entries = op.defaults.*member;
  std::string text;
  for (double entry : entries) text += cat(text.empty() ? "" : ", ", entry);
  op.param(name, member, doc);
  op.info.params.back().default_text = cat("(", text, entries.size() == 1 ? ",)" : ")");
}

}  // namespace widend
