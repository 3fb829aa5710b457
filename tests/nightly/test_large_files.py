"""Files past 4 GiB, in both directions between widend and each format's own library."""

import os
import subprocess

import numpy as np
import pytest
import safetensors.numpy

from support.helpers import linux_only, run_python, same
from support.large import PERIOD, N, assert_periodic, needs, patterned
from widend import nd

pytestmark = needs(14, disk=9)

TAIL = np.arange(5, dtype="uint8")


def with_numpy(path):
    if path.suffix == ".npy":
        return {"a": np.load(path)}
    with np.load(path) as archive:
        return dict(archive)


@pytest.mark.parametrize(
    "suffix, read, write",
    [
        (".npy", with_numpy, lambda arrays, path: np.save(path, arrays["a"])),
        (".npz", with_numpy, lambda arrays, path: np.savez(path, **arrays)),
        (".safetensors", safetensors.numpy.load_file, safetensors.numpy.save_file),
    ],
    ids=["npy", "npz", "safetensors"],
)
def test_both_directions(suffix, read, write, tmp_path):
    path, alone = tmp_path / f"large{suffix}", suffix == ".npy"
    ours = {"a": patterned(N, "uint8"), "b": nd.array(TAIL, dtype="uint8")}
    nd.save(path, ours.pop("a") if alone else ours)
    del ours
    theirs = read(path)
    assert theirs["a"].shape == (N,)
    assert_periodic(nd.from_dlpack(theirs["a"]), PERIOD)
    same(theirs.get("b", TAIL), TAIL)

    path.unlink()
    write(theirs, path)
    del theirs
    for mode in (None, "r"):
        loaded = nd.load(path, mode)
        assert loaded[0 if alone else "a"].shape == (N,)
        assert_periodic(loaded[0 if alone else "a"], PERIOD)
        assert alone or loaded["b"].asnumpy().tolist() == TAIL.tolist()


def test_params_with_mxnet(tmp_path):
    """MXNet takes under 2^31 elements, so these are wide ones."""
    python = os.environ.get("WIDEND_MXNET_PYTHON") or pytest.skip("needs WIDEND_MXNET_PYTHON")
    if subprocess.run([python, "-c", "import mxnet"], capture_output=True).returncode:
        pytest.skip("MXNet does not import here")
    path, count = tmp_path / "large.params", 2**29 + 1000
    nd.save(path, {"a": patterned(count, "float64"), "b": nd.ones(3)})
    change = "import sys, mxnet as mx; d = mx.nd.load(sys.argv[1]); d['a'] += 1; d['b'] += 1; "
    subprocess.run([python, "-c", change + "mx.nd.save(sys.argv[1], d)", path], check=True)
    loaded = nd.load(path)
    assert loaded["a"].shape == (count,)
    assert_periodic(loaded["a"], PERIOD + 1)
    same(loaded["b"], [2, 2, 2])


@linux_only
def test_converting_takes_little_memory(tmp_path):
    paths = [
        str(tmp_path / f"large.{suffix}") for suffix in ("params", "npz", "safetensors", "npy")
    ]
    nd.save(paths[0], patterned(N, "uint8"))
    run_python(
        f"""
        import itertools, os
        from widend import _cli
        for source, target in itertools.pairwise({paths}):
            assert peak_during(lambda: _cli.main(["convert", source, target])) < 80 * MIB
            os.unlink(source)
        """,
        timeout=1800,
    )
    (result,) = nd.load(paths[-1], "r")
    assert result.shape == (N,)
    assert_periodic(result, PERIOD)
