"""`mx.nd.contrib` and `mx.sym.contrib`, under the names that older programs use."""

import sys as _sys

from widend.nd import contrib as nd
from widend.symbol import contrib as sym

__all__ = ["nd", "ndarray", "sym", "symbol"]

ndarray, symbol = nd, sym
_sys.modules.update({f"{__name__}.ndarray": nd, f"{__name__}.symbol": sym})
