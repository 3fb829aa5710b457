"""A trainer and a server at work, with each kind of call on a thread of its own."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.bags import train
from support.helpers import same
from widend.embedding import EmbeddingBags, Table

STEPS, REGULARS = 20, np.arange(300)
EDITED = -np.arange(1, 2001)


def regular_rows(bags):
    """Every step adds the same to each of them, so a lookup must find them all equal."""
    return np.unique(bags(np.tile(REGULARS, 3), np.arange(3 * len(REGULARS) + 1)).asnumpy())


@pytest.mark.parametrize("mode", [None, "r"])
def test_lookups_edits_eviction_and_deltas_at_once(mode, tmp_path):
    tables = [Table(None, 8, capacity=20_000, ttl=5), Table(2**33, 8), Table(300, 8)]
    trainer = EmbeddingBags(tables, optimizer="sgd", init="zeros", learning_rate=1)
    trainer.save(tmp_path / "base")
    server, done = EmbeddingBags.load(tmp_path / "base", mmap_mode=mode), threading.Event()
    deltas = (tmp_path / f"delta-{number}" for number in itertools.count())

    def follow():
        trainer.save_delta(path := next(deltas))
        server.apply_delta(path)

    def edit():
        trainer.upsert(0, EDITED, np.ones((len(EDITED), 8), "float32"))
        trainer.remove(0, EDITED[::2])

    def look_up(bags):
        assert len(regular_rows(bags)) == 1
        assert bags.stats(0)["rows"] <= 20_000 and len(bags.contains(0, EDITED)) == len(EDITED)

    def until_done(work, *arguments):
        while not done.is_set():
            work(*arguments)

    with ThreadPoolExecutor(5) as pool:
        jobs = [(follow,), (edit,), (look_up, trainer), (look_up, server), (look_up, server)]
        others = [pool.submit(until_done, *job) for job in jobs]
        try:
            for step in range(STEPS):
                passing = (step + 1) * 10_000 + np.arange(6000)
                ids = np.concatenate([passing, *[REGULARS] * 3])
                train(trainer, (ids, [0, 6300, 6600, 6900]))
        finally:
            done.set()
    for each in others:
        each.result()
    follow()
    assert trainer.stats(0)["evicted"] > 50_000
    assert regular_rows(server).tolist() == regular_rows(trainer).tolist() == [-STEPS]
    same(server.keys(0).sort(), trainer.keys(0).sort().asnumpy())
