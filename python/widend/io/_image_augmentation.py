"""What the iterators over records do to one image, of bytes in RGB order, on a worker thread."""

import math
from typing import Generic, TypeVar

import numpy as np

from widend import _opencv
from widend._errors import MXValueError
from widend._opencv import Pixels
from widend.io import _boxes
from widend.io._image_options import ClassificationOptions, DetectionOptions, Options

LUMA = (0.299, 0.587, 0.114)
# The principal components of ImageNet's colours, as columns, and their spreads.
PCA_VECTORS = ((-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.814), (-0.5836, -0.6948, 0.4203))
PCA_VALUES = (55.46, 4.794, 1.148)

_Kind = TypeVar("_Kind", bound=Options)


def _as_bytes(values: Pixels) -> Pixels:
    rounded: Pixels = np.rint(values).clip(0, 255).astype("uint8")
    return rounded


class _Augmentation(Generic[_Kind]):
    def __init__(self, op: str, options: _Kind, random: np.random.Generator) -> None:
        self.op, self.options, self.random = op, options, random

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self.random.random()

    def jitter(self, limit: float) -> float:
        return self.between(-limit, limit) if limit else 0

    def up_to(self, high: int) -> int:
        return int(self.random.integers(high + 1))

    def interpolation(self, image: Pixels, width: float, height: float) -> int:
        method = self.options.inter_method
        if method == _opencv.BY_SIZE:
            return _opencv.interpolation_for(image.shape[0], image.shape[1], height, width)
        return self.up_to(_opencv.LANCZOS) if method == _opencv.AT_RANDOM else method

    def resized(self, image: Pixels, width: int, height: int) -> Pixels:
        return _opencv.resize(
            self.op, image, width, height, self.interpolation(image, width, height)
        )

    def with_short_side(self, image: Pixels) -> Pixels:
        if (side := self.options.resize) <= 0:
            return image
        return self.resized(image, *_opencv.short_side_size(image.shape[0], image.shape[1], side))

    def padded(self, image: Pixels, left: int, top: int, width: int, height: int) -> Pixels:
        _opencv.require_room(self.op, shape := (height, width, image.shape[2]), 1)
        canvas = np.full(shape, self.options.fill_value, "uint8")
        canvas[top : top + image.shape[0], left : left + image.shape[1]] = image
        return canvas

    def shifted(self, image: Pixels, hue: float, lightness: float, saturation: float) -> Pixels:
        """Adds to each pixel in the HLS space, where hues go round at 180."""
        if not (hue or lightness or saturation):
            return image
        if image.shape[2] == 1:
            return _as_bytes(image + np.float32(lightness))
        levels = np.arange(256)[:, None] + np.rint([hue, lightness, saturation])
        levels[:, 0] %= 180
        with _opencv.opencv(self.op) as cv2:
            hls = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HLS), _as_bytes(levels)[None])
            return np.dstack([cv2.cvtColor(hls, cv2.COLOR_HLS2RGB), image[..., 3:]])


