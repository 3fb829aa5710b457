"""The keywords of the iterators over records of images. docs/images.md describes them."""

import dataclasses
import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args, get_origin

from widend import _arguments, _opencv
from widend._errors import MXTypeError, MXValueError, error_prefix, warn

_IGNORED = ("aug_seq", "ctx", "device_id", "round_batch", "shuffle_chunk_size", "verbose")
_POSITIVE = ("batch_size", "num_parts", "preprocess_threads", "num_crop_sampler")
_SIGNED = ("mean_", "scale", "seed", "shuffle_chunk_seed", "label_pad_value", "std_")
_Floats = tuple[float, ...]


def _finite(value: Any) -> float:
    if not math.isfinite(number := float(_arguments.number(value))):
        raise ValueError(f"must be finite, not {number}")
    return number


_PARSERS: dict[Any, Callable[[Any], Any]] = {
    bool: _arguments.flag,
    int: _arguments.integer,
    int | None: _arguments.integer,
    float: _finite,
    float | None: _finite,
    str: _arguments.path,
    tuple[int, ...]: lambda value: tuple(_arguments.integers(value)),
    _Floats: lambda value: tuple(map(_finite, _arguments.numbers(value))),
    Any: lambda value: value,
}


@dataclass(frozen=True, kw_only=True)
class Options:
    path_imgrec: str
    data_shape: tuple[int, ...]
    batch_size: int
    path_imgidx: str = ""
    path_imglist: str = ""
    data_name: str = "data"
    label_name: str = "softmax_label"
    label_width: int = 1
    dtype: Any = None
    num_parts: int = 1
    part_index: int = 0
    shuffle: bool = False
    seed: int = 0
    shuffle_chunk_seed: int = 0
    seed_aug: int | None = None
    preprocess_threads: int = 4
    prefetch_buffer: int = 4
    resize: int = -1
    inter_method: int = 1
    fill_value: int = 255
    mean_img: str = ""
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    std_a: float = 1
    scale: float = 1
    max_random_contrast: float = 0
    max_random_illumination: float = 0

    def __post_init__(self) -> None:
        shape = self.data_shape
        if len(shape) != 3 or min(shape) < 1 or shape[0] not in (1, 3, 4):
            raise ValueError(f"`data_shape` must be (1, 3 or 4, height, width), not {shape}")
        if self.part_index >= self.num_parts:
            raise ValueError(f"`part_index` is {self.part_index}, of {self.num_parts} parts")
        if self.inter_method not in _opencv.INTERPOLATIONS:
            raise ValueError(f"`inter_method` must be 0 to 4, 9 or 10, not {self.inter_method}")
        if self.fill_value > 255:
            raise ValueError(f"`fill_value` must be at most 255, not {self.fill_value}")
        for name, low in vars(self).items():
            high = getattr(self, other := name.replace("min_", "max_", 1))
            if isinstance(low, (int, float)) and other != name and low > high:
                raise ValueError(f"`{name}` is {low}, above `{other}`, {high}")


@dataclass(frozen=True, kw_only=True)
class ClassificationOptions(Options):
    rand_crop: bool = False
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    min_crop_size: int = -1
    max_crop_size: int = -1
    min_random_scale: float = 1
    max_random_scale: float = 1
    min_img_size: float = 0
    max_img_size: float = 1e10
    rotate: int = -1
    max_rotate_angle: int = 0
    max_shear_ratio: float = 0
    pad: int = 0
    mirror: bool = False
    rand_mirror: bool = False
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    pca_noise: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_crop_size != -1 and self.min_crop_size < 1:
            raise ValueError(f"`max_crop_size` {self.max_crop_size} needs a `min_crop_size`")
        if self.label_width < 1:
            raise ValueError(f"`label_width` must be at least 1, not {self.label_width}")


@dataclass(frozen=True, kw_only=True)
class DetectionOptions(Options):
    label_width: int = -1
    label_pad_width: int = 0
    label_pad_value: float = -1
    fill_value: int = 127
    resize_mode: Literal["force", "shrink", "fit"] = "force"
    rand_mirror_prob: float = 0
    rand_pad_prob: float = 0
    max_pad_scale: float = 1
    rand_crop_prob: float = 0
    num_crop_sampler: int = 1
    max_crop_trials: tuple[int, ...] = (25,)
    min_crop_scales: _Floats = (0,)
    max_crop_scales: _Floats = (1,)
    min_crop_aspect_ratios: _Floats = (1,)
    max_crop_aspect_ratios: _Floats = (1,)
    min_crop_overlaps: _Floats = (0,)
    max_crop_overlaps: _Floats = (1,)
    min_crop_sample_coverages: _Floats = (0,)
    max_crop_sample_coverages: _Floats = (1,)
    min_crop_object_coverages: _Floats = (0,)
    max_crop_object_coverages: _Floats = (1,)
    crop_emit_mode: Literal["center", "overlap"] = "center"
    emit_overlap_thresh: float = 0.3
    max_random_hue: int = 0
    max_random_saturation: int = 0
    random_hue_prob: float = 0
    random_saturation_prob: float = 0
    random_illumination_prob: float = 0
    random_contrast_prob: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_pad_scale < 1:
            raise ValueError(f"`max_pad_scale` must be at least 1, not {self.max_pad_scale}")
        for name, value in vars(self).items():
            if "_crop_" in name and isinstance(value, tuple):
                if len(value) not in (1, self.num_crop_sampler):
                    raise ValueError(
                        f"`{name}` has {len(value)} values for {self.num_crop_sampler} samplers"
                    )
                object.__setattr__(self, name, value * (self.num_crop_sampler // len(value)))


_Kind = TypeVar("_Kind", bound=Options)


def _parsed(field: "dataclasses.Field[Any]", value: Any) -> Any:
    if get_origin(field.type) is Literal:
        _arguments.choice(value, get_args(field.type))
        return value
    value = _PARSERS[field.type](value)
    lowest = 1 if field.name in _POSITIVE else -1 if field.default == -1 else 0
    numbers = value if isinstance(value, tuple) else [value]
    if not field.name.startswith(_SIGNED) and any(
        _arguments.is_number(number) and number < lowest for number in numbers
    ):
        raise ValueError(f"must be at least {lowest}, not {value}")
    return value


def parse(op: str, kind: type[_Kind], given: Mapping[str, Any]) -> _Kind:
    fields, values = {field.name: field for field in dataclasses.fields(kind)}, {}
    for name, value in given.items():
        if name in _IGNORED or value is None or (isinstance(value, str) and value == "None"):
            continue
        if name in fields:
            with error_prefix(f"{op}: `{name}`"):
                values[name] = _parsed(fields[name], value)
            continue
        near = "".join(f"; is `{own}` meant?" for own in difflib.get_close_matches(name, fields, 1))
        # MXNet ignores unknown keywords. One that only switches something off can do no harm.
        if not _arguments.is_number(value) or value:
            raise MXTypeError(f"{op}: has no parameter `{name}`{near}")
        warn(f"{op}: has no parameter `{name}`{near}", UserWarning)
    for name, field in fields.items():
        if field.default is dataclasses.MISSING and name not in values:
            raise MXValueError(f"{op}: `{name}` must be given")
    with error_prefix(f"{op}:"):
        return kind(**values)
