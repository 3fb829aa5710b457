"""The modules that stand in for torch.nn's, `convert`, and keyed jagged input."""

import copy

import pytest

import widend as mx
from support.helpers import refused

torch = pytest.importorskip("torch", reason="needs PyTorch; `make parity` has it")

import widend.torch as wt  # noqa: E402
from support.torch_models import batch, close, step  # noqa: E402

nn = torch.nn
IDS = torch.tensor([[1, 4, 1], [0, 2, 2], [2, 2, 2], [6, 5, 1]])
SGD = {"optimizer": "sgd", "learning_rate": 0.1}


def train_alike(name, options, inputs, run=lambda module: module):
    torch.manual_seed(0)
    plain = getattr(nn, name)(7, 3, **options)
    torch.manual_seed(0)
    ours = getattr(wt, name)(7, 3, **options, **SGD)
    assert torch.equal(ours.weight, plain.weight)
    results = []
    for call, optimizer in [
        (run(ours), wt.Optimizer(ours)),
        (plain, torch.optim.SGD(plain.parameters(), 0.1)),
    ]:
        for _ in range(2):
            out = call(*inputs)
            out.sin().sum().backward(), step([optimizer])
        results.append(out)
    close(*results)
    close(ours.weight.detach(), plain.weight.detach())


@pytest.mark.parametrize(
    "ids", [IDS, IDS.T.int(), IDS[0, 0], IDS[:0]], ids=["matrix", "strided", "scalar", "none"]
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"padding_idx": -5},
        {"max_norm": 1, "norm_type": 1},
        {"scale_grad_by_freq": True},
        {"dtype": torch.float64, "sparse": True},
    ],
    ids=str,
)
def test_embedding(options, ids):
    train_alike("Embedding", options, [ids])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding_idx", [None, 2])
def test_embedding_bag(mode, padding_idx):
    options, starts = {"mode": mode, "padding_idx": padding_idx}, torch.tensor([0, 3, 3, 6, 9])
    train_alike("EmbeddingBag", options | {"max_norm": 1.5}, [IDS])
    train_alike("EmbeddingBag", options, [IDS.flatten().int(), starts.int()])
    train_alike(
        "EmbeddingBag", options | {"include_last_offset": True}, [IDS.flatten()[:9], starts]
    )
    if mode == "sum":
        train_alike("EmbeddingBag", options, [IDS, None, torch.linspace(-1, 1, 12).view(4, 3)])


