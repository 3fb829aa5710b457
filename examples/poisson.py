"""Solves Poisson's equation in a periodic box, and checks the answer against the analytic one.

mpiexec -n 4 python examples/poisson.py --size 96
"""

import argparse
import math

import numpy as np

import widend as mx
from widend import dist, nd


def solve(source: dist.ShardedArray, spacing: float) -> dist.ShardedArray:
    """The u with mean zero whose Laplacian is `source`."""
    n = source.shape[-1]
    spectrum = dist.prfft3d(source)
    k0, k1, k2 = (2 * math.pi * f.local for f in dist.pfftfreq3d(spectrum, spacing, n=n))
    squares = k0**2 + k1**2 + k2**2
    factor = -(squares > 0) / (squares + (squares == 0))
    block = spectrum.local
    block *= factor.astype(block.dtype)
    return dist.pirfft3d(spectrum, n=n)


def laplacian(u: dist.ShardedArray, spacing: float) -> dist.ShardedArray:
    """By second differences, which need each neighbour's outermost cells."""
    block = dist.halo_exchange(dist.halo_pad(u, (1, 1, 1)), (1, 1, 1), periodic=True).local
    total = -6 * u.local
    for axis in range(3):
        for shifted in (slice(2, None), slice(None, -2)):
            total += block[tuple(shifted if own == axis else slice(1, -1) for own in range(3))]
    return dist.from_local(total / spacing**2, u.mesh, u.dims_mapping, u.shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=64, help="points along each side")
    size = parser.parse_args().size
    ranks = dist.Mesh(-1).size
    mesh = dist.Mesh((max(p for p in range(1, math.isqrt(ranks) + 1) if ranks % p == 0), -1))
    spacing = 2 * math.pi / size

    exact, source = (dist.zeros((size,) * 3, mesh, [0, 1, -1], "float64") for _ in range(2))
    x, y, z = np.ix_(*(spacing * np.arange(size)[own] for own in exact.local_slices))
    u = np.exp(np.sin(x)) * np.cos(2 * y) * np.sin(3 * z)
    exact.local[:] = u
    source.local[:] = (np.cos(x) ** 2 - np.sin(x) - 4 - 9) * u

    solution = solve(source, spacing)
    error = float(nd.abs(solution - exact).max())
    residual = float(nd.abs(laplacian(solution, spacing) - source).max() / source.abs().max())
    if mesh.rank == 0:
        print(f"{size}^3 points on a {mesh.shape} grid, with widend {mx.__version__}")
        print(f"largest error against the analytic solution: {error:.1e}")
        print(f"residual of second differences, relative to the source: {residual:.1e}")
    if error > 1e-6:
        raise SystemExit("the solution is wrong, or --size is too small to resolve it")


if __name__ == "__main__":
    main()
