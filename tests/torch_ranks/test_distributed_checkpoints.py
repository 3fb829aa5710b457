"""Tables through torch.distributed.checkpoint, into other layouts and numbers of ranks."""

import os

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.parallel import DistributedDataParallel

import widend.torch as wt
from support.torch_models import Model, close, step
from widend.embedding import EmbeddingBags

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
LAYOUTS = ["replicated", "row", "column", "table"]
TABLES = [(30, 5), (None, 2), (1, 1)]
IDS = torch.tensor([1, 29, 2, 3, -7, 2**40, 5, 6, 0, 0, 0, 0]), torch.arange(13)


@pytest.fixture(scope="module")
def fewer():
    return dist.new_group(range(RANKS - 1))


def model_of(layout, optimizer, seed, group=None, tables=TABLES):
    settings = {"optimizer": optimizer, "learning_rate": 0.1, "seed": seed}
    if layout == "replicated":
        return Model(wt.EmbeddingBags(tables, **settings))
    return Model(wt.ShardedEmbeddingBags(tables, group, layout, **settings))


def train(model, optimizer):
    """All ranks have the same samples, so their number does not matter."""
    loss = model(*IDS)
    loss.backward(), step([optimizer])
    return loss.detach()


@pytest.mark.parametrize("optimizer", ["adam", "rowwise_adagrad"])
@pytest.mark.parametrize("saved", LAYOUTS)
def test_training_resumes_in_any_layout_on_fewer_or_more_ranks(
    saved, optimizer, fewer, shared_folder
):
    for number, (saver, loader) in enumerate([(None, fewer), (fewer, None)]):
        path, losses = shared_folder / str(number), [None]
        if saver is None or RANK < RANKS - 1:
            model = model_of(saved, optimizer, 1, saver)
            stepper = wt.Optimizer(model)
            train(model, stepper), train(model, stepper)
            dcp.save({"model": model.state_dict()}, checkpoint_id=path, process_group=saver)
            losses = [[train(model, stepper) for _ in range(3)]]
        dist.broadcast_object_list(losses)
        for layout in LAYOUTS if loader is None or RANK < RANKS - 1 else []:
            model = model_of(layout, optimizer, 2, loader)
            stepper = wt.Optimizer(model)
            train(model, stepper)
            state = {"model": model.state_dict()}
            dcp.load(state, checkpoint_id=path, process_group=loader, planner=wt.LoadPlanner())
            model.load_state_dict(state["model"])
            close([train(model, stepper) for _ in range(3)], losses[0])


@pytest.mark.parametrize("layout", ["replicated", "row"])
def test_pytorchs_helpers_for_a_model_and_its_optimizers(layout, shared_folder):
    def made(seed):
        model = model_of(layout, "adagrad", seed)
        return DistributedDataParallel(model), model.optimizers()

    (first, optimizers), (second, others) = made(1), made(2)
    first(*IDS).backward(), step(optimizers)
    optimizers[1].param_groups[0]["lr"] = 0.5

    def state_of(model, both):
        (weights, dense), tables = get_state_dict(model, both[0]), get_state_dict(model, both[1])[1]
        return {"model": weights, "dense": dense, "tables": tables}

    dcp.save(state_of(first, optimizers), checkpoint_id=shared_folder)
    dcp.load(
        state := state_of(second, others), checkpoint_id=shared_folder, planner=wt.LoadPlanner()
    )
    for optimizer, name in zip(others, ["dense", "tables"], strict=True):
        set_state_dict(
            second, optimizer, model_state_dict=dict(state["model"]), optim_state_dict=state[name]
        )
    for model, both in [(first, optimizers), (second, others)]:
        model(*IDS).backward(), step(both)
    assert torch.equal(first(*IDS), second(*IDS))
    assert others[1].param_groups[0]["lr"] == 0.5


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_a_state_dict_loads_if_it_has_this_ranks_shards_or_whole_tables(layout):
    whole, sharded, again = (
        model_of("replicated", "adam", 1),
        model_of(layout, "adam", 2),
        model_of("replicated", "adam", 3),
    )
    train(whole, wt.Optimizer(whole))
    sharded.load_state_dict(whole.state_dict())
    close(sharded(*IDS), whole(*IDS))
    states = [None] * RANKS
    dist.all_gather_object(states, sharded.state_dict())
    again.load_state_dict({name: tensor for state in states for name, tensor in state.items()})
    assert torch.equal(again(*IDS), whole(*IDS))
    with pytest.raises(RuntimeError, match=r"only its own shards|Missing key"):
        sharded.load_state_dict(states[RANK - 1])
    with pytest.raises(RuntimeError, match=r"only its own shards|Missing key"):
        again.load_state_dict(states[RANK])


@pytest.mark.parametrize("shape", [(31, 5), (29, 5), (30, 4)])
def test_a_table_of_another_shape_is_refused(shape, shared_folder):
    dcp.save(model_of("row", "sgd", 1).state_dict(), checkpoint_id=shared_folder)
    state = model_of("column", "sgd", 1, tables=[shape, *TABLES[1:]]).state_dict()
    with pytest.raises(dcp.CheckpointException, match=r"more rows|has 4 columns"):
        dcp.load(state, checkpoint_id=shared_folder, planner=wt.LoadPlanner())


@pytest.mark.parametrize("saved", LAYOUTS)
def test_a_policy_goes_on_in_any_layout(saved, shared_folder):
    tables = [TABLES[0], wt.Table(None, 2, ttl=2, admit_after=2 * RANKS + 1), TABLES[2]]
    model = model_of(saved, "adam", 1, tables=tables)
    if saved == "replicated":
        model = DistributedDataParallel(model)
    stepper = wt.Optimizer(model)
    train(model, stepper), train(model, stepper)
    plain = getattr(model, "module", model)
    dcp.save({"model": plain.state_dict()}, checkpoint_id=shared_folder)
    losses = [train(model, stepper) for _ in range(3)]
    for layout in LAYOUTS[1:]:
        model = model_of(layout, "adam", 2, tables=tables)
        state = {"model": model.state_dict()}
        dcp.load(state, checkpoint_id=shared_folder, planner=wt.LoadPlanner())
        model.load_state_dict(state["model"])
        stepper = wt.Optimizer(model)
        close([train(model, stepper) for _ in range(3)], losses)
        (bags,) = (own for own in model.modules() if isinstance(own, wt.EmbeddingBags))
        assert (bags.stats(1)["admitted"], bags.stats(1)["rejected"]) == (4, 8)


def test_replicas_keep_their_place_in_a_chain_of_deltas(shared_folder):
    if RANK == 0:
        bags = wt.EmbeddingBags(TABLES)
        bags.save(shared_folder / "base"), bags.upsert(1, [5], [[1, 2]])
        bags.save_delta(shared_folder / "delta")
    dist.barrier()
    bags = wt.EmbeddingBags.from_bags(EmbeddingBags.load(shared_folder / "base"))
    DistributedDataParallel(Model(bags))
    bags.apply_delta(shared_folder / "delta")
    assert bags.contains(1, [5])


def test_replicas_must_make_the_same_edits():
    bags = wt.EmbeddingBags(TABLES)
    model = DistributedDataParallel(Model(bags))
    stepper = wt.Optimizer(model)
    bags.upsert(1, [5], [[1, 2]])
    train(model, stepper)
    bags.remove(1, [RANK])
    with pytest.raises(ValueError, match="upserts and removals"):
        train(model, stepper)
