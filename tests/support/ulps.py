"""The error of widend's own functions, in units in the last place."""

import numpy as np
from scipy import special

from support.helpers import array
from widend import cpu, nd

ANGLES = ["sin", "cos", "tan", "sinh", "cosh"]
INVERSES = ["arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"]

# Each function's float64 form, and the bound that docs/from-mxnet.md gives.
BOUNDS = {
    "exp": (np.exp, 1.5),
    "log": (np.log, 1.0),
    "tanh": (np.tanh, 1.5),
    "erf": (special.erf, 1.5),
    "sigmoid": (special.expit, 3.0),
    # SciPy takes hours to give NaN for every float outside the domain.
    "erfinv": (lambda x: np.copysign(special.erfinv(np.where(abs(x) > 1, np.nan, x)), x), 0.7),
    "gamma": (lambda x: np.where((x < 0) & (x == np.floor(x)), np.nan, special.gamma(x)), 0.7),
    "gammaln": (lambda x: special.gammaln(np.where(np.isinf(x), np.inf, x)), 0.7),
    **{
        name: (getattr(np, name), 0.7)
        for name in ("expm1", "log1p", "log2", "log10", "cbrt", *ANGLES, *INVERSES)
    },
}


def error_of(got, want):
    """The largest, in units of got's dtype. Signs, infinities and NaNs must be exact."""
    with np.errstate(all="ignore"):
        rounded = want.astype(got.dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~finite], rounded[~finite])
        assert (np.signbit(got) == np.signbit(want))[finite].all()
        units = np.spacing(np.minimum(abs(rounded), np.finfo(got.dtype).max * 0.75))
        return (abs(got - want) / units)[finite].max(initial=0)


def worst_error(name, bits):
    """Over the floats with these bits. Results that are rounded correctly count as exact."""
    x = bits.astype("uint32", copy=False).view("float32")
    got = np.asarray(getattr(nd, name)(array(x)).as_in_context(cpu()))
    with np.errstate(all="ignore"):
        want = BOUNDS[name][0](x.astype("float64"))
        differs = got.view("uint32") != want.astype("float32").view("uint32")
    places = np.flatnonzero(differs & ~(np.isnan(got) & np.isnan(want)))
    return error_of(got[places], want[places]) if places.size else 0
