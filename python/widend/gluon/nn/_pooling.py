"""Max and average pooling."""

from collections.abc import Callable
from typing import Any

from widend.gluon.block import HybridBlock
from widend.gluon.nn import _windows
from widend.gluon.nn._normalization import with_parameters

_PARAMETERS = """
    pool_size
        The window's extent. Like the next two, it is one integer, or one for each spatial axis.
    strides
        The step between windows. By default it is `pool_size`.
    padding
        The padding on each side.
    layout
        The order of the axes, with the channels C after the batch N, or last.
    ceil_mode
        Whether a last window that overhangs the input is kept."""
_COUNT = """
    count_include_pad
        Whether the padding counts in the divisor."""


class _Pooling(HybridBlock):
    _axes = 0  # The number of spatial ones, or 0 if `layout` decides.

    def __init__(
        self,
        pool_size: Any,
        strides: Any,
        padding: Any,
        ceil_mode: bool,
        global_pool: bool,
        pool_type: str,
        layout: str,
        count_include_pad: bool | None = None,
        **kwargs: Any,
    ) -> None:
        axes = self._axes or len(layout) - 2
        _windows.check_layout(self, layout, axes)
        super().__init__(**kwargs)
        strides = pool_size if strides is None else strides
        self._kwargs = {
            "kernel": _windows.per_axis(self, "pool_size", pool_size, axes),
            "stride": _windows.per_axis(self, "strides", strides, axes),
            "pad": _windows.per_axis(self, "padding", padding, axes),
            "global_pool": global_pool,
            "pool_type": pool_type,
            "layout": layout,
            "pooling_convention": "full" if ceil_mode else "valid",
        }
        if count_include_pad is not None:
            self._kwargs["count_include_pad"] = count_include_pad

    def _alias(self) -> str:
        return "pool"

    def __repr__(self) -> str:
        return type(self).__name__ + (
            "(size={kernel}, stride={stride}, padding={pad}, ceil_mode={0}, "
            "global_pool={global_pool}, pool_type={pool_type}, layout={layout})"
        ).format(self._kwargs["pooling_convention"] == "full", **self._kwargs)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)


class MaxPool1D(_Pooling):
    __doc__ = with_parameters("The maximum of each 1-D window.", _PARAMETERS)
    _axes = 1

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = 0,
        layout: str = "NCW",
        ceil_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, ceil_mode, False, "max", layout, **kwargs)


class MaxPool2D(_Pooling):
    __doc__ = with_parameters("The maximum of each 2-D window.", _PARAMETERS)
    _axes = 2

    def __init__(
        self,
        pool_size: Any = (2, 2),
        strides: Any = None,
        padding: Any = 0,
        layout: str = "NCHW",
        ceil_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, ceil_mode, False, "max", layout, **kwargs)


class MaxPool3D(_Pooling):
    __doc__ = with_parameters("The maximum of each 3-D window.", _PARAMETERS)
    _axes = 3

    def __init__(
        self,
        pool_size: Any = (2, 2, 2),
        strides: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        layout: str = "NCDHW",
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, ceil_mode, False, "max", layout, **kwargs)


class AvgPool1D(_Pooling):
    __doc__ = with_parameters("The mean of each 1-D window.", _PARAMETERS, _COUNT)
    _axes = 1

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = 0,
        layout: str = "NCW",
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        window = pool_size, strides, padding, ceil_mode
        super().__init__(*window, False, "avg", layout, count_include_pad, **kwargs)


class AvgPool2D(_Pooling):
    __doc__ = with_parameters("The mean of each 2-D window.", _PARAMETERS, _COUNT)
    _axes = 2

    def __init__(
        self,
        pool_size: Any = (2, 2),
        strides: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        layout: str = "NCHW",
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        window = pool_size, strides, padding, ceil_mode
        super().__init__(*window, False, "avg", layout, count_include_pad, **kwargs)


class AvgPool3D(_Pooling):
    __doc__ = with_parameters("The mean of each 3-D window.", _PARAMETERS, _COUNT)
    _axes = 3

    def __init__(
        self,
        pool_size: Any = (2, 2, 2),
        strides: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        layout: str = "NCDHW",
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        window = pool_size, strides, padding, ceil_mode
        super().__init__(*window, False, "avg", layout, count_include_pad, **kwargs)


def _global(pool_type: str, axes: int) -> tuple[str, int, Callable[..., None]]:
    def __init__(self: _Pooling, layout: str = _windows.LAYOUTS[axes][0], **kwargs: Any) -> None:
        _Pooling.__init__(self, 1, None, 0, True, True, pool_type, layout, **kwargs)

    what = "maximum" if pool_type == "max" else "mean"
    doc = f"The {what} of each {axes}-D channel. `layout` has the channels second or last."
    return doc, axes, __init__


class GlobalMaxPool1D(_Pooling):
    __doc__, _axes, __init__ = _global("max", 1)


class GlobalMaxPool2D(_Pooling):
    __doc__, _axes, __init__ = _global("max", 2)


class GlobalMaxPool3D(_Pooling):
    __doc__, _axes, __init__ = _global("max", 3)


class GlobalAvgPool1D(_Pooling):
    __doc__, _axes, __init__ = _global("avg", 1)


class GlobalAvgPool2D(_Pooling):
    __doc__, _axes, __init__ = _global("avg", 2)


class GlobalAvgPool3D(_Pooling):
    __doc__, _axes, __init__ = _global("avg", 3)
