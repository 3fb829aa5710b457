"""Augmenters, each of which makes a changed copy of an image of height x width x channels."""

import json
import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from widend import nd
from widend._errors import MXAssertionError
from widend.image import _functions
from widend.image._functions import Size, as_float, like
from widend.io._image_augmentation import LUMA, PCA_VALUES, PCA_VECTORS
from widend.nd import NDArray

_IMAGENET = {"mean": (123.68, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
_TO_YIQ = np.array([LUMA, (0.596, -0.274, -0.321), (0.211, -0.523, 0.311)])
_FROM_YIQ = np.array([(1, 0.956, 0.621), (1, -0.272, -0.647), (1, -1.107, 1.705)])
_LUMINOSITY = (0.21, 0.72, 0.07)


class Described:
    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = {
            name: np.asarray(value).tolist() if isinstance(value, (NDArray, np.ndarray)) else value
            for name, value in kwargs.items()
        }

    def dumps(self) -> Any:
        """Returns the class's name and arguments as JSON, or a list of them if it holds others."""
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=str)


class Augmenter(Described):
    """The base class of augmenters. Its keywords are what `dumps` shows."""

    def __call__(self, src: NDArray) -> NDArray:
        """Returns the image `src` augmented, and leaves `src` as it is."""
        raise NotImplementedError


class _Several(Augmenter):
    def __init__(self, ts: Sequence[Any]) -> None:
        super().__init__()
        self.ts = list(ts)

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [augmenter.dumps() for augmenter in self.ts]]

    def __call__(self, src: NDArray) -> NDArray:
        for augmenter in self._order():
            src = augmenter(src)
        return src

    def _order(self) -> list[Any]:
        return self.ts


class SequentialAug(_Several):
    """Applies the augmenters `ts` in their order."""


class RandomOrderAug(_Several):
    """Applies the augmenters `ts` in a random order."""

    def _order(self) -> list[Any]:
        order = self.ts.copy()
        random.shuffle(order)
        return order


class _Sized(Augmenter):
    def __init__(self, size: Any, interp: int = 2) -> None:
        super().__init__(size=size, interp=interp)
        self.size, self.interp = size, interp


class ResizeAug(_Sized):
    """Resizes by `interp`, so that the shorter side is `size`."""

    def __call__(self, src: NDArray) -> NDArray:
        return _functions.resize_short(src, self.size, self.interp)


class ForceResizeAug(_Sized):
    """Resizes by `interp` to `size`, as (width, height), whatever the image's shape."""

    def __call__(self, src: NDArray) -> NDArray:
        return _functions.imresize(src, self.size[0], self.size[1], self.interp)


class RandomCropAug(_Sized):
    """Applies `random_crop` with `size` and `interp`."""

    def __call__(self, src: NDArray) -> NDArray:
        return _functions.random_crop(src, self.size, self.interp)[0]


class CenterCropAug(_Sized):
    """Applies `center_crop` with `size` and `interp`."""

    def __call__(self, src: NDArray) -> NDArray:
        return _functions.center_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(Augmenter):
    """Applies `random_size_crop` with `size`, `area` or `min_area`, `ratio` and `interp`."""

    def __init__(
        self,
        size: Size,
        area: Any,
        ratio: Sequence[float],
        interp: int = 2,
        *,
        min_area: float | None = None,
    ) -> None:
        area = area if min_area is None else min_area
        super().__init__(size=size, area=area, ratio=ratio, interp=interp)
        self.size, self.area, self.ratio, self.interp = size, area, ratio, interp

    def __call__(self, src: NDArray) -> NDArray:
        return _functions.random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


def _gray(src: NDArray) -> NDArray:
    return nd.sum(src * like(src, LUMA), axis=-1, keepdims=True) if src.shape[-1] > 1 else src


def _mixed(src: NDArray, matrix: Any) -> NDArray:
    """Each pixel multiplied by a matrix. One channel is grey already, and has no hue."""
    src = as_float(src)
    return nd.dot(src, like(src, np.transpose(matrix))) if src.shape[-1] > 1 else src


class BrightnessJitterAug(Augmenter):
    """Multiplies by a random factor within `brightness` of 1."""

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)
        self.brightness = brightness

    def __call__(self, src: NDArray) -> NDArray:
        return as_float(src) * (1 + random.uniform(-self.brightness, self.brightness))


class ContrastJitterAug(Augmenter):
    """Scales the distance from the mean grey by a random factor within `contrast` of 1."""

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)
        self.contrast = contrast

    def __call__(self, src: NDArray) -> NDArray:
        src, change = as_float(src), random.uniform(-self.contrast, self.contrast)
        return src * (1 + change) - _gray(src).mean() * change


class SaturationJitterAug(Augmenter):
    """Scales each pixel's distance from its grey by a random factor within `saturation` of 1."""

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)
        self.saturation = saturation

    def __call__(self, src: NDArray) -> NDArray:
        src, change = as_float(src), random.uniform(-self.saturation, self.saturation)
        return src * (1 + change) - _gray(src) * change


