"""Fourier transforms of sharded fields."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from widend import _arguments, _dtypes, nd
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend.dist import _collectives
from widend.dist._array import ShardedArray
from widend.dist._pencils import checked_field, route_for
from widend.dist._slab_fft import SlabFFT
from widend.dist._spec import Spec
from widend.nd import NDArray

# In this order, each is the opposite of its mirror image.
_NORMS = ("backward", "ortho", "forward")


def _field_shape(op: str, shape: Sequence[int], real: bool, n: int | None) -> tuple[int, ...]:
    """The shape of the field whose spectrum has `shape`."""
    if not real:
        return tuple(shape)
    with error_prefix(f"{op}: `n`"):
        length = 2 * (shape[-1] - 1) if n is None else _arguments.integer(n)
        if length < 1 or length // 2 + 1 != shape[-1]:
            raise ValueError(
                f"is {length}, but {shape[-1]} frequencies come from a real axis of length "
                f"{2 * shape[-1] - 2} or {2 * shape[-1] - 1}"
            )
    return (*shape[:-1], length)


def _multiplicities(fft: SlabFFT, like: NDArray) -> NDArray:
    """How often each of a real field's frequencies stands in the whole spectrum, for this rank."""
    pencil = fft.route[0 if fft.inverse else -1]
    axis = pencil.order.index(len(pencil.order) - 1) - len(pencil.order)
    own = np.array(fft.mesh._block(pencil.spec(fft.spectrum_shape))[axis], "int64")
    counts = np.where((own == 0) | (2 * own == fft.shape[-1]), 1, 2)
    return nd.array(counts.reshape(-1, *[1] * (-1 - axis)), like.context, like.dtype)


def _adjoint(fft: SlabFFT, dy: NDArray) -> NDArray:
    norm = _NORMS[-1 - _NORMS.index(fft.norm)]
    back = dataclasses.replace(fft, route=fft.route[::-1], inverse=not fft.inverse, norm=norm)
    if not fft.real:
        return back.run(dy)
    if not fft.inverse:
        return back.run(dy / _multiplicities(fft, dy))
    spectrum = back.run(dy)
    spectrum *= _multiplicities(fft, spectrum)
    return spectrum


def _transform(
    op: str, x: Any, norm: str | None, inverse: bool, real: bool, n: int | None = None
) -> ShardedArray:
    with checked_field(x, op)._collective_read(op):
        with error_prefix(f"{op}: `norm`"):
            norm = _NORMS[_arguments.choice("backward" if norm is None else norm, _NORMS)]
        route = route_for(x, "zyx" if inverse else "xyz", op)
        shape = _field_shape(op, route[0].field_shape(x.shape), real and inverse, n)
        dtype = _dtypes.NAMES[x._dtype_code]
        if "float" not in dtype and (dtype not in _dtypes.COMPLEX or (real and not inverse)):
            kinds = "float" if real and not inverse else "float or complex"
            raise MXTypeError(f"{op}: `x` must have a {kinds} dtype, not {dtype}")
        if 0 in shape[len(shape) - len(route[0].order) :]:
            raise MXValueError(f"{op}: a field of shape {x.shape} has no points to transform")
        x.mesh._transport.agree(
            f"{op} of {x._summary()} with norm={norm!r}, as a field of shape {shape}"
        )
        fft = SlabFFT(x.mesh, route, shape, inverse, real, norm)
        source = x._local.astype("float32") if dtype in ("float16", "bfloat16") else x._local
        with _collectives.recording(False):
            block = fft.run(source)

        def gradient(dy: NDArray) -> NDArray:
            own = _adjoint(fft, dy)
            return own if dtype in _dtypes.COMPLEX or (real and not inverse) else own.real

        return ShardedArray._of(
            _collectives.with_gradient(x.mesh, source, block, gradient), x.mesh, fft.result_spec
        )


