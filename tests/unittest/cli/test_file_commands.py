"""`widend inspect`, `convert` and `run`."""

import itertools
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import widend as mx
from support.helpers import DATA, linux_only, run_python, same
from widend import _cli, nd


def widend(*arguments):
    return _cli.main(list(map(str, arguments)))


def test_inspect(tmp_path, capsys):
    table = nd.sparse.row_sparse_array(([[1, 2]], [2**33]), shape=(2**34, 2))
    nd.save(tmp_path / "a", {"table": table, "\x1b[2J": nd.ones((3, 1000), dtype="bfloat16")})
    assert widend("inspect", tmp_path / "a") == 0
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[1:]] == [
        "table float32 (17179869184, 2) row_sparse 16 bytes",
        "'\\x1b[2J' bfloat16 (3, 1000) dense 6.0 kB",
        "",
        "2 arrays, 6.0 kB, in the .params format",
    ]
    np.savez(tmp_path / "b.npz", short=np.ones(2, "int16"))
    assert widend("inspect", tmp_path / "b.npz") == 0 and "int16" in capsys.readouterr().out
    assert widend("inspect", __file__) == widend("inspect", tmp_path / "missing") == 1
    assert "not a .params file" in capsys.readouterr().err


def test_inspect_reads_no_array(tmp_path, capsys):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "float32", (2**32 + 1, 64))
    assert widend("inspect", tmp_path / "a.npy") == 0 and "1.1 TB" in capsys.readouterr().out
    (tmp_path / "a.npy").unlink()


@pytest.mark.parametrize(
    "source, target", list(itertools.product([".params", ".safetensors", ".npz"], repeat=2))
)
def test_convert_gives_what_save_would(source, target, tmp_path):
    arrays = {"b": nd.arange(6, dtype="int8"), "a": nd.ones((2, 0)), "c": nd.array(3.5)}
    for data in (arrays, list(arrays.values())):
        nd.save(tmp_path / f"from{source}", data)
        nd.save(tmp_path / f"want{target}", data)
        assert widend("convert", "-f", tmp_path / f"from{source}", tmp_path / f"to{target}") == 0
        assert (tmp_path / f"to{target}").read_bytes() == (tmp_path / f"want{target}").read_bytes()


def test_convert_keeps_what_it_can_and_says_what_it_cannot(tmp_path, capsys):
    path = Path(shutil.copy(DATA / "all-kinds.params", tmp_path))
    nd.save(path, nd.load(path))
    saved = path.read_bytes()
    for source in (DATA / path.name, path):
        assert widend("convert", "--force", source, path) == 0
    assert path.read_bytes() == saved
    assert widend("convert", path, tmp_path / "a.npz") == 1
    assert "only dense arrays" in capsys.readouterr().err and os.listdir(tmp_path) == [path.name]
    assert widend("convert", DATA / "bags-v1.safetensors", tmp_path / "a.safetensors") == 0
    assert len(mx.embedding.EmbeddingBags.load(tmp_path / "a.safetensors").weights)
    assert widend("convert", "--force", DATA / "bags-v1.safetensors", path) == 0
    assert "cannot hold the metadata" in capsys.readouterr().err
    nd.save(path, {"w": nd.ones(2)})
    assert widend("convert", path, tmp_path / "a.npy") == 0 and "'w'" in capsys.readouterr().err
    same(np.load(tmp_path / "a.npy"), [1, 1])


@linux_only
@pytest.mark.measures_memory
def test_convert_in_bounded_memory(tmp_path):
    run_python(f"""
        import itertools, os
        from widend import _cli
        os.chdir({str(tmp_path)!r})
        names = ["a.npy", "b.npz", "c.safetensors", "d.params"]
        np.save(names[0], np.asfortranarray(np.arange(2**25).reshape(-1, 8)))
        for source, target in itertools.pairwise(names):
            assert peak_during(lambda: _cli.main(["convert", source, target])) < 100 * MIB
            os.unlink(source)
        assert np.array_equal(nd.load(target, "r")[0], np.arange(2**25).reshape(-1, 8))
        os.unlink(target)
    """)


def run(folder, code, *arguments):
    (folder / "script.py").write_text(textwrap.dedent(code))
    command = [sys.executable, "-m", "widend", "run", folder / "script.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_run_makes_mxnet_widend(tmp_path):
    (tmp_path / "neighbour.py").write_text("from mxnet.ndarray.sparse import csr_matrix")
    code = """
        import multiprocessing, sys
        import mxnet.ndarray.random, mxnet.optimizer.contrib, mxnet.optimizer.optimizer
        import mxnet as mx, mxnet.ndarray as F, neighbour, widend
        from mxnet import autograd, nd
        from mxnet.base import MXNetError
        from mxnet.test_utils import assert_almost_equal

        def total(n):
            return int(mx.nd.arange(n).sum())

        if __name__ == "__main__":
            assert mx is widend and F is nd is widend.nd and MXNetError is widend.MXNetError
            assert neighbour.csr_matrix is nd.sparse.csr_matrix
            assert mx.base.__name__ == "widend.base"
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(total, [5]), sys.argv[1:])
            sys.exit(3)
    """
    done = run(tmp_path, code, "--help", "--", "-x", "a b")
    assert (done.returncode, done.stdout) == (3, "[10] ['--help', '--', '-x', 'a b']\n"), (
        done.stderr
    )


@pytest.mark.parametrize(
    "code, message",
    [
        ("from mxnet import npx", "ImportError: mx.npx is not offered"),
        ("import mxnet.numpy.linalg", "ImportError: mx.numpy is not offered"),
        ("import mxnet.nothing", "No module named 'mxnet.nothing'"),
        ("import mxnet; mxnet.nd.ones(-1)", 'script.py", line 1'),
    ],
)
def test_run_shows_the_scripts_errors(code, message, tmp_path):
    done = run(tmp_path, code)
    assert done.returncode == 1 and message in done.stderr


def test_run_without_the_script(tmp_path, capsys):
    assert widend("run", tmp_path / "missing.py") == 1 and "missing.py" in capsys.readouterr().err
