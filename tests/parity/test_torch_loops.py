"""Training loops leave the tables as they leave those of nn.EmbeddingBag with torch.optim."""

import copy
import gc
import io
import pickle
import weakref

import pytest

from support.helpers import refused

torch = pytest.importorskip("torch", reason="needs PyTorch; `make parity` has it")

from torch.utils.checkpoint import checkpoint  # noqa: E402

import widend.torch as wt  # noqa: E402
from support.torch_models import (  # noqa: E402
    DIM,
    RATE,
    ROWS,
    Model,
    PlainBags,
    batch,
    clip_plainly,
    close,
    our_bags,
    same_weights,
    step,
)

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


def agree(loop, mode="sum"):
    models = Model(our_bags(pooling=mode)), Model(PlainBags(mode))
    results = [loop(model, model.optimizers()) for model in models]
    same_weights(*models)
    assert not torch.equal(models[0].tables()[1], Model(our_bags()).tables()[1])
    close(*results)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_accumulation(mode):
    def loop(model, optimizers):
        for i in range(6):
            (model(*batch(i)) + model(*batch(i + 9, 3))).div(3).backward()
            if i % 3 == 2:
                step(optimizers)

    agree(loop, mode)


def set_none(model, _):
    for parameter in model.parameters():
        parameter.grad = None


@pytest.mark.parametrize(
    "drop",
    [
        lambda model, _: model.zero_grad(),
        lambda model, _: model.zero_grad(set_to_none=False),
        lambda _, optimizers: [own.zero_grad(set_to_none=False) for own in optimizers],
        set_none,
    ],
)
def test_a_skipped_step(drop):
    def loop(model, optimizers):
        for i in range(5):
            loss = model(*batch(i))
            drop(model, optimizers)
            loss.backward()
            if i % 2 == 0:
                for optimizer in optimizers:
                    optimizer.step()
        model(*batch(7)).backward()
        drop(model, optimizers)
        optimizers[1].step()

    agree(loop)


def clip_by_value(model, limit):
    if model.is_ours:
        return torch.nn.utils.clip_grad_value_(model.parameters(), limit)
    for p in model.parameters():
        p.grad = p.grad.coalesce() if p.grad.is_sparse else p.grad
        (p.grad.values() if p.grad.is_sparse else p.grad).clamp_(-limit, limit)


def divide(model):
    for p in model.parameters():
        p.grad /= 3
        p.grad.data.mul_(0.5)


CHANGES = {
    "nothing": lambda model: None,
    "norm": lambda model: (wt.clip_grad_norm_ if model.is_ours else clip_plainly)(model, 0.3),
    "norm_1": lambda model: (wt.clip_grad_norm_ if model.is_ours else clip_plainly)(model, 0.3, 1),
    "norm_of_plain_bags": lambda model: wt.clip_grad_norm_(model, 0.05, float("inf")),
    "pytorchs_norm": lambda model: (
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        if model.is_ours
        else clip_plainly(model, 0.3)
    ),
    "value": lambda model: clip_by_value(model, 0.02),
    "divide": divide,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("scales", [False, True])
def test_clipping_and_loss_scaling(change, scales):
    def loop(model, optimizers):
        scaler, seen = torch.amp.GradScaler("cpu", growth_interval=1, enabled=scales), []
        for i in range(5):
            overflows = scales and i == 2
            for part in (2 * i, 2 * i + 1):
                scaler.scale(model(*batch(part)) * (torch.inf if overflows else i + 1)).backward()
            if change != "nothing":
                for optimizer in optimizers:
                    scaler.unscale_(optimizer)
            found = CHANGES[change](model)
            seen += [] if overflows else [found]
            for optimizer in optimizers:
                scaler.step(optimizer)
                optimizer.zero_grad()
            scaler.update()
        return seen, scaler.get_scale()

    agree(loop)


def test_the_bags_own_clipping_sees_unscaled_gradients():
    def trained(scales):
        model = Model(our_bags(gradient_clipping=True, max_gradient=0.02))
        optimizers, scaler = model.optimizers(), torch.amp.GradScaler("cpu", enabled=scales)
        for i in range(3):
            scaler.scale(model(*batch(i))).backward()
            for optimizer in optimizers:
                scaler.step(optimizer), optimizer.zero_grad()
            scaler.update()
        return model

    same_weights(trained(True), trained(False))


@pytest.mark.parametrize(
    "change", [lambda p: p.grad.add_(1), lambda p: setattr(p, "grad", p.grad.clamp(max=0.1))]
)
def test_other_changes_of_the_gradient_are_refused(change):
    model = Model(our_bags())
    optimizers = model.optimizers()
    model(*batch(0)).backward()
    with refused(RuntimeError, "stands for the gradients of embedding tables"):
        change(model.bags.anchor)
        optimizers[1].step()


def test_schedulers_and_resuming():
    def loop(model, optimizers):
        schedulers = [torch.optim.lr_scheduler.CosineAnnealingLR(own, 5) for own in optimizers]
        for i in range(4):
            model(*batch(i)).backward()
            optimizers[1].load_state_dict(optimizers[1].state_dict())
            step(optimizers)
            [scheduler.step() for scheduler in schedulers]
            model.load_state_dict(model.state_dict())
        return optimizers[1].param_groups[0]["lr"]

    agree(loop)


def test_a_scheduler_cycles_adams_momentum():
    ours, plain = Model(our_bags(optimizer="adam", eps=1e-12)), Model(PlainBags())
    for model, optimizer in [
        (ours, wt.Optimizer(ours)),
        (plain, torch.optim.SparseAdam(plain.bags.parameters(), eps=1e-12)),
    ]:
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9)
        for i in range(6):
            model(*batch(i)).backward()
            step([optimizer]), scheduler.step()
    same_weights(ours, plain)


