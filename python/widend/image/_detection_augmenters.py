"""Augmenters that change an image together with its objects' boxes."""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from widend import _arguments, nd
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend.image._augmenters import (
    Augmenter,
    Described,
    ForceResizeAug,
    ResizeAug,
    color_augmenters,
)
from widend.image._functions import Size, copyMakeBorder, fixed_crop
from widend.io import _boxes
from widend.io._boxes import Table
from widend.nd import NDArray


class DetAugmenter(Described):
    """The base class of augmenters for detection. Its keywords are what `dumps` shows."""

    def __call__(self, src: NDArray, label: Table) -> tuple[NDArray, Table]:
        """Returns the image `src` and its objects `label` augmented, and leaves both as they are.

        Each object is a row of its class and of its left, top, right and bottom, from 0 to 1.
        """
        raise NotImplementedError


class DetBorrowAug(DetAugmenter):
    """Applies an `augmenter` of images alone, which must not move the objects."""

    def __init__(self, augmenter: Augmenter) -> None:
        if not isinstance(augmenter, Augmenter):
            raise MXTypeError(f"DetBorrowAug: `augmenter` must be an Augmenter, not {augmenter!r}")
        super().__init__()
        self.augmenter = augmenter

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), self.augmenter.dumps()]

    def __call__(self, src: NDArray, label: Table) -> tuple[NDArray, Table]:
        return self.augmenter(src), label


class DetRandomSelectAug(DetAugmenter):
    """Applies one of `aug_list` at random, or none with the probability `skip_prob`."""

    def __init__(self, aug_list: Any, skip_prob: float = 0) -> None:
        super().__init__(skip_prob=skip_prob)
        self.aug_list = list(aug_list) if isinstance(aug_list, (list, tuple)) else [aug_list]
        if not all(isinstance(augmenter, DetAugmenter) for augmenter in self.aug_list):
            raise MXValueError(
                f"DetRandomSelectAug: `aug_list` must hold DetAugmenters: {aug_list}"
            )
        self.skip_prob = skip_prob if self.aug_list else 1

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [augmenter.dumps() for augmenter in self.aug_list]]

    def __call__(self, src: NDArray, label: Table) -> tuple[NDArray, Table]:
        if random.random() < self.skip_prob:
            return src, label
        choices: list[DetAugmenter] = self.aug_list.copy()
        random.shuffle(choices)
        return choices[0](src, label)


class DetHorizontalFlipAug(DetAugmenter):
    """Swaps left and right, with the probability `p`."""

    def __init__(self, p: float) -> None:
        super().__init__(p=p)
        self.p = p

    def __call__(self, src: NDArray, label: Table) -> tuple[NDArray, Table]:
        if random.random() < self.p:
            return nd.flip(src, axis=1), _boxes.mirrored(np.asarray(label))
        return src, label


def _range(op: str, name: str, value: Any) -> tuple[float, float]:
    with error_prefix(f"{op}: `{name}`"):
        ends = _arguments.numbers(value)
        if len(ends) not in (1, 2) or not 0 <= ends[0] <= ends[-1] < math.inf:
            raise ValueError(f"must be a number from 0 up, or a range of such, not {value}")
    return ends[0], ends[-1]


class _Reframing(DetAugmenter):
    def __init__(self, **kwargs: Any) -> None:
        for name in ("aspect_ratio_range", "area_range"):
            kwargs[name] = _range(type(self).__name__, name, kwargs[name])
        super().__init__(**kwargs)
        self.aspect_ratio_range, self.area_range = (
            kwargs["aspect_ratio_range"],
            kwargs["area_range"],
        )
        self.max_attempts = kwargs["max_attempts"]

    def _ratio_and_heights(self, pixels: int) -> tuple[float, int, int]:
        """A random width over height, and the heights at which it has the least and most area."""
        ratio = max(random.uniform(*self.aspect_ratio_range), 1e-9)
        least, most = (round(math.sqrt(area * pixels / ratio)) for area in self.area_range)
        return ratio, least, most


def _height_for(width: int, ratio: float) -> int:
    """The greatest height whose rounded width is at most `width`."""
    return math.ceil((width + 0.5) / ratio) - 1


