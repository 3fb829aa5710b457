"""Arrays that memory may not hold. Each is a user's program, with the limit of a 24 GiB machine."""

import os

import pytest

from support.helpers import linux_only, run_python
from support.large import covers, needs, quick

pytestmark = [linux_only, covers("Embedding", "contrib.SparseEmbedding")]


@pytest.fixture
def run(tmp_path):
    def run_spilling(code):
        run_python(code, timeout=3600, WIDEND_SPILL_DIR=str(tmp_path), WIDEND_MEMORY_LIMIT="19GiB")
        assert not os.listdir(tmp_path)

    return run_spilling


@pytest.mark.parametrize("lookup", ["nd.Embedding", "nd.contrib.SparseEmbedding"])
@needs(18, disk=33)
def test_2_32_random_ids_in_2_32_random_rows(lookup, run):
    code = f"""
        out = {lookup}(
            data=(data := nd.random_normal(shape=(2**32, 1))),
            weight=(weight := nd.random_normal(shape=(2**32, 1))),
            input_dim=2**32,
            output_dim=1,
            mode="clip",
        )
        assert out.shape == (2**32, 1, 1) and out.dtype == np.float32
        first_rows = weight[:16, 0].asnumpy()
        assert len(set(first_rows)) == 16
        ids, got = np.asarray(data).ravel(), np.asarray(out).ravel()
        for start in range(0, 2**32, 2**20):
            own = ids[start : start + 2**20]
            assert abs(own[-10_000:].std() - 1) < 0.1
            wanted = first_rows[np.maximum(own, 0).astype("int8")]
            assert np.array_equal(got[start : start + 2**20], wanted), start
        # Those ids are all small, so the rest of the table is read by others.
        far = [2**31 - 1, 2**31, 2**32 - 1]
        rows = {lookup}(nd.array(far, dtype="int64"), weight, 2**32, 1).asnumpy()
        assert np.array_equal(rows, np.asarray(weight)[far]) and len(set(rows.flat)) == 3
    """
    run(code)


@needs(18, disk=17)
def test_one_random_row_of_2_32_elements(run):
    code = """
        out = nd.Embedding(
            data=nd.random_normal(shape=(1,)),
            weight=(weight := nd.random_normal(shape=(1, 2**32))),
            input_dim=1,
            output_dim=2**32,
            mode="clip",
        )
        assert out.shape == (1, 2**32)
        row, got = np.asarray(weight)[0], np.asarray(out)[0]
        for start in range(0, 2**32, 2**20):
            own = row[start : start + 2**20]
            assert abs(own[-10_000:].std() - 1) < 0.1
            assert np.array_equal(got[start : start + 2**20], own), start
    """
    run(code)


@quick
@needs(1, disk=21)
def test_a_table_of_20_gib_opens_unread_and_trains_in_its_file(run):
    code = """
        import os
        path, rows = os.environ["WIDEND_SPILL_DIR"] + "/table.npy", 5 * 2**30
        nd.memmap(path, (rows, 1), "float32")
        before = psutil.Process().io_counters()
        (table,) = nd.load(path, mmap_mode="r+")
        after = psutil.Process().io_counters()
        assert after.read_bytes - before.read_bytes < 32 * MIB
        table.attach_grad(stype="row_sparse")
        ids = [5, 2**31 + 5, 2**32 + 5, rows - 1]
        with autograd.record():
            out = nd.Embedding(nd.array(ids, dtype="int64"), table, rows, 1, sparse_grad=True)
        out.backward(nd.array([[1], [2], [3], [4]]))
        nd.sgd_update(table, table.grad, lr=1, out=table)
        table.flush()
        assert np.load(path, mmap_mode="r")[[*ids, 6], 0].tolist() == [-1, -2, -3, -4, 0]
        assert resident() < GIB
        os.unlink(path)
    """
    run(code)
