"""Boxes: anchors, targets, matching and suppression."""

import functools
import itertools

import numpy as np

from support.op_table.rows import FLOATS, Op, Sample
from support.op_table.sizes import NARROW, Long, Program, Rows, edges

BOXES = {"dtypes": FLOATS, "mxnet_dtypes": ("float32",), "within": (0, 1), "slack": 8}
NO_GRADIENT = {**BOXES, "differentiable": False, "fixed_extents": (1, 4)}
VARIANCES = (0.1, 0.1, 0.2, 0.2)


def corners(box, format="center"):
    if format == "corner":
        return box
    return np.concatenate([box[..., :2] - box[..., 2:] / 2, box[..., :2] + box[..., 2:] / 2], -1)


def centered(box, format="corner"):
    if format == "center":
        return box
    return np.concatenate([(box[..., :2] + box[..., 2:]) / 2, box[..., 2:] - box[..., :2]], -1)


def as_boxes(x):
    """Boxes that often overlap, from numbers in [0, 1]."""
    if x.shape[-1] != 4:
        return x
    return np.concatenate([x[..., :2] / 3, 0.5 + x[..., 2:] / 2], -1)


def as_rows(x, first):
    """A class of 0 or 1, and a box from column `first`."""
    x[..., 0] = x[..., 0].round()
    x[..., first : first + 4] = as_boxes(x[..., first : first + 4])
    return x


def as_labels(x):
    x = as_rows(x, 1)
    x[1::3, 1:] = x[2::3] = -1  # Some samples have one object, and some none.
    return x


def box_iou(lhs, rhs, format="corner", margin=0):
    a, b = corners(lhs, format).reshape(-1, 1, 4), corners(rhs, format).reshape(1, -1, 4)
    sides = np.minimum(a, b)[..., 2:] - np.maximum(a, b)[..., :2] + margin
    common = sides.clip(0).prod(-1)
    union = sum((x[..., 2:] - x[..., :2] + margin).prod(-1) for x in (a, b)) - common
    ratio = np.divide(common, union, out=np.zeros_like(common), where=common > 0)
    return ratio.reshape(lhs.shape[:-1] + rhs.shape[:-1] or 1)


def best_first(scores):
    return np.argsort(-scores, kind="stable")


def survivors(order, boxes, suppresses, ids=None, margin=0):
    kept = []
    for i in order:
        rivals = kept if ids is None else np.array(kept, int)[ids[kept] == ids[i]]
        if not suppresses(box_iou(boxes[rivals], boxes[i], margin=margin)).any():
            kept.append(i)
    return kept


def box_nms(
    data,
    overlap_thresh=0.5,
    valid_thresh=0,
    topk=-1,
    coord_start=2,
    score_index=1,
    id_index=-1,
    background_id=-1,
    force_suppress=False,
    in_format="corner",
    out_format="corner",
):
    if topk == 0:
        return data
    out, box = np.full_like(data, -1), slice(coord_start, coord_start + 4)
    for sample in np.ndindex(data.shape[:-2]):
        rows = data[sample].copy()
        valid = rows[:, score_index] > valid_thresh
        classes = rows[:, id_index].round()  # Finite differences must not change them.
        if id_index >= 0:
            valid &= classes != background_id
        order = [i for i in best_first(rows[:, score_index]) if valid[i]]
        ids = None if force_suppress or id_index < 0 else classes
        boxes = corners(rows[:, box], in_format)
        kept = survivors(
            order[: topk if topk > 0 else None], boxes, lambda x: x > overlap_thresh, ids
        )
        if in_format != out_format:
            rows[:, box] = boxes if out_format == "corner" else centered(boxes)
        out[sample][: len(kept)] = rows[kept]
    return out


def encoded(boxes, anchors):
    box, anchor = centered(boxes), centered(anchors)
    moves = (box[..., :2] - anchor[..., :2]) / anchor[..., 2:]
    return np.concatenate([moves, np.log(box[..., 2:] / anchor[..., 2:])], -1)


def decoded(targets, anchors):
    """From centered anchors, to centered boxes."""
    centers = anchors[..., :2] + targets[..., :2] * anchors[..., 2:]
    return np.concatenate([centers, np.exp(targets[..., 2:]) * anchors[..., 2:]], -1)


