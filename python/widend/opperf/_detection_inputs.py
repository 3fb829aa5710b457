"""A call of each detection operator."""

import functools
from typing import Any

from widend.opperf._calls import Call, Input, Sizes, ids, normal, uniform

_forward = functools.partial(Call, _backward=False)


def _boxes(s: Sizes) -> dict[str, Call]:
    count, side = s.rows, s.pixels
    samples = s.share(8, 6 * count)
    anchors, targets = uniform(1, count, 4), normal(samples, count, 4)
    scores, rising = uniform(samples, 21, count), Input((samples, count, 4), "steps")
    matches = ids(samples, count, below=count, dtype=None)
    images = s.share(1, 48 * side**2)
    proposals = _forward(
        uniform(images, 24, side, side),
        normal(images, 48, side, side, scale=0.2),
        uniform(images, 3, low=16 * side, high=16 * side),
        rpn_min_size=0,
    )
    return {
        "box_iou": _forward(uniform(s.rows, 4), uniform(s.width, 4), format="center"),
        "box_nms": Call(uniform(samples, count, 6), in_format="center", out_format="center"),
        "box_encode": _forward(uniform(samples, count), matches, rising, rising, *[uniform(4)] * 2),
        "box_decode": _forward(targets, anchors),
        "bipartite_matching": _forward(uniform(s.share(8, 32 * count), count, 32), threshold=0.5),
        "MultiBoxPrior": _forward(
            normal(1, 1, s.share(side, 12 * side), side), ratios=(1, 2, 0.5), _reads=0
        ),
        "MultiBoxTarget": _forward(anchors, uniform(samples, 16, 5), scores),
        "MultiBoxDetection": _forward(scores, normal(samples, 4 * count), anchors),
        "Proposal": proposals,
        "MultiProposal": proposals,
    }


def _regions(s: Sizes) -> dict[str, Call]:
    c, plane = s.channels, (s.pixels, s.pixels)
    samples = s.share(4, c * s.pixels**2)
    images, parts = normal(samples, c, *plane), normal(samples, 4 * c, *plane)
    upright, rotated = (
        Input((s.width // 16 + 1, width), "integers", 0, min(samples, s.pixels), constant=True)
        for width in (5, 6)
    )
    aligned: dict[str, Any] = {"pooled_size": (7, 7), "spatial_scale": s.pixels / 4}
    cells: dict[str, Any] = {**aligned, "pooled_size": 7, "output_dim": c, "group_size": 2}
    moves = normal(upright.shape[0], 2, 7, 7)
    offset, mask = normal(samples, 18, *plane), uniform(samples, 9, *plane)
    filters = normal(c, c, 3, 3, scale=0.1), normal(c)
    window: dict[str, Any] = {"kernel": (3, 3), "pad": (1, 1), "num_filter": c}
    return {
        "ROIAlign": Call(images, upright, _reads=0, **aligned),
        "RROIAlign": Call(images, rotated, _reads=0, **aligned),
        "PSROIPooling": Call(parts, upright, _reads=0, **cells),
        "DeformablePSROIPooling": Call(parts, upright, moves, trans_std=0.1, _reads=0, **cells),
        "DeformableConvolution": Call(images, offset, *filters, **window),
        "ModulatedDeformableConvolution": Call(images, offset, mask, *filters, **window),
    }


def detection(s: Sizes) -> dict[str, Call]:
    return {f"contrib.{name}": call for name, call in (_boxes(s) | _regions(s)).items()}
