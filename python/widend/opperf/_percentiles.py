"""Summarising the times of a benchmark's runs."""

from collections.abc import Sequence

import numpy as np


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    """The 10th, 50th, 90th and 99th percentiles, in milliseconds."""
    values = np.percentile(1000 * np.array(seconds), [10, 50, 90, 99]).tolist()
    return dict(zip(("p10", "median", "p90", "p99"), values, strict=True))
