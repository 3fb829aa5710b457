"""The seed of the random stream, and the samplers of `mx.nd.random`."""

import operator

from widend import _arguments, _errors
from widend._native import _runtime
from widend.context import Context
from widend.nd.random import (
    exponential,
    gamma,
    generalized_negative_binomial,
    multinomial,
    negative_binomial,
    normal,
    poisson,
    randint,
    randn,
    shuffle,
    uniform,
)

__all__ = [
    "exponential",
    "gamma",
    "generalized_negative_binomial",
    "multinomial",
    "negative_binomial",
    "normal",
    "poisson",
    "randint",
    "randn",
    "seed",
    "shuffle",
    "uniform",
]


def seed(seed_state: int, ctx: Context | str = "all") -> None:
    """Restarts the process's random stream, which serves every device.

    A forked child gets a stream of its own, which follows from the seed, from what its parent had
    drawn, and from how many children the parent had forked since.

    Parameters
    ----------
    seed_state
        An integer, of which the low 64 bits are used.
    ctx
        A device, or 'all'. It has no effect, since all devices share the stream.
    """
    if ctx != "all":
        with _errors.error_prefix("seed: `ctx`"):
            _arguments.context(ctx)
    with _errors.error_prefix("seed: `seed_state`:"):
        _runtime.seed_random(operator.index(seed_state) % 2**64)
