"""EmbeddingBags in float64 NumPy, one row at a time, and batches to try them on."""

import collections
import dataclasses

import numpy as np

from support.helpers import array
from widend import autograd
from widend.embedding import EmbeddingBags

# Each optimizer, with settings that make every term of its formula count.
OPTIMIZERS = {
    "sgd": {},
    "adagrad": {"eps": 0.01},
    "rowwise_adagrad": {"eps": 0.01, "weight_decay": 0.1, "weight_decay_mode": "l2"},
    "adam": {"eps": 0.01, "weight_decay": 0.1, "beta1": 0.8, "beta2": 0.9},
    "partial_rowwise_adam": {"eps": 0.01, "weight_decay": 0.1, "beta1": 0.8, "beta2": 0.9},
    "lamb": {"eps": 0.01, "weight_decay": 0.1, "beta1": 0.8, "beta2": 0.9},
    "partial_rowwise_lamb": {"eps": 0.01, "weight_decay": 0.1, "beta1": 0.8, "beta2": 0.9},
    "lars": {"weight_decay": 0.1, "momentum": 0.7, "eta": 0.5},
    "ftrl": {"weight_decay": 0.1, "lamda1": 0.05, "beta": 0.5},
}
POOLINGS = ["sum", "mean", "sqrtn", "none"]
norm = np.linalg.norm


def wide(values):
    return (values.asnumpy() if hasattr(values, "asnumpy") else np.asarray(values)).astype("f8")


@dataclasses.dataclass
class Batch:
    ids: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray | None = None

    def __iter__(self):
        return iter((self.ids, self.offsets, self.weights))


def draw_batch(rng, choices, samples=5, longest=6, weighted=False, dtype="int64"):
    """Feature f's ids come from choices[f], a list or a number of rows. Some bags are empty."""
    lengths = rng.integers(0, longest + 1, (len(choices), samples))
    ids = np.concatenate([rng.choice(c, n.sum()) for c, n in zip(choices, lengths, strict=True)])
    weights = rng.integers(-16, 17, len(ids)) / 8 if weighted else None
    return Batch(ids.astype(dtype), np.append(0, lengths.cumsum()).astype(dtype), weights)


def draw_gradient(rng, shape):
    """Values that every dtype holds exactly."""
    return rng.integers(-64, 65, shape) / 64


def train(bags, batch, dy=None):
    """One step. Returns the forward result."""
    with autograd.record():
        out = bags(*batch)
    out.backward(None if dy is None else array(dy).astype(out.dtype).as_in_context(out.context))
    return out


def trained(tables, steps=3, choices=None, **arguments):
    """Bags after some steps that depend only on their shapes."""
    bags = EmbeddingBags(tables, **{"seed": 5, "learning_rate": 0.125, **arguments})
    return keep_training(bags, choices or [rows for rows, _ in tables], range(steps))


def keep_training(bags, choices, steps):
    for step in steps:
        rng = np.random.default_rng(step)
        batch = draw_batch(rng, choices)
        train(bags, batch, draw_gradient(rng, bags(*batch).shape))
    return bags


@dataclasses.dataclass
class Settings:
    learning_rate: float = 0.01
    eps: float = 1e-8
    weight_decay: float = 0
    weight_decay_mode: str = "none"
    beta1: float = 0.9
    beta2: float = 0.999
    momentum: float = 0.9
    eta: float = 0.001
    max_norm: float = 0
    lamda1: float = 0.01
    beta: float = 1
    gradient_clipping: bool = False
    max_gradient: float = 1


