"""Augmenters and an iterator for images that are labelled with their objects' boxes."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from widend import _errors, _opencv
from widend._arguments import Path
from widend.image import _augmenters
from widend.image._detection_augmenters import (
    CreateDetAugmenter,
    CreateMultiRandCropAugmenter,
    DetAugmenter,
    DetBorrowAug,
    DetHorizontalFlipAug,
    DetRandomCropAug,
    DetRandomPadAug,
    DetRandomSelectAug,
)
from widend.image._iterator import ImageIter
from widend.io import DataDesc, _boxes
from widend.nd import NDArray

__all__ = [
    "CreateDetAugmenter",
    "CreateMultiRandCropAugmenter",
    "DetAugmenter",
    "DetBorrowAug",
    "DetHorizontalFlipAug",
    "DetRandomCropAug",
    "DetRandomPadAug",
    "DetRandomSelectAug",
    "ImageDetIter",
]


class ImageDetIter(ImageIter):
    """An `ImageIter` whose labels have a row for each object, and rows of -1 after those.

    A stored label has its header's length, an object's length, the rest of the header, and the
    objects. `batch_size`, `data_shape`, `path_imgrec`, `path_imglist`, `path_root`, `path_imgidx`,
    `shuffle`, `part_index`, `num_parts`, `imglist`, `data_name`, `label_name` and
    `last_batch_handle` are the base class's. Further keywords go to `CreateDetAugmenter`, unless
    `aug_list` is given.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        path_imgrec: Path | None = None,
        path_imglist: Path | None = None,
        path_root: Path | None = None,
        path_imgidx: Path | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Sequence[Any] | None = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        self.check_data_shape(data_shape)
        with _errors.error_prefix(f"{type(self).__name__}:"):
            steps = CreateDetAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        files = (path_imgrec, path_imglist, path_root, path_imgidx)
        rest = (shuffle, part_index, num_parts, steps, imglist, data_name, label_name)
        arguments: list[Any] = [
            batch_size,
            data_shape,
            1,
            *files,
            *rest,
            "float32",
            last_batch_handle,
        ]
        super().__init__(*arguments)
        self.label_shape = (0, 0)
        self.reshape(label_shape=self._largest_label())

    def _samples(self) -> Iterator[tuple[Any, bytes]]:
        return iter(self.next_sample, None)

    def _largest_label(self) -> tuple[int, int]:
        shapes = {self._parse_label(label).shape for label, _ in self._samples()}
        self.reset()
        if len(widths := {width for _, width in shapes}) > 1:
            raise _errors.MXValueError(
                f"{self._op}: objects must have one length, not {sorted(widths)}"
            )
        return max(shapes, default=(0, 5))

    def _parse_label(self, label: Any) -> _boxes.Table:
        """The objects in a stored label, without those whose boxes are empty."""
        where = f"{self._op}: {self._last_read()}"
        objects = _boxes.objects_of(where, np.ravel(np.asarray(label)))
        if not len(objects := objects[_boxes.areas(objects[:, 1:5]) > 0]):
            raise _errors.MXValueError(f"{where} has no object whose box has an area")
        return objects

    def _augmented(self, image: NDArray, label: Any) -> tuple[NDArray, Any]:
        image, objects = self.augmentation_transform(image, self._parse_label(label))
        objects, (count, width) = np.asarray(objects), self.label_shape
        if objects.shape[1:] != (width,) or len(objects) > count:
            raise _errors.MXValueError(
                f"{self._op}: labels have the shape {self.label_shape}, but the augmenters gave "
                f"{objects.shape} for {self._last_read()}"
            )
        return image, np.pad(objects, ((0, count - len(objects)), (0, 0)), constant_values=-1)

    def augmentation_transform(  # type: ignore[override]
        self, data: NDArray, label: _boxes.Table
    ) -> tuple[NDArray, _boxes.Table]:
        """Returns the image `data` and its objects `label` after all the augmenters."""
        for augmenter in self.auglist:
            data, label = augmenter(data, label)
        return data, label

    def check_label_shape(self, label_shape: Sequence[int]) -> None:
        """Raises unless `label_shape`, as (objects, values of each), holds every label."""
        count, width = self.label_shape
        if len(label_shape) != 2 or label_shape[0] < count or width not in (0, label_shape[1]):
            raise _errors.MXValueError(
                f"{self._op}: `label_shape` {label_shape} must be ({count} or more, {width})"
            )

    def reshape(
        self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None
    ) -> None:
        """Sets `data_shape`, which the augmenters must then give, and `label_shape`, if given."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self.label_shape = (label_shape[0], label_shape[1])
        self.data_shape = self.data_shape if data_shape is None else tuple(data_shape)
        (data, _), (label, _), size = self.provide_data[0], self.provide_label[0], self.batch_size
        self.provide_data = [DataDesc(data, (size, *self.data_shape))]
        self.provide_label = [DataDesc(label, (size, *self.label_shape), self._label_dtype)]

    def sync_label_shape(self, it: "ImageDetIter", verbose: bool = False) -> "ImageDetIter":
        """Gives both iterators the larger label shape, logs it if `verbose`, and returns `it`."""
        if not isinstance(it, ImageDetIter) or it.label_shape[1] != self.label_shape[1]:
            raise _errors.MXAssertionError(
                f"sync_label_shape: `it` must be an ImageDetIter whose objects have "
                f"{self.label_shape[1]} values"
            )
        shape = max(self.label_shape, it.label_shape)
        self.reshape(label_shape=shape)
        it.reshape(label_shape=shape)
        if verbose:
            logging.info("Both iterators' labels have the shape %s", shape)
        return it

    def draw_next(
        self,
        color: Sequence[int] | None = None,
        thickness: int = 2,
        mean: Any = None,
        std: Any = None,
        clip: bool = True,
        waitKey: int | None = None,
        window_name: str = "draw_next",
        id2labels: Mapping[int, str] | None = None,
    ) -> Iterator[_opencv.Pixels]:
        """Yields the epoch's remaining images, augmented, as BGR bytes with their boxes drawn.

        Boxes have the `color`, by default a random one, and the `thickness`, and are titled from
        `id2labels`. `mean` and `std` undo a normalisation, and `clip` keeps pixels from 0 to 255.
        With `waitKey`, an OpenCV that has windows shows each image for that many milliseconds,
        under `window_name`.
        """
        mean, std = (
            _augmenters.statistic("draw_next", "mean", mean),
            _augmenters.statistic("draw_next", "std", std),
        )
        for label, data in self._samples():
            image, objects = self.augmentation_transform(
                self.imdecode(data), self._parse_label(label)
            )
            values = image.asnumpy() * np.asarray(1 if std is None else std)
            values = (values + np.asarray(0 if mean is None else mean))[..., ::-1]
            canvas = (values.clip(0, 255) if clip else values).astype("uint8", order="C")
            with _opencv.opencv("draw_next") as cv2:
                for kind, *box in np.asarray(objects)[:, :5]:
                    corners = (np.reshape(box, (2, 2)) * canvas.shape[1::-1]).astype(int).tolist()
                    own = np.random.randint(256, size=3).tolist() if color is None else color
                    cv2.rectangle(canvas, *corners, own, thickness)
                    if title := (id2labels or {}).get(int(kind)):
                        cv2.putText(canvas, title, corners[0], cv2.FONT_HERSHEY_SIMPLEX, 0.5, own)
                if waitKey is not None:
                    cv2.imshow(window_name, canvas)
                    cv2.waitKey(waitKey)
            yield canvas
