"""Inputs that every library's process makes alike."""

from typing import Any

import numpy as np

LEARNING_RATE = 2**-4
SAMPLES = 64


def filled(rows: int, width: int, seed: int) -> Any:
    """Multiples of 1/64, which every dtype holds exactly, repeating with a prime period."""
    period = np.random.RandomState(seed).randint(-64, 65, (4099, width)).astype("float32") / 64
    return np.resize(period, (rows, width))


def draw_ids(case: dict[str, Any], count: int, repetition: int) -> Any:
    rng = np.random.RandomState(repetition)  # Its stream is the same in every NumPy.
    rows = case["rows"]
    if case["ids"] == "uniform":
        return rng.randint(0, rows, count).astype(case["id_dtype"])
    # Zipf's law with exponent 1.05, by inverting its continuous form; popular rows are spread out.
    ranks = (1 - rng.random_sample(count) * (1 - (rows + 1) ** -0.05)) ** -20
    return (ranks.astype("int64") * 2654435761 % rows).astype(case["id_dtype"])


def item_bytes(dtype: str) -> int:
    return 2 if dtype == "bfloat16" else int(np.dtype(dtype).itemsize)


def sample_positions(count: int) -> Any:
    """Positions to compare: both ends, and random ones, as even steps could follow a diagonal."""
    return np.array(
        [0, *np.random.RandomState(0).randint(0, count, SAMPLES - 2, "int64"), count - 1]
    )


def compared_rows(ids: Any, dtype: str) -> Any:
    """The rows whose change in a step is compared."""
    if dtype not in ("float16", "bfloat16"):
        return ids[sample_positions(len(ids))]
    # Some peers round a row each time that it occurs, so only rare rows can be compared.
    distinct, counts = np.unique(ids, return_counts=True)
    return distinct[np.argsort(counts, kind="stable")[:SAMPLES]]
