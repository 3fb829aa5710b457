"""Pencil transposes, Fourier transforms and halos, against NumPy."""

import itertools

import numpy as np
import pytest

from support.helpers import DTYPES, array, numpy_dtype, refused, same
from support.meshes import GRIDS, LAST, RANKS, block_by_numpy, counted, mesh_of, sharded
from widend import autograd, dist, nd
from widend.dist import _redistribute, _slab_fft, _transport

pytestmark = pytest.mark.each_device

# A cube, one that every grid divides, primes, fewer points than ranks, and batches.
SHAPES = [(4, 4, 4), (6, 12, 18), (5, 7, 11), (1, 2, 1), (3, 5, 4, 3), (2, 0, 3, 2, 3)]
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)
FIELD = (-3, -2, -1)


@pytest.fixture(params=GRIDS, ids="grid_{0[0]}_{0[1]}".format)
def mesh(request):
    return mesh_of(*request.param)


def drawn(shape, dtype="complex128", seed=0):
    re, im = np.random.default_rng(seed).normal(size=(2, *shape))
    return (re + 1j * im if "complex" in dtype else re).astype(dtype)


def pencil(values, mesh, mapping=(0, 1, -1)):
    return sharded(values, [-1] * (values.ndim - 3) + list(mapping), mesh)


def turned(values, order):
    return values.transpose(*range(values.ndim - 3), *(values.ndim - 3 + axis for axis in order))


def check_adjoint(function, x):
    """For a linear function, <f(v), dy> equals <v, gradient> for every v."""
    x.attach_grad()
    with autograd.record():
        y = function(x)
    dy = drawn(y.shape, y.dtype.__name__, 1)
    y.backward(array(dy))
    assert (x.grad.spec, x.grad.dtype) == (x.spec, x.dtype)
    for seed in (2, 3):
        v = drawn(x.shape, x.dtype.__name__, seed)
        image = function(sharded(v, x.dims_mapping, x.mesh)).asnumpy()
        assert np.vdot(image, dy).real == pytest.approx(
            np.vdot(v, x.grad.asnumpy()).real, 1e-9, 1e-9
        )


STEPS = [
    ("x_y", (2, 0, 1), (1, 0, -1)),
    ("y_z", (2, 0, 1), (0, 1, -1)),
    ("z_y", (1, 2, 0), (1, 0, -1)),
    ("y_x", (1, 2, 0), (0, 1, -1)),
]


@each_shape
def test_each_transpose_and_its_adjoint(mesh, shape):
    values = counted(*shape)
    x = pencil(values, mesh)
    for kind, order, mapping in STEPS:
        check_adjoint(lambda v, kind=kind: dist.transpose_pencil(v, kind), x)
        x, values = dist.transpose_pencil(x, kind), turned(values, order)
        assert (x.shape, x.dims_mapping[-3:]) == (values.shape, mapping)
        same(x.local, block_by_numpy(values, mesh, x.dims_mapping))


@pytest.mark.parametrize("dtype", [*DTYPES, "complex64", "complex128"])
def test_any_dtype_is_transposed_in_pieces(dtype, monkeypatch):
    monkeypatch.setattr(_transport, "PIECE_BYTES", 4096)
    values = np.random.default_rng(0).integers(0, 100, (19, 37, 35)).astype(numpy_dtype(dtype))
    y = dist.transpose_pencil(pencil(values, mesh_of()), "x_y")
    same(dist.transpose_pencil(y, "y_z"), values.transpose(1, 2, 0))


def test_a_slab_may_leave_out_the_mesh_dimension_of_one():
    values = counted(5, 4, 3)
    for grid, mapping in [((RANKS, 1), (0, -1, -1)), ((1, RANKS), (-1, 1, -1))]:
        y = dist.transpose_pencil(pencil(values, mesh_of(*grid), mapping), "x_y")
        assert y.dims_mapping == (1, 0, -1)
        same(y, values.transpose(2, 0, 1))


@each_shape
@pytest.mark.parametrize("norm", ["backward", "forward", "ortho"])
def test_transforms_and_their_adjoints(mesh, shape, norm):
    values, reals, n = drawn(shape), drawn(shape, "float64"), shape[-1]
    spectrum = turned(np.fft.fftn(values, axes=FIELD, norm=norm), (1, 2, 0))
    half = turned(np.fft.rfftn(reals, axes=FIELD, norm=norm), (1, 2, 0))
    for function, given, want in [
        (lambda x: dist.pfft3d(x, norm), values, spectrum),
        (lambda x: dist.pifft3d(x, norm), spectrum, values),
        (lambda x: dist.prfft3d(x, norm), reals, half),
        (lambda x: dist.pirfft3d(x, norm, n=n), half, reals),
    ]:
        x = pencil(given, mesh)
        y = function(x)
        assert (y.shape, y.dims_mapping[-3:]) == (want.shape, (0, 1, -1))
        same(y.local, block_by_numpy(want, mesh, y.dims_mapping), 1e-11)
        same(x, given)
        if norm == "ortho" or shape == SHAPES[2]:
            check_adjoint(function, x)