def updated(optimizer, s, w, g, state, t):
    """The new row. `state` holds the row's "m" and "v"."""
    lr, wd = s.learning_rate, s.weight_decay
    if optimizer == "sgd":
        return w - lr * g
    if optimizer == "adagrad":
        state["v"] += g**2
        return w - lr * g / (np.sqrt(state["v"]) + s.eps)
    if optimizer == "rowwise_adagrad":
        g = g + wd * w if s.weight_decay_mode == "l2" else g
        state["v"] += np.mean(g**2)
        w = w * (1 - lr * wd) if s.weight_decay_mode == "decouple" else w
        w = w - lr * g / (np.sqrt(state["v"]) + s.eps)
        return w * s.max_norm / norm(w) if 0 < s.max_norm < norm(w) else w
    if optimizer == "lars":
        trust = s.eta * norm(w) / (norm(g) + wd * norm(w)) if norm(w) and norm(g) else 1
        state["m"] = s.momentum * state["m"] + lr * trust * (g + wd * w)
        return w - state["m"]
    if optimizer == "ftrl":
        state["m"] += g - (np.sqrt(state["v"] + g**2) - np.sqrt(state["v"])) * w / lr
        state["v"] += g**2
        excess = np.sign(state["m"]) * np.maximum(np.abs(state["m"]) - s.lamda1, 0)
        return np.where(state["v"] == 0, w, -excess / ((s.beta + np.sqrt(state["v"])) / lr + wd))
    square = np.mean(g**2) if optimizer.startswith("partial") else g**2
    state["m"] = s.beta1 * state["m"] + (1 - s.beta1) * g
    state["v"] = s.beta2 * state["v"] + (1 - s.beta2) * square
    u = state["m"] / (1 - s.beta1**t) / (np.sqrt(state["v"] / (1 - s.beta2**t)) + s.eps) + wd * w
    trust = norm(w) / norm(u) if optimizer.endswith("lamb") and norm(w) and norm(u) else 1
    return w - lr * trust * u


class Twins:
    """Real bags beside a model of them. The model reads a row once, before it is first trained."""

    def __init__(self, tables, features=None, pooling="sum", optimizer="sgd", **arguments):
        self.bags = EmbeddingBags(tables, features, pooling, optimizer, **{"seed": 1, **arguments})
        self.features = features or range(len(tables))
        self.widths = [tables[t][1] for t in self.features]
        self.pooling, self.optimizer, self.steps = pooling, optimizer, 0
        self.settings = Settings(**{k: v for k, v in arguments.items() if hasattr(Settings, k)})
        self.rows = {}
        self.states = collections.defaultdict(lambda: collections.defaultdict(float))

    def row(self, key):
        if key not in self.rows:
            self.rows[key] = wide(self.bags.rows(key[0], [key[1]]))[0]
        return self.rows[key]

    def uses(self, batch):
        """For each id: its position, its row's key, its place in the result, and 1 / divisor."""
        samples = (len(batch.offsets) - 1) // len(self.features)
        for bag, (first, last) in enumerate(zip(batch.offsets, batch.offsets[1:], strict=False)):
            f, sample = divmod(bag, samples)
            columns = slice(sum(self.widths[:f]), sum(self.widths[: f + 1]))
            divisor = {"mean": last - first, "sqrtn": np.sqrt(last - first)}.get(self.pooling, 1)
            for at in range(first, last):
                place = at if self.pooling == "none" else (sample, columns)
                yield at, (self.features[f], int(batch.ids[at])), place, 1 / divisor

    def forward(self, batch):
        pooled = ((len(batch.offsets) - 1) // len(self.features), sum(self.widths))
        out = np.zeros((len(batch.ids), self.widths[0]) if self.pooling == "none" else pooled)
        for at, key, place, scale in self.uses(batch):
            out[place] += (
                scale * (1 if batch.weights is None else batch.weights[at]) * self.row(key)
            )
        return out

    def clipped(self, dy):
        limit = self.settings.max_gradient if self.settings.gradient_clipping else np.inf
        return np.clip(dy, -limit, limit)

    def weights_gradient(self, batch, dy):
        dy = self.clipped(dy)
        return np.array([c * dy[place] @ self.row(key) for _, key, place, c in self.uses(batch)])

    def gradients(self, *lessons):
        sums = collections.defaultdict(float)
        for batch, dy in lessons:
            dy = self.clipped(dy)
            for at, key, place, scale in self.uses(batch):
                sums[key] += scale * (1 if batch.weights is None else batch.weights[at]) * dy[place]
        return sums

    def learn(self, *lessons):
        self.steps += 1
        for key, g in self.gradients(*lessons).items():
            state = self.states[key]
            self.rows[key] = updated(
                self.optimizer, self.settings, self.row(key), g, state, self.steps
            )

    def step(self, rng, batch, tolerance):
        """Trains both, and checks the result and every row that has been used so far."""
        want = self.forward(batch)
        dy = draw_gradient(rng, want.shape)
        self.learn((batch, dy))
        close(train(self.bags, batch, dy), want, tolerance)
        self.check(tolerance)

    def check(self, tolerance):
        for table in set(self.features):
            ids = [key for t, key in self.rows if t == table]
            if ids:
                close(self.bags.rows(table, ids), [self.rows[table, i] for i in ids], tolerance)


def close(got, want, tolerance):
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(wide(got), want, rtol=tolerance, atol=tolerance, equal_nan=False)
