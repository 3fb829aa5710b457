"""The surroundings of a test: its environment, its machine and its data."""

import contextlib
import functools
import os
import platform
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from widend import context, nd, util
from widend._errors import MXTypeError, MXValueError
from widend.io import DataBatch, DataIter


def retry(n: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Returns a decorator that gives a test `n` tries to end without an AssertionError."""
    if n < 1:
        raise MXValueError(f"retry: `n` must be at least 1, not {n}")

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def retried(*args: Any, **kwargs: Any) -> Any:
            for _ in range(n - 1):
                with contextlib.suppress(AssertionError):
                    return test(*args, **kwargs)
                nd.waitall()
            return test(*args, **kwargs)

        return retried

    return decorate


@contextlib.contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Sets environment variables for a block or a function: a name and a value, or a dictionary.

    None unsets one.
    """
    if len(args) != 2 and not (len(args) == 1 and isinstance(args[0], Mapping)):
        raise MXTypeError(f"environment: takes a name and a value, or a dictionary, not {args}")
    wanted = {args[0]: args[1]} if len(args) == 2 else args[0]
    with contextlib.ExitStack() as stack:
        for name, value in wanted.items():
            stack.callback(util.setenv, name, util.getenv(name))
            util.setenv(name, value)
        yield


@contextlib.contextmanager
def discard_stderr() -> Iterator[None]:
    """Drops what Python and C code write to the standard error stream within a block."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as sink, contextlib.redirect_stderr(sink):
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def list_gpus() -> range:
    """Returns the numbers of the GPUs."""
    return range(context.num_gpus())


def has_tvm_ops() -> bool:
    """Returns False: no operator of widend's comes from TVM."""
    return False


def is_op_runnable() -> bool:
    """Returns True. In MXNet, TVM's operators did not run on old GPUs."""
    return True


def is_cd_run() -> bool:
    """Returns whether CD_JOB is 1, which marks the tests of a release."""
    return os.environ.get("CD_JOB") == "1"


def is_aarch64_run() -> bool:
    """Returns whether this is a 64-bit Arm machine."""
    return platform.machine() in ("aarch64", "arm64")


class DummyIter(DataIter):
    """Gives the first batch of `real_iter` for ever, so that reading data costs no time."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.real_iter = real_iter
        self.provide_data, self.provide_label = real_iter.provide_data, real_iter.provide_label
        self.the_batch: DataBatch = next(real_iter)

    def next(self) -> DataBatch:
        return self.the_batch
