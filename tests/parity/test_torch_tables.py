"""Table settings, policies, edits, deltas and mapped bags through the PyTorch modules."""

import copy
import gc

import pytest

torch = pytest.importorskip("torch")

from safetensors.numpy import load_file  # noqa: E402

import widend.torch as wt  # noqa: E402
from support.helpers import refused  # noqa: E402
from widend.embedding import EmbeddingBags  # noqa: E402

POLICY = wt.Table(None, 3, "users", capacity=8, evict="lfu", ttl=5, admit_after=2)
TABLES = [wt.Table(50, 2, "items"), POLICY, wt.Table(2**34, 2, init="zeros")]
ALL = torch.arange(20).repeat(3), torch.arange(61)


def train(module, steps):
    optimizer = wt.Optimizer(module)
    for step in steps:
        features = len(module.bags.weights)
        ids = torch.randint(20, (12 * features,), generator=torch.Generator().manual_seed(step))
        module(ids, torch.arange(0, len(ids) + 1, 3)).square().sum().backward()
        optimizer.step()
    return module


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_pooling_and_padding_are_those_of_torch(mode):
    ours = wt.EmbeddingBags([wt.Table(9, 4, pooling=mode, padding_idx=2)], learning_rate=0.1)
    theirs = torch.nn.EmbeddingBag.from_pretrained(
        ours.weights[0].clone(), False, mode=mode, padding_idx=2, include_last_offset=True
    )
    batch = torch.tensor([2, 1, 1, 8, 2, 2, 0, 5]), torch.tensor([0, 4, 6, 6, 8])
    for module, optimizer in [
        (torch.compile(ours, fullgraph=True, backend="aot_eager"), wt.Optimizer(ours)),
        (theirs, torch.optim.SGD(theirs.parameters(), 0.1)),
    ]:
        for _ in range(2):
            (module(*batch) - 1).square().sum().backward()
        optimizer.step()
    torch.testing.assert_close(ours.weights[0], theirs.weight.detach())


def test_a_frozen_table_does_not_count_in_the_norm():
    module = wt.EmbeddingBags([wt.Table(3, 9, learning_rate_scale=0), (3, 4)])
    _optimizer = wt.Optimizer(module)
    module(torch.tensor([1, 1]), torch.arange(3)).sum().backward()
    assert wt.clip_grad_norm_(module, 10) == 2


def test_a_policy_goes_on_through_the_state_and_a_copy():
    module = train(wt.EmbeddingBags(TABLES[:2], optimizer="adam"), range(4))
    loaded = train(wt.EmbeddingBags(TABLES[:2], optimizer="adam"), [9])
    loaded.load_state_dict(module.state_dict())
    others = [train(each, range(4, 12)) for each in (loaded, copy.deepcopy(module))]
    train(module, range(4, 12))
    assert module.stats("users")["evicted"] and module.stats("users")["rejected"]
    for other in others:
        torch.testing.assert_close(other.state_dict(), module.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("how", ["state", "older data", "parameter"])
def test_a_write_to_a_tensor_reaches_the_next_delta(how, tmp_path):
    module = wt.EmbeddingBags([(5, 2)], optimizer=None if how == "parameter" else "sgd")
    older = module.weights[0].data if how == "older data" else None
    module.save(tmp_path / "base")
    follower = EmbeddingBags.load(tmp_path / "base")
    for value in (7, 8):
        if how == "state":
            module.state_dict()["weight_0"].fill_(value)
        else:
            (module.weight_0.data if older is None else older).fill_(value)
        module.save_delta(tmp_path / "delta"), follower.apply_delta(tmp_path / "delta")
        assert (follower.rows(0, range(5)).asnumpy() == value).all()


def test_writes_to_the_state_or_through_a_dead_module_reach_the_next_delta(tmp_path):
    bags = EmbeddingBags([(5, 2)], optimizer="adagrad")
    module = wt.EmbeddingBags.from_bags(bags)
    module.save(tmp_path / "base")
    module.state_dict()["squares_0"].fill_(3)
    module.save_delta(tmp_path / "delta")
    assert load_file(tmp_path / "delta")["table.0.squares"].tolist() == [[3, 3]] * 5
    module.weights[0].fill_(4)
    del module
    gc.collect(), bags.save_delta(tmp_path / "delta")
    assert load_file(tmp_path / "delta")["table.0.weights"].tolist() == [[4, 4]] * 5


def test_a_state_from_another_policy_is_refused_or_starts_its_usage():
    def made(**policy):
        return wt.EmbeddingBags([wt.Table(None, 2, **policy)])

    with pytest.raises(RuntimeError, match="saved with another `evict`"):
        made(capacity=9).load_state_dict(train(made(capacity=9, evict="lfu"), [0]).state_dict())
    plain, aging = train(made(), range(9)), made(ttl=2)
    aging.load_state_dict(plain.state_dict(), strict=False)
    assert train(aging, [0]).stats(0)["rows"] == plain.stats(0)["rows"]
    assert train(aging, [0]).stats(0)["evicted"] > 0


def test_a_drop_in_takes_a_policy_and_edits():
    module = wt.Embedding(None, 2, capacity=3)
    for key in range(5):
        module.upsert(0, [key], [[key, key]])
    assert module.contains(0, range(5)).tolist() == [False, False, True, True, True]


def test_edits_take_tensors():
    module, keys = wt.EmbeddingBags(TABLES), torch.tensor([4, -5])
    module.upsert("users", keys, torch.ones(2, 3, requires_grad=True))
    module.upsert("items", keys[:1], torch.ones(1, 2, dtype=torch.bfloat16))
    module.remove("users", keys[:1])
    assert module.contains("users", keys).tolist() == [False, True]
    assert module.weights["items"][4].tolist() == [1, 1]


@pytest.mark.parametrize("codes", [None, "int8"])
def test_a_mapped_module_follows_one_that_trains(codes, tmp_path):
    module = train(wt.EmbeddingBags(TABLES, optimizer="adagrad"), range(3))
    served = (lambda: module.bags.quantize(codes)) if codes else (lambda: module.bags)
    module.save(tmp_path / "base"), served().save(tmp_path / "served")
    server = wt.EmbeddingBags.from_bags(EmbeddingBags.load(tmp_path / "served", mmap_mode="r"))
    assert not [*server.parameters()]
    for step in range(3, 6):
        if step == 4:
            module.weights[0].data[30] = 7
        train(module, [step]).state_dict()
        module.save_delta(tmp_path / "delta"), server.apply_delta(tmp_path / "delta")
        assert (len(load_file(tmp_path / "delta")["table.0.ids"]) == 50) == (step == 4)
        assert (server(*ALL).numpy() == served()(*ALL).asnumpy()).all()
    with refused(ValueError, "load it without `mmap_mode`"):
        server.state_dict()
    module.load_state_dict({k: v for k, v in module.state_dict().items() if "_2" not in k}, False)
    with refused(ValueError, "call save first"):
        module.save_delta(tmp_path / "delta")
