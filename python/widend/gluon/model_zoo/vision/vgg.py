"""VGG networks."""

from collections.abc import Sequence
from typing import Any

from widend import _errors, initializer
from widend._arguments import Path
from widend.gluon import nn
from widend.gluon._parameter import Contexts
from widend.gluon.model_zoo.vision import _building

__all__ = [
    "VGG",
    "get_vgg",
    "vgg11",
    "vgg11_bn",
    "vgg13",
    "vgg13_bn",
    "vgg16",
    "vgg16_bn",
    "vgg19",
    "vgg19_bn",
    "vgg_spec",
]

_FILTERS = [64, 128, 256, 512, 512]
vgg_spec = {
    11: ([1, 1, 2, 2, 2], _FILTERS),
    13: ([2, 2, 2, 2, 2], _FILTERS),
    16: ([2, 2, 3, 3, 3], _FILTERS),
    19: ([2, 2, 4, 4, 4], _FILTERS),
}


class VGG(_building.Classifier):
    """VGG (Simonyan and Zisserman, 2014) for `classes` classes.

    For each stage, `layers` has the number of convolutions and `filters` their channels. With
    `batch_norm`, a BatchNorm follows each.
    """

    def __init__(
        self,
        layers: Sequence[int],
        filters: Sequence[int],
        classes: int = 1000,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        if len(layers) != len(filters):
            raise _errors.MXAssertionError(
                f"VGG: `layers` {layers} and `filters` {filters} differ in length"
            )
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = self._make_features(layers, filters, batch_norm)
            for _ in range(2):
                self.features.add(
                    nn.Dense(4096, "relu", weight_initializer="normal"), nn.Dropout(0.5)
                )
            self.output = nn.Dense(classes, weight_initializer="normal")

    def _make_features(
        self, layers: Sequence[int], filters: Sequence[int], batch_norm: bool
    ) -> Any:
        features, init = _building.chain(), initializer.Xavier("gaussian", "out", 2)
        for count, channels in zip(layers, filters, strict=True):
            for _ in range(count):
                features.add(nn.Conv2D(channels, 3, padding=1, weight_initializer=init))
                features.add(*_building.norm_relu() if batch_norm else [nn.Activation("relu")])
            features.add(nn.MaxPool2D())
        return features


def get_vgg(
    num_layers: int,
    pretrained: bool = False,
    ctx: Contexts = _building.CPU,
    root: Path | None = None,
    **kwargs: Any,
) -> VGG:
    """Returns the `VGG` whose `num_layers` is 11, 13, 16 or 19.

    With `pretrained`, it has ImageNet's parameters on `ctx`, from `get_model_file` with `root`.
    """
    if num_layers not in vgg_spec:
        raise _errors.MXKeyError(
            f"get_vgg: `num_layers` must be in {[*vgg_spec]}, not {num_layers!r}"
        )
    name = f"vgg{num_layers}" + "_bn" * bool(kwargs.get("batch_norm"))
    return _building.loaded(VGG(*vgg_spec[num_layers], **kwargs), name, pretrained, ctx, root)


vgg11 = _building.variant("vgg11", get_vgg, 11)
vgg13 = _building.variant("vgg13", get_vgg, 13)
vgg16 = _building.variant("vgg16", get_vgg, 16)
vgg19 = _building.variant("vgg19", get_vgg, 19)
vgg11_bn = _building.variant("vgg11_bn", get_vgg, 11, batch_norm=True)
vgg13_bn = _building.variant("vgg13_bn", get_vgg, 13, batch_norm=True)
vgg16_bn = _building.variant("vgg16_bn", get_vgg, 16, batch_norm=True)
vgg19_bn = _building.variant("vgg19_bn", get_vgg, 19, batch_norm=True)
