"""Valid calls drawn at random, on widend and on real MXNet 1.9.1.

WIDEND_RANDOM_CALLS sets how many are drawn; `make check-all` has over 100,000 of them compared.
"""

import collections
import os
import pickle
import subprocess

import numpy as np
import pytest

import widend as mx
from support import random_calls
from support.helpers import ROOT, peer_python
from support.op_table import EXTRAS
from widend import _registry, nd

COUNT = int(os.environ.get("WIDEND_RANDOM_CALLS", 4000))


def _has_thin_grid(inputs, params):
    warps = params["transform_type"] == "warp"
    return 1 in (inputs[0].shape[2:] if warps else params["target_shape"])


def _resizes_otherwise(inputs, params):
    if ("scale_width" in params) != ("scale_height" in params):
        return True
    if params.get("align_corners", True):
        return False
    return 1 in nd.contrib.BilinearResize2D(*map(nd.array, inputs), **params).shape[2:]


def _infers_after_rest(params):
    codes = list(params.get("shape", ()))[:: -1 if params.get("reverse") else 1]
    return -2 in codes and -1 in codes[codes.index(-2) :]


def _draws(inputs, params):
    return params.get("min_factor") != params.get("max_factor")


# The calls that docs/from-mxnet.md lists as differing.
DIFFERENT = {
    "clip": lambda inputs, params: (
        inputs[0].dtype.kind == "i" and (params["a_min"] % 1 or params["a_max"] % 1)
    ),
    "histogram": lambda inputs, params: inputs[0].dtype.kind == "i",
    "LeakyReLU": lambda inputs, params: params.get("act_type") == "rrelu",
    "repeat": lambda inputs, params: params["repeats"] == 0,
    "contrib.arange_like": lambda inputs, params: inputs[0].dtype.kind == "i",
    "contrib.BilinearResize2D": _resizes_otherwise,
    "contrib.bipartite_matching": lambda inputs, params: params.get("topk", 0) > 0,
    "contrib.MultiBoxDetection": lambda inputs, params: params.get("background_id"),
    "contrib.MultiBoxTarget": lambda inputs, params: params.get("minimum_negative_samples"),
    "image.flip_left_right": lambda inputs, params: inputs[0].shape[1] % 2,
    "image.flip_top_bottom": lambda inputs, params: inputs[0].shape[0] % 2,
    **dict.fromkeys(["image.random_brightness", "image.random_contrast"], _draws),
    **dict.fromkeys(
        ["image.random_hue", "image.adjust_lighting"],
        lambda inputs, params: _draws(inputs, params) or inputs[0].shape[2] == 1,
    ),
    "image.random_saturation": lambda inputs, params: inputs[0].shape[2] == 3,
    "rmspropalex_update": lambda inputs, params: params.get("gamma1", 0) > 1,
    "reshape": lambda inputs, params: params.get("keep_highest") or _infers_after_rest(params),
    "RNN": lambda inputs, params: params.keys() & {"lstm_state_clip_min", "lstm_state_clip_max"},
    "Deconvolution": lambda inputs, params: (
        inputs[0].dtype == "f8" and max(params.get("dilate") or [1]) > 1
    ),
    **dict.fromkeys(["GridGenerator", "SpatialTransformer"], _has_thin_grid),
    **dict.fromkeys(
        ["nag_mom_update", "mp_nag_mom_update"], lambda inputs, params: params.get("wd")
    ),
    **dict.fromkeys(
        ["all_finite", "multi_all_finite"],
        lambda inputs, params: not params.get("init_output", True),
    ),
}


def is_extra(number):
    row = random_calls.ROWS[number % len(random_calls.ROWS)]
    return any(row is op for family in EXTRAS for op in family.OPS)


def agree(ours, theirs):
    if [(x.shape, x.dtype) for x in ours] != [(y.shape, y.dtype) for y in theirs]:
        return False
    sizes = [
        np.abs(np.nan_to_num(y.astype("f8"), posinf=0, neginf=0)).max(initial=1) for y in theirs
    ]
    return all(
        np.allclose(x, y, 2e-4, 2e-4 * size, equal_nan=True)
        if x.dtype.kind == "f"
        else (x == y).all()
        for x, y, size in zip(ours, theirs, sizes, strict=True)
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_they_agree_or_are_listed_as_differing(tmp_path):
    python, calls, ours = peer_python("WIDEND_MXNET_PYTHON", "mxnet"), [], []
    for number in range(COUNT):
        call = random_calls.drawn(number, _registry.OPS)
        try:
            ours.append(random_calls.results(nd, call))
        except mx.MXNetError:
            continue
        calls.append(call)
    (tmp_path / "calls").write_bytes(pickle.dumps(calls))
    command = [python, "-m", "support.random_calls", tmp_path / "calls", tmp_path / "answers"]
    subprocess.run(command, cwd=ROOT / "tests", check=True, capture_output=True)

    compared, unlisted = collections.Counter(), []
    with open(tmp_path / "answers", "rb") as answers:
        for (place, lists, params), own in zip(calls, ours, strict=True):
            if (theirs := pickle.load(answers)) is None:
                continue
            name, inputs = random_calls.ROWS[place].name, random_calls.from_lists(lists)
            compared[is_extra(place)] += 1
            if name == "CTCLoss":  # For labels that cannot fit, MXNet gives 0.
                own = [np.where(np.isposinf(x), 0, x).astype(x.dtype) for x in own]
            if name == "Pooling_v1":  # For a window outside the image, MXNet gives -inf.
                own = [np.where(x == np.finfo(x.dtype).min, -np.inf, x) for x in own]
            if not (
                agree(own, random_calls.from_lists(theirs))
                or (name in DIFFERENT and DIFFERENT[name](inputs, params))
            ):
                unlisted.append((name, [(x.dtype.name, x.shape) for x in inputs], params))
    assert not unlisted, "\n".join(map(str, unlisted))
    # MXNet refuses more of the calls of contrib, image and legacy operators.
    drawn = collections.Counter(is_extra(number) for number in range(COUNT))
    assert compared[False] > 0.79 * drawn[False] and compared[True] > 0.6 * drawn[True]
