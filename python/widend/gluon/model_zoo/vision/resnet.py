"""ResNets. Version 2 normalises and activates before each convolution."""

from collections.abc import Sequence
from typing import Any

from widend import _errors
from widend._arguments import Path
from widend.gluon import nn
from widend.gluon._parameter import Contexts
from widend.gluon.model_zoo.vision import _building

__all__ = [
    "BasicBlockV1",
    "BasicBlockV2",
    "BottleneckV1",
    "BottleneckV2",
    "ResNetV1",
    "ResNetV2",
    "get_resnet",
    "resnet18_v1",
    "resnet18_v2",
    "resnet34_v1",
    "resnet34_v2",
    "resnet50_v1",
    "resnet50_v2",
    "resnet101_v1",
    "resnet101_v2",
    "resnet152_v1",
    "resnet152_v2",
    "resnet_block_versions",
    "resnet_net_versions",
    "resnet_spec",
]

_BLOCK = """

    It turns `in_channels` channels into `channels`, with `stride`. With `downsample`, its shortcut
    is a convolution.
    """
_NETWORK = """

    Its stages have `layers` blocks of the class `block`. `channels` has those of the first
    convolution, and of each stage. With `thumbnail`, the first layers keep the image's size.
    """


def _conv3x3(channels: int, stride: int, in_channels: int) -> Any:
    return _building.conv(channels, 3, stride, 1, in_channels=in_channels)


