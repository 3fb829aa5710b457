"""What is known of an array, between MXNet's spelling and the C++ library's."""

from typing import Any, NamedTuple

from widend import _arguments, _dtypes
from widend._errors import error_prefix
from widend._graph.nodes import Node
from widend._np_shape import is_np_shape

Shape = tuple[int, ...]


class Spec(NamedTuple):
    shape: Shape | None = None  # An unknown extent is -1.
    dtype: int | None = None
    stype: int = 0

    @property
    def has_whole_shape(self) -> bool:
        return self.shape is not None and -1 not in self.shape

    @classmethod
    def of(cls, array: Any) -> "Spec":
        return cls(array.shape, array._dtype_code, _arguments.STYPES.index(array.stype))

    def filled_from(self, other: "Spec") -> "Spec":
        shape = other.shape if self.shape is None else self.shape
        if shape and other.shape and len(shape) == len(other.shape):
            shape = tuple(a if a >= 0 else b for a, b in zip(shape, other.shape, strict=True))
        return Spec(shape, other.dtype if self.dtype is None else self.dtype, self.stype)


def parse_shape(value: Any) -> Shape | None:
    """0 and () are unknown, unless NumPy's shapes are on. -1 and None always are."""
    if value is None or (isinstance(value, str) and value in ("None", "")):
        return None
    extents = _arguments.integers(value)
    if min(extents, default=0) < -1:
        raise ValueError(f"cannot have negative extents, but is {tuple(extents)}")
    return tuple(extents) if is_np_shape() else tuple(n or -1 for n in extents) or None


def shown_shape(shape: Shape | None) -> Shape | None:
    return shape if is_np_shape() else tuple(max(n, 0) for n in shape or ())


def shown_dtype(code: int | None) -> Any:
    return None if code is None else _dtypes.scalar_type(code)


def parse_dtype(text: str) -> int | None:
    """From a name or a number, of which -1 is unknown."""
    if text in ("None", "", "-1"):
        return None
    numbered = {str(code): code for code in _dtypes.NAMES}
    return numbered[text] if text in numbered else _arguments.dtype(text)


def declared(variable: Node) -> Spec:
    attrs = variable.attrs
    if not attrs:
        return Spec()
    with error_prefix(f"variable {variable.name!r}: its shape"):
        shape = parse_shape(attrs.get("__shape__"))
    with error_prefix(f"variable {variable.name!r}: its dtype"):
        dtype = parse_dtype(attrs.get("__dtype__", ""))
    with error_prefix(f"variable {variable.name!r}: its storage type"):
        stype = _arguments.choice(attrs.get("__storage_type__", "0"), ("0", "1", "2", "-1"))
    return Spec(shape, dtype, stype % 3)
