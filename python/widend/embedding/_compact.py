"""Folding a checkpoint and its deltas into one checkpoint, a block of rows at a time."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _dtypes, autograd, nd, storage
from widend._errors import MXValueError
from widend._formats.catalog import Part as Tensor
from widend._native import _bags, _runtime
from widend.context import cpu
from widend.embedding import _checkpoint
from widend.embedding._checkpoint import Part
from widend.embedding._config import Config
from widend.embedding._embedding_bags import EmbeddingBags
from widend.embedding._inputs import on_host
from widend.embedding._saved_tables import SavedRows, SavedTables, id_ranges
from widend.embedding._shards import Shard, totals_for

_OP = "compact"
_MOST_HELD = 128 * 2**20

# Yields all rows of a part, in blocks.
_Rows = Callable[[Part], Iterator[NumpyArray[Any]]]


def _in_order(base: SavedTables, deltas: dict[str, SavedTables]) -> list[SavedTables]:
    """Each delta names what it follows, so they may be given in any order."""
    chain, by_start = [base], dict[str | None, str]()
    for path, delta in deltas.items():
        if (other := by_start.setdefault(delta.manifest.follows, path)) != path:
            raise MXValueError(f"{_OP}: {other!r} and {path!r} follow the same state; give one")
    while path := by_start.pop(chain[-1].manifest.position, ""):
        chain.append(deltas[path])
        first, own = base.manifest.config, deltas[path].manifest.config
        if dataclasses.replace(own, settings=first.settings) != first:
            raise MXValueError(
                f"{_OP}: {path!r} has other settings than the checkpoint; fold the deltas into the "
                "trainer's own checkpoint, and quantise the result"
            )
    if path := next(iter(by_start.values()), ""):
        raise MXValueError(
            f"{_OP}: {path!r} does not follow the checkpoint or any of the deltas that do; one is "
            "missing, or it is from other bags"
        )
    return chain


@contextlib.contextmanager
def _spilling_beside(target: str) -> Iterator[None]:
    """The target's disk has to hold more for each key than the lists that spill to it."""
    limit, _, _, folder = _runtime.storage_use()
    beside = os.path.dirname(os.path.realpath(target))
    storage.configure(min(limit, _MOST_HELD), folder or beside)
    try:
        yield
    finally:
        storage.configure()  # A command has the settings of its environment.


def _joined(blocks: Iterable[NumpyArray[Any]], most: int, *rest: int) -> nd.NDArray:
    """Blocks of at most `most` rows together, in an array that can spill."""
    joined, end = nd.empty((most, *rest), cpu(), "int64"), 0
    for block in blocks:
        joined[end : end + len(block)] = on_host(block)
        end += len(block)
    return joined[:end]


class _LastLinks:
    """Which link of a chain is the last to name each key."""

    def __init__(
        self,
        links: Sequence[list[SavedRows]],
        keys_of: Callable[[SavedRows], Iterable[NumpyArray[Any]]],
    ) -> None:
        self._map = EmbeddingBags(
            [(None, 1)], optimizer=None, dtype="float64", init="zeros", seed=0
        )
        for number, pieces in enumerate(links[1:], 1):
            for keys in itertools.chain.from_iterable(map(keys_of, pieces)):
                self._map.upsert(0, keys, np.full((len(keys), 1), float(number)))

    def is_final(self, keys: NumpyArray[Any], link: int) -> NumpyArray[Any]:
        last: NumpyArray[Any] = self._map.rows(0, keys).asnumpy()[:, 0]
        return last <= link


def _read(piece: SavedRows, part: Part, first: int, last: int, config: Config) -> NumpyArray[Any]:
    name, dtype = _checkpoint.PARTS[part.number], _dtypes.NAMES[part.dtype]
    found = piece.rows(name, first, last, config.is_one_number(name))
    if found.shape[1] != part.shape[1] or found.dtype.name != dtype:
        raise piece.damaged(name, f"should have rows of {part.shape[1]} numbers of {dtype}")
    return found


def _ascending_ids(piece: SavedRows, height: int) -> Iterator[NumpyArray[Any]]:
    previous = -1
    for ids in piece.id_blocks():
        if ids[0] <= previous or (ids[1:] <= ids[:-1]).any() or ids[-1] >= height:
            raise piece.damaged("ids", f"must ascend within the table's {height} rows")
        previous = ids[-1]
        yield ids


def _growing(links: Sequence[list[SavedRows]], config: Config) -> tuple[nd.NDArray, _Rows]:
    """Each link contributes the rows that no later one writes or removes."""
    last_links = _LastLinks(
        links, lambda piece: itertools.chain(piece.id_blocks(), piece.blocks("removed"))
    )
    blocks = []  # Each with a bit for each row that stays.
    for number, pieces in enumerate(links):
        for piece in pieces:
            for first, last in id_ranges(len(piece)):
                is_kept = last_links.is_final(piece.ids(first, last), number)
                blocks.append((piece, first, last, np.packbits(is_kept), int(is_kept.sum())))
    del last_links

    def kept(step: int) -> Iterator[tuple[SavedRows, int, int, NumpyArray[Any]]]:
        for piece, first, last, bits, _ in blocks:
            is_kept = np.unpackbits(bits, count=last - first).view(bool)
            for start in range(0, len(is_kept), step):
                if (own := is_kept[start : start + step]).any():
                    yield piece, first + start, first + start + len(own), own

    keys = _joined(
        (piece.ids(first, last)[is_kept] for piece, first, last, is_kept in kept(2**18)),
        sum(count for *_, count in blocks),
    )

    def rows(part: Part) -> Iterator[NumpyArray[Any]]:
        for piece, first, last, is_kept in kept(part.block_rows):
            yield _read(piece, part, first, last, config).compress(is_kept, 0)

    return keys, rows


