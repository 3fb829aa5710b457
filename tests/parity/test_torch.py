"""Memory shared with real PyTorch, and the bags as one of its modules."""

import functools
import gc
import io
import itertools
import json
import threading
import weakref

import numpy as np
import pytest

import widend as mx
from support import public_api
from support.helpers import (
    DTYPES,
    ROOT,
    STORAGE_DTYPES,
    numpy_dtype,
    refused,
    run_python,
    same,
    snippets,
)
from widend import _cli, nd

torch = pytest.importorskip("torch", reason="needs PyTorch; `make parity` has it")
Bags = functools.partial(pytest.importorskip("widend.torch").EmbeddingBags, update="backward")
close = torch.testing.assert_close

IDS, OFFSETS = torch.tensor([1, 4, 1, 0, 2, 2]), torch.tensor([0, 3, 3, 4, 6])
TABLES = [(5, 3), (3, 2)]


def test_the_public_names_and_signatures():
    names = "Embedding EmbeddingBag EmbeddingBags LoadPlanner Optimizer ShardedEmbeddingBags Table"
    assert mx.torch.__all__ == [*names.split(), "clip_grad_norm_", "convert"]
    forward = public_api.signature(mx.torch.EmbeddingBags.forward)
    assert forward == "(self, indices, offsets=None, per_sample_weights=None)"
    for name in ("Embedding", "EmbeddingBag"):
        ours, theirs = (
            public_api.signature(getattr(own, name).__init__) for own in (mx.torch, torch.nn)
        )
        assert ours == theirs.replace(")", ", **settings)")


def test_pytorch_stays_optional():
    run_python("import sys, widend._cli, widend.embedding; assert 'torch' not in sys.modules")


@pytest.mark.parametrize("dtype", DTYPES)
def test_memory_is_shared_both_ways_and_lives_as_long_as_either_side(dtype):
    source = np.zeros(48, "uint8")
    theirs, alive = (
        torch.from_numpy(source).view(getattr(torch, dtype)).view(2, -1),
        weakref.ref(source),
    )
    ours = nd.from_dlpack(theirs)
    back, old_way = torch.from_dlpack(ours[1]), torch.from_dlpack(ours.to_dlpack_for_write())
    ours[1] = 1
    assert theirs[1].all() and back.all() and not theirs[0].any() and back.dtype == theirs.dtype
    old_way[0] = 1
    assert ours.astype("float32").min() == 1
    del source, theirs, ours, old_way
    gc.collect()
    assert alive() is not None and back.all()
    del back
    assert alive() is None


@pytest.mark.parametrize("name", STORAGE_DTYPES)
def test_storage_dtypes_pass_both_ways(name):
    tensor = torch.tensor([0, 1, 96]).to(getattr(torch, name))
    x = nd.from_dlpack(tensor)
    same(x, np.array([0, 1, 96]).astype(numpy_dtype(name)))
    back = torch.from_dlpack(x)
    assert (back.dtype, back.data_ptr()) == (tensor.dtype, tensor.data_ptr())


def test_arrays_are_promoted_as_tensors_are():
    names = [*DTYPES, "int16", "complex64", "complex128"]
    for a, b, shape in itertools.product(names, names, [(2,), ()]):
        x, y = torch.ones(2, dtype=getattr(torch, a)), torch.ones(shape, dtype=getattr(torch, b))
        wanted = str(torch.result_type(x, y)).removeprefix("torch.")
        got = nd.from_dlpack(x) * nd.from_dlpack(y)
        assert got.dtype.__name__ == wanted.replace("complex32", "complex64"), (a, b, shape)


def test_asarray_does_not_take_the_bytes_for_float32():
    with pytest.raises(RuntimeError):
        torch.asarray(nd.ones((2, 3), dtype="int64"))


def test_tensors_that_cannot_be_shared():
    with refused(ValueError, "not contiguous"):
        nd.from_dlpack(torch.ones(2, 3).T)
    with refused(TypeError, "no dtype"):
        nd.from_dlpack(torch.ones(2, dtype=torch.float8_e5m2fnuz))
    with refused(ValueError, "require gradient"):
        nd.from_dlpack(torch.ones(2, requires_grad=True))
    same(nd.from_dlpack(torch.utils.dlpack.to_dlpack(torch.ones(0, 2))), np.ones((0, 2), "float32"))


def test_pytorch_cannot_change_a_read_only_file(tmp_path):
    nd.save(tmp_path / "a.npy", nd.arange(4))
    (x,) = nd.load(tmp_path / "a.npy", mmap_mode="r")
    tensor = torch.from_dlpack(x)
    del x
    assert tensor.add_(1).tolist() == [1, 2, 3, 4]
    same(*nd.load(tmp_path / "a.npy"), [0, 1, 2, 3])


