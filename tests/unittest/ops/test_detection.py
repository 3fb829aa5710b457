"""What the rows of the detection operators do not reach: long lists, ties and extreme values."""

import inspect

import numpy as np
import pytest

from support.helpers import array, refused, same
from support.op_table import detection, regions
from support.op_table.rows import listed
from widend import autograd, nd

pytestmark = pytest.mark.each_device

EVERY = [*detection.OPS, *regions.OPS]


def test_suppression_goes_across_blocks_of_ranks_and_ties_keep_their_order():
    rng = np.random.default_rng(0)
    starts = rng.integers(0, 60, (2, 700, 2))
    ends = starts + rng.integers(4, 12, starts.shape)
    ids, scores = rng.integers(0, 2, (2, 700, 1)), rng.integers(0, 9, (2, 700, 1))
    scores[1, 200:] = 0
    rows = np.concatenate([ids, scores, starts, ends], -1).astype("float64")
    want = detection.box_nms(rows, 0.25, id_index=0)
    assert 128 < (want[0, :, 1] > 0).sum() < 600
    same(nd.contrib.box_non_maximum_suppression(array(rows), 0.25, id_index=0), want)


def test_an_overlap_of_just_the_threshold_suppresses_only_in_multibox_detection():
    boxes = [[0, 0, 1, 1], [0, 0, 1, 0.5]]
    rows = nd.array([[0, 1, *box] for box in boxes])
    same(nd.contrib.box_nms(rows)[:, 0], [0, 0])
    found = nd.contrib.MultiBoxDetection(nd.ones((1, 2, 2)), nd.zeros((1, 8)), nd.array([boxes]))
    same(found[0, :, 0], [0, -1])


def test_box_nms_converts_boxes_left_of_the_origin_and_drops_nan_scores():
    rows = nd.array([[0, np.nan, 5, 5, 6, 6], [0, 1, -2, 0, 4, 2]])
    same(nd.contrib.box_nms(rows, out_format="center"), [[0, 1, 1, 1, 6, 2], [-1] * 6])


@pytest.mark.parametrize("op", [op for op in EVERY if not op.differentiable], ids=str)
def test_a_recorded_call_has_zero_gradients(op):
    sample = op.samples[0]
    inputs = [array(x) for x in op.draw(sample, "float32")]
    for x in inputs:
        x.attach_grad()
        x.grad[:] = 7
    with autograd.record():
        results = listed(op.function(nd)(*inputs, **sample.params))
    autograd.backward(results)
    assert not any(x.grad.asnumpy().any() for x in inputs)


@pytest.mark.parametrize("op", EVERY, ids=str)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30, -1e12])
def test_extreme_values_give_results_and_gradients_of_the_usual_shapes(op, value):
    sample = op.samples[0]
    usual = op.draw(sample, "float32")
    shapes = [y.shape for y in listed(op.function(nd)(*map(array, usual), **sample.params))]
    for position in range(len(usual)):
        if (op.name, position) == ("contrib.box_encode", 1):
            continue  # Matches are checked.
        inputs = [x.copy() for x in usual]
        inputs[position][..., 1::3] = value
        arrays = list(map(array, inputs))
        for x in arrays:
            x.attach_grad()
        with autograd.record():
            results = listed(op.function(nd)(*arrays, **sample.params))
        autograd.backward(results)
        assert [y.shape for y in results] == shapes


def test_a_huge_region_costs_no_more_than_the_image():
    image, side = nd.ones((1, 1, 4, 4), dtype="float64"), 2.0**30
    upright = array(np.array([[0, -side / 2, -side / 2, side / 2, side / 2]]))
    rotated = array(np.array([[0, 0, 0, side, side, 90]]))
    same(nd.contrib.ROIAlign(image, upright, (1, 1), 1) * side**2, [[[[25]]]], 1e-9)
    same(nd.contrib.RROIAlign(image, rotated, (1, 1), 1) * side**2, [[[[25]]]], 1e-9)


def test_an_aligned_region_without_area_gives_zero():
    point = nd.array([[0, 1, 1, 1, 1]])
    same(nd.contrib.ROIAlign(nd.ones((1, 1, 3, 3)), point, (1, 1), 1, aligned=True), [[[[0]]]])


def test_only_the_matches_of_positive_anchors_must_name_a_box():
    box, moments = [0, 0, 1, 1], (nd.zeros(4), nd.ones(4))
    inputs = nd.array([[1, -1]]), nd.array([[0, -1]]), nd.array([[box, box]])
    _, masks = nd.contrib.box_encode(*inputs, nd.array([[box]]), *moments)
    same(masks[0, :, 0], [1, 0])
    with refused(IndexError, "`refs` has no boxes"):
        nd.contrib.box_encode(*inputs, nd.zeros((1, 0, 4)), *moments)


def test_indices_are_never_rounded():
    scores = nd.zeros((1, 2050), dtype="float16")
    scores[0, 2049] = 1
    same(nd.contrib.bipartite_matching(scores, threshold=0.5)[0], np.array([2049]))
    with refused(ValueError, "cannot number 2050 classes"):
        classes = nd.zeros((1, 2051, 1), dtype="float16")
        nd.contrib.MultiBoxDetection(classes, nd.zeros((1, 4)), nd.zeros((1, 1, 4)))


@pytest.mark.parametrize("shape", [(3, 40, 70, 70), (2, 0, 3, 3)], ids=["tiles", "no channels"])
def test_deformable_convolution_without_offsets_is_convolution(shape):
    """The first shape has two tiles, which meet inside a sample."""
    rng = np.random.default_rng(0)
    inputs = [array(rng.normal(size=s)) for s in (shape, (2, shape[1], 3, 3), (2,))]
    offset = nd.zeros((shape[0], 18, *shape[2:]), dtype="float64")
    params = {"kernel": (3, 3), "pad": (1, 1), "num_filter": 2}
    for x in inputs:
        x.attach_grad()
    with autograd.record():
        plain = nd.Convolution(*inputs, **params)
        deformed = nd.contrib.DeformableConvolution(inputs[0], offset, *inputs[1:], **params)
    got, want = ([y, *autograd.grad(y, inputs, plain.detach())] for y in (deformed, plain))
    for own, other in zip(got, want, strict=True):
        same(own, other.asnumpy(), 1e-9)


def test_signatures_show_the_defaults_of_lists():
    parameters = inspect.signature(nd.contrib.MultiBoxPrior).parameters
    assert (parameters["sizes"].default, parameters["offsets"].default) == ((1,), (0.5, 0.5))