@pytest.mark.parametrize("slab_bytes", [1, 1500, 9000])
def test_slabs_of_any_thickness(mesh, slab_bytes, monkeypatch):
    monkeypatch.setattr(_slab_fft, "SLAB_BYTES", slab_bytes)
    reals = drawn((3, 7, 5, 8), "float64")
    for forward, inverse, reference in [
        (dist.pfft3d, dist.pifft3d, np.fft.fftn),
        (dist.prfft3d, dist.pirfft3d, np.fft.rfftn),
    ]:
        spectrum = forward(pencil(reals, mesh))
        same(spectrum, turned(reference(reals, axes=FIELD), (1, 2, 0)), 1e-11)
        same(inverse(spectrum).real, reals, 1e-11)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64", "float64"])
def test_precision_follows_the_input(dtype):
    values = drawn((4, 5, 6), dtype)
    x = pencil(values, mesh_of())
    wanted = "complex128" if dtype == "float64" else "complex64"
    same(
        dist.pfft3d(x, None),
        np.fft.fftn(values.astype("c16")).transpose(1, 2, 0).astype(wanted),
        1e-5,
    )
    same(dist.pifft3d(dist.pfft3d(x)), values.astype(wanted), 1e-5)
    assert dist.pirfft3d(dist.prfft3d(x.real)).dtype == np.dtype(wanted).type(0).real.dtype
    if dtype == "float64":
        for function in (dist.pfft3d, dist.pifft3d, dist.pirfft3d):
            check_adjoint(function, x)


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_matrices(dim):
    reals = drawn((7, 5), "float64")
    x = sharded(reals, [dim, -1])
    for kind, _, _ in STEPS:
        assert dist.transpose_pencil(x, kind).dims_mapping == (dim, -1)
        same(dist.transpose_pencil(x, kind), reals.T)
    same(dist.pfft3d(x), np.fft.fft2(reals).T, 1e-12)
    same(dist.prfft3d(x), np.fft.rfft2(reals).T, 1e-12)
    same(dist.pifft3d(dist.pfft3d(x)).real, reals, 1e-12)
    same(dist.pirfft3d(dist.prfft3d(x), n=5), reals, 1e-12)
    check_adjoint(lambda v: dist.pirfft3d(dist.prfft3d(v) * 2j, n=5), x)
    same(dist.pfftfreq3d(dist.pfft3d(x))[0], np.fft.fftfreq(7)[None])


@pytest.mark.parametrize("n", [None, 8, 7])
def test_frequencies_give_a_fields_derivatives(mesh, n):
    shape, spacings = (5, 6, n or 8), (0.5, 2.0, 0.25)
    waves = [
        2 * np.pi * k / (extent * d)
        for k, extent, d in zip((2, -1, 3), shape, spacings, strict=True)
    ]
    points = np.ix_(*(d * np.arange(extent) for extent, d in zip(shape, spacings, strict=True)))
    phase = sum(k * at for k, at in zip(waves, points, strict=True))
    spectrum = (dist.prfft3d if n else dist.pfft3d)(pencil(np.sin(phase), mesh))
    for k, frequencies in zip(waves, dist.pfftfreq3d(spectrum, spacings, n=n), strict=True):
        assert (
            np.broadcast_shapes(frequencies.local.shape, spectrum.local.shape)
            == spectrum.local.shape
        )
        slope = spectrum * (frequencies * 2j * np.pi)
        same(dist.pirfft3d(slope, n=n) if n else dist.pifft3d(slope).real, k * np.cos(phase), 1e-11)