def reference(tables, scales=None):
    bag = torch.nn.functional.embedding_bag
    first, second = (None, None) if scales is None else (scales[:3], scales[3:])
    return torch.cat(
        [
            bag(IDS[:3], tables[0], torch.tensor([0, 3]), mode="sum", per_sample_weights=first),
            bag(IDS[3:], tables[1], torch.tensor([0, 1]), mode="sum", per_sample_weights=second),
        ],
        1,
    )


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", None])
def test_training_follows_pytorchs_own(optimizer):
    """Each step has two calls, which must make one update."""
    settings = {"learning_rate": 0.1} if optimizer else {}
    bags = Bags(TABLES, optimizer=optimizer, seed=0, **settings)
    tables = [table.detach().clone().requires_grad_() for table in bags.weights]
    assert [p.numel() for p in bags.parameters()] == ([1] if optimizer else [15, 6])
    theirs = torch.optim.Adagrad if optimizer == "adagrad" else torch.optim.SGD
    scales = [torch.linspace(-1, 2, 6).requires_grad_() for _ in range(2)]
    optimizers = [
        theirs([*tables, scales[0]], lr=0.1),
        theirs([*bags.parameters(), scales[1]], lr=0.1),
    ]
    calls = [lambda w=None: reference(tables, w), lambda w=None: bags(IDS, OFFSETS, w)]
    for _ in range(3):
        for call, own, stepper in zip(calls, scales, optimizers, strict=True):
            stepper.zero_grad()
            (call(own).sin().sum() + call().relu_().sum()).backward()
            stepper.step()
        close(scales[1].grad, scales[0].grad)
        close(bags.weights, tables)
    assert optimizer or bags.weights[0].grad.is_sparse


def test_only_backward_updates():
    bags, scales = Bags(TABLES, learning_rate=1), torch.ones(6, requires_grad=True)
    before = bags.weights[0].clone()
    with torch.no_grad():
        assert not bags(IDS, OFFSETS).requires_grad
    kept = bags(IDS, OFFSETS, scales).sum()
    close(torch.autograd.grad(kept, scales)[0][0], before[1].sum())
    close(bags.weights[0], before)
    ids = IDS.clone()
    loss = bags(ids, OFFSETS).sum()
    ids.zero_()
    loss.backward()
    close(before - bags.weights[0], torch.tensor([0, 2, 0, 0, 1.0])[:, None].expand(5, 3))
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@pytest.mark.parametrize("optimizer", ["sgd", None])
def test_frozen_tables(optimizer):
    bags, scales = Bags(TABLES, optimizer=optimizer), torch.ones(6, requires_grad=True)
    before = bags.requires_grad_(False).weights[0].clone()
    assert not bags(IDS, OFFSETS).requires_grad
    bags(IDS, OFFSETS, scales).sum().backward()
    assert torch.equal(bags.weights[0], before) and bags.weights[0].grad is None
    bags.requires_grad_()(IDS, OFFSETS).sum().backward()
    assert bags.weights[0].grad is not None or not torch.equal(bags.weights[0], before)


def test_a_step_that_is_refused_changes_no_module():
    first, second = Bags(TABLES), Bags([(None, 3), (3, 2)], optimizer="adam")
    both = torch.nn.ModuleList([first, second])
    before = {name: x.clone() for name, x in both.state_dict().items()}
    for good, bad in [(first, second), (second, first)]:
        with refused(ValueError, "would not be finite"):
            (bad(IDS, OFFSETS).sum() * torch.nan + good(IDS, OFFSETS).sum()).backward()
    failing = torch.ones(1, requires_grad=True)
    failing.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (failing.sin() + first(IDS, OFFSETS).sum()).backward()
    close(both.state_dict(), before, rtol=0, atol=0)
    first(IDS, OFFSETS).sum().backward()
    close(before["0.weight_0"][4] - first.weights[0][4], torch.full([3], 0.01))


def test_a_table_tied_to_another_layer():
    bags = Bags([(2, 2)], learning_rate=1)
    bags.weights[0].copy_(torch.tensor([[1, 2], [3, 5]]))
    tied, x = torch.nn.Parameter(bags.weights[0]), torch.ones(2, requires_grad=True)
    earlier, other_graph = (tied @ x).sum(), (tied @ x).sum()
    (earlier + bags(torch.tensor([1]), torch.tensor([0, 1])).sum()).backward()
    assert x.grad.tolist() == [4, 7] and tied.grad.tolist() == [[1, 1], [1, 1]]
    assert tied.tolist() == [[1, 2], [2, 4]]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        other_graph.backward()


