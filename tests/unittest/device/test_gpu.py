"""What is particular to GPUs. The operators' own tests run on every device."""

import gc
import itertools

import numpy as np
import pytest

import widend as mx
from support import emulator
from support.emulator import emulated_only
from support.helpers import (
    DATA,
    DTYPES,
    GIB,
    MIB,
    array,
    needs_on_gpu,
    numpy_dtype,
    refused,
    run_python,
    same,
)
from widend import autograd, nd
from widend._cli import _info
from widend._native import _runtime

pytestmark = pytest.mark.gpu
gpu = mx.gpu()


@pytest.fixture
def second_gpu():
    if mx.context.num_gpus() < 2:
        pytest.skip("needs two GPUs")
    return mx.gpu(1)


@pytest.fixture
def standin():
    return emulator.standin()


def training_step(device):
    """Uses every device primitive."""
    with device:
        mx.random.seed(0)
        table = nd.random.normal(shape=(50, 8))
        table.attach_grad(stype="row_sparse")
        ids = nd.random.randint(0, 50, 300) * (nd.arange(300, dtype="int32") % 2)
        with autograd.record():
            rows = nd.Embedding(ids, table, 50, 8, sparse_grad=True, padding_idx=3)
            loss = nd.dot(rows[:, ::2], nd.ones(4)).square().mean()
        loss.backward()
        nd.sgd_update(table, table.grad, lr=0.1, out=table)
        table[[1, 2]] = 0
        nd.waitall()
        return table.astype("float64").asnumpy()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (300, 70)])
def test_transfers(shape, dtype):
    values = (np.arange(np.prod(shape)) % 7 + 1).reshape(shape).astype(numpy_dtype(dtype))
    there = array(values).as_in_context(gpu)
    assert there.context == gpu and there.as_in_context(gpu) is there
    back = there.copyto(mx.cpu())
    assert back.context == mx.cpu()
    same(back, values)
    same(there.copyto(nd.zeros(shape, dtype="float64")), values.astype("float64"))
    same(back.copyto(nd.zeros(shape, gpu, "float64")), values.astype("float64"))


def test_a_transfer_of_more_pieces_than_there_are_pinned_buffers():
    values = np.arange(10 * MIB + 3)
    here = array(values)
    there = here.as_in_context(gpu)
    here[:] = 0
    assert np.array_equal(there.asnumpy(), values)


def test_many_small_uploads_with_no_wait_between():
    arrays = [nd.array([i, -i], gpu) for i in range(200)]
    same(nd.stack(*arrays), [[i, -i] for i in range(200)])


def test_sparse_arrays_and_files_travel(tmp_path):
    loaded = nd.load(DATA / "all-kinds.params")
    moved = {name: x.as_in_context(gpu) for name, x in loaded.items()}
    for name, x in moved.items():
        assert (x.context, x.stype) == (gpu, loaded[name].stype)
        same(x.tostype("default"), loaded[name].asnumpy())
    nd.save(tmp_path / "cpu", loaded)
    nd.save(tmp_path / "gpu", moved)
    assert (tmp_path / "gpu").read_bytes() == (tmp_path / "cpu").read_bytes()


def test_repr_names_the_device():
    assert repr(nd.arange(5000, ctx=gpu, dtype="int32")).endswith("4999]\n<NDArray 5000 @gpu(0)>")


def test_mixed_contexts_are_refused():
    here, there = nd.ones((2, 2)), nd.ones((2, 2), gpu)
    for call in (
        lambda: here + there,
        lambda: nd.Embedding(here, there, 2, 2),
        lambda: nd.exp(there, out=here),
        lambda: nd.random.uniform(ctx=mx.cpu(), out=there),
        lambda: nd.sgd_update(there, here, lr=1, out=there),
    ):
        with refused(ValueError, r"is on .pu\(0\), but the call runs on .pu\(0\)"):
            call()
    there.attach_grad()
    with autograd.record():
        doubled = there * 2
    with refused(ValueError, r"its gradient is .* on cpu\(0\)"):
        doubled.backward(here)
    same(here * there.as_in_context(mx.cpu()), [[1, 1], [1, 1]])


