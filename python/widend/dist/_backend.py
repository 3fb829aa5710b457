"""What a library must provide to carry messages between ranks. _mpi.py and _gloo.py do."""

import math
import os
from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray as NumpyArray

from widend._errors import MXValueError

TIMEOUT = "WIDEND_DIST_TIMEOUT"


def timeout_seconds(default: float = 1800) -> float:
    """How long a rank waits for a message before it takes the others for lost."""
    text = os.environ.get(TIMEOUT)
    try:
        seconds = float(text) if text else default
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 1e9:
        raise MXValueError(f"{TIMEOUT} is {text!r}, but must be a number of seconds, up to 1e9")
    return seconds


class Backend(Protocol):
    """All methods but `wait` only start their work, and return a request for it.

    Messages from one rank to another arrive in order. Their memory must live until the wait.
    """

    rank: int
    size: int

    def all_reduce_max(self, values: NumpyArray[Any]) -> Any:
        """Replaces `values` by the greatest of all ranks'."""

    def all_gather(self, rows: NumpyArray[Any]) -> Any:
        """Fills in the other ranks' rows."""

    def send(self, data: memoryview, rank: int) -> Any: ...

    def receive(self, data: memoryview, rank: int) -> Any: ...

    def wait(self, requests: Sequence[Any]) -> None:
        """Raises MXNetError if a rank is lost, or the timeout passes."""
