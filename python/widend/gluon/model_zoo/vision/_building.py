"""What the networks share."""

from collections.abc import Callable
from typing import Any, TypeVar

from widend._arguments import Path
from widend.context import cpu
from widend.gluon import nn
from widend.gluon._parameter import Contexts
from widend.gluon.contrib.nn import HybridConcurrent
from widend.gluon.model_zoo import model_store

CPU = cpu()
_Net = TypeVar("_Net", bound=nn.HybridBlock)


class Classifier(nn.HybridBlock):
    features: Any
    output: Any

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))


def chain(*blocks: nn.Block, prefix: str = "") -> nn.HybridSequential:
    made = nn.HybridSequential(prefix=prefix)
    made.add(*blocks)
    return made


def branches(*blocks: nn.Block, prefix: str = "") -> HybridConcurrent:
    made = HybridConcurrent(axis=1, prefix=prefix)
    made.add(*blocks)
    return made


def conv(channels: int, kernel: Any, stride: int = 1, padding: Any = 0, **more: Any) -> Any:
    """Without a bias, for which a BatchNorm nearby makes up."""
    return nn.Conv2D(channels, kernel, stride, padding, use_bias=False, **more)


def norm_relu() -> list[nn.Block]:
    return [nn.BatchNorm(), nn.Activation("relu")]


def loaded(net: _Net, name: str, pretrained: bool, ctx: Contexts, root: Path | None) -> _Net:
    if pretrained:
        net.load_parameters(model_store.get_model_file(name, root=root), ctx=ctx)
    return net


def variant(name: str, get: Callable[..., _Net], *args: Any, **fixed: Any) -> Callable[..., _Net]:
    """The function `name`, which is `get` with its first arguments."""

    def make(**kwargs: Any) -> _Net:
        return get(*args, **kwargs | fixed)

    shown = ", ".join([*map(repr, args), *(f"{key}={own}" for key, own in fixed.items())])
    make.__name__ = make.__qualname__ = name
    make.__module__ = get.__module__
    make.__doc__ = f"Returns `{get.__name__}({shown}, ...)`, and takes its keywords."
    return make
