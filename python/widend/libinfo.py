"""Where the compiled library is."""

import pathlib

__all__ = ["find_lib_path"]


def find_lib_path(prefix: str = "libmxnet") -> list[str]:
    """Returns the paths of widend's library, whatever the `prefix`. It has no C API of MXNet's."""
    return sorted(map(str, pathlib.Path(__file__).parent.glob("libwidend*")))