@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
def test_they_compile(name):
    torch.compiler.reset()
    train_alike(
        name,
        {"padding_idx": 2},
        [IDS],
        lambda own: torch.compile(own, backend="aot_eager", fullgraph=True),
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("kind", [wt.Embedding, wt.EmbeddingBag])
def test_a_trace_takes_other_shapes(kind):
    module = kind(7, 3)
    close(torch.jit.trace(module, IDS)(IDS.T[:2]), module(IDS.T[:2]))


def test_a_table_grows():
    def trained():
        torch.manual_seed(0)
        module = wt.Embedding(None, 3, padding_idx=0, **SGD)
        optimizer, ids = wt.Optimizer(module), torch.tensor([2**60, -4, 0])
        before = module(ids)
        before.sum().backward(), optimizer.step()
        close(before - module(ids), torch.tensor([0.1, 0.1, 0])[:, None].expand(3, 3))
        return module(ids)

    assert torch.equal(trained(), trained()) and not trained()[2].any()


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(7, 3)
        self.parts = nn.ModuleDict(
            {"again": self.words, "bag": nn.EmbeddingBag(7, 3), "frozen": nn.Embedding(7, 3)}
        )
        self.parts["frozen"].weight.requires_grad = False

    def forward(self, ids):
        hidden = (
            self.parts["again"](ids).sum(1)
            + self.parts["bag"](ids)
            + self.parts["frozen"](ids[:, 0])
        )
        return nn.functional.cross_entropy(hidden @ self.words.weight.T, ids[:, 1])


@pytest.mark.parametrize("compiles", [False, True])
def test_a_converted_model_trains_as_before(compiles):
    torch.compiler.reset()
    plain = Tied()
    ours = wt.convert(copy.deepcopy(plain), optimizer="adagrad", learning_rate=0.1, eps=1e-10)
    assert type(ours.words) is wt.Embedding and ours.words is ours.parts["again"]
    run = torch.compile(ours, backend="aot_eager", fullgraph=True) if compiles else ours
    for model, call, optimizer in [
        (ours, run, wt.Optimizer(ours)),
        (plain, plain, torch.optim.Adagrad(plain.parameters(), 0.1)),
    ]:
        for i in range(3):
            model.parts["bag"].weight.requires_grad = i != 1
            call(IDS.roll(i)).backward(), step([optimizer])
    state = copy.deepcopy(ours).state_dict()
    close({name: state[name] for name in plain.state_dict()}, dict(plain.state_dict()))


def test_weights_are_written_as_pytorchs_are():
    module, values = wt.Embedding(7, 3, optimizer="adagrad"), torch.rand(7, 3)
    nn.init.constant_(module.weight, 2)
    assert module(IDS).eq(2).all()
    module.weight.data = values
    close(module(IDS), values[IDS])
    module.load_state_dict(nn.Embedding.from_pretrained(-values).state_dict())
    close(module(IDS), -values[IDS])
    frozen = wt.EmbeddingBag.from_pretrained(values, mode="max")
    assert not frozen.weight.requires_grad and not frozen(IDS).requires_grad
    close(frozen(IDS), values[IDS].amax(1))
    with refused(ValueError, "write into it with copy_"):
        module.weight = nn.Parameter(values)
    with pytest.raises(TypeError):
        nn.Linear(3, 7).weight = module.weight


def test_what_convert_would_break_is_refused():
    model = nn.Sequential(nn.Embedding(2, 2), nn.Embedding(7, 3), nn.Linear(3, 7))
    handle = model[0].register_forward_hook(print)
    with refused(ValueError, "'0' has hooks"):
        wt.convert(model)
    handle.remove()
    model[2].weight = model[1].weight
    with refused(ValueError, "'2' shares the weight of '1'"):
        wt.convert(model)
    assert type(model[0]) is nn.Embedding and type(wt.convert(model[0])) is wt.Embedding


class Jagged:
    def __init__(self, keys, values, offsets, weights):
        self.keys, self.values, self.offsets = lambda: keys, lambda: values, lambda: offsets
        self.weights_or_none = lambda: weights


def torchrecs(keys, values, offsets, weights):
    return pytest.importorskip("torchrec").KeyedJaggedTensor(keys, values, weights, offsets.diff())


@pytest.mark.parametrize("kind", [Jagged, torchrecs])
@pytest.mark.parametrize("keys", ["user item", "item user", "item other user"])
def test_keyed_input_is_matched_by_name(keys, kind):
    bags = wt.EmbeddingBags([wt.Table(12, 2, "user"), wt.Table(None, 3, name="item")])
    features = {name: batch(i, 2) for i, name in enumerate(["user", "item", "other"])}
    factors = {
        name: torch.rand(len(ids), requires_grad=True) for name, (ids, _) in features.items()
    }

    def joined(names):
        lengths = torch.cat([torch.tensor([0]), *(features[name][1].diff() for name in names)])
        return (
            torch.cat([features[n][0] for n in names]),
            lengths.cumsum(0),
            torch.cat([factors[n] for n in names]),
        )

    got, wanted = bags(kind(keys.split(), *joined(keys.split()))), bags(*joined(["user", "item"]))
    assert torch.equal(got, wanted) and bags.weights["user"] is bags.weights[0]
    close(*(torch.autograd.grad(out.sum(), factors["user"]) for out in (got, wanted)))
    torch.compiler.reset()
    compiled = torch.compile(
        lambda *own: bags(Jagged(keys.split(), *own)), backend="aot_eager", fullgraph=True
    )
    with torch.no_grad():
        assert torch.equal(compiled(*joined(keys.split())), wanted)


def test_features_need_names():
    tables, given = [wt.Table(12, 2, "ids")], Jagged(["b", "a"], *batch(0), None)
    shared = wt.EmbeddingBags(tables, ["ids", 0], feature_names=["a", "b"])
    assert torch.equal(shared(given), shared(*batch(0)).roll(2, 1))
    with refused(ValueError, "give `feature_names`"):
        wt.EmbeddingBags(tables, [0, 0])(given)
    with refused(ValueError, "must have the key 'ids' once"):
        wt.EmbeddingBags(tables)(given)
    with refused(TypeError, "give `indices` and `offsets`"):
        shared(IDS)


def test_a_module_from_loaded_or_quantised_bags(tmp_path):
    mx.embedding.EmbeddingBags([(12, 4), (None, 4)], learning_rate=1).save(tmp_path / "bags")
    loaded = mx.embedding.EmbeddingBags.load(tmp_path / "bags")
    module, small = (
        wt.EmbeddingBags.from_bags(loaded),
        wt.EmbeddingBags.from_bags(loaded.quantize("int8")),
    )
    torch.testing.assert_close(small(*batch(0)), module(*batch(0)), rtol=0, atol=0.01)
    assert not list(small.parameters()) and small.float() is small
    optimizer = wt.Optimizer(module)
    module(*batch(0)).sum().backward(), optimizer.step()
    assert loaded.keys(1).size > 0
    with refused(TypeError, "must be widend.embedding.EmbeddingBags"):
        wt.EmbeddingBags.from_bags(module)
