"""Making samples from the records of a file of images. Several threads use one source."""

import os
from typing import Any

import numpy as np

from widend import _arguments, _dtypes, _opencv, nd, recordio
from widend._errors import MXValueError, error_prefix, native_error_prefix
from widend._formats import records
from widend._opencv import Pixels
from widend.io import _boxes
from widend.io._arrays import as_array
from widend.io._image_augmentation import Classification, Detection
from widend.io._image_lists import read_image_list
from widend.io._image_options import ClassificationOptions, DetectionOptions, Options

_DECODING = {1: _opencv.GRAY, 3: _opencv.COLOR, 4: _opencv.UNCHANGED}


class Source:
    """The file's part that one iterator reads, and how its pixels are normalised."""

    label_shape: tuple[int, ...]

    def __init__(self, op: str, options: Options) -> None:
        self.op, self.options = op, options
        with error_prefix(f"{op}: `dtype`"):
            self.dtype = np.dtype(_dtypes.scalar_type(_arguments.dtype(options.dtype or "float32")))
            if self.dtype.kind in "biuc" and self.dtype.name not in ("uint8", "int8"):
                raise ValueError(f"must be uint8, int8 or a float's, not {self.dtype}")
        self.reader = records.RecordReader(op, options.path_imgrec)
        if options.path_imgidx:
            index = records.read_index(options.path_imgidx, self.reader, str)
            self.all_offsets = np.unique(np.fromiter((offset for _, offset in index), "int64"))
        else:
            self.all_offsets = np.array(self.reader.offsets(), "int64")
        count, part, parts = len(self.all_offsets), options.part_index, options.num_parts
        first, last = (-(-count * end // parts) for end in (part, part + 1))
        if first == last:
            raise MXValueError(
                f"{op}: {options.path_imgrec} has {count} records, and so none in part {part} of "
                f"{parts}"
            )
        self.offsets = self.all_offsets[first:last]
        self.label_dtype: Any = np.float32
        self.listed = read_image_list(op, options.path_imglist) if options.path_imglist else None
        if self.listed:
            self.label_dtype = as_array([n for own, _ in self.listed.values() for n in own]).dtype
        channels = "rgba"[: options.data_shape[0]]
        self.mean, std = (
            np.array([getattr(options, f"{name}_{c}") for c in channels], "float32")[:, None, None]
            for name in ("mean", "std")
        )
        self.factor = np.float32(options.scale) / np.where(std == 0, np.float32(1), std)

    def record(self, offset: int) -> tuple[int, _boxes.Table, bytes]:
        """A record's id, flat label and image file."""
        header, data = recordio.unpack(self.reader.read(offset)[0])
        if self.listed is not None and header.id not in self.listed:
            raise MXValueError(f"{self.op}: {self.options.path_imglist} lacks the id {header.id}")
        label = np.array(
            header.label if self.listed is None else self.listed[header.id][0], self.label_dtype
        ).ravel()
        if label.size != self.options.label_width > 0:
            raise MXValueError(
                f"{self.op}: `label_width` is {self.options.label_width}, but the image with id "
                f"{header.id} has {label.size} labels"
            )
        return header.id, label, data

    def _decoded(self, data: bytes) -> Pixels:
        channels = self.options.data_shape[0]
        flags = _DECODING[channels] | (0 if _opencv.is_jpeg(data) else _opencv.IGNORE_ORIENTATION)
        image = _opencv.with_channels(self.op, _opencv.decode(self.op, data, flags), True)
        if image.shape[2] != channels or image.dtype != np.uint8:
            raise MXValueError(
                f"{self.op}: `data_shape` asks for {channels} channels of bytes, but the image has "
                f"{image.shape[2]} of {image.dtype}"
            )
        return image

    def _augmented(
        self, image: Pixels, label: _boxes.Table, random: np.random.Generator
    ) -> tuple[Pixels, _boxes.Table]:
        raise NotImplementedError

    def _write(self, out: Pixels, planes: Pixels, random: np.random.Generator) -> None:
        self._normalize(out, planes)

    def _normalize(
        self, out: Pixels, planes: Pixels, contrast: float = 1, light: float = 0
    ) -> None:
        if self.dtype == np.uint8:
            out[...] = planes
        elif self.dtype == np.int8:
            out[...] = (planes - np.floor(self.mean + 0.5)).clip(-128, 127)
        else:
            values = planes.astype("float32", order="C")
            values -= self.mean
            values *= self.factor * np.float32(contrast)
            out[...] = values + self.factor * np.float32(light) if light else values

    def _sample(self, offset: int, random: np.random.Generator) -> tuple[int, Pixels, _boxes.Table]:
        with native_error_prefix(f"{self.reader.path}, record at byte {offset}:"):
            number, label, data = self.record(offset)
            image, label = self._augmented(self._decoded(data), label, random)
        return number, image.transpose(2, 0, 1), label

    def _random(self, epoch: int, offset: int) -> np.random.Generator:
        seed = self.options.seed if self.options.seed_aug is None else self.options.seed_aug
        return np.random.default_rng([offset, epoch, seed % 2**64])

    def order(self, epoch: int) -> _boxes.Table:
        o = self.options
        if not o.shuffle:
            return self.offsets
        seeds = [epoch, o.part_index, o.seed % 2**64, o.shuffle_chunk_seed % 2**64]
        return np.random.default_rng(seeds).permutation(self.offsets)

    def fill(self, epoch: int, offsets: Any, data: Pixels, labels: Any, ids: Any) -> None:
        """Makes the samples at `offsets`. Their draws depend only on epoch, offset and seed."""
        for row, offset in enumerate(offsets.tolist()):
            random = self._random(epoch, offset)
            ids[row], planes, label = self._sample(offset, random)
            labels[row] = label.reshape(self.label_shape)
            self._write(data[row], planes, random)

    def use_mean_image(self, path: str) -> None:
        """Loads the file, or first makes it from all the records."""
        shape = self.options.data_shape
        if not os.path.exists(path):
            total = np.zeros(shape)
            for offset in self.all_offsets.tolist():
                total += self._sample(offset, self._random(0, offset))[1]
            nd.save(path, {"mean_img": nd.array(total / len(self.all_offsets))})
        saved = nd.load(path)
        arrays = list(saved.values() if isinstance(saved, dict) else saved)
        if (shapes := [array.shape for array in arrays]) != [shape]:
            raise MXValueError(
                f"{self.op}: `mean_img` must have one array of shape {shape}, but {path} has "
                f"{shapes}"
            )
        self.mean = arrays[0].asnumpy().astype("float32")


class ClassificationSource(Source):
    options: ClassificationOptions

    def __init__(self, op: str, options: ClassificationOptions) -> None:
        super().__init__(op, options)
        self.label_shape = (options.label_width,) if options.label_width > 1 else ()

    def _augmented(
        self, image: Pixels, label: _boxes.Table, random: np.random.Generator
    ) -> tuple[Pixels, _boxes.Table]:
        return Classification(self.op, self.options, random)(image), label

    def _write(self, out: Pixels, planes: Pixels, random: np.random.Generator) -> None:
        o, (flip, contrast, light) = self.options, random.uniform(-1, 1, 3)
        self._normalize(
            out[..., ::-1] if o.mirror or (o.rand_mirror and flip < 0) else out,
            planes,
            1 + contrast * o.max_random_contrast,
            light * o.max_random_illumination,
        )


class DetectionSource(Source):
    options: DetectionOptions

    def __init__(self, op: str, options: DetectionOptions) -> None:
        super().__init__(op, options)
        widest = max(self.record(offset)[1].size for offset in self.all_offsets.tolist())
        if 0 < options.label_pad_width < widest:
            raise MXValueError(
                f"{op}: `label_pad_width` is {options.label_pad_width}, but a label has {widest} "
                "values"
            )
        self.label_shape = (4 + max(widest, options.label_pad_width),)

    def _augmented(
        self, image: Pixels, label: _boxes.Table, random: np.random.Generator
    ) -> tuple[Pixels, _boxes.Table]:
        objects = _boxes.objects_of(self.op, label)
        header = label[: label.size - objects.size]
        image, objects = Detection(self.op, self.options, random)(image, objects)
        (rows, columns, channels), (_, height, width) = image.shape, self.options.data_shape
        values = [channels, rows, columns, header.size + objects.size, *header, *objects.flat]
        padding = [self.options.label_pad_value] * (self.label_shape[0] - len(values))
        canvas = np.pad(image, ((0, height - rows), (0, width - columns), (0, 0)))
        return canvas, np.array(values + padding)