def test_the_modules_learning_rate_is_the_optimizers():
    bags = our_bags()
    optimizer = wt.Optimizer(bags)
    bags.learning_rate = 0.5
    assert optimizer.param_groups[0]["lr"] == 0.5
    optimizer.param_groups[0]["lr"] = 0.25
    assert bags.learning_rate == 0.25


@pytest.mark.parametrize("while_pending", [False, True])
@pytest.mark.parametrize("means", ["parent", "module", "names", "groups"])
def test_freezing_and_thawing(means, while_pending):
    def freeze(model, optimizer, on):
        if means == "parent":
            model.requires_grad_(on).head.requires_grad_()
        elif means == "module":
            model.bags.requires_grad_(on)
        else:
            named = [p for name, p in model.named_parameters() if name.startswith("bags.")]
            for p in named if means == "names" else optimizer.param_groups[0]["params"]:
                p.requires_grad = on

    def loop(model, optimizers):
        for i in range(5):
            model(*batch(i)).backward()
            if while_pending:
                freeze(model, optimizers[1], i % 2 == 1)
                model(*batch(i + 9)).backward()
            step(optimizers)
            if not while_pending:
                freeze(model, optimizers[1], i % 2 == 1)

    agree(loop)


def checkpointed(model, reentrant):
    one = torch.ones((), requires_grad=True)
    return sum(
        checkpoint(lambda x, i=i: model(*batch(i)) * x, one, use_reentrant=reentrant)
        for i in range(3)
    ) + model(*batch(4))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("update", ["step", "backward"])
def test_activation_checkpointing(update, reentrant):
    ours, plain = Model(our_bags(update=update)), Model(PlainBags())
    for model in (ours, plain):
        optimizers = [] if model.is_ours and update == "backward" else model.optimizers()[1:]
        for _ in range(2):
            checkpointed(model, reentrant).backward()
            step(optimizers)
    same_weights(ours, plain)


def test_autocast_closures_and_per_sample_weights():
    def loop(model, optimizers):
        factors = torch.linspace(-1, 2, 99, requires_grad=True)
        for i in range(3):

            def closure(inputs=batch(i)):  # noqa: B008
                with torch.autocast("cpu"):
                    loss = model(*inputs, factors[: len(inputs[0])])
                loss.backward()
                return loss

            assert optimizers[1].step(closure) > 0
            optimizers[1].zero_grad(), step(optimizers[:1])
        return factors.grad

    agree(loop)


def test_only_a_whole_backward_pass_counts():
    def loop(model, optimizers):
        torch.autograd.grad(model(*batch(0)), model.head.weight)
        model(*batch(1)).backward(inputs=[model.head.weight])
        loss = model(*batch(2))
        loss.backward(retain_graph=True), loss.backward()
        step(optimizers)

    agree(loop)