def test_gradients_return_to_their_own_device():
    scale, table = nd.array([2.0]), nd.zeros((2**40, 2), stype="row_sparse")
    scale.attach_grad()
    table.attach_grad()
    ids = nd.array([5, 2**39, 5], gpu, "int64")
    with autograd.record():
        rows = nd.Embedding(ids, table.as_in_context(gpu), 2**40, 2)
        ((rows + 1) * scale.as_in_context(gpu)).backward()
    assert scale.grad.context == table.grad.context == mx.cpu()
    same(scale.grad, [6])
    same(table.grad.indices, [5, 2**39])
    same(table.grad.data, [[4, 4], [2, 2]])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_random_numbers_are_the_cpus(dtype):
    def draws(device):
        mx.random.seed(2**40 + 3)
        return [
            nd.random.normal(1, 2, 100_003, dtype, device),
            nd.random.uniform(-1, 3, 100_001, dtype, device),
            nd.random.uniform(0, 1, 1001, "float64", device),
            nd.random.randint(-5, 2**62, 1000, "int64", device),
        ]

    for got, want in zip(draws(gpu), draws(mx.cpu()), strict=True):
        same(got, want.asnumpy())


def test_a_training_step_matches_the_cpus():
    same(training_step(gpu), training_step(mx.cpu()), 1e-5)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_backward_gives_the_same_bits_every_time(stype):
    ids = nd.array(np.random.default_rng(0).zipf(1.3, 100_000) % 1000, gpu, "int64")
    dy = nd.random.normal(shape=(100_000, 6), ctx=gpu, dtype="float64")
    table = nd.zeros((1000, 6), gpu, "float64")
    table.attach_grad(stype=stype)
    seen = set()
    for _ in range(3):
        with autograd.record():
            nd.Embedding(ids, table, 1000, 6).backward(dy)
        seen.add(table.grad.asnumpy().tobytes())
    assert len(seen) == 1


def test_groups_that_start_and_end_anywhere_in_the_blocks_of_a_popular_id():
    lengths = [1, 31, 32, 33, 5, 63, 64, 1023, 1, 1024, 1025, 2100, 3, 70_000, 32]
    ids = np.random.default_rng(0).permutation(np.repeat(np.arange(len(lengths)), lengths))
    dy = np.random.default_rng(1).integers(0, 2**40, (2, len(ids), 3))
    table = nd.zeros((2, len(lengths), 3), gpu, "int64")
    table.attach_grad()
    with autograd.record():
        table.take(nd.array(ids, gpu, "int64"), axis=1).backward(nd.array(dy, gpu, "int64"))
    want = np.zeros(table.shape, "int64")
    np.add.at(want, (slice(None), ids), dy)
    same(table.grad, want)


def test_positions_past_2_33():
    needs_on_gpu(9, gpu)
    x = nd.zeros(2**33 + 5, gpu, "int8")
    places = [2**31, 2**32 + 1, 2**33 + 4]
    x[places] = [1, 2, 3]
    same(x[[*places, 0, 1, 4]], [1, 2, 3, 0, 0, 0])
    same(x[1 :: 2**32], [0, 2, 0])


@pytest.mark.measures_memory
def test_freed_memory_is_reused_and_can_be_given_back():
    def free():
        return mx.context.gpu_memory_info()[0]

    nd.ones(10, gpu)
    gc.collect()
    gpu.empty_cache()
    before = free()
    for _ in range(10):
        nd.zeros(64 * MIB, gpu, "int8")
    assert 60 * MIB < before - free() < 130 * MIB
    gpu.empty_cache()
    assert before - free() < 30 * MIB and before <= mx.context.gpu_memory_info()[1]


