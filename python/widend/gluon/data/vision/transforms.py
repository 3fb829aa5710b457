"""Blocks that change images. They take height x width x channels, unless they say otherwise."""

import itertools
import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from widend import _arguments, _errors, image
from widend.gluon.block import Block, HybridBlock
from widend.gluon.nn import HybridSequential, Sequential

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "Normalize",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
]


def _pair(size: Any) -> Any:
    return (size, size) if _arguments.is_number(size) else size


class Compose(Sequential):
    """Applies the blocks `transforms` in order. Neighbours that can be are hybridized together."""

    def __init__(self, transforms: Iterable[Block]) -> None:
        super().__init__()
        for is_hybrid, run in itertools.groupby(transforms, lambda t: isinstance(t, HybridBlock)):
            blocks = list(run)
            if is_hybrid and len(blocks) > 1:
                joined = HybridSequential()
                joined.add(*blocks)
                joined.hybridize()
                blocks = [joined]
            self.add(*blocks)


class RandomApply(Sequential):
    """Applies `transforms`, a block or a list of them, with the probability `p`."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__()
        self.transforms = (
            Compose(transforms) if isinstance(transforms, (list, tuple)) else transforms
        )
        self.p = p

    def forward(self, x: Any) -> Any:
        """Returns `x`, transformed or as it is."""
        return self.transforms(x) if random.random() < self.p else x


class _Operator(HybridBlock):
    """Calls an operator of `F.image`."""

    _operator: str

    def __init__(self) -> None:
        super().__init__()

    def _parameters(self) -> Sequence[Any]:
        return getattr(self, "_args", ())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Returns the image or batch `x` transformed by the operators `F`."""
        return getattr(F.image, self._operator)(x, *self._parameters())


class Cast(HybridBlock):
    """Converts to `dtype`."""

    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Returns `x` converted by the operators `F`."""
        return F.cast(x, self._dtype)


class ToTensor(_Operator):
    """Puts the channels first, and gives float32 pixels divided by 255."""

    _operator = "to_tensor"


class Normalize(_Operator):
    """Subtracts `mean` and divides by `std`, which are for each channel or for all.

    It takes channels x height x width, as `ToTensor` gives.
    """

    _operator = "normalize"

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__()
        self._mean, self._std = mean, std

    def _parameters(self) -> Sequence[Any]:
        return self._mean, self._std


class Resize(_Operator):
    """Resizes by `interpolation`, as in `nd.image.resize`, to `size`: (width, height) or a side.

    With `keep_ratio`, a single number is the shorter side.
    """

    _operator = "resize"

    def __init__(self, size: Any, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__()
        self._size, self._keep, self._interpolation = size, keep_ratio, interpolation

    def _parameters(self) -> Sequence[Any]:
        return self._size, self._keep, self._interpolation


class CropResize(_Operator):
    """Takes `width` columns from `x` and `height` rows from `y`.

    With a `size`, they are resized to it by `interpolation`, which by default is bilinear.
    """

    def __init__(
        self,
        x: int,
        y: int,
        width: int,
        height: int,
        size: Any = None,
        interpolation: int | None = None,
    ) -> None:
        super().__init__()
        self._args = (x, y, width, height)
        self._size, self._interpolation = size, 1 if interpolation is None else interpolation

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        crop = F.image.crop(x, *self._args)
        return F.image.resize(crop, self._size, False, self._interpolation) if self._size else crop


class RandomFlipLeftRight(_Operator):
    """Swaps left and right in half of the calls."""

    _operator = "random_flip_left_right"


class RandomFlipTopBottom(_Operator):
    """Swaps top and bottom in half of the calls."""

    _operator = "random_flip_top_bottom"


class _Jitter(_Operator):
    def __init__(self, limit: float) -> None:
        super().__init__()
        self._args = (max(0, 1 - limit), 1 + limit)


class RandomBrightness(_Jitter):
    """Scales the brightness by a random factor within `brightness` of 1."""

    _operator = "random_brightness"

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness)


class RandomContrast(_Jitter):
    """Scales the contrast by a random factor within `contrast` of 1."""

    _operator = "random_contrast"

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast)


class RandomSaturation(_Jitter):
    """Scales the saturation by a random factor within `saturation` of 1."""

    _operator = "random_saturation"

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation)


class RandomHue(_Jitter):
    """Turns the hues by a random angle of up to `hue` full turns."""

    _operator = "random_hue"

    def __init__(self, hue: float) -> None:
        super().__init__(hue)


class RandomColorJitter(_Operator):
    """Jitters by `brightness`, `contrast`, `saturation` and `hue`, in a random order."""

    _operator = "random_color_jitter"

    def __init__(
        self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        super().__init__()
        self._args = (brightness, contrast, saturation, hue)


class RandomLighting(_Operator):
    """Adds a colour along ImageNet's principal components, with the standard deviation `alpha`."""

    _operator = "random_lighting"

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self._args = (alpha,)


class CenterCrop(Block):
    """Applies `image.center_crop` with `size`, which may be one side, and `interpolation`."""

    def __init__(self, size: Any, interpolation: int = 1) -> None:
        super().__init__()
        self._args = (_pair(size), interpolation)

    def forward(self, x: Any) -> Any:
        """Returns the middle of the image `x`."""
        return image.center_crop(x, *self._args)[0]


class RandomResizedCrop(Block):
    """Takes a random crop, and resizes it by `interpolation` to `size`, which may be one side.

    `scale` is the range of its fraction of the image, and `ratio` that of its width over height.
    """

    def __init__(
        self,
        size: Any,
        scale: Any = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: int = 1,
    ) -> None:
        super().__init__()
        self._args = (_pair(size), scale, ratio, interpolation)

    def forward(self, x: Any) -> Any:
        """Returns a crop of the image `x`."""
        return image.random_size_crop(x, *self._args)[0]


class Rotate(Block):
    """Applies `image.imrotate` with `rotation_degrees`, `zoom_in` and `zoom_out`."""

    def __init__(
        self, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False
    ) -> None:
        super().__init__()
        self._args = (rotation_degrees, zoom_in, zoom_out)

    def forward(self, x: Any) -> Any:
        """Returns `x` turned: floats of channels x height x width, or a batch of them."""
        return image.imrotate(x, *self._args)


class RandomRotation(Block):
    """Applies `image.random_rotate` with `angle_limits`, `zoom_in` and `zoom_out`.

    It does so with the probability `rotate_with_proba`.
    """

    def __init__(
        self,
        angle_limits: Sequence[float],
        zoom_in: bool = False,
        zoom_out: bool = False,
        rotate_with_proba: float = 1.0,
    ) -> None:
        super().__init__()
        if np.shape(angle_limits) != (2,) or not angle_limits[0] < angle_limits[1]:
            raise _errors.MXValueError(
                f"RandomRotation: `angle_limits` must rise, but is {angle_limits}"
            )
        if not 0 <= rotate_with_proba <= 1:
            raise _errors.MXValueError(
                f"RandomRotation: `rotate_with_proba` must be from 0 to 1, not {rotate_with_proba}"
            )
        self._args, self._rotate_with_proba = (angle_limits, zoom_in, zoom_out), rotate_with_proba

    def forward(self, x: Any) -> Any:
        """Returns `x`, perhaps turned: floats of channels x height x width, or a batch of them."""
        turns = np.random.random() < self._rotate_with_proba
        return image.random_rotate(x, *self._args) if turns else x
