"""SqueezeNets."""

from typing import Any

from widend._arguments import Path
from widend.gluon import _parameter, nn
from widend.gluon._parameter import Contexts
from widend.gluon.model_zoo.vision import _building

__all__ = ["SqueezeNet", "get_squeezenet", "squeezenet1_0", "squeezenet1_1"]

# The first convolution's channels and kernel, and the squeezed channels after each pooling.
_VERSIONS = {
    "1.0": ((96, 7), [(16, 16, 32), (32, 48, 48, 64), (64,)]),
    "1.1": ((64, 3), [(16, 16), (32, 32), (48, 48, 64, 64)]),
}


def _conv_relu(*settings: int) -> list[nn.Block]:
    return [nn.Conv2D(*settings), nn.Activation("relu")]


def _fire(squeezed: int) -> nn.Block:
    squeeze = _building.chain(*_conv_relu(squeezed, 1))
    expands = (
        _building.chain(*_conv_relu(4 * squeezed, kernel, 1, kernel // 2)) for kernel in (1, 3)
    )
    return _building.chain(squeeze, _building.branches(*expands))


class SqueezeNet(_building.Classifier):
    """SqueezeNet (Iandola and others, 2016) of `version` '1.0' or '1.1', for `classes` classes."""

    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        first, stages = _VERSIONS[
            _parameter.checked_choice("SqueezeNet: `version`", version, [*_VERSIONS])
        ]
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = _building.chain(*_conv_relu(*first, 2))
            for stage in stages:
                self.features.add(nn.MaxPool2D(3, 2, ceil_mode=True), *map(_fire, stage))
            self.features.add(nn.Dropout(0.5))
            self.output = _building.chain(*_conv_relu(classes, 1), nn.AvgPool2D(13), nn.Flatten())


def get_squeezenet(
    version: str,
    pretrained: bool = False,
    ctx: Contexts = _building.CPU,
    root: Path | None = None,
    **kwargs: Any,
) -> SqueezeNet:
    """Returns the `SqueezeNet` of `version`.

    With `pretrained`, it has ImageNet's parameters on `ctx`, from `get_model_file` with `root`.
    """
    return _building.loaded(
        SqueezeNet(version, **kwargs), f"squeezenet{version}", pretrained, ctx, root
    )


squeezenet1_0 = _building.variant("squeezenet1_0", get_squeezenet, "1.0")
squeezenet1_1 = _building.variant("squeezenet1_1", get_squeezenet, "1.1")
