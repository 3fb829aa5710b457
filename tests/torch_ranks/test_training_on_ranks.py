"""Replicated and sharded tables train as one plain model does on all ranks' samples."""

import contextlib
import copy
import functools
import os

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel

import widend as mx
import widend.torch as wt
from support.helpers import refused
from support.torch_models import (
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

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
LAYOUTS = ["replicated", "row", "column", "table", "auto"]
pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


def model_of(layout, **settings):
    if layout == "replicated":  # Only rank 0 has the plain model's tables.
        return Model(our_bags(seed=1 + RANK, **settings))
    return Model(our_bags(functools.partial(wt.ShardedEmbeddingBags, sharding=layout), **settings))


def own_batch(i, rank=RANK):
    return batch(10 * i + rank, 3 + rank)


def mean_loss(plain, i, ranks=range(RANKS)):
    return sum(plain(*own_batch(i, rank)) for rank in ranks) / RANKS


def equal_on_all_ranks(tensors):
    everyone = [None] * RANKS
    dist.all_gather_object(everyone, tensors)
    torch.testing.assert_close(everyone, [tensors] * RANKS, rtol=0, atol=0)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("clips", [False, True])
def test_accumulation_clipping_and_loss_scaling(layout, clips):
    ours, plain = model_of(layout), Model(PlainBags())
    optimizers, plain_optimizers = ours.optimizers(), plain.optimizers()
    parallel, scaler = DistributedDataParallel(ours), torch.amp.GradScaler("cpu", growth_interval=1)
    for i in range(0, 8, 2):
        overflows = i == 2
        with parallel.no_sync():
            scaler.scale(parallel(*own_batch(i))).backward()
        scaler.scale(
            parallel(*own_batch(i + 1)) * (torch.inf if overflows and RANK == 1 else 1)
        ).backward()
        if clips:
            [*map(scaler.unscale_, optimizers)]
            norm = wt.clip_grad_norm_(ours, 0.3)
        for optimizer in optimizers:
            scaler.step(optimizer), optimizer.zero_grad()
        scaler.update()
        if not overflows:
            (mean_loss(plain, i) + mean_loss(plain, i + 1)).backward()
            if clips:
                close(norm, clip_plainly(plain, 0.3))
            step(plain_optimizers)
    same_weights(ours, plain)
    equal_on_all_ranks(ours.tables())


@pytest.mark.parametrize("layout", LAYOUTS[:4])
def test_tables_that_pytorchs_optimizers_train(layout):
    ours, plain = model_of(layout, optimizer=None), Model(PlainBags())
    parallel = DistributedDataParallel(ours)
    for i in range(3):
        parallel(*own_batch(i)).backward(), mean_loss(plain, i).backward()
        close(wt.clip_grad_norm_(ours, 0.3), clip_plainly(plain, 0.3))
        step([torch.optim.SGD(model.parameters(), RATE) for model in (ours, plain)])
    same_weights(ours, plain)


@pytest.mark.parametrize("layout", ["replicated", "row"])
def test_a_compiled_model_with_per_sample_weights(layout):
    torch.compiler.reset()
    ours, plain = model_of(layout), Model(PlainBags())
    run = DistributedDataParallel(torch.compile(ours, backend="aot_eager", fullgraph=True))
    optimizers = [*ours.optimizers(), *plain.optimizers()]
    for i in range(2):
        inputs = [own_batch(i, rank) for rank in range(RANKS)]
        factors = [torch.linspace(1, 2, len(ids), requires_grad=True) for ids, _ in inputs]
        own = factors[RANK].detach().requires_grad_()
        run(*inputs[RANK], own).backward()
        (
            sum(plain(*pair, scales) for pair, scales in zip(inputs, factors, strict=True)) / RANKS
        ).backward()
        close(own.grad / RANKS, factors[RANK].grad)
        step(optimizers)
    same_weights(ours, plain)


def test_an_update_in_backward_needs_sharded_tables():
    ours, plain = model_of("column", update="backward"), Model(PlainBags())
    DistributedDataParallel(ours)(*own_batch(0)).backward()
    mean_loss(plain, 0).backward(), step(plain.optimizers()[1:])
    close(ours.tables(), plain.tables())
    with refused(RuntimeError, "would miss the other ranks' gradients"):
        DistributedDataParallel(model_of("replicated", update="backward").bags)(
            *own_batch(0)
        ).sum().backward()
    dist.barrier()


def test_a_rank_may_leave_the_bags_unused_or_read_their_norm_alone():
    class Sometimes(Model):
        def forward(self, *inputs):
            return super().forward(*inputs) if inputs else self.head.bias.sum() * 0

    ours, plain = Sometimes(our_bags()), Model(PlainBags())
    optimizers = [*ours.optimizers(), *plain.optimizers()]
    parallel = DistributedDataParallel(ours, find_unused_parameters=True)
    for i in range(3):
        parallel(*(own_batch(i) if i != RANK else ())).backward()
        mean_loss(plain, i, set(range(RANKS)) - {i}).backward()
        if RANK == 1 and i == 0:
            assert ours.bags.anchor.grad.norm() > 0
        step(optimizers)
    same_weights(ours, plain)


def test_ranks_may_have_different_numbers_of_batches():
    ours, plain = model_of("replicated"), Model(PlainBags())
    parallel, optimizers = DistributedDataParallel(ours), ours.optimizers()[1:]
    with Join([parallel, *optimizers]):
        for i in range(RANK + 1):
            parallel(*own_batch(i)).backward(), step(optimizers)
    plain_optimizers = plain.optimizers()[1:]
    for i in range(RANKS):
        mean_loss(plain, i, range(i, RANKS)).backward(), step(plain_optimizers)
    same_weights(ours, plain)
    other = DistributedDataParallel(model_of("replicated"))
    with refused(RuntimeError, r"Join\(\[model, optimizer\]\)"), other.join():
        wt.Optimizer(other).step()


def test_a_process_group_replicates_without_a_wrapper():
    bags = wt.EmbeddingBags(
        [(2**33, 2), (None, 2)], init="zeros", optimizer="adagrad", learning_rate=1
    )
    alone = wt.Optimizer(bags)
    bags(torch.tensor([2**32 + RANK, RANK]), torch.arange(3)).sum().backward(), alone.step()
    optimizer = wt.Optimizer(bags, dist.group.WORLD)
    assert bags.weights[0][2**32 : 2**32 + 2, 0].tolist() == [-1, 0]
    bags(torch.tensor([7, 10 + RANK]), torch.arange(3)).sum().backward(), optimizer.step()
    assert bags.bags.keys(1).asnumpy().tolist() == [0, *range(10, 10 + RANKS)]
    equal_on_all_ranks(bags.state_dict()["squares_0"][[7, 2**32, 2**32 + 1]])


def test_converted_modules_stay_in_step():
    def made():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Embedding(ROWS, DIM), torch.nn.Linear(DIM, 1))

    ours, plain = (
        DistributedDataParallel(model) for model in (wt.convert(made(), "sgd", RATE), made())
    )
    optimizers = [
        wt.Optimizer(ours),
        *(torch.optim.SGD(m.parameters(), RATE) for m in (ours, plain)),
    ]
    for i in range(2):
        for model in (ours, plain):
            model(own_batch(i)[0]).square().mean().backward()
        step(optimizers)
    close(ours.module[0].weight.detach(), plain.module[0].weight.detach())


