"""The features that this build of widend has, under MXNet's names for them."""

import dataclasses as _dataclasses
import platform as _platform

from widend._errors import MXValueError as _MXValueError
from widend._native import _runtime

__all__ = ["Feature", "Features", "feature_list"]

# MXNet's names for what widend never has.
_ABSENT = """
    CUDNN NCCL CUDA_RTC TENSORRT SSE JEMALLOC BLAS_ATLAS BLAS_MKL BLAS_APPLE MKLDNN OPENCV CAFFE
    DIST_KVSTORE CXX14 SIGNAL_HANDLER DEBUG TVM_OP CPU_SSE4A
"""


@_dataclasses.dataclass(frozen=True)
class Feature:
    """A feature of the build: its `name`, such as 'CUDA', and whether it is `enabled`."""

    name: str
    enabled: bool

    def __repr__(self) -> str:
        return f"{'✔' if self.enabled else '✖'} {self.name}"


def feature_list() -> list[Feature]:
    """Returns every feature, whether it is enabled or not."""
    avx2 = _runtime.current_isa() != "baseline"
    states = {
        "INT64_TENSOR_SIZE": True,
        "CUDA": bool(_runtime.gpu_build()),
        "OPENMP": _runtime.find_openmp(),
        **dict.fromkeys(("BLAS_OPEN", "LAPACK", "PROFILER"), True),
        **dict.fromkeys(("CPU_SSE", "CPU_SSE2"), _platform.machine() in ("x86_64", "AMD64")),
        **dict.fromkeys(
            ("CPU_SSE3", "CPU_SSE4_1", "CPU_SSE4_2", "CPU_AVX", "CPU_AVX2", "F16C"), avx2
        ),
        **dict.fromkeys(_ABSENT.split(), False),
    }
    return [Feature(name, enabled) for name, enabled in states.items()]


class Features(dict[str, Feature]):
    """A dict of every `Feature` by its name."""

    def __init__(self) -> None:
        super().__init__((feature.name, feature) for feature in feature_list())

    def is_enabled(self, feature_name: str) -> bool:
        """Returns whether the feature `feature_name`, in upper or lower case, is enabled."""
        if feature_name.upper() not in self:
            raise _MXValueError(
                f"is_enabled: there is no feature {feature_name!r}, only {', '.join(self)}"
            )
        return self[feature_name.upper()].enabled

    def __repr__(self) -> str:
        return repr(list(self.values()))