def box_encode(samples, matches, anchors, refs, means, stds):
    boxes = np.take_along_axis(refs, matches.astype(int)[..., None], 1)
    masks = np.broadcast_to(samples[..., None] > 0.5, anchors.shape)
    return [np.where(masks, (encoded(boxes, anchors) - means) / stds, 0), masks]


def box_decode(data, anchors, std0=1, std1=1, std2=1, std3=1, clip=-1, format="center"):
    targets = data * [std0, std1, std2, std3]
    if clip > 0:
        targets[..., 2:] = np.minimum(targets[..., 2:], clip)
    return corners(decoded(targets, centered(anchors, format)))


def bipartite_matching(data, threshold, is_ascend=False, topk=-1):
    columns = np.full(data.shape[:-1], -1)
    rows = np.full(data.shape[:-2] + data.shape[-1:], -1)
    sign = -1 if is_ascend else 1
    for sample in np.ndindex(data.shape[:-2]):
        scores = sign * data[sample]
        for _ in range(topk if topk > 0 else scores.size):
            if scores.max() <= sign * threshold:
                break
            row, column = np.unravel_index(scores.argmax(), scores.shape)
            columns[sample][row], rows[sample][column] = column, row
            scores[row] = scores[:, column] = -np.inf
    return [columns, rows]


def multibox_prior(data, sizes=(1,), ratios=(1,), clip=False, steps=None, offsets=(0.5, 0.5)):
    height, width = data.shape[2:4]
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    step_y, step_x = steps or (1 / height, 1 / width)
    boxes = [
        [
            (x + offsets[1]) * step_x,
            (y + offsets[0]) * step_y,
            s * r**0.5 * height / width,
            s / r**0.5,
        ]
        for y, x, (s, r) in itertools.product(range(height), range(width), kinds)
    ]
    boxes = corners(np.array([boxes]))
    return boxes.clip(0, 1) if clip else boxes


def multibox_target(
    anchor,
    label,
    cls_pred,
    overlap_threshold=0.5,
    ignore_label=-1,
    negative_mining_ratio=-1,
    negative_mining_thresh=0.5,
    minimum_negative_samples=0,
    variances=VARIANCES,
):
    samples, count = len(label), anchor.shape[1]
    targets, masks = np.zeros((2, samples, count, 4))
    ids = np.full((samples, count), float(ignore_label))
    for n in range(samples):
        objects = label[n][np.cumsum(label[n, :, 0] == -1) == 0]
        matches, best = np.full(count, -1), np.full(count, -1)
        if len(objects):
            overlaps = box_iou(anchor[0], objects[:, 1:5])
            matches, best = bipartite_matching(overlaps, 1e-6)[0], overlaps.max(1)
            near = (matches < 0) & (best > overlap_threshold) & (overlap_threshold > 0)
            matches[near] = overlaps.argmax(1)[near]
        positive = matches >= 0
        if negative_mining_ratio > 0:
            background = np.exp(cls_pred[n, 0]) / np.exp(cls_pred[n]).sum(0)
            free = ~positive & (best < negative_mining_thresh)
            quota = max(int(positive.sum() * negative_mining_ratio), minimum_negative_samples)
            ids[n, [i for i in best_first(-background) if free[i]][:quota]] = 0
        elif len(objects):
            ids[n] = 0
        matched = objects[matches[positive]]
        ids[n, positive], masks[n, positive] = matched[:, 0] + 1, 1
        targets[n, positive] = encoded(matched[:, 1:5], anchor[0, positive]) / variances
    return [targets.reshape(samples, 4 * count), masks.reshape(samples, 4 * count), ids]


def multibox_detection(
    cls_prob,
    loc_pred,
    anchor,
    clip=True,
    threshold=0.01,
    background_id=0,
    nms_threshold=0.5,
    force_suppress=False,
    variances=VARIANCES,
    nms_topk=-1,
):
    out = np.full((len(cls_prob), anchor.shape[1], 6), -1.0)
    for n, scores in enumerate(np.delete(cls_prob, background_id, 1)):
        boxes = corners(decoded(loc_pred[n].reshape(-1, 4) * variances, centered(anchor[0])))
        rows = np.column_stack(
            [scores.argmax(0), scores.max(0), boxes.clip(0, 1) if clip else boxes]
        )
        rows = rows[rows[:, 1] >= threshold]
        if 0 < nms_threshold <= 1:
            order = best_first(rows[:, 1])[: nms_topk if nms_topk > 0 else None]
            rows[: len(order)] = rows[order]
            ids = None if force_suppress else rows[:, 0]
            kept = survivors(range(len(order)), rows[:, 2:], lambda x: x >= nms_threshold, ids)
            rows[~np.isin(range(len(rows)), kept), 0] = -1
        out[n, : len(rows)] = rows
    return out


