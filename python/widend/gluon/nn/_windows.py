"""The settings of a sliding window, which convolutions and pooling share."""

from typing import Any

from widend import _arguments
from widend._errors import MXAssertionError, error_prefix
from widend.gluon._parameter import checked_choice
from widend.gluon.block import Block

# By the number of spatial axes: channels first, and channels last.
LAYOUTS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def per_axis(block: Block, name: str, value: Any, axes: int) -> tuple[int, ...]:
    """One number stands for all the axes."""
    label = f"{type(block).__name__}: `{name}`"
    with error_prefix(label):
        values = tuple(_arguments.integers(value))
    if _arguments.is_number(value):
        return values * axes
    if len(values) != axes:
        raise MXAssertionError(f"{label} must be one integer or {axes} of them, not {value!r}")
    return values


def check_layout(block: Block, layout: str, axes: int) -> None:
    checked_choice(f"{type(block).__name__}: `layout`", layout, LAYOUTS[axes])


def convolution_settings(
    block: Block, layout: str, channels: int, groups: int, use_bias: bool, *window: Any
) -> dict[str, Any]:
    """The operator's keywords. `window` is the kernel's size, strides, dilation and padding."""
    names = {"kernel": "kernel_size", "stride": "strides", "dilate": "dilation", "pad": "padding"}
    settings: dict[str, Any] = {
        key: per_axis(block, name, value, len(layout) - 2)
        for (key, name), value in zip(names.items(), window, strict=True)
    }
    rest = {"num_filter": channels, "num_group": groups, "no_bias": not use_bias, "layout": layout}
    return settings | rest


def weight_shape(
    block: Block, settings: dict[str, Any], in_channels: int, is_transposed: bool = False
) -> tuple[int, ...]:
    channels, groups, kernel = settings["num_filter"], settings["num_group"], settings["kernel"]
    if groups < 1 or channels % groups or in_channels % groups:
        raise MXAssertionError(
            f"{type(block).__name__}: `groups` is {groups}, but must divide the {channels} output "
            f"channels and `in_channels`, {in_channels}"
        )
    whole, split = (in_channels, channels) if is_transposed else (channels, in_channels)
    if settings["layout"].endswith("C"):
        return whole, *kernel, split // groups
    return whole, split // groups, *kernel


def convolution_repr(block: Block, settings: dict[str, Any], shape: Any, act: Any) -> str:
    parts = [
        f"{shape[settings['layout'].index('C')] or None} -> {shape[0]}",
        f"kernel_size={settings['kernel']}, stride={settings['stride']}",
        any(settings["pad"]) and f"padding={settings['pad']}",
        set(settings["dilate"]) != {1} and f"dilation={settings['dilate']}",
        settings["num_group"] != 1 and f"groups={settings['num_group']}",
        settings["no_bias"] and "bias=False",
        act,
    ]
    return f"{type(block).__name__}({', '.join(str(part) for part in parts if part)})"


def filled(value: int, axes: int) -> int | tuple[int, ...]:
    """A default, in the form that MXNet's signatures show."""
    return value if axes == 1 else (value,) * axes