class DetRandomCropAug(_Reframing):
    """Crops at random. If none of `max_attempts` crops will do, the image stays as it is.

    The crop's width over its height is within `aspect_ratio_range`, and its fraction of the image
    within `area_range`. It has more than `min_object_covered` of each object that it touches.
    Objects of which it has no more than `min_eject_coverage` are dropped.
    """

    def __init__(
        self,
        min_object_covered: float = 0.1,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (0.05, 1.0),
        min_eject_coverage: float = 0.3,
        max_attempts: int = 50,
    ) -> None:
        super().__init__(
            min_object_covered=min_object_covered,
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            min_eject_coverage=min_eject_coverage,
            max_attempts=max_attempts,
        )
        self.min_object_covered, self.min_eject_coverage = min_object_covered, min_eject_coverage

    def __call__(self, src: NDArray, label: Table) -> tuple[NDArray, Table]:
        (height, width), objects = src.shape[:2], np.asarray(label)
        least, most = (area * height * width for area in self.area_range)
        for _ in range(self.max_attempts):
            ratio, low, high = self._ratio_and_heights(height * width)
            high = min(high, height, _height_for(width, ratio))
            h = random.randint(low, high) if low < high else high
            h += (round(h * ratio) * h < least) - (round(h * ratio) * h > most)
            w = round(h * ratio)
            if not (least <= w * h <= most and 0 < w <= width and 0 < h <= height):
                continue
            y, x = random.randint(0, height - h), random.randint(0, width - w)
            window = (x / width, y / height, (x + w) / width, (y + h) / height)
            covered = _boxes.coverages(objects, window)
            kept = objects[covered > self.min_eject_coverage]
            if len(kept) and (covered[covered > 0] > self.min_object_covered).all():
                return fixed_crop(src, x, y, w, h), _boxes.seen_through(kept, window)
        return src, label


class DetRandomPadAug(_Reframing):
    """Puts the image anywhere on a canvas of the colour `pad_val`, within `max_attempts` draws.

    The canvas's width over its height is within `aspect_ratio_range`, and its area over the
    image's within `area_range`.
    """

    def __init__(
        self,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (1.0, 3.0),
        max_attempts: int = 50,
        pad_val: Any = (128, 128, 128),
    ) -> None:
        super().__init__(
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            max_attempts=max_attempts,
            pad_val=pad_val,
        )
        self.pad_val = pad_val

    def __call__(self, src: NDArray, label: Table) -> tuple[NDArray, Table]:
        height, width = src.shape[:2]
        for _ in range(self.max_attempts if self.area_range[1] > 1 else 0):
            ratio, low, high = self._ratio_and_heights(height * width)
            low = max(low if round(low * ratio) >= width else _height_for(width, ratio), height)
            h = random.randint(low, high) if low < high else high
            w = round(h * ratio)
            if min(h - height, w - width) < 2:
                continue
            y, x = random.randint(0, h - height), random.randint(0, w - width)
            color = np.resize(self.pad_val, src.shape[2:]).tolist()
            canvas = copyMakeBorder(src, y, h - y - height, x, w - x - width, values=color)
            window = (-x / width, -y / height, (w - x) / width, (h - y) / height)
            return canvas, _boxes.seen_through(np.asarray(label), window)
        return src, label


def CreateMultiRandCropAugmenter(
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """Returns a choice among `DetRandomCropAug`s, or of none with the probability `skip_prob`.

    Each of `min_object_covered`, `aspect_ratio_range`, `area_range`, `min_eject_coverage` and
    `max_attempts` is a list with a value for each crop, or one value for all.
    """
    given = (min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts)
    lists = [value if isinstance(value, list) else [value] for value in given]
    count = max(map(len, lists))
    with error_prefix(f"CreateMultiRandCropAugmenter: lists of lengths {[*map(len, lists)]}:"):
        rows = list(zip(*(own * count if len(own) == 1 else own for own in lists), strict=True))
    return DetRandomSelectAug([DetRandomCropAug(*row) for row in rows], skip_prob)


def CreateDetAugmenter(
    data_shape: Size,
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    pad_val: Sequence[float] = (127, 127, 127),
) -> list[DetAugmenter]:
    """Returns the usual augmenters for detection, which give floats of `data_shape`.

    With the probability `rand_crop` they crop, by `min_object_covered` and `min_eject_coverage`.
    With the probability `rand_pad` they pad with `pad_val`. Both go by `aspect_ratio_range`,
    `area_range` and `max_attempts`. `resize`, `rand_gray`, `rand_mirror`, `mean`, `std`,
    `brightness`, `contrast`, `saturation`, `pca_noise`, `hue` and `inter_method` are as in
    `CreateAugmenter`.
    """
    steps: list[DetAugmenter] = (
        [DetBorrowAug(ResizeAug(resize, inter_method))] if resize > 0 else []
    )
    if rand_crop > 0:
        limits = (min_object_covered, aspect_ratio_range, area_range, min_eject_coverage)
        steps.append(CreateMultiRandCropAugmenter(*limits, max_attempts, 1 - rand_crop))
    if rand_mirror:
        steps.append(DetHorizontalFlipAug(0.5))
    if rand_pad > 0:
        ratios = (float(np.min(aspect_ratio_range)), float(np.max(aspect_ratio_range)))
        areas = (1.0, max(float(np.max(area_range)), 1.0))
        padding = DetRandomPadAug(ratios, areas, int(np.max(max_attempts)), pad_val)
        steps.append(DetRandomSelectAug([padding], 1 - rand_pad))
    jitter = (brightness, contrast, saturation)
    colors = color_augmenters("CreateDetAugmenter", jitter, hue, pca_noise, rand_gray, mean, std)
    resizing = ForceResizeAug((data_shape[2], data_shape[1]), inter_method)
    return steps + [DetBorrowAug(step) for step in (resizing, *colors)]
