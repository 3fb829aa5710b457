"""The names of automatic mixed precision. Programs may import them, but cannot switch it on."""

from collections.abc import Callable
from typing import Any, NoReturn

from widend.base import MXNetError

__all__ = [
    "convert_bucketing_module",
    "convert_hybrid_block",
    "convert_model",
    "convert_symbol",
    "init",
    "init_trainer",
    "list_conditional_fp32_ops",
    "list_fp32_ops",
    "list_loss_output_functions",
    "list_lp16_fp32_ops",
    "list_lp16_ops",
    "list_lp16_use_fp32_params",
    "list_widest_type_cast",
    "scale_loss",
    "unscale",
]

_amp_initialized = False  # gluonnlp reads it.


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        """Raises an MXNetError, since widend has no automatic mixed precision."""
        raise MXNetError(
            f"amp.{name}: automatic mixed precision is not offered; leave it off, or cast the "
            "network and its inputs to float16 yourself"
        )

    refuse.__name__ = refuse.__qualname__ = name
    return refuse


def _no_operators(target_dtype: Any) -> list[str]:
    """Returns an empty list, since no operator is converted to `target_dtype`."""
    return []


init, init_trainer, scale_loss, unscale = map(
    _refusal, ("init", "init_trainer", "scale_loss", "unscale")
)
convert_hybrid_block, convert_model, convert_symbol, convert_bucketing_module = (
    _refusal(f"convert_{what}") for what in ("hybrid_block", "model", "symbol", "bucketing_module")
)
list_conditional_fp32_ops = list_fp32_ops = list_loss_output_functions = _no_operators
list_lp16_fp32_ops = list_lp16_ops = list_lp16_use_fp32_params = _no_operators
list_widest_type_cast = _no_operators
