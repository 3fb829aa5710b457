"""Inception v3."""

from typing import Any

from widend._arguments import Path
from widend.gluon import nn
from widend.gluon._parameter import Contexts
from widend.gluon.model_zoo.vision import _building

__all__ = ["Inception3", "inception_v3", "make_aux"]

_ROW, _COLUMN = (1, 7), (7, 1)


def _unit(channels: int, kernel: Any = 1, stride: int = 1, is_padded: bool = True) -> nn.Block:
    """With the stride 1, padding keeps the image's size."""
    extents = (kernel, kernel) if isinstance(kernel, int) else kernel
    padding = [n // 2 * (is_padded and stride == 1) for n in extents]
    return _building.chain(
        _building.conv(channels, kernel, stride, padding),
        nn.BatchNorm(epsilon=1e-3),
        nn.Activation("relu"),
    )


def _path(*units: tuple[Any, ...]) -> nn.Block:
    return _building.chain(*(_unit(*own) for own in units))


def _pooled(channels: int) -> nn.Block:
    return _building.chain(nn.AvgPool2D(3, 1, 1), _unit(channels))


def _forked(*units: tuple[int, int]) -> nn.Block:
    return _building.chain(
        _path(*units), _building.branches(_path((384, (1, 3))), _path((384, (3, 1))))
    )


def _a(pooled: int) -> list[nn.Block]:
    return [
        _path((64, 1)),
        _path((48, 1), (64, 5)),
        _path((64, 1), (96, 3), (96, 3)),
        _pooled(pooled),
    ]


def _b() -> list[nn.Block]:
    return [
        _path((384, 3, 2)),
        _path((64, 1), (96, 3), (96, 3, 2)),
        _building.chain(nn.MaxPool2D(3, 2)),
    ]


def _c(n: int) -> list[nn.Block]:
    return [
        _path((192, 1)),
        _path((n, 1), (n, _ROW), (192, _COLUMN)),
        _path((n, 1), (n, _COLUMN), (n, _ROW), (n, _COLUMN), (192, _ROW)),
        _pooled(192),
    ]


def _d() -> list[nn.Block]:
    return [
        _path((192, 1), (320, 3, 2)),
        _path((192, 1), (192, _ROW), (192, _COLUMN), (192, 3, 2)),
        _building.chain(nn.MaxPool2D(3, 2)),
    ]


def _e() -> list[nn.Block]:
    return [_path((320, 1)), _forked((384, 1)), _forked((448, 1), (384, 3)), _pooled(192)]


_MODULES: list[tuple[Any, ...]] = [
    *(("A1", _a, 32), ("A2", _a, 64), ("A3", _a, 64), ("B", _b)),
    *(("C1", _c, 128), ("C2", _c, 160), ("C3", _c, 160), ("C4", _c, 192), ("D", _d)),
    *(("E1", _e), ("E2", _e)),
]


def make_aux(classes: int) -> nn.HybridSequential:
    """Returns the auxiliary classifier for `classes` classes, which `Inception3` leaves out."""
    pool = nn.AvgPool2D(5, 3)
    return _building.chain(
        pool, _unit(128), _unit(768, 5, is_padded=False), nn.Flatten(), nn.Dense(classes)
    )


class Inception3(_building.Classifier):
    """Inception v3 (Szegedy and others, 2015) for images of 299 by 299, and `classes` classes."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = _building.chain(
                _unit(32, 3, 2), _unit(32, 3, is_padded=False), _unit(64, 3)
            )
            self.features.add(nn.MaxPool2D(3, 2), _unit(80), _unit(192, 3, is_padded=False))
            self.features.add(nn.MaxPool2D(3, 2))
            for name, make, *widths in _MODULES:
                self.features.add(module := _building.branches(prefix=f"{name}_"))
                with module.name_scope():
                    module.add(*make(*widths))
            self.features.add(nn.AvgPool2D(8), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def inception_v3(
    pretrained: bool = False, ctx: Contexts = _building.CPU, root: Path | None = None, **kwargs: Any
) -> Inception3:
    """Returns an `Inception3`.

    With `pretrained`, it has ImageNet's parameters on `ctx`, from `get_model_file` with `root`.
    """
    return _building.loaded(Inception3(**kwargs), "inceptionv3", pretrained, ctx, root)