class HueJitterAug(Augmenter):
    """Turns the hues by a random angle of up to `hue` half turns, in the YIQ space."""

    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)
        self.hue = hue

    def __call__(self, src: NDArray) -> NDArray:
        angle = random.uniform(-self.hue, self.hue) * math.pi
        cos, sin = math.cos(angle), math.sin(angle)
        return _mixed(src, _FROM_YIQ @ [(1, 0, 0), (0, cos, -sin), (0, sin, cos)] @ _TO_YIQ)


class ColorJitterAug(RandomOrderAug):
    """Jitters by `brightness`, `contrast` and `saturation`, in a random order."""

    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        kinds = (BrightnessJitterAug, ContrastJitterAug, SaturationJitterAug)
        limits = (brightness, contrast, saturation)
        super().__init__([kind(n) for kind, n in zip(kinds, limits, strict=True) if n > 0])


class LightingAug(Augmenter):
    """Adds a random colour: the columns of `eigvec`, times `eigval`, times normal draws.

    The draws have the standard deviation `alphastd`.
    """

    def __init__(self, alphastd: float, eigval: Any, eigvec: Any) -> None:
        super().__init__(alphastd=alphastd, eigval=eigval, eigvec=eigvec)
        self.alphastd, self.eigval, self.eigvec = alphastd, eigval, eigvec

    def __call__(self, src: NDArray) -> NDArray:
        src, weights = (
            as_float(src),
            np.random.normal(0, self.alphastd, 3) * np.asarray(self.eigval),
        )
        return src + like(src, np.asarray(self.eigvec) @ weights) if src.shape[-1] > 1 else src


class ColorNormalizeAug(Augmenter):
    """Applies `color_normalize` with `mean` and `std`."""

    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(mean=mean, std=std)
        self.mean, self.std = (
            value if value is None or isinstance(value, NDArray) else nd.array(np.atleast_1d(value))
            for value in (mean, std)
        )

    def __call__(self, src: NDArray) -> NDArray:
        result: NDArray = _functions.color_normalize(src, self.mean, self.std)
        return result


class _ByChance(Augmenter):
    def __init__(self, p: float) -> None:
        super().__init__(p=p)
        self.p = p


class RandomGrayAug(_ByChance):
    """Makes all three channels grey, with the probability `p`."""

    def __call__(self, src: NDArray) -> NDArray:
        return _mixed(src, [_LUMINOSITY] * 3) if random.random() < self.p else src


class HorizontalFlipAug(_ByChance):
    """Swaps left and right, with the probability `p`."""

    def __call__(self, src: NDArray) -> NDArray:
        return nd.flip(src, axis=1) if random.random() < self.p else src


class CastAug(Augmenter):
    """Converts to the dtype `typ`."""

    def __init__(self, typ: Any = "float32") -> None:
        super().__init__(type=typ)
        self.typ = typ

    def __call__(self, src: NDArray) -> NDArray:
        return src.astype(self.typ)


def statistic(op: str, name: str, value: Any) -> Any:
    if value is True:
        return nd.array(_IMAGENET[name])
    if value is None or value is False:
        return None
    if np.shape(value)[:1] not in ((1,), (3,)):
        raise MXAssertionError(f"{op}: `{name}` must be True, or have 1 or 3 values, not {value}")
    return value


def color_augmenters(
    op: str, jitter: Sequence[float], hue: float, pca_noise: float, gray: float, mean: Any, std: Any
) -> list[Augmenter]:
    """The steps after the geometry, in classification and detection alike."""
    mean, std = statistic(op, "mean", mean), statistic(op, "std", std)
    steps = [
        (True, CastAug()),
        (any(jitter), ColorJitterAug(*jitter)),
        (hue, HueJitterAug(hue)),
        (pca_noise > 0, LightingAug(pca_noise, np.array(PCA_VALUES), np.array(PCA_VECTORS))),
        (gray > 0, RandomGrayAug(gray)),
        (mean is not None or std is not None, ColorNormalizeAug(mean, std)),
    ]
    return [step for wanted, step in steps if wanted]


def CreateAugmenter(
    data_shape: Size,
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """Returns the usual augmenters for classification, which give floats.

    They bring the shorter side to `resize`, and crop to `data_shape`, as (channels, height,
    width): from the middle, anywhere with `rand_crop`, or at any scale with `rand_resize`, by
    `inter_method`. They flip half the images with `rand_mirror`, jitter by `brightness`,
    `contrast`, `saturation`, `hue` and `pca_noise`, make grey with the probability `rand_gray`, and
    normalise by `mean` and `std`, for which True stands for ImageNet's.
    """
    size = (data_shape[2], data_shape[1])
    steps: list[Augmenter] = [ResizeAug(resize, inter_method)] if resize > 0 else []
    if rand_resize:
        steps.append(RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method))
    else:
        steps.append((RandomCropAug if rand_crop else CenterCropAug)(size, inter_method))
    if rand_mirror:
        steps.append(HorizontalFlipAug(0.5))
    jitter = (brightness, contrast, saturation)
    return steps + color_augmenters("CreateAugmenter", jitter, hue, pca_noise, rand_gray, mean, std)
