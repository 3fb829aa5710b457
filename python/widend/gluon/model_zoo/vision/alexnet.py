"""AlexNet."""

from typing import Any

from widend._arguments import Path
from widend.gluon import nn
from widend.gluon._parameter import Contexts
from widend.gluon.model_zoo.vision import _building

__all__ = ["AlexNet", "alexnet"]


class AlexNet(_building.Classifier):
    """AlexNet (Krizhevsky, 2014) for `classes` classes."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = _building.chain()
            for stage in (
                [(64, 11, 4, 2)],
                [(192, 5, 1, 2)],
                [(384, 3, 1, 1), (256, 3, 1, 1), (256, 3, 1, 1)],
            ):
                self.features.add(*(nn.Conv2D(*own, activation="relu") for own in stage))
                self.features.add(nn.MaxPool2D(3, 2))
            self.features.add(nn.Flatten())
            for _ in range(2):
                self.features.add(nn.Dense(4096, "relu"), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def alexnet(
    pretrained: bool = False, ctx: Contexts = _building.CPU, root: Path | None = None, **kwargs: Any
) -> AlexNet:
    """Returns an `AlexNet`.

    With `pretrained`, it has ImageNet's parameters on `ctx`, from `get_model_file` with `root`.
    """
    return _building.loaded(AlexNet(**kwargs), "alexnet", pretrained, ctx, root)
