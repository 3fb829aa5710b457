"""DenseNets."""

from collections.abc import Sequence
from typing import Any

from widend import _errors
from widend._arguments import Path
from widend.gluon import nn
from widend.gluon._parameter import Contexts
from widend.gluon.contrib.nn import Identity
from widend.gluon.model_zoo.vision import _building

__all__ = [
    "DenseNet",
    "densenet121",
    "densenet161",
    "densenet169",
    "densenet201",
    "densenet_spec",
    "get_densenet",
]

densenet_spec = {
    121: (64, 32, [6, 12, 24, 16]),
    161: (96, 48, [6, 12, 36, 24]),
    169: (64, 32, [6, 12, 32, 32]),
    201: (64, 32, [6, 12, 48, 32]),
}


def _dense_layer(growth_rate: int, bn_size: int, dropout: float) -> nn.Block:
    new = _building.chain(
        *_building.norm_relu(),
        _building.conv(bn_size * growth_rate, 1),
        *_building.norm_relu(),
        _building.conv(growth_rate, 3, 1, 1),
    )
    if dropout:
        new.add(nn.Dropout(dropout))
    return _building.branches(Identity(), new)


class DenseNet(_building.Classifier):
    """DenseNet (Huang and others, 2016).

    Parameters
    ----------
    num_init_features
        The channels of the first convolution.
    growth_rate
        The channels that each layer adds.
    block_config
        The number of layers in each stage.
    bn_size
        The width of each layer's bottleneck, as a multiple of `growth_rate`.
    dropout
        The rate of the dropout after each layer.
    classes
        The number of classes.
    """

    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        channels = num_init_features
        with self.name_scope():
            self.features = _building.chain(
                _building.conv(channels, 7, 2, 3), *_building.norm_relu(), nn.MaxPool2D(3, 2, 1)
            )
            for number, count in enumerate(block_config, 1):
                if number > 1:
                    channels //= 2
                    self.features.add(
                        _building.chain(
                            *_building.norm_relu(), _building.conv(channels, 1), nn.AvgPool2D()
                        )
                    )
                self.features.add(stage := _building.chain(prefix=f"stage{number}_"))
                with stage.name_scope():
                    stage.add(*(_dense_layer(growth_rate, bn_size, dropout) for _ in range(count)))
                channels += count * growth_rate
            self.features.add(*_building.norm_relu(), nn.AvgPool2D(7), nn.Flatten())
            self.output = nn.Dense(classes)


def get_densenet(
    num_layers: int,
    pretrained: bool = False,
    ctx: Contexts = _building.CPU,
    root: Path | None = None,
    **kwargs: Any,
) -> DenseNet:
    """Returns the `DenseNet` whose `num_layers` is 121, 161, 169 or 201.

    With `pretrained`, it has ImageNet's parameters on `ctx`, from `get_model_file` with `root`.
    """
    if num_layers not in densenet_spec:
        raise _errors.MXKeyError(
            f"get_densenet: `num_layers` must be in {[*densenet_spec]}, not {num_layers!r}"
        )
    net = DenseNet(*densenet_spec[num_layers], **kwargs)
    return _building.loaded(net, f"densenet{num_layers}", pretrained, ctx, root)


densenet121 = _building.variant("densenet121", get_densenet, 121)
densenet161 = _building.variant("densenet161", get_densenet, 161)
densenet169 = _building.variant("densenet169", get_densenet, 169)
densenet201 = _building.variant("densenet201", get_densenet, 201)
