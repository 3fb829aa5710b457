"""Prints the time for each element at 2^32 elements over that at 2^28. It needs 17 GiB.

Outputs are allocated beforehand. The arrays are uint8, so that three fit; the table is float32.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import widend as mx
from widend import nd

WIDTH, IDS = 64, 2**18


def seconds(work: Callable[[Any], object], draw: Callable[[], Any] = lambda: None) -> float:
    """The median, after a first run. What `draw` gives is new each time, and is not timed."""
    times = []
    for _ in range(8):
        drawn, start = draw(), time.perf_counter()
        work(drawn)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def passes(count: int) -> dict[str, float]:
    a, b, out = (nd.ones(count, dtype="uint8") for _ in range(3))
    return {
        "copy": seconds(lambda _: a.copyto(out)) / count,
        "fill": seconds(lambda _: nd.full(count, 7, dtype="uint8", out=out)) / count,
        "add": seconds(lambda _: nd.broadcast_add(a, b, out=out)) / count,
        "sum": seconds(lambda _: a.sum()) / count,
    }


def lookup(count: int) -> dict[str, float]:
    mx.cpu().empty_cache()
    rows = count // WIDTH
    table, out = nd.ones((rows, WIDTH)), nd.ones((IDS, WIDTH))
    taken = seconds(
        lambda ids: nd.Embedding(ids, table, rows, WIDTH, out=out),
        lambda: nd.random.randint(0, rows, IDS, "int64"),
    )
    return {"lookup": taken / out.size}


if __name__ == "__main__":
    small, large = ({**passes(count), **lookup(count)} for count in (2**28, 2**32))
    for name in small:
        print(f"{name}: {1e9 * large[name]:.3f} ns, {large[name] / small[name]:.2f}x")
