"""The PyTorch module beside a GPU. Without one, a mock device and mock streams stand in."""

import types

import pytest

import widend as mx
from support.helpers import run_python, why_no_gpu

torch = pytest.importorskip("torch", reason="needs PyTorch; `make parity` has it")
Bags = pytest.importorskip("widend.torch").EmbeddingBags
needs_cuda = pytest.mark.skipif(
    not torch.cuda.is_available() or bool(why_no_gpu()), reason="needs a GPU for both libraries"
)

TRAIN = """
    import torch
    from widend.torch import EmbeddingBags

    def trained(device):
        bags = EmbeddingBags([(None, 4), (9, 3)], optimizer="adagrad", seed=1, update="backward")
        bags.to(device)
        ids, offsets = torch.tensor([7, 2**60, 7, 8, 5, 8]), torch.tensor([0, 1, 3, 3, 6])
        scales, found = torch.arange(6.0, requires_grad=True), []
        for _ in range(3):
            out = bags(ids.to(device), offsets.to(device), scales.to(device))
            assert out.device.type == torch.device(device).type
            out.backward(torch.arange(14.0).reshape(2, 7).to(device))
            found += [out.detach().cpu(), scales.grad.clone()]
        return [*found, bags.weights[1]]

    got, want = trained(DEVICE), trained("cpu")
    assert all(map(torch.equal, got, want)) and not torch.equal(got[0], got[2])
"""

# A device that can only be copied to and from.
MOCK_DEVICE = """
    import torch
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

    _setup_privateuseone_for_python_backend("mock")
    DEVICE, held = "mock:0", {}

    def on_host(x):
        return x if x.is_cpu else held[x.untyped_storage()._cdata][1]

    def empty(size, *_, dtype=None, **__):
        x = torch._C._acc.create_empty_tensor(size, dtype)
        held[x.untyped_storage()._cdata] = x, torch.empty(size, dtype=dtype)
        return x

    def copy(source, target, non_blocking=False):
        on_host(target).copy_(on_host(source))
        return target

    library = torch.library.Library("aten", "IMPL")
    kernels = {"empty.memory_format": empty, "empty_strided": empty, "_copy_from": copy}
    kernels |= {"_local_scalar_dense": lambda x: on_host(x).item()}
    kernels |= {"zero_": lambda x: (on_host(x).zero_(), x)[1], "add_.Tensor": lambda x, y: x}
    for name, kernel in kernels.items():
        library.impl(name, kernel, "PrivateUse1")
"""


def test_tables_on_the_host_serve_a_mock_device():
    run_python(MOCK_DEVICE + TRAIN)


@needs_cuda
def test_tables_on_the_host_serve_a_gpu():
    run_python('\n    DEVICE = "cuda"' + TRAIN)


def test_work_on_tables_stands_between_the_current_streams_work(monkeypatch):
    from widend.torch._devices import in_stream_order

    log = []

    def stream(name):
        def wait_stream(other):
            log.append(f"{name} waits for {other.name}")

        return lambda _: types.SimpleNamespace(name=name, wait_stream=wait_stream)

    monkeypatch.setattr(torch.cuda, "default_stream", stream("default"))
    monkeypatch.setattr(torch.cuda, "current_stream", stream("current"))
    with in_stream_order(map(torch.device, ["cuda:0", "cpu", "cuda:0"])):
        log.append("work")
    assert log == ["default waits for current", "work", "current waits for default"]


@needs_cuda
def test_training_on_a_side_stream_that_runs_late():
    def trained(stream):
        bags = Bags([(1000, 64)], seed=1, ctx=mx.gpu(), update="backward")
        with torch.cuda.stream(stream):
            for step in range(100):
                torch.cuda._sleep(1_000_000)
                ids = torch.arange(4096, device="cuda") * (step + 1) % 1000
                bags(ids, torch.arange(0, 4097, 4, device="cuda")).square().mean().backward()
            return bags.weights[0].cpu()

    assert torch.equal(trained(torch.cuda.Stream()), trained(None))
