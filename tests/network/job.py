"""One rank of the jobs in test_namespaces.py: `job.py KIND FOLDER STEPS` saves after each step."""

import sys

import numpy as np

import widend as mx

TABLES, SAMPLES = [(20_000, 64), (None, 32)], 4096
SETTINGS = {"optimizer": "adagrad", "learning_rate": 0.1, "seed": 1}


def ids_of(step):
    return np.random.default_rng(step).integers(0, 20_000, (2, SAMPLES, 3))


def train(look_up, ids):
    with mx.autograd.record():
        loss = (look_up(ids.ravel(), np.arange(0, ids.size + 1, 3)) - 1).square().sum()
    loss.backward()


def in_mx():
    mesh = mx.dist.Mesh(-1)
    bags = mx.dist.ShardedEmbeddingBags(TABLES, mesh, **SETTINGS)
    return bags, lambda ids: train(lambda *own: bags(bags.preprocess(*own)), ids[:, mesh.rank :: 2])


def in_pytorch():
    import torch

    import widend.torch

    torch.distributed.init_process_group("gloo")
    module, rank = (
        widend.torch.ShardedEmbeddingBags(TABLES, sharding="column", **SETTINGS),
        torch.distributed.get_rank(),
    )
    optimizer = widend.torch.Optimizer(module)

    def step(ids):
        own = torch.from_numpy(ids[:, rank::2].ravel())
        (2 * (module(own, torch.arange(0, len(own) + 1, 3)) - 1).square().sum()).backward()
        optimizer.step()

    return module.bags, step


if __name__ == "__main__":
    bags, step = in_pytorch() if sys.argv[1] == "pytorch" else in_mx()
    for number in range(int(sys.argv[3])):
        step(ids_of(number))
        bags.save(sys.argv[2])
        print("saved", number + 1, flush=True)
