"""Upserts, removals and queries of sharded bags. Each rank sees all keys, and takes its own."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend._errors import MXIndexError
from widend.embedding._inputs import on_host
from widend.nd import NDArray

if TYPE_CHECKING:
    from widend.dist._bags import ShardedEmbeddingBags


def _gathered(
    bags: "ShardedEmbeddingBags", step: str, table: int, *arrays: NumpyArray[Any]
) -> list[list[NumpyArray[Any]]]:
    flat = [on_host(values.reshape(-1)) for values in arrays]
    found = bags._mesh._transport.all_gather_arrays(f"{step} table {table} of {bags._name}", flat)
    return [[np.asarray(own) for own in of_ranks] for of_ranks in found]


def own_rows(
    bags: "ShardedEmbeddingBags", table: int, ids: NDArray, values: NDArray
) -> dict[str, NDArray]:
    """This rank's part of an upsert."""
    (rows, width), shard = bags._config.tables[table], bags._shards()[table]
    keys = ids.asnumpy().astype("int64")
    if rows is not None and (bad := np.flatnonzero((keys < 0) | (keys >= rows))).size:
        raise MXIndexError(
            f"ShardedEmbeddingBags.upsert: the id at position {bad[0]} is {keys[bad[0]]}, but "
            f"table {table} has {rows} rows"
        )
    all_keys, all_rows = _gathered(bags, "an upsert into", table, keys, values.asnumpy())
    if shard.rows == 0:
        return {}
    columns = slice(shard.columns.start, shard.columns.stop)
    pairs = zip(all_keys, all_rows, strict=True)
    weights = np.concatenate([own.reshape(-1, width)[shard.holds(k), columns] for k, own in pairs])
    keys = np.concatenate([own[shard.holds(own)] for own in all_keys])
    return {
        "ids": on_host(keys if rows is None else keys // shard.modulus),
        "weights": on_host(weights),
    }


def own_removals(bags: "ShardedEmbeddingBags", table: int, keys: NDArray) -> dict[str, NDArray]:
    (of_ranks,) = _gathered(bags, "a removal from", table, keys.asnumpy().astype("int64"))
    return {} if bags._shards()[table].rows == 0 else {"removed": on_host(np.concatenate(of_ranks))}


def contains(bags: "ShardedEmbeddingBags", table: int, keys: NDArray) -> NDArray:
    own, rows = keys.asnumpy().astype("int64"), bags._config.tables[table][0]
    if rows is not None:
        return on_host(np.asarray((own >= 0) & (own < rows)))
    (of_ranks,) = _gathered(bags, "a search of", table, own)
    held = bags._native.contains(table, on_host(np.concatenate(of_ranks))).asnumpy()
    (answers,) = _gathered(bags, "the answers of", table, np.packbits(held))
    first = sum(map(len, of_ranks[: bags._mesh.rank]))
    found = np.unpackbits(np.bitwise_or.reduce(answers))[first : first + own.size]
    return on_host(found.astype(bool).reshape(own.shape))


def stats(bags: "ShardedEmbeddingBags", table: int) -> dict[str, int]:
    own, shard = bags._native.stats(table), bags._shards()[table]
    if shard.columns.start > 0:  # Another rank counts the same rows.
        own = dict.fromkeys(own, 0) | {"bytes": own["bytes"]}
    step = f"the stats of table {table} of {bags._name}"
    of_ranks = bags._mesh._transport.all_gather(step, [*own.values()])
    return dict(zip(own, map(sum, zip(*of_ranks, strict=True)), strict=True))
