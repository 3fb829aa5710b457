"""EmbeddingBags: memory, threads and Ctrl-C."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.bags import OPTIMIZERS, Twins, draw_batch, train
from support.helpers import FLOATS, linux_only, run_python, same
from widend._native import _runtime
from widend.embedding import EmbeddingBags

STEP = """
        def step(bags, *batch):
            with autograd.record():
                out = bags(*batch)
            out.backward()
"""


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_lazy_tables_past_2_to_the_32_rows(optimizer):
    ids = [1, 2**31 - 1, 2**31 + 1, 2**32, 2**32 + 1, 2**33 + 1, 2**36 - 1]
    rng = np.random.default_rng(0)
    tables = [(2**36, 5), (2**36, 8)]
    twins = Twins(tables, optimizer=optimizer, init="zeros", **OPTIMIZERS[optimizer])
    for _ in range(3):
        twins.step(rng, draw_batch(rng, [ids, ids]), 1e-5)


@linux_only
@pytest.mark.measures_memory
def test_a_lazy_table_and_its_state_cost_the_pages_touched():
    run_python(
        f"""{STEP}
        start = resident()
        bags = mx.embedding.EmbeddingBags([(2**36, 16)], optimizer="adam", init="zeros")
        step(bags, np.arange(2000) * 2**25, np.arange(2001))
        assert resident() - start < 2000 * 3 * (4096 + 1536) + 8 * MIB  # A page, and its record.
        """
    )


@linux_only
@pytest.mark.measures_memory
def test_an_update_that_cannot_fit_is_refused_whole():
    # Each row of the second table would take 12 pages and their page tables.
    run_python(
        f"""{STEP}
        tables = [(None, 1), (2**31, 4096)]
        bags = mx.embedding.EmbeddingBags(tables, optimizer="adam", init="zeros")
        count = mx._native._runtime.available_memory() // 40_000
        ids = np.append(7, np.arange(count) * (2**31 // count))
        try:
            step(bags, ids, [0, 1, len(ids)])
        except MemoryError as error:
            assert "EmbeddingBags: out of memory" in str(error)
        else:
            raise AssertionError("not refused")
        assert bags.keys(0).size == 0 and not bags.rows(1, ids[:50]).asnumpy().any()
        """
    )


@linux_only
@pytest.mark.measures_memory
def test_scratch_memory_follows_the_batch_and_is_given_back():
    run_python(
        f"""{STEP}
        bags = mx.embedding.EmbeddingBags([(2**20, 64)] * 2, optimizer="rowwise_adagrad")
        ids = np.random.default_rng(0).integers(0, 2**20, 400_000)
        offsets = np.arange(0, len(ids) + 1, 50)
        # One gradient for each id would be 256 bytes.
        assert peak_during(lambda: step(bags, ids, offsets)) < 120 * len(ids)
        for _ in range(5):
            step(bags, ids, offsets)
        before = resident()
        for _ in range(3000):
            step(bags, ids[:1000], offsets[:21])
        assert resident() - before < 2 * MIB
        del bags
        mx.cpu().empty_cache()
        assert before - resident() > 500 * MIB
        """
    )


def test_the_same_bits_on_any_threads_and_instruction_set():
    code = f"""
        import hashlib
        rng, digest = np.random.default_rng(0), hashlib.sha256()
        ids = rng.zipf(1.3, 60_000) % 3000
        offsets = np.sort([0, len(ids), *(rng.random(599) ** 3 * len(ids)).astype(int)])
        for optimizer, dtype in {[*zip(OPTIMIZERS, FLOATS * 3, strict=False)]}:
            tables = [(3000, 13), (None, 70), (3000, 32)]
            bags = mx.embedding.EmbeddingBags(tables, None, "sqrtn", optimizer, dtype=dtype, seed=0)
            for weights in (None, nd.array(rng.normal(size=len(ids)))):
                with autograd.record():
                    out = bags(ids, offsets, weights)
                out.backward(nd.array(rng.normal(size=out.shape), dtype=dtype))
            quantized = (bags.quantize(codes)(ids, offsets) for codes in ("int8", "int4"))
            rows = (bags.rows(t, range(3000)) for t in range(3))
            for x in (out, bags.keys(1), *rows, *quantized):
                digest.update(x.asnumpy().tobytes())
        print(digest.hexdigest())
        """
    digests = {
        run_python(code, WIDEND_ISA=isa, OMP_NUM_THREADS=threads)
        for isa in _runtime.supported_isas()
        for threads in ("1", "2", "5")
    }
    assert len(digests) == 1


def test_threads_train_read_and_save_the_same_bags(tmp_path):
    """Every step adds 1 to each of some fixed rows, so a reader must find them all equal."""
    bags = EmbeddingBags([(None, 8), (500, 8)], init="zeros", learning_rate=1)
    common, done = np.arange(500), threading.Event()

    def trainer(number):
        for step in range(60):
            fresh = (1 + number * 60 + step) * 10_000 + np.arange(3000)
            train(bags, (np.concatenate([fresh, common, common]), [0, 3500, 4000]))

    def reader(number):
        while not done.is_set():
            source = bags
            if number == 0:
                bags.save(tmp_path / "bags")
                source = EmbeddingBags.load(tmp_path / "bags")
            assert len(np.unique(source(np.tile(common, 2), np.arange(1001)).asnumpy())) == 1

    with ThreadPoolExecutor(6) as pool:
        readers = [pool.submit(reader, number) for number in range(4)]
        try:
            list(pool.map(trainer, range(2)))
        finally:
            done.set()
        for each in readers:
            each.result()
    same(bags([7, 7], [0, 1, 2]), [[-120] * 16])
    assert bags.keys(0).size == 500 + 120 * 3000


def test_ctrl_c_never_leaves_half_an_update():
    run_python(
        """
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        bags = mx.embedding.EmbeddingBags([(2**21, 16), (None, 16)], init="zeros", learning_rate=1)
        ids = np.tile(np.random.default_rng(0).permutation(2**21), 2)
        seen = set()
        for delay in (0.001, 0.02, 0.05, 0.1, 0.2):
            with autograd.record():
                out = bags(ids, np.arange(0, len(ids) + 1, 64))
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                out.backward()
                while True:
                    pass
            except KeyboardInterrupt:
                rows = np.concatenate([bags.rows(t, range(0, 2**21, 99)).asnumpy() for t in (0, 1)])
                assert len(np.unique(rows)) == 1
                seen.add(float(rows[0, 0]))
        assert len(seen) > 1
        """
    )