class Classification(_Augmentation[ClassificationOptions]):
    def __call__(self, image: Pixels) -> Pixels:
        o = self.options
        image = self._warped(self.with_short_side(image))
        if o.pad:
            height, width = (side + 2 * o.pad for side in image.shape[:2])
            image = self.padded(image, o.pad, o.pad, width, height)
        image = self._recolored(self._cropped(image))
        return self.shifted(image, *map(self.jitter, (o.random_h, o.random_l, o.random_s)))

    def _aspect_ratio(self) -> float:
        low, high = self.options.min_aspect_ratio, self.options.max_aspect_ratio
        return max(1 + self.jitter(high) if low is None else self.between(low, high), 1e-3)

    def _warped(self, image: Pixels) -> Pixels:
        o, (rows, columns) = self.options, image.shape[:2]
        angle = (
            o.rotate if o.rotate > 0 else self.up_to(2 * o.max_rotate_angle) - o.max_rotate_angle
        )
        shear, scale, ratio = self.jitter(o.max_shear_ratio), 1.0, 1.0
        if not o.random_resized_crop:
            scale, ratio = (
                self.between(o.min_random_scale, o.max_random_scale),
                self._aspect_ratio(),
            )
        width, height = (
            max(o.min_img_size, min(scale * side, o.max_img_size), 1) for side in (columns, rows)
        )
        if (angle, shear, scale, ratio, width, height) == (0, 0, 1, 1, columns, rows):
            return image
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        stretch = 2 * scale / (1 + ratio) * np.array([[1, shear * ratio], [0, ratio]])
        linear = (stretch @ [[cos, sin], [-sin, cos]]).astype("float32")
        matrix = np.column_stack([linear, ([width, height] - linear @ [columns, rows]) / 2])
        method = self.interpolation(image, width, height)
        return _opencv.warp(self.op, image, matrix, int(width), int(height), method, o.fill_value)

    def _window(self, image: Pixels, width: int, height: int, at_random: bool) -> Pixels:
        room = image.shape[0] - height, image.shape[1] - width
        top, left = (self.up_to(spare) if at_random else spare // 2 for spare in room)
        return image[top : top + height, left : left + width]

    def _cropped(self, image: Pixels) -> Pixels:
        o, (rows, columns) = self.options, image.shape[:2]
        _, height, width = o.data_shape
        if o.random_resized_crop:
            for _ in range(10):
                area = self.between(o.min_random_area, o.max_random_area) * rows * columns
                ratio = self._aspect_ratio() ** (1 if self.up_to(1) else -1)
                across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
                if 0 < across <= columns and 0 < down <= rows:
                    return self.resized(self._window(image, across, down, True), width, height)
        elif o.max_crop_size != -1:
            if o.max_crop_size > min(rows, columns):
                raise MXValueError(
                    f"{self.op}: `max_crop_size` is {o.max_crop_size}, but the image has only "
                    f"{rows} x {columns} pixels"
                )
            side = o.min_crop_size + self.up_to(o.max_crop_size - o.min_crop_size)
            return self.resized(self._window(image, side, side, o.rand_crop), width, height)
        if rows < height:
            image = self.resized(image, columns * height // rows, height)
        if image.shape[1] < width:
            image = self.resized(image, width, image.shape[0] * width // image.shape[1])
        return self._window(image, width, height, o.rand_crop)

    def _recolored(self, image: Pixels) -> Pixels:
        o = self.options
        limits = (o.brightness, o.contrast, o.saturation)
        if not (any(limits) or o.pca_noise):
            return image
        colors = image[..., :3].astype("float32")
        luma = np.array(LUMA if image.shape[2] > 1 else [1], "float32")
        for step in self.random.permutation(3):
            if change := self.jitter(limits[step]):
                # It moves away from black, from the mean grey, or from each pixel's own grey.
                gray = np.einsum("yxc,c->yx", colors, luma)[..., None] if step else np.float32(0)
                colors *= 1 + change
                colors -= change * (gray.mean() if step == 1 else gray)
                colors.clip(0, 255, out=colors)
        if o.pca_noise and image.shape[2] > 1:
            colors += np.dot(PCA_VECTORS, self.random.normal(0, o.pca_noise, 3) * PCA_VALUES)
        return np.dstack([_as_bytes(colors), image[..., 3:]])


class Detection(_Augmentation[DetectionOptions]):
    def __call__(self, image: Pixels, objects: _boxes.Table) -> tuple[Pixels, _boxes.Table]:
        o = self.options
        hue, lightness, saturation, contrast = (
            self.jitter(limit) if self.random.random() < chance else 0
            for chance, limit in (
                (o.random_hue_prob, o.max_random_hue),
                (o.random_illumination_prob, o.max_random_illumination),
                (o.random_saturation_prob, o.max_random_saturation),
                (o.random_contrast_prob, o.max_random_contrast),
            )
        )
        image = self.shifted(self.with_short_side(image), hue, lightness, saturation)
        if contrast:
            image = _as_bytes(image * np.float32(1 + contrast))
        if self.random.random() < o.rand_mirror_prob:
            image, objects = image[:, ::-1], _boxes.mirrored(objects)
        if self.random.random() < o.rand_pad_prob:
            image, objects = self._expanded(image, objects)
        if self.random.random() < o.rand_crop_prob:
            image, objects = self._cropped(image, objects)
        (rows, columns), (_, height, width) = image.shape[:2], o.data_shape
        if o.resize_mode == "shrink" and rows <= height and columns <= width:
            return image, objects
        if o.resize_mode != "force":
            width, height = (
                min(width, columns * height // rows),
                min(height, rows * width // columns),
            )
        return self.resized(image, max(width, 1), max(height, 1)), objects

    def _expanded(self, image: Pixels, objects: _boxes.Table) -> tuple[Pixels, _boxes.Table]:
        (rows, columns), scale = image.shape[:2], self.between(1, self.options.max_pad_scale)
        width, height = int(columns * scale), int(rows * scale)
        left, top = self.up_to(width - columns), self.up_to(height - rows)
        window = (-left / columns, -top / rows, (width - left) / columns, (height - top) / rows)
        return self.padded(image, left, top, width, height), _boxes.seen_through(objects, window)

    def _range(self, name: str, sampler: int) -> tuple[float, float]:
        low, high = (getattr(self.options, f"{end}_crop_{name}")[sampler] for end in ("min", "max"))
        return low, high

    def _cropped(self, image: Pixels, objects: _boxes.Table) -> tuple[Pixels, _boxes.Table]:
        o, (rows, columns) = self.options, image.shape[:2]
        for sampler in self.random.permutation(o.num_crop_sampler):
            for _ in range(o.max_crop_trials[sampler]):
                area = max(self.between(*self._range("scales", sampler)) ** 2, 1e-12)
                low, high = (
                    ratio * rows / columns for ratio in self._range("aspect_ratios", sampler)
                )
                ratio = max(self.between(max(low, area), min(high, 1 / area)), 1e-12)
                width, height = (
                    int(columns * (area * ratio) ** 0.5),
                    int(rows * (area / ratio) ** 0.5),
                )
                if not (0 < width <= columns and 0 < height <= rows):
                    continue
                x, y = self.up_to(columns - width), self.up_to(rows - height)
                window = (x / columns, y / rows, (x + width) / columns, (y + height) / rows)
                if (kept := self._kept(objects, window, sampler)) is not None:
                    return image[y : y + height, x : x + width], _boxes.seen_through(kept, window)
        return image, objects

    def _kept(
        self, objects: _boxes.Table, window: tuple[float, ...], sampler: int
    ) -> _boxes.Table | None:
        """The objects that stay in a crop, or None if the sampler rejects it."""
        if not len(objects):
            return objects
        shared, covered = _boxes.overlaps(objects, window), _boxes.coverages(objects, window)
        area, fits = (window[2] - window[0]) * (window[3] - window[1]), np.ones(len(objects), bool)
        for name, measure in (
            ("overlaps", shared / (area + _boxes.areas(objects[:, 1:5]) - shared)),
            ("sample_coverages", shared / area),
            ("object_coverages", covered),
        ):
            low, high = self._range(name, sampler)
            fits &= (low <= measure) & (measure.clip(max=1) <= high)
        if self.options.crop_emit_mode == "center":
            centers = (objects[:, 1:3] + objects[:, 3:5]) / 2
            stays = ((window[:2] <= centers) & (centers < window[2:])).all(axis=1)
        else:
            stays = covered > self.options.emit_overlap_thresh
        return objects[stays] if fits.any() and stays.any() else None