@pytest.mark.parametrize("layout", ["replicated", "row"])
@pytest.mark.parametrize("fault", ["rate", "nan"])
def test_a_fault_on_one_rank_raises_on_all_and_changes_nothing(layout, fault):
    bags = model_of(layout).bags
    optimizer = wt.Optimizer(bags, dist.group.WORLD)
    before = copy.deepcopy(bags.state_dict())
    (bags(*own_batch(0)).sum() * (torch.nan if fault == "nan" and RANK == 1 else 1)).backward()
    optimizer.param_groups[0]["lr"] *= 1 + (fault == "rate" and RANK == 1)
    with refused(ValueError, "would not be finite" if fault == "nan" else "learning rate 0.2"):
        optimizer.step()
    bags.learning_rate = RATE
    close(bags.state_dict(), before)
    optimizer.zero_grad()
    with (
        refused(IndexError, "table 0 has 30 rows") if layout == "row" else contextlib.nullcontext()
    ):
        bags(torch.tensor([ROWS * (layout == "row" and RANK == 1), 0]), torch.arange(3))
    bags(*own_batch(0)).sum().backward(), optimizer.step()
    assert bags.state_dict()["steps"] == 1


def test_a_copy_of_the_wrapper_does_not_train_apart():
    with refused(RuntimeError, "wrap the model again"):
        copy.deepcopy(DistributedDataParallel(model_of("replicated")))(*own_batch(0))


def test_shards_and_their_wrapper_need_the_same_ranks():
    alone, _ = dist.new_subgroups(1)
    with refused(ValueError, "give both the same process group"):
        DistributedDataParallel(wt.ShardedEmbeddingBags([(4, 2)], alone))


def test_a_mesh_uses_the_process_group():
    group = dist.new_group([0, 1])
    assert mx.dist.Mesh(-1).size == RANKS and mx.dist.Mesh(1).size == 1
    if RANK < 2:
        values = mx.nd.arange(3 * 2**20).reshape(2**10, -1)
        halves = mx.dist.shard(values, mx.dist.Mesh(-1, group), [0, -1])
        assert (halves.reshard([-1, 0]).gather() == values).min() == 1