def proposal(
    cls_prob,
    bbox_pred,
    im_info,
    rpn_pre_nms_top_n=6000,
    rpn_post_nms_top_n=300,
    threshold=0.7,
    rpn_min_size=16,
    scales=(4, 8, 16, 32),
    ratios=(0.5, 1, 2),
    feature_stride=16,
    output_score=False,
    iou_loss=False,
):
    widths = [np.floor(np.sqrt(feature_stride**2 // ratio) + 0.5) for ratio in ratios]
    sides = [(w, np.floor(w * ratio + 0.5)) for w, ratio in zip(widths, ratios, strict=True)]
    sides = [np.multiply(side, scale) for side in sides for scale in scales]
    cells = list(itertools.product(*map(range, cls_prob.shape[2:]), sides))
    pixels = np.array([(x, y) for y, x, _ in cells])
    centers = pixels * feature_stride + (feature_stride - 1) / 2
    anchors, one = np.column_stack([centers, [side for *_, side in cells]]), [0, 0, 1, 1]
    results = []
    for n, (height, width, scale) in enumerate(im_info):
        scores = cls_prob[n, len(sides) :].transpose(1, 2, 0).flatten()
        deltas = bbox_pred[n].transpose(1, 2, 0).reshape(-1, 4)
        boxes = (
            corners(anchors - one) + deltas if iou_loss else corners(decoded(deltas, anchors) - one)
        )
        boxes = boxes.clip(0, [width - 1, height - 1] * 2)
        small = (boxes[:, 2:] - boxes[:, :2] + 1 < rpn_min_size * scale).any(1)
        boxes[small] += np.array([-1, -1, 1, 1]) * rpn_min_size * scale / 2
        scores[small | (pixels >= np.array([width, height]) // feature_stride).any(1)] = -1
        order = best_first(scores)[: rpn_pre_nms_top_n if rpn_pre_nms_top_n > 0 else None]
        kept = np.resize(
            survivors(order, boxes, lambda x: x > threshold, margin=1), rpn_post_nms_top_n
        )
        results.append(np.column_stack([np.full(len(kept), n), boxes[kept], scores[kept]]))
    results = np.concatenate(results)
    return [results[:, :5], results[:, 5:]] if output_score else results[:, :5]


def large_priors(per_element, nd, n, same):
    width = n // per_element
    priors = nd.contrib.MultiBoxPrior(nd.zeros((1, 1, 1, width), dtype="float16"), sizes=(0.5,))
    for x in (position // per_element - 1 for position in edges(n)[1:]):
        same(priors[0, x], [x / width, 0.25, (x + 1) / width, 0.75], 1e-3)


def many_images(name, nd, n, same):
    """In the images at the edges, the last pixel scores best, and its box moves."""
    count = n // 1024 + 1
    images = sorted({position // 1024 for position in edges(n)})
    scores, deltas = nd.zeros((count, 2, 16, 16)), nd.zeros((count, 4, 16, 16))
    for k, image in enumerate(images):
        scores[image, 1, 15, 15], deltas[image, 0, 15, 15] = 1, -k
    extents = nd.array([[256, 256, 1]]).tile((count, 1))
    rois = getattr(nd.contrib, name)(scores, deltas, extents, 1, 1, scales=(1,), ratios=(1,))
    same(rois[images], [[i, 240 - 16 * k, 240, 255 - 16 * k, 255] for k, i in enumerate(images)])


def many_regions(name, nd, n, same):
    """Three boxes are kept, and repeat."""
    scores, deltas = (nd.zeros((1, channels, 1, 3), dtype="float16") for channels in (2, 4))
    extents = nd.array([[16, 48, 1]])
    rois = getattr(nd.contrib, name)(scores, deltas, extents, -1, n, scales=(1,), ratios=(1,))
    same(rois[edges(n)], [[0, row % 3 * 16, 0, row % 3 * 16 + 15, 15] for row in edges(n)])


def proposal_row(name, extents):
    inputs = (len(extents), 8, 4, 5), (len(extents), 16, 4, 5), np.array(extents, "f4")
    anchors = {"scales": (1, 2), "ratios": (0.5, 2)}
    return Op(
        f"contrib.{name}",
        proposal,
        [
            Sample(*inputs, **anchors, rpn_post_nms_top_n=90, output_score=True),
            Sample(*inputs, **anchors, rpn_pre_nms_top_n=30, rpn_post_nms_top_n=5, threshold=0.3),
            Sample(*inputs, **anchors, rpn_min_size=4, iou_loss=True, rpn_post_nms_top_n=9),
        ],
        [
            (Sample(*inputs), r"`cls_prob` has shape .* must have shape \(\d, 24, 4, 5\)"),
            (Sample(*inputs, **anchors, feature_stride=0), "`feature_stride` must be at least 1"),
            (Sample(*inputs, scales=(1, -2)), "`scales` must be positive"),
        ],
        large=[
            Program(functools.partial(many_images, name), 1, 26, label="rows"),
            Program(functools.partial(many_regions, name), 41),
        ],
        **{**NO_GRADIENT, "slack": 16, "fixed_extents": (1, 2, 8, 16)},
    )


DETECTIONS = (2, 4, 12), (2, 48), (1, 12, 4)
TARGETS = (1, 12, 4), (3, 3, 5), (3, 3, 12)
MOMENTS = np.array([0, 0.1, 0.2, 0.3], "f4"), np.array(VARIANCES, "f4")

OPS = [
    Op(
        "contrib.box_iou",
        box_iou,
        [
            Sample((2, 3, 4), (5, 4)),
            Sample((4,), (4,), mxnet=False),
            Sample((0, 4), (2, 4), mxnet=False),
            Sample((6, 4), (5, 4), format="center"),
        ],
        [(Sample((2, 5), (2, 4)), r"`lhs` has shape \(2, 5\), but must have shape \(2, 4\)")],
        prepare=[as_boxes, as_boxes],
        large=[Rows((NARROW, 4), (251, 4)), Long((NARROW, 4), (1, 4))],
        **NO_GRADIENT,
    ),
    Op(
        "contrib.box_nms",
        box_nms,
        [
            Sample((2, 2, 9, 6)),
            Sample((12, 7), id_index=0, valid_thresh=0.2, topk=7, overlap_thresh=0.4),
            Sample((12, 6), id_index=0, background_id=1, force_suppress=True),
            Sample((9, 7), coord_start=3, score_index=2, in_format="center", out_format="center"),
            # MXNet's gradient leaves the conversion out.
            Sample((9, 6), out_format="center", mxnet=("float64",)),
            Sample((9, 6), in_format="center", mxnet=("float64",)),
            Sample((2, 0, 6), mxnet=False),
            Sample((3, 6), topk=0),
        ],
        [
            (Sample((3, 5)), "`coord_start` is 2, but the rows of `data` have only 5 columns"),
            (Sample((3, 6), id_index=6), "`id_index` is 6"),
        ],
        prepare=[lambda x: as_rows(x, 2)],
        twice=False,
        large=[Rows((2, 3, 83)), Long((NARROW, 1, 6), backward=False)],
        **{**BOXES, "mxnet_dtypes": ("float32", "float64")},
    ),
    Op(
        "contrib.box_encode",
        box_encode,
        [Sample((2, 5), (2, 5), (2, 5, 4), (2, 2, 4), *MOMENTS)],
        [
            (Sample((2, 5), (2, 5), (1, 5, 4), (2, 2, 4), *MOMENTS), "`anchors` has shape"),
            (
                Sample(np.ones((1, 1)), np.full((1, 1), 2), (1, 1, 4), (1, 2, 4), *MOMENTS),
                IndexError,
                "matches.* is 2, but must be from 0 to 1",
            ),
        ],
        prepare=[np.round, np.round, as_boxes, as_boxes],
        large=[
            Rows((NARROW, 3), (NARROW, 3), (NARROW, 3, 4), (NARROW, 63, 4), (4,), MOMENTS[1]),
            Long((1, NARROW), (1, NARROW), (1, NARROW, 4), (1, 2, 4), *MOMENTS),
        ],
        **NO_GRADIENT,
    ),
    Op(
        "contrib.box_decode",
        box_decode,
        [
            Sample((2, 5, 4), (1, 5, 4)),
            Sample((2, 5, 4), (2, 5, 4), mxnet=False),
            Sample(
                (2, 5, 4), (1, 5, 4), std0=2, std1=3, std2=0.5, std3=4, clip=1.5, format="corner"
            ),
        ],
        [(Sample((2, 5, 4), (1, 6, 4)), r"must have shape \(1, 5, 4\)")],
        large=[Rows((NARROW, 3, 4), (1, 3, 4)), Long((1, NARROW, 4), (1, NARROW, 4))],
        **NO_GRADIENT,
    ),
    Op(
        "contrib.bipartite_matching",
        bipartite_matching,
        [
            Sample((2, 2, 4, 6), threshold=0.6),
            Sample((5, 4), threshold=0, topk=2, mxnet=False),
            Sample((3, 0), threshold=0, mxnet=False),
            Sample((5, 3), threshold=0.3, is_ascend=True),
        ],
        [(Sample((3,), threshold=0), "must have 2 or more axes")],
        prepare=[lambda x: np.round(8 * x) / 8],
        large=[Rows((2, 11, 23), threshold=0.1), Long((NARROW, 1, 1), threshold=0.1)],
        **NO_GRADIENT,
    ),
    Op(
        "contrib.MultiBoxPrior",
        multibox_prior,
        [
            Sample((2, 1, 2, 3)),
            Sample((1, 1, 3, 2), sizes=(0.5, 0.2), ratios=(2, 1, 0.5), clip=True),
            Sample((1, 1, 2, 3), steps=(0.3, 0.2), offsets=(0, 0.25)),
        ],
        [
            (Sample((1, 1, 2, 2), ratios=(0,)), "`ratios` must be positive"),
            (Sample((1, 1, 2, 2), steps=(1,)), "`steps` must have 2 entries, not 1"),
        ],
        large=[
            Program(functools.partial(large_priors, 4), 9, 11, label="rows"),
            Program(functools.partial(large_priors, 1), 33, 41),
        ],
        **NO_GRADIENT,
    ),
    Op(
        "contrib.MultiBoxTarget",
        multibox_target,
        [
            Sample(*TARGETS),
            Sample(*TARGETS, overlap_threshold=0, ignore_label=-2, variances=(1, 2, 3, 4)),
            Sample(*TARGETS, negative_mining_ratio=0.5, minimum_negative_samples=3, mxnet=False),
            Sample(
                *TARGETS,
                overlap_threshold=0.9,
                negative_mining_ratio=1.5,
                negative_mining_thresh=0.8,
            ),
        ],
        [
            (Sample((1, 12, 4), (3, 3, 4), (3, 3, 12)), r"must have shape \(3, 3, 5\)"),
            (Sample(*TARGETS, variances=(1, 2)), "`variances` must have 4 entries"),
        ],
        prepare=[as_boxes, as_labels],
        large=[
            Rows((1, 3, 4), (NARROW, 2, 5), (NARROW, 83, 3), negative_mining_ratio=1),
            Long((1, 1, 4), (NARROW, 1, 5), (NARROW, 1, 1)),
        ],
        **NO_GRADIENT,
    ),
    Op(
        "contrib.MultiBoxDetection",
        multibox_detection,
        [
            Sample(*DETECTIONS),
            Sample(*DETECTIONS, threshold=0.6, nms_topk=4),
            Sample(*DETECTIONS, threshold=0.6, nms_threshold=0),
            Sample(*DETECTIONS, background_id=2, mxnet=False),
            Sample(*DETECTIONS, clip=False, force_suppress=True, variances=(0.5, 0.25, 1, 0.75)),
        ],
        [
            (Sample((2, 4, 12), (2, 12), (1, 12, 4)), r"must have shape \(2, 48\)"),
            (Sample(*DETECTIONS, background_id=4), "`background_id` is 4"),
        ],
        prepare=[np.asarray, np.asarray, as_boxes],
        large=[
            Rows((NARROW, 83, 3), (NARROW, 12), (1, 3, 4)),
            Long((NARROW, 2, 1), (NARROW, 4), (1, 1, 4)),
        ],
        **{**NO_GRADIENT, "fixed_extents": (1, 4, 12, 48)},
    ),
    proposal_row("Proposal", [[60, 80, 1.5]]),
    proposal_row("MultiProposal", [[64, 80, 1], [50, 70, 1.5]]),
]
