"""A growing table with a policy, in plain Python. It trains by Adagrad, on whole numbers."""

import collections
import dataclasses

import numpy as np

RATE, EPS = 0.5, 1.0
SETTINGS = {"optimizer": "adagrad", "learning_rate": RATE, "eps": EPS, "dtype": "float64"}


@dataclasses.dataclass
class Row:
    weights: np.ndarray
    squares: np.ndarray
    occurrences: int = 0
    step: int = 0
    time: int = 0


class TableModel:
    def __init__(self, table, initial):
        self.table, self.initial = table, initial
        self.rows, self.waiting = {}, collections.Counter()
        self.steps = self.time = 0
        self.totals = {"admitted": 0, "rejected": 0, "evicted": 0}

    def _row(self, key):
        if key not in self.rows:
            self.rows[key] = Row(self.initial(key), 0, self.waiting.pop(key, 0))
            self.totals["admitted"] += 1
        row = self.rows[key]
        row.step, row.time = self.steps, self.time
        return row

    def update(self, keys, gradients):
        self.steps, self.time = self.steps + 1, self.time + 1
        for key, count in collections.Counter(keys).items():
            if key not in self.rows and self.waiting[key] + count < self.table.admit_after:
                self.waiting[key] += count
                self.totals["rejected"] += 1
                continue
            row, g = self._row(key), gradients[np.array(keys) == key].sum(0)
            row.occurrences += count
            row.squares = row.squares + g * g
            row.weights = row.weights - RATE * g / (np.sqrt(row.squares) + EPS)

    def upsert(self, keys, values):
        self.time += 1
        for key, own in zip(keys, values, strict=True):
            self.waiting.pop(key, None)
            row = self._row(key)
            row.weights, row.squares = own, 0

    def remove(self, keys):
        for key in keys:
            self.rows.pop(key, None), self.waiting.pop(key, None)

    def evict(self, kept):
        """Checks that the rules allow just these keys to stay, and drops the rest."""
        ttl, capacity = self.table.ttl, self.table.capacity
        alive = {key for key, row in self.rows.items() if not ttl or row.step > self.steps - ttl}
        assert kept <= alive
        if not capacity or len(alive) <= capacity:
            assert kept == alive
        else:
            assert 0.9 * capacity <= len(kept) <= capacity
            rank = "occurrences" if self.table.evict == "lfu" else "time"
            dropped, stayed = (
                [getattr(self.rows[k], rank) for k in s] for s in (alive - kept, kept)
            )
            assert max(dropped) <= min(stayed)
        self.totals["evicted"] += len(self.rows) - len(kept)
        self.rows = {key: self.rows[key] for key in kept}

    def read(self, key):
        return self.rows[key].weights if key in self.rows else self.initial(key)