def test_the_gradient_of_per_sample_weights_is_refused_after_pytorch_wrote_a_table():
    bags = Bags(TABLES)
    loss = bags(IDS, OFFSETS, torch.ones(6, requires_grad=True)).sum()
    bags.weights[0].zero_()
    with refused(RuntimeError, "as the call read them"):
        loss.backward()


def test_no_table_is_copied():
    bags = Bags([(2**33, 16)], optimizer="adagrad", learning_rate=0.5, init="zeros")
    bags(torch.tensor([2**32 + 7]), torch.tensor([0, 1])).sum().backward()
    state = bags.state_dict()
    assert state["weight_0"].data_ptr() == bags.bags.weights[0]._address
    bags.load_state_dict(state)
    assert state["weight_0"][[7, 2**32 + 7], 0].tolist() == [0, -0.5]
    assert state["squares_0"][2**32 + 7, 0] == 1


def model(seed):
    settings = {"optimizer": "adam", "dtype": "bfloat16", "seed": seed}
    return torch.nn.ModuleDict({"bags": Bags([(5, 3), (None, 2)], **settings)})


def step(module, key):
    out = module["bags"](torch.tensor([1, key, 2**40]), torch.tensor([0, 1, 3]))
    out.sum().backward()
    return out.detach()


def test_training_resumes_exactly_from_a_state_dict():
    first, second = model(2**64 - 1), model(2)
    first["bags"].learning_rate = 0.25
    step(first, -5), step(second, 77), step(second, 78)
    torch.save(first.state_dict(), file := io.BytesIO())
    table = second["bags"].weights[0]
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for key in (-5, 77, 77):
        assert torch.equal(step(first, key), step(second, key))
    close(second.state_dict(), first.state_dict(), rtol=0, atol=0)
    assert torch.equal(table, first["bags"].weights[0])


def test_a_stored_state_loads():
    stored = nd.load(ROOT / "tests/unittest/data/torch-state-v1.safetensors")
    module = model(0)
    module.load_state_dict({name: torch.from_dlpack(x) for name, x in stored.items()})
    fresh = model(1)
    step(fresh, -5)
    assert torch.equal(step(module, -5), step(fresh, -5))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"weight_0": torch.ones(4, 3)}, r"weight_0 has shape \(4, 3\)"),
        ({"momentum_1": torch.ones(1, 2)}, "momentum_1 has shape"),
        ({"keys_1": torch.tensor([3, 3])}, "a key twice"),
        ({"seed": "seven"}, "seed is no tensor"),
        ({"format_version": torch.tensor(2)}, "newer widend"),
    ],
)
def test_a_wrong_state_changes_nothing(change, message):
    source, target = model(1), model(2)
    step(source, 5)
    before = {name: x.clone() for name, x in target.state_dict().items()}
    with pytest.raises(RuntimeError, match=message):
        target.load_state_dict(source.state_dict() | {f"bags.{k}": v for k, v in change.items()})
    close(target.state_dict(), before, rtol=0, atol=0)


def test_a_partial_state():
    bags = Bags(TABLES)
    result = bags.load_state_dict({"weight_1": torch.ones(3, 2), "x": IDS}, strict=False)
    assert "weight_0" in result.missing_keys and result.unexpected_keys == ["x"]
    same(bags.bags.weights[1], np.ones((3, 2), "float32"))


@pytest.mark.parametrize("left_out", ["keys_1", "weight_1", "weight_0"])
def test_parts_of_two_checkpoints_are_never_paired(left_out):
    source, target = model(1), model(2)
    step(source, 5), step(target, 6)
    before = {name: x.clone() for name, x in target.state_dict().items()}
    partial = {name: x for name, x in source.state_dict().items() if name != f"bags.{left_out}"}
    with pytest.raises(RuntimeError, match=f"is given without {left_out}"):
        target.load_state_dict(partial, strict=False)
    close(target.state_dict(), before, rtol=0, atol=0)


def test_rows_without_their_optimizers_state_start_it_again():
    source, target = model(1), model(2)
    step(source, 5), step(target, 6)
    given = {
        name: x for name, x in source.state_dict().items() if name[5:] in ("keys_1", "weight_1")
    }
    target.load_state_dict(given, strict=False)
    state = target.state_dict()
    assert state["bags.keys_1"].tolist() == [5, 2**40] and state["bags.squares_0"].any()
    assert not state["bags.squares_1"].any() and not state["bags.momentum_1"].any()


def test_two_tables_can_be_swapped():
    bags = Bags([(2, 2), (2, 2)])
    state, before = bags.state_dict(), [table.clone() for table in bags.weights]
    bags.load_state_dict(state | {"weight_0": state["weight_1"], "weight_1": state["weight_0"]})
    close(list(bags.weights), before[::-1])