class _Residual(nn.HybridBlock):
    """It has no name scope, so its layers are numbered through their stage."""

    def __init__(
        self,
        channels: int,
        stride: int,
        downsample: bool = False,
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._add_body(channels, stride, in_channels)
        self.downsample: Any = None
        if downsample:
            shortcut = _building.conv(channels, 1, stride, in_channels=in_channels)
            self.downsample = (
                _building.chain(shortcut, nn.BatchNorm()) if hasattr(self, "body") else shortcut
            )

    _add_body: Any


class BasicBlockV1(_Residual):
    __doc__ = "Two convolutions beside a shortcut." + _BLOCK

    def _add_body(self, channels: int, stride: int, in_channels: int) -> None:
        self.body = _building.chain(_conv3x3(channels, stride, in_channels), *_building.norm_relu())
        self.body.add(_conv3x3(channels, 1, channels), nn.BatchNorm())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        y = self.body(x)
        return F.Activation((self.downsample(x) if self.downsample else x) + y, act_type="relu")


class BottleneckV1(_Residual):
    __doc__ = "Three convolutions, narrow in the middle, beside a shortcut." + _BLOCK

    def _add_body(self, channels: int, stride: int, in_channels: int) -> None:
        narrow = channels // 4
        self.body = _building.chain(
            nn.Conv2D(narrow, 1, stride), *_building.norm_relu(), _conv3x3(narrow, 1, narrow)
        )
        self.body.add(*_building.norm_relu(), nn.Conv2D(channels, 1), nn.BatchNorm())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        y = self.body(x)
        return F.Activation(y + (self.downsample(x) if self.downsample else x), act_type="relu")


class BasicBlockV2(_Residual):
    __doc__ = "`BasicBlockV1` in version 2." + _BLOCK

    def _add_body(self, channels: int, stride: int, in_channels: int) -> None:
        self.bn1, self.conv1 = nn.BatchNorm(), _conv3x3(channels, stride, in_channels)
        self.bn2, self.conv2 = nn.BatchNorm(), _conv3x3(channels, 1, channels)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        active = F.Activation(self.bn1(x), act_type="relu")
        y = self.conv2(F.Activation(self.bn2(self.conv1(active)), act_type="relu"))
        return y + (self.downsample(active) if self.downsample else x)


class BottleneckV2(_Residual):
    __doc__ = "`BottleneckV1` in version 2." + _BLOCK

    def _add_body(self, channels: int, stride: int, in_channels: int) -> None:
        narrow = channels // 4
        self.bn1, self.conv1 = nn.BatchNorm(), _building.conv(narrow, 1)
        self.bn2, self.conv2 = nn.BatchNorm(), _conv3x3(narrow, stride, narrow)
        self.bn3, self.conv3 = nn.BatchNorm(), _building.conv(channels, 1)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        active = F.Activation(self.bn1(x), act_type="relu")
        y = self.conv2(F.Activation(self.bn2(self.conv1(active)), act_type="relu"))
        y = self.conv3(F.Activation(self.bn3(y), act_type="relu"))
        return y + (self.downsample(active) if self.downsample else x)


class _ResNet(_building.Classifier):
    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        if len(channels) != len(layers) + 1:
            raise _errors.MXAssertionError(
                f"{type(self).__name__}: `channels` {channels} must be one longer than `layers` "
                f"{layers}"
            )
        super().__init__(**kwargs)
        is_v2 = isinstance(self, ResNetV2)
        with self.name_scope():
            self.features = (
                _building.chain(nn.BatchNorm(scale=False, center=False))
                if is_v2
                else _building.chain()
            )
            if thumbnail:
                self.features.add(_conv3x3(channels[0], 1, 0))
            else:
                self.features.add(
                    _building.conv(channels[0], 7, 2, 3),
                    *_building.norm_relu(),
                    nn.MaxPool2D(3, 2, 1),
                )
            for i, count in enumerate(layers):
                stride = 2 if i else 1
                self.features.add(
                    self._make_layer(block, count, channels[i + 1], stride, i + 1, channels[i])
                )
            if is_v2:
                self.features.add(*_building.norm_relu(), nn.GlobalAvgPool2D(), nn.Flatten())
            else:
                self.features.add(nn.GlobalAvgPool2D())
            self.output = nn.Dense(classes, in_units=channels[-1])

    def _make_layer(
        self,
        block: Any,
        layers: int,
        channels: int,
        stride: int,
        stage_index: int,
        in_channels: int = 0,
    ) -> nn.HybridSequential:
        stage, reshapes = (
            _building.chain(prefix=f"stage{stage_index}_"),
            channels != in_channels or stride > 1,
        )
        with stage.name_scope():
            stage.add(block(channels, stride, reshapes, in_channels=in_channels, prefix=""))
            for _ in range(layers - 1):
                stage.add(block(channels, 1, False, in_channels=channels, prefix=""))
        return stage


class ResNetV1(_ResNet):
    __doc__ = "ResNet (He and others, 2015) for `classes` classes." + _NETWORK


class ResNetV2(_ResNet):
    __doc__ = "ResNet with pre-activation (He and others, 2016) for `classes` classes." + _NETWORK


_BASIC, _BOTTLENECK = [64, 64, 128, 256, 512], [64, 256, 512, 1024, 2048]
resnet_spec = {
    18: ("basic_block", [2, 2, 2, 2], _BASIC),
    34: ("basic_block", [3, 4, 6, 3], _BASIC),
    50: ("bottle_neck", [3, 4, 6, 3], _BOTTLENECK),
    101: ("bottle_neck", [3, 4, 23, 3], _BOTTLENECK),
    152: ("bottle_neck", [3, 8, 36, 3], _BOTTLENECK),
}
resnet_net_versions = [ResNetV1, ResNetV2]
resnet_block_versions = [
    {"basic_block": BasicBlockV1, "bottle_neck": BottleneckV1},
    {"basic_block": BasicBlockV2, "bottle_neck": BottleneckV2},
]


def get_resnet(
    version: int,
    num_layers: int,
    pretrained: bool = False,
    ctx: Contexts = _building.CPU,
    root: Path | None = None,
    **kwargs: Any,
) -> nn.HybridBlock:
    """Returns the ResNet of `version` 1 or 2 whose `num_layers` is 18, 34, 50, 101 or 152.

    With `pretrained`, it has ImageNet's parameters on `ctx`, from `get_model_file` with `root`.
    """
    if version not in (1, 2) or num_layers not in resnet_spec:
        raise _errors.MXAssertionError(
            f"get_resnet: takes `version` 1 or 2 and `num_layers` in {[*resnet_spec]}, not "
            f"{version!r} and {num_layers!r}"
        )
    kind, layers, channels = resnet_spec[num_layers]
    block = resnet_block_versions[version - 1][kind]
    net = resnet_net_versions[version - 1](block, layers, channels, **kwargs)
    return _building.loaded(net, f"resnet{num_layers}_v{version}", pretrained, ctx, root)


resnet18_v1 = _building.variant("resnet18_v1", get_resnet, 1, 18)
resnet34_v1 = _building.variant("resnet34_v1", get_resnet, 1, 34)
resnet50_v1 = _building.variant("resnet50_v1", get_resnet, 1, 50)
resnet101_v1 = _building.variant("resnet101_v1", get_resnet, 1, 101)
resnet152_v1 = _building.variant("resnet152_v1", get_resnet, 1, 152)
resnet18_v2 = _building.variant("resnet18_v2", get_resnet, 2, 18)
resnet34_v2 = _building.variant("resnet34_v2", get_resnet, 2, 34)
resnet50_v2 = _building.variant("resnet50_v2", get_resnet, 2, 50)
resnet101_v2 = _building.variant("resnet101_v2", get_resnet, 2, 101)
resnet152_v2 = _building.variant("resnet152_v2", get_resnet, 2, 152)