def pfft3d(x: ShardedArray, norm: str | None = "backward") -> ShardedArray:
    """Returns the Fourier transform of a field's last three axes, as a Z pencil.

    For a lone field it equals `numpy.fft.fftn(x, norm=norm).transpose(1, 2, 0)`. A matrix whose
    last axis is whole gives its transposed 2-D transform. Real input gives a complex result.

    Parameters
    ----------
    x
        The field, as an X pencil.
    norm
        Which direction divides by the number of points: 'backward' or 'forward', or 'ortho' for its
        square root in both.
    """
    return _transform("pfft3d", x, norm, inverse=False, real=False)


def pifft3d(x: ShardedArray, norm: str | None = "backward") -> ShardedArray:
    """Returns the inverse of `pfft3d`, as a complex X pencil.

    Parameters
    ----------
    x
        The spectrum, as a Z pencil.
    norm
        Which direction divides by the number of points: 'backward' or 'forward', or 'ortho' for its
        square root in both.
    """
    return _transform("pifft3d", x, norm, inverse=True, real=False)


def prfft3d(x: ShardedArray, norm: str | None = "backward") -> ShardedArray:
    """Returns `pfft3d` of a real field, with the N // 2 + 1 lowest frequencies of its last axis.

    Parameters
    ----------
    x
        The real field, as an X pencil.
    norm
        Which direction divides by the number of points: 'backward' or 'forward', or 'ortho' for its
        square root in both.
    """
    return _transform("prfft3d", x, norm, inverse=False, real=True)


def pirfft3d(
    x: ShardedArray, norm: str | None = "backward", *, n: int | None = None
) -> ShardedArray:
    """Returns the inverse of `prfft3d`, as a real X pencil.

    Parameters
    ----------
    x
        The spectrum, as a Z pencil.
    norm
        Which direction divides by the number of points: 'backward' or 'forward', or 'ortho' for its
        square root in both.
    n
        The length of the real field's last axis, which by default is even.
    """
    return _transform("pirfft3d", x, norm, inverse=True, real=True, n=n)


def pfftfreq3d(
    x: ShardedArray, d: float | Sequence[float] = 1.0, *, n: int | None = None
) -> tuple[ShardedArray, ...]:
    """The frequencies of a spectrum along the field's axes 0, 1 and 2, in cycles for each unit.

    Each is real and sharded, and broadcasts against `x`; its `local` does so against `x.local`.
    `d` is the spacing of points, for all axes or for each. For a spectrum from `prfft3d`, give `n`,
    the real field's last extent.
    """
    op = "pfftfreq3d"
    with checked_field(x, op)._collective(op):
        pencil = route_for(x, "zyx", op)[0]
        rank = len(pencil.order)
        shape = _field_shape(op, pencil.field_shape(x.shape)[-rank:], n is not None, n)
        with error_prefix(f"{op}: `d`"):
            spacings = _arguments.numbers(d)
            if len(spacings) not in (1, rank) or not all(0 < abs(own) < np.inf for own in spacings):
                raise ValueError(
                    f"must be one finite spacing other than 0, or {rank} of them, not {d}"
                )
        x.mesh._transport.agree(f"{op} of a field of shape {shape}, with d={spacings}")
        dtype = "float64" if _dtypes.complex_for(x._dtype_code) == "complex128" else "float32"
        results = []
        for axis, spacing in enumerate(spacings * (rank // len(spacings))):
            frequencies = np.fft.rfftfreq if n is not None and axis == rank - 1 else np.fft.fftfreq
            values = frequencies(shape[axis], spacing)
            spec = Spec(
                [len(values) if own == axis else 1 for own in pencil.order],
                [pencil.dims[axis] if own == axis else -1 for own in pencil.order],
            )
            whole = values.reshape(spec.shape)
            block = whole[tuple(slice(own.start, own.stop) for own in x.mesh._block(spec))]
            results.append(ShardedArray._of(nd.array(block, x.context, dtype), x.mesh, spec))
        return tuple(results)