@pytest.mark.parametrize("shape", [(6, 6, 2), (7, 5, 3), (2, 1)], ids=str)
@pytest.mark.parametrize("widths", [(1, 1), (2, 0), (5, 3), (1, 2, 1)], ids=str)
def test_halos_and_their_adjoint(mesh, shape, widths):
    values, widths = counted(*shape), widths[: len(shape)]
    x = sharded(values, (0, 1, -1)[: len(shape)], mesh)
    padded = dist.halo_pad(x, widths)
    same(dist.halo_unpad(padded, widths), values)
    for periodic in itertools.product([True, False], repeat=2):
        periodic, whole = (*periodic, True)[: len(widths)], values
        for axis, (width, wraps) in enumerate(zip(widths, periodic, strict=True)):
            sides = [(width * (own == axis),) * 2 for own in range(len(shape))]
            whole = np.pad(whole, sides, "wrap" if wraps else "constant")
        own = tuple(
            slice(s.start, s.stop + 2 * w) for s, w in zip(x.local_slices, widths, strict=False)
        )
        # What the halos held before makes no difference.
        dirty = padded + 100 * (padded == 0)
        filled = dist.halo_exchange(dirty, widths, periodic)
        assert filled.spec == padded.spec
        same(filled.local, whole[own])
        check_adjoint(lambda v, periodic=periodic: dist.halo_exchange(v, widths, periodic), dirty)
    check_adjoint(lambda v: dist.halo_pad(v, widths), x)
    check_adjoint(lambda v: dist.halo_unpad(v, widths), padded)


def test_a_complex_field_is_indexed_and_reduced():
    values = drawn((5, 4, 3))
    x = pencil(values, mesh_of())
    same(x[[4, 0, 4]], values[[4, 0, 4]])
    same(x.mean(axis=0) + x.sum(axis=0), 6 * values.mean(0), 1e-12)
    same(abs(x).max(), [abs(values).max()], 1e-12)
    check_adjoint(lambda v: v[[4, 0, 4]].conj() * 2j, x)


def test_plans_are_made_once(monkeypatch):
    x = pencil(drawn((9, 10, 13)), mesh_of(RANKS, 1))
    made, plan = [], _redistribute.parts_exchanged
    for module, planner in [(_redistribute, _redistribute.plan_for), (_slab_fft, _slab_fft._plan)]:
        planner.cache_clear()
        monkeypatch.setattr(module, "parts_exchanged", lambda *a: made.append(a) or plan(*a))
    for call in (lambda: dist.transpose_pencil(x, "x_y"), lambda: dist.pfft3d(x)):
        call()
        assert made or RANKS == 1
        made.clear()
        call()
        assert not made


def test_one_width_is_for_the_first_two_axes():
    x = dist.halo_pad(pencil(counted(4, 4, 4), mesh_of()), 1)
    assert x.local.shape[2] == 4
    same(dist.halo_exchange(x, 1, False), dist.halo_exchange(x, (1, 1, 0), [False] * 3).asnumpy())


def test_a_wrong_layout_or_grid_raises_on_every_rank_and_names_the_right_one():
    values = counted(4, 4, 4)
    x, line = pencil(values, mesh_of()), sharded(values, [0, -1, -1], mesh_of(RANKS))
    cases = [
        (
            lambda: dist.pfft3d(line),
            ValueError,
            r"X pencil: dims_mapping \[0, 1, -1\] on a mesh of two",
        ),
        (lambda: dist.pifft3d(x.reshard([0, -1, -1], [1])), ValueError, "Z pencil"),
        (lambda: dist.pfft3d(x[0, 0]), ValueError, "three axes"),
        (lambda: dist.pfft3d(x.gather()), TypeError, "must be a sharded array"),
        (lambda: dist.pfft3d(x.astype("int32")), TypeError, "float or complex dtype, not int32"),
        (lambda: dist.prfft3d(x * 1j), TypeError, "float dtype, not complex128"),
        (lambda: dist.pfft3d(x[:, :, :0]), ValueError, "no points"),
        (lambda: dist.pfft3d(x, "none" if LAST else None), ValueError, "`norm` must be one of"),
        (lambda: dist.pirfft3d(x, n=9), ValueError, "`n` is 9, but 4 frequencies"),
        (lambda: dist.pfftfreq3d(x, (1, 2)), ValueError, "`d`"),
        (lambda: dist.transpose_pencil(x, "x_z"), ValueError, "`kind` must be one of"),
        (lambda: dist.halo_exchange(x, 3, True), ValueError, "two halos of 3 along axis 0"),
        (lambda: dist.halo_exchange(x, (1, -1), True), ValueError, "`widths`"),
        (lambda: dist.halo_exchange(x, 0, [True]), ValueError, "`periodic` has 1"),
    ]
    if RANKS > 1:
        cases += [
            (
                lambda: dist.transpose_pencil(x, "y_z"),
                ValueError,
                r"Y pencil: dims_mapping \[1, 0, -1\]",
            ),
            (lambda: dist.pfft3d(x, "ortho" if LAST else None), ValueError, "same calls"),
        ]
    for call, kind, message in cases:
        with refused(kind, message):
            call()
    same(nd.real(dist.pifft3d(dist.pfft3d(x))), values, 1e-12)