def _union(lists: Sequence[NumpyArray[Any]]) -> NumpyArray[Any]:
    """Their distinct ids, ascending."""
    every = (own[first:last] for own in lists for first, last in id_ranges(len(own)))
    ids = np.asarray(_joined(every, sum(map(len, lists))))
    ids.sort()
    end = 0
    for first, last in id_ranges(len(ids)):
        block = ids[first:last]
        new = block[np.diff(block, prepend=ids[end - 1] if end else -1) != 0]
        ids[end : end + len(new)] = new
        end += len(new)
    return ids[:end]


def _fixed(
    pieces: Sequence[SavedRows], height: int, config: Config
) -> tuple[nd.NDArray | None, _Rows]:
    """The ids of each piece ascend, so a block of the result takes one range from each."""
    listed = [
        np.asarray(_joined(_ascending_ids(piece, height), len(piece))) if piece.has("ids") else None
        for piece in pieces
    ]
    lists = [ids for ids in listed if ids is not None]
    written = _union(lists) if len(lists) == len(listed) else None
    if written is not None and len(written) == height:
        written = None

    def rows(part: Part) -> Iterator[NumpyArray[Any]]:
        for block in part.blocks():
            wanted = np.arange(block.start, block.stop) if written is None else written[block]
            values = np.zeros((len(wanted), part.shape[1]), _dtypes.NAMES[part.dtype])
            bounds = np.array([wanted[0], wanted[-1] + 1])
            for piece, ids in zip(pieces, listed, strict=True):
                if ids is None:
                    first, last = (
                        -((piece.shard.residue - bounds) // piece.shard.modulus)
                    ).tolist()
                else:
                    first, last = np.searchsorted(ids, bounds).tolist()
                if first < last:
                    own = piece.ids(first, last) if ids is None else ids[first:last]
                    values[np.searchsorted(wanted, own)] = _read(piece, part, first, last, config)
            yield values

    return None if written is None else on_host(written), rows


def _waiting(links: Sequence[list[SavedRows]]) -> nd.NDArray:
    """The keys that wait for admission, each with its count. A count of 0 ends a key's wait."""
    last_links = _LastLinks(links, lambda piece: (pairs[:, 0] for pairs in piece.blocks("waiting")))
    blocks = (
        pairs[last_links.is_final(pairs[:, 0], number) & (pairs[:, 1] > 0)]
        for number, pieces in enumerate(links)
        for piece in pieces
        for pairs in piece.blocks("waiting")
    )
    return _joined(blocks, sum(piece.length("waiting") for link in links for piece in link), 2)


def _counters(chain: Sequence[SavedTables], table: int) -> dict[str, nd.NDArray]:
    last, found = chain[-1].rows_of(table), {}
    if totals := [(piece.shard, piece.whole("totals")) for piece in last if piece.has("totals")]:
        found["totals"] = on_host(totals_for(Shard(None, range(0)), totals))
    if last[0].has("waiting"):
        found["waiting"] = _waiting(_since_dropped(chain, table, "waiting"))
    return found


def _since_dropped(chain: Sequence[SavedTables], table: int, what: str) -> list[list[SavedRows]]:
    first = max((n for n, link in enumerate(chain) if table in link.drops(what)), default=0)
    return [link.rows_of(table) for link in chain[first:]]


def _tensors(chain: Sequence[SavedTables], table: int, blank: _bags.Bags) -> dict[str, Tensor]:
    config = chain[0].manifest.config
    height, links = config.tables[table][0], _since_dropped(chain, table, "rows")
    ids, rows = (
        _growing(links, config)
        if height is None
        else _fixed([piece for pieces in links for piece in pieces], height, config)
    )

    def pieces(part: Part) -> Iterator[nd.NDArray]:
        return map(on_host, rows(part))

    with _bags.Contents(blank) as contents:
        parts = _checkpoint.parts_of(contents, table, (height or 0) if ids is None else len(ids))
    tensors = {part.name: part.tensor(pieces) for part in parts} | _checkpoint.lists(table, ids=ids)
    if height is None and ids is not None:
        tensors |= _checkpoint.lists(table, **_counters(chain, table))
        tensors |= _checkpoint.index_tensors(table, ids)
    return tensors


def compact(checkpoint: str, deltas: Sequence[str], target: str, if_exists: str | None) -> None:
    """The result stands where the last delta does, so the next one follows it too."""
    with autograd.pause(), cpu(), _spilling_beside(target):
        base = SavedTables(_OP, checkpoint, wants_delta=False)
        chain = _in_order(base, {path: SavedTables(_OP, path, wants_delta=True) for path in deltas})
        last = chain[-1].manifest
        blank = last.config.in_one_row(cpu())
        tensors: dict[str, Tensor] = {}
        for table in range(len(last.config.tables)):
            tensors |= _tensors(chain, table, blank)
        metadata = _checkpoint.metadata_of(last.config, last.steps)
        if last.position:
            metadata["position"] = last.position
        _checkpoint.write(_OP, target, tensors, metadata, if_exists)
