"""MobileNets."""

from typing import Any

from widend._arguments import Path
from widend.gluon import nn
from widend.gluon._parameter import Contexts
from widend.gluon.model_zoo.vision import _building

__all__ = [
    "RELU6",
    "LinearBottleneck",
    "MobileNet",
    "MobileNetV2",
    "get_mobilenet",
    "get_mobilenet_v2",
    "mobilenet0_5",
    "mobilenet0_25",
    "mobilenet0_75",
    "mobilenet1_0",
    "mobilenet_v2_0_5",
    "mobilenet_v2_0_25",
    "mobilenet_v2_0_75",
    "mobilenet_v2_1_0",
]

# Each stage's channels, number of blocks and first stride, and in version 2 its expansion.
_V1 = [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)]
_V2 = [
    *((16, 1, 1, 1), (24, 2, 2, 6), (32, 3, 2, 6), (64, 4, 2, 6)),
    *((96, 3, 1, 6), (160, 3, 2, 6), (320, 1, 1, 6)),
]


class RELU6(nn.HybridBlock):
    """Clips to the range from 0 to 6. `prefix` and `params` are `Block`'s."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.clip(x, 0, 6, name="relu6")


def _add_conv(
    out: nn.HybridSequential,
    channels: int = 1,
    kernel: int = 1,
    stride: int = 1,
    pad: int = 0,
    num_group: int = 1,
    active: bool = True,
    relu6: bool = False,
) -> None:
    out.add(_building.conv(channels, kernel, stride, pad, groups=num_group), nn.BatchNorm())
    if active:
        out.add(RELU6() if relu6 else nn.Activation("relu"))


class LinearBottleneck(nn.HybridBlock):
    """Expands `in_channels` `t` times, filters with `stride`, and projects to `channels`."""

    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.use_shortcut = stride == 1 and in_channels == channels
        wide = in_channels * t
        with self.name_scope():
            self.out = nn.HybridSequential()
            _add_conv(self.out, wide, relu6=True)
            _add_conv(self.out, wide, 3, stride, 1, wide, relu6=True)
            _add_conv(self.out, channels, active=False)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.elemwise_add(self.out(x), x) if self.use_shortcut else self.out(x)


class MobileNet(_building.Classifier):
    """MobileNet (Howard and others, 2017) for `classes` classes. `multiplier` scales its width."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features, width = _building.chain(), int(32 * multiplier)
            _add_conv(self.features, width, 3, 2, 1)
            for channels, count, first_stride in _V1:
                for stride in [first_stride] + [1] * (count - 1):
                    _add_conv(self.features, width, 3, stride, 1, width)
                    _add_conv(self.features, width := int(channels * multiplier))
            self.features.add(nn.GlobalAvgPool2D(), nn.Flatten())
            self.output = nn.Dense(classes)


class MobileNetV2(_building.Classifier):
    """MobileNetV2 (Sandler and others, 2018), with `MobileNet`'s `multiplier` and `classes`."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features, self.output = (
                _building.chain(prefix="features_"),
                _building.chain(prefix="output_"),
            )
        with self.features.name_scope():
            _add_conv(self.features, width := int(32 * multiplier), 3, 2, 1, relu6=True)
            for channels, count, first_stride, expansion in _V2:
                for stride in [first_stride] + [1] * (count - 1):
                    before, width = width, int(channels * multiplier)
                    self.features.add(LinearBottleneck(before, width, expansion, stride))
            _add_conv(self.features, int(1280 * max(multiplier, 1)), relu6=True)
            self.features.add(nn.GlobalAvgPool2D())
        with self.output.name_scope():
            self.output.add(_building.conv(classes, 1, prefix="pred_"), nn.Flatten())


def get_mobilenet(
    multiplier: float,
    pretrained: bool = False,
    ctx: Contexts = _building.CPU,
    root: Path | None = None,
    **kwargs: Any,
) -> MobileNet:
    """Returns the `MobileNet` with `multiplier`.

    With `pretrained`, it has ImageNet's parameters on `ctx`, from `get_model_file` with `root`.
    """
    net = MobileNet(multiplier, **kwargs)
    return _building.loaded(net, f"mobilenet{float(multiplier)}", pretrained, ctx, root)


def get_mobilenet_v2(
    multiplier: float,
    pretrained: bool = False,
    ctx: Contexts = _building.CPU,
    root: Path | None = None,
    **kwargs: Any,
) -> MobileNetV2:
    """Returns the `MobileNetV2` with `multiplier`.

    With `pretrained`, it has ImageNet's parameters on `ctx`, from `get_model_file` with `root`.
    """
    net = MobileNetV2(multiplier, **kwargs)
    return _building.loaded(net, f"mobilenetv2_{float(multiplier)}", pretrained, ctx, root)


mobilenet1_0 = _building.variant("mobilenet1_0", get_mobilenet, 1.0)
mobilenet0_75 = _building.variant("mobilenet0_75", get_mobilenet, 0.75)
mobilenet0_5 = _building.variant("mobilenet0_5", get_mobilenet, 0.5)
mobilenet0_25 = _building.variant("mobilenet0_25", get_mobilenet, 0.25)
mobilenet_v2_1_0 = _building.variant("mobilenet_v2_1_0", get_mobilenet_v2, 1.0)
mobilenet_v2_0_75 = _building.variant("mobilenet_v2_0_75", get_mobilenet_v2, 0.75)
mobilenet_v2_0_5 = _building.variant("mobilenet_v2_0_5", get_mobilenet_v2, 0.5)
mobilenet_v2_0_25 = _building.variant("mobilenet_v2_0_25", get_mobilenet_v2, 0.25)