def test_a_gradient_may_be_reused_after_backward():
    def loop(model, optimizers):
        bias, dy = torch.zeros(8, 2 * DIM, requires_grad=True), torch.ones(8, 2 * DIM)
        inputs = torch.arange(16), torch.arange(17)
        model.bags(*inputs).backward(dy)
        ((model.bags(*inputs) + bias) * -0.5).sum().backward()
        model.bags(*inputs).backward(torch.from_numpy(values := dy.numpy() * -0.25))
        dy.fill_(9), bias.grad.fill_(9), values.fill(9)
        step(optimizers)

    agree(loop)


def test_what_would_never_train_is_refused():
    model = Model(our_bags())
    with refused(RuntimeError, r"widend.torch.Optimizer\(model\).*update='backward'"):
        model(*batch(0)).backward()
    fused = Model(our_bags(update="backward"))
    for call in (wt.Optimizer, lambda own: wt.clip_grad_norm_(own, 1)):
        with refused(ValueError, "update='step'"):
            call(fused)
    with refused(ValueError, "none of widend's bags"):
        wt.Optimizer(model.head)
    with refused(TypeError, "the torch.nn.Module itself"):
        wt.Optimizer(model.parameters())
    twice = torch.nn.ModuleList([model.bags, wt.EmbeddingBags.from_bags(model.bags.bags)])
    with refused(ValueError, "two modules train the same bags"):
        wt.Optimizer(twice).step()


def test_an_update_in_backward_refuses_loss_scaling_and_nested_reentrant_checkpoints():
    model, one = Model(our_bags(update="backward")), torch.ones((), requires_grad=True)
    with refused(RuntimeError, "nested reentrant checkpoints"):
        checkpoint(lambda x: x * checkpointed(model, True), one, use_reentrant=True).backward()
    scaler = torch.amp.GradScaler("cpu")
    with refused(RuntimeError, "a GradScaler is in use"):
        scaler.scale(model(*batch(0))).backward()
    del scaler
    assert model.state_dict()["bags.steps"] == 0


def test_an_average_of_the_parameters_does_not_serve_stale_tables():
    model = Model(our_bags())
    optimizers, average = model.optimizers(), torch.optim.swa_utils.AveragedModel(model)
    model(*batch(0)).backward(), step(optimizers), average.update_parameters(model)
    with refused(ValueError, "were left behind"):
        average(*batch(1))
    average.module.bags.load_state_dict(model.bags.state_dict())
    assert average(*batch(1)) == model(*batch(1)) == copy.deepcopy(model)(*batch(1))


def test_a_refused_step_changes_no_module_and_can_be_dropped():
    both = torch.nn.ModuleList([our_bags(), our_bags()])
    optimizer, before = wt.Optimizer(both), copy.deepcopy(both.state_dict())
    (both[0](*batch(0)).sum() + both[1](*batch(0)).sum() * torch.nan).backward()
    with refused(ValueError, "would not be finite"):
        optimizer.step()
    optimizer.zero_grad(), optimizer.step()
    torch.testing.assert_close(both.state_dict(), before, rtol=0, atol=0)


def test_gradients_of_a_huge_table_take_the_memory_of_their_batches():
    bags = wt.EmbeddingBags([(2**33, 16)], init="zeros", learning_rate=1)
    optimizers = torch.optim.Adagrad(bags.parameters()), wt.Optimizer(bags)
    for _ in range(2):
        bags(torch.tensor([2**32 + 7]), torch.tensor([0, 1])).sum().backward()
    assert wt.clip_grad_norm_(bags, 4) == 8
    step(optimizers)
    close(copy.deepcopy(bags).weights[0][[7, 2**32 + 7], 0], torch.tensor([0, -1.0]))


@pytest.mark.parametrize("make", [our_bags, lambda: wt.EmbeddingBag(ROWS, DIM)])
def test_tables_are_freed_with_their_model(make):
    module = make()
    optimizer, alive = wt.Optimizer(module), weakref.ref(module.bags)
    gc.disable()
    try:
        module(*batch(0)).sum().backward(), optimizer.step(), module(*batch(0)).sum().backward()
        del module, optimizer
        assert alive() is None
    finally:
        gc.enable()


