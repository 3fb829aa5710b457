"""Train a two-tower recommender on made-up clicks.

    python examples/two_tower.py [--steps 200]

One tower turns a user's id into a vector, and the other an item's: an embedding, and then two dense
layers. The loss asks each user in a batch to pick their own item out of the batch's items. Adam
updates only the embedding rows that a batch used.

The program also runs on MXNet, with `import mxnet as mx`.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np

import widend as mx

IDS = {"user": 400, "item": 200}
TASTES, WIDTH, HIDDEN, BATCH = 20, 16, 32, 128


def new_tower(ids: int, rng: np.random.RandomState) -> dict[str, Any]:
    values = {
        "table": rng.normal(0, 0.1, (ids, WIDTH)),
        "hidden_weight": rng.normal(0, WIDTH**-0.5, (HIDDEN, WIDTH)),
        "hidden_bias": np.zeros(HIDDEN),
        "top_weight": rng.normal(0, HIDDEN**-0.5, (WIDTH, HIDDEN)),
    }
    tower = {name: mx.nd.array(start) for name, start in values.items()}
    for name, weight in tower.items():
        weight.attach_grad(stype="row_sparse" if name == "table" else None)
    return tower


def encode(tower: dict[str, Any], ids: Any) -> Any:
    ids, table = mx.nd.array(ids, dtype="int64"), tower["table"]
    x = mx.nd.Embedding(ids, table, input_dim=len(table), output_dim=WIDTH, sparse_grad=True)
    x = mx.nd.FullyConnected(x, tower["hidden_weight"], tower["hidden_bias"], num_hidden=HIDDEN)
    x = mx.nd.Activation(x, act_type="tanh")
    return mx.nd.FullyConnected(x, tower["top_weight"], num_hidden=WIDTH, no_bias=True)


def clicks(rng: np.random.RandomState) -> tuple[Any, Any]:
    """A user clicks items of their own taste, which is an id's remainder."""
    users = rng.randint(0, IDS["user"], BATCH)
    return users, rng.randint(0, IDS["item"] // TASTES, BATCH) * TASTES + users % TASTES


def train(steps: int) -> Iterator[float]:
    """Gives each step's loss."""
    rng = np.random.RandomState(0)
    towers = {side: new_tower(ids, rng) for side, ids in IDS.items()}
    update = mx.optimizer.get_updater(mx.optimizer.create("adam", learning_rate=0.01))
    for _ in range(steps):
        users, items = clicks(rng)
        with mx.autograd.record():
            scores = mx.nd.dot(
                encode(towers["user"], users), encode(towers["item"], items), transpose_b=True
            )
            loss = -mx.nd.pick(mx.nd.log_softmax(scores), mx.nd.arange(BATCH)).mean()
        loss.backward()
        for side, tower in towers.items():
            for name, weight in tower.items():
                update(f"{side}_{name}", weight.grad, weight)
        yield float(loss.asscalar())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=200, help="batches to train on (default: 200)")
    steps = parser.parse_args().steps
    guessing, best = np.log([BATCH, 1 + (BATCH - 1) / TASTES])
    print(f"Guessing gives a loss of {guessing:.2f}, and knowing every taste about {best:.2f}.")
    for step, loss in enumerate(train(steps), 1):
        if step % 20 == 0 or step in (1, steps):
            print(f"step {step:4}: loss {loss:.4f}")


if __name__ == "__main__":
    main()