def test_hooks_run_and_a_subclass_keeps_its_own_state():
    class Scaled(mx.torch.EmbeddingBags):
        def __init__(self):
            super().__init__(TABLES)
            self.gain, self.head = torch.nn.Parameter(torch.rand(1)), torch.nn.Linear(1, 1)

    def rename(module, state, *_):
        assert module is target
        state["weight_0"] = state.pop("old")

    source, target = Scaled(), Scaled()
    target.register_load_state_dict_pre_hook(rename)
    target.load_state_dict(
        {k.replace("weight_0", "old"): v for k, v in source.state_dict().items()}
    )
    close(target.state_dict(), source.state_dict(), rtol=0, atol=0)
    assert "gain" in target.state_dict()


@pytest.mark.parametrize("optimizer", ["adagrad", None])
def test_a_lookup_on_another_thread_sees_one_checkpoint(optimizer):
    rows, seen, done = 50_000, set(), threading.Event()
    bags = Bags([(rows, 8), (None, 8), (rows, 8)], optimizer=optimizer)
    keys, ids = torch.arange(rows), torch.tensor([0, rows - 1] * 3)
    states = [
        {f"weight_{t}": torch.full((rows, 8), value) for t in range(3)}
        | {"keys_1": keys.roll(int(value))}
        for value in (1.0, 2.0)
    ]

    def serve():
        while not done.is_set():
            with torch.no_grad():
                seen.add(tuple(bags(ids, torch.arange(7)).unique().tolist()))

    bags.load_state_dict(states[1], strict=False)
    (server := threading.Thread(target=serve)).start()
    try:
        for state in states * 20:
            bags.load_state_dict(state, strict=False)
    finally:
        done.set(), server.join()
    assert seen == {(1,), (2,)}


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_the_examples_in_the_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in snippets("docs/pytorch.md"):
        exec(code, names)
    assert 2**40 in names["model"].bags.bags.keys("item").asnumpy()


def test_the_example_in_the_readme(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (code,) = [code for code in snippets("README.md") if "widend.torch" in code]
    exec(code, {})
    assert capsys.readouterr().out == "True\n"


def test_a_whole_model_is_timed_beside_pytorchs_bags(capsys):
    sizes = ["--rows", "50", "--batch", "8", "--width", "4", "--runs", "1", "--ids", "zipf"]
    options = ["--ops", "recommender_step", "--against", "torch", "--output-format", "json"]
    assert _cli.main(["opperf", *sizes, *options]) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert result["ms"].keys() == {"widend", "torch"}


def test_bad_input():
    bags = Bags(TABLES)
    assert bags.to("cpu").float() is bags and "optimizer='sgd'" in repr(bags)
    for change in (bags.half, bags.share_memory, lambda: bags.to("meta")):
        with refused(ValueError, "choose `dtype` and `ctx`"):
            change()
    with refused(TypeError, "`offsets` must be a tensor"):
        bags(IDS, [0, 6])
    with refused(IndexError, "table 0 has 5 rows"):
        bags(IDS + 1, OFFSETS)
    with refused(ValueError, "`weight_0` cannot be replaced"):
        bags.weight_0 = torch.ones(5, 3)
    bags.weights[0].data = torch.ones(5, 3)
    with refused(ValueError, "`data` was replaced"):
        bags(IDS, OFFSETS)
    for own in (Bags(TABLES), Bags(TABLES, optimizer=None)):
        kept = next(own.parameters()) if own.bags._config.optimizer is None else own.weights[0]
        own(IDS, OFFSETS)
        kept.data = torch.ones(5, 3)
        with refused(ValueError, "`data` was replaced"):
            own(IDS, OFFSETS)
    assert isinstance(bags.bags, mx.embedding.EmbeddingBags)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(
    "laid_out",
    [
        lambda x: x,
        lambda x: x.repeat_interleave(2)[::2],
        lambda x: torch.cat([x, x])[len(x) :],
        lambda x: torch._neg_view(-x),
    ],
    ids=["contiguous", "strided", "offset", "negated"],
)
def test_a_served_lookup_reads_ids_in_any_layout(laid_out, dtype):
    bags = Bags(TABLES, optimizer="sgd")
    expected = bags(IDS, OFFSETS).detach()
    with torch.no_grad(), mx.autograd.record():
        close(bags(laid_out(IDS.to(dtype)), OFFSETS), expected)
        close(bags(IDS, laid_out(OFFSETS.to(dtype))), expected)
        assert not bags(laid_out(IDS[:0].to(dtype)), OFFSETS * 0).any()
        with refused(TypeError, "must be int32 or int64"):
            bags(IDS.float(), OFFSETS)
        with refused(IndexError, "table 0 has 5 rows"):
            bags(laid_out(IDS.to(dtype) + 4), OFFSETS)
        assert mx.autograd.is_recording()