def saved(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, saved, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("optimizer", ["adam", None])
def test_a_copy_with_its_optimizer_trains_on_alone(duplicate, optimizer):
    model = Model(our_bags(optimizer=optimizer))
    stepper = wt.Optimizer(model) if optimizer else torch.optim.SGD(model.bags.parameters(), RATE)

    def train(model, stepper):
        model(*batch(1)).backward(), step([stepper])

    train(model, stepper)
    other, before = duplicate((model, stepper)), model.tables()
    train(*other)
    assert all(map(torch.equal, model.tables(), before))
    train(model, stepper)
    assert all(map(torch.equal, model.tables(), other[0].tables()))
    assert not torch.equal(model.tables()[1], before[1])


# ---- Graphs ----


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_model_trains(backend, fresh_compiler):
    def loop(model, optimizers):
        def twice(ids, offsets, scales):  # A compiler must not take the two for one.
            return (
                model.head(model.bags(ids, offsets, scales) + model.bags(ids, offsets, scales))
                .square()
                .mean()
            )

        run = (
            torch.compile(twice, backend=backend, fullgraph=True, dynamic=True)
            if model.is_ours
            else twice
        )
        for i in range(4):
            ids, offsets = batch(i, 5 + i)
            factors = torch.linspace(-1, 2, len(ids), requires_grad=True)
            run(ids, offsets, factors).backward()
            if i % 2:
                step(optimizers)
        return factors.grad

    agree(loop)


def test_a_compiled_model_freezes_and_serves(fresh_compiler):
    def loop(model, optimizers):
        run = torch.compile(model, backend="aot_eager", fullgraph=True) if model.is_ours else model
        for trains in (True, False, True):
            model.bags.requires_grad_(trains)
            run(*batch(0)).backward(), step(optimizers)
        with torch.inference_mode():
            return run(*batch(0))

    agree(loop)


@pytest.mark.parametrize(
    "settings",
    [{"optimizer": None}, {"optimizer": "sgd", "update": "backward", "learning_rate": RATE}],
)
def test_the_other_ways_to_train_compile(settings, fresh_compiler):
    ours, plain = Model(our_bags(**settings)), Model(PlainBags())
    for model, run in [
        (ours, torch.compile(ours, backend="aot_eager", fullgraph=True)),
        (plain, plain),
    ]:
        for i in range(2):
            run(*batch(i)).backward(), step([torch.optim.SGD(model.parameters(), RATE)])
    same_weights(ours, plain)


def exported(model):
    sizes = {0: torch.export.Dim.AUTO}
    return torch.export.export(model, batch(0), dynamic_shapes=((sizes, sizes),))


GRAPHS = {
    "trace": lambda model: torch.jit.trace(model, batch(0)),
    "export": lambda model: exported(model).module(),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", GRAPHS)
def test_a_graph_reads_new_ids_trains_and_outlives_its_model(kind):
    def loop(model, optimizers):
        run = GRAPHS[kind](model) if model.is_ours else model
        for i in range(2):
            run(*batch(i + 1, 5)).backward(), step(optimizers)
        return run(*batch(9, 11))

    agree(loop)
    with torch.no_grad():
        close(GRAPHS[kind](Model(our_bags()))(*batch(1, 3)), Model(our_bags())(*batch(1, 3)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", GRAPHS)
@pytest.mark.parametrize("tables", ["fused", "parameters", "quantised", "growing"])
def test_a_saved_program_carries_fixed_tables(kind, tables):
    shapes = [(ROWS, DIM), (None if tables == "growing" else ROWS, DIM)]
    bags = wt.EmbeddingBags(
        shapes, pooling="mean", optimizer=None if tables == "parameters" else "adam"
    )
    model = Model(
        wt.EmbeddingBags.from_bags(bags.bags.quantize("int8")) if tables == "quantised" else bags
    )
    library, file = torch.jit if kind == "trace" else torch.export, io.BytesIO()
    library.save(GRAPHS[kind](model) if kind == "trace" else exported(model), file)
    loaded = library.load(io.BytesIO(file.getvalue()))
    run = loaded if kind == "trace" else loaded.module()
    if tables == "growing":
        with pytest.raises(RuntimeError, match="only fixed, unsharded tables"):
            run(*batch(1, 3))
    else:
        close(run(*batch(1, 3)), model(*batch(1, 3)))
    if tables == "fused":
        with pytest.raises(RuntimeError, match="loaded program cannot train"):
            run(*batch(1, 3)).backward()