def test_running_out_of_memory_can_be_survived():
    total = mx.context.gpu_memory_info()[1]
    for make in (nd.zeros, nd.ones):
        with refused(MemoryError, r"out of memory on gpu\(0\): this needs .* available"):
            make(total + GIB, gpu, "int8")
    same(training_step(gpu), training_step(mx.cpu()), 1e-5)


@emulated_only
def test_the_cache_is_given_back_before_memory_runs_out():
    run_python(
        """
        nd.ones(5 * MIB, mx.gpu(), "int8")
        assert mx.context.gpu_memory_info()[0] < 60 * MIB
        assert int(nd.ones(60 * MIB, mx.gpu(), "int8")[-1]) == 1
        """,
        STANDIN_MIB="64",
    )


def test_several_devices(second_gpu):
    same(training_step(second_gpu), training_step(gpu))
    first = nd.arange(100, ctx=gpu)
    second = first.as_in_context(second_gpu) + 1
    assert second.context == second_gpu
    same(second.copyto(first), np.arange(1, 101, dtype="float32"))
    with refused(ValueError, r"is on gpu\(1\), but the call runs on gpu\(0\)"):
        first + second


@emulated_only
def test_the_threads_current_device_is_left_alone(second_gpu, standin):
    training_step(second_gpu)
    assert standin.standin_current_device() == 0


@emulated_only
def test_a_process_that_uses_only_the_second_gpu_makes_no_context_on_the_first():
    run_python(f"""
        import ctypes
        with mx.gpu(1), mx.profiler.Profile():
            x = nd.dot(nd.eye(3), nd.array(np.ones((3, 3))))
            assert nd.from_dlpack(nd.contrib.fft(x)).asnumpy()[0, 0] == 3
        del x
        mx.gpu(1).empty_cache()
        nd.waitall()
        has_context = ctypes.CDLL({emulator.PATH!r}).standin_has_context
        assert has_context(1) and not has_context(0)
    """)


@emulated_only
def test_the_emulated_gpu_has_the_memory_of_an_h100():
    assert mx.context.gpu_memory_info()[1] == 80 * GIB


def test_a_device_that_is_not_there():
    count = mx.context.num_gpus()
    with refused(RuntimeError, rf"gpu\({count}\): there is no such device"):
        nd.zeros(1, mx.gpu(count))


@emulated_only
@pytest.mark.parametrize(
    "machine, reason",
    [
        ({"STANDIN_DRIVER": "0"}, "no NVIDIA driver is installed"),
        (
            {"STANDIN_DRIVER": "12040"},
            "the NVIDIA driver is for CUDA 12.4, but this build needs 13.0",
        ),
        ({"STANDIN_DEVICES": "0"}, "the driver finds no device"),
    ],
)
def test_a_missing_driver_or_device_is_named_and_the_cpu_still_works(machine, reason):
    code = """
        nd.waitall()
        assert mx.context.num_gpus() == 0 and float(nd.ones(3).sum()) == 3
        try:
            nd.zeros(1, mx.gpu())
        except mx.MXNetError as error:
            print(error)
    """
    assert f"cannot use gpu(0): {reason}" in run_python(code, **machine)


@emulated_only
def test_a_failure_of_any_cuda_call_is_raised(standin):
    want = training_step(gpu)
    for calls in itertools.count():
        gpu.empty_cache()  # So that allocating and freeing are among the calls.
        standin.standin_fail_after(calls)
        try:
            got = training_step(gpu)
            gpu.empty_cache()
        except mx.MXNetError as error:
            assert "unknown error" in str(error) or "cuBLAS failed" in str(error)
            continue
        finally:
            left = standin.standin_fail_after(-1)
        assert left >= 0, f"the failure of call {calls} went unnoticed"
        break
    assert calls > 100
    same(got, want)


def test_info_names_the_build_for_what_it_is():
    facts = _info.facts()
    assert _runtime.device_name(gpu._key) in facts["gpus"]
    assert ("for tests only" in facts["build"]) == ("emulated" in facts["gpus"])
