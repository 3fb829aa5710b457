"""Factorizes a matrix of ratings that has more than 2^32 users, through Module.

The users' table is row_sparse, so it holds only the rows of those who have rated something.
"""

import tempfile
from typing import Any

import numpy as np

import widend as mx

USERS, ITEMS, RANK = 2**32 + 2**20, 50, 4


def made_up_ratings(count: int = 8000) -> tuple[Any, Any, Any]:
    """Users past 2^32, items, and ratings that a few hidden tastes explain."""
    rng = np.random.default_rng(0)
    ids = 2**32 + rng.choice(2**20, 200, replace=False)
    tastes, traits = rng.normal(size=(len(ids), RANK)), rng.normal(size=(ITEMS, RANK))
    users, items = rng.integers(len(ids), size=count), rng.integers(ITEMS, size=count)
    return ids[users], items, (tastes[users] * traits[items]).sum(axis=1) / RANK**0.5


def network() -> Any:
    table = mx.sym.var("user_weight", stype="row_sparse", init=mx.init.Zero())
    user = mx.sym.Embedding(mx.sym.var("user"), table, USERS, RANK, sparse_grad=True, name="users")
    item = mx.sym.Embedding(mx.sym.var("item"), input_dim=ITEMS, output_dim=RANK, name="items")
    return mx.sym.LinearRegressionOutput(mx.sym.sum(user * item, axis=1), mx.sym.var("rating"))


def rows_of(table: mx.nd.NDArray, ids: Any) -> Any:
    return mx.nd.Embedding(mx.nd.array(ids, dtype="int64"), table, USERS, RANK).asnumpy()


def main() -> None:
    mx.random.seed(0)
    users, items, ratings = made_up_ratings()
    batches = mx.io.NDArrayIter({"user": users, "item": items}, {"rating": ratings}, 256)
    names: dict[str, Any] = {"data_names": ["user", "item"], "label_names": ["rating"]}
    module, loss = mx.mod.Module(network(), **names), mx.metric.MSE()
    module.fit(
        batches,
        eval_metric=loss,
        epoch_end_callback=lambda epoch, *_: print(f"epoch {epoch}: loss {loss.get()[1]:.4f}"),
        optimizer="adam",
        optimizer_params={"learning_rate": 0.03},
        initializer=mx.init.Normal(0.3),
        num_epoch=8,
    )

    table, seen = module.get_params()[0]["user_weight"], np.unique(users)
    learned = rows_of(table, seen).any(axis=1).sum()
    aliases = rows_of(table, seen % 2**32).any(axis=1).sum()
    print(f"{learned} of {len(seen)} rows past 2^32 learned, and {aliases} of their 32-bit aliases")

    with tempfile.TemporaryDirectory() as folder:
        module.save_checkpoint(f"{folder}/ratings", 8)
        loaded = mx.mod.Module.load(f"{folder}/ratings", 8, **names)
    loaded.bind(batches.provide_data, for_training=False)
    is_same = np.array_equal(loaded.predict(batches).asnumpy(), module.predict(batches).asnumpy())
    print(f"the reloaded checkpoint predicts {'the same' if is_same else 'something else'}")
    if learned != len(seen) or aliases or not is_same:
        raise SystemExit("a check failed")


if __name__ == "__main__":
    main()
