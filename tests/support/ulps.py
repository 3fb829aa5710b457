"""The error of widend's own float32 functions, in units in the last place."""

import numpy as np
from scipy import special

from support.helpers import array
from widend import nd

# Each function's float64 form, and the bound that docs/from-mxnet.md gives.
BOUNDS = {
    "exp": (np.exp, 1.5),
    "log": (np.log, 1.0),
    "tanh": (np.tanh, 1.5),
    "erf": (special.erf, 1.5),
    "sigmoid": (special.expit, 3.0),
}


def worst_error(name, bits):
    """Over the floats with these bits. Signs, infinities and NaNs must be exact."""
    x = bits.astype("uint32").view("float32")
    got = getattr(nd, name)(array(x)).asnumpy()
    with np.errstate(all="ignore"):
        want = BOUNDS[name][0](x.astype("float64"))
        rounded = want.astype("float32")
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~finite], rounded[~finite])
        assert (np.signbit(got) == np.signbit(want))[finite].all()
        units = np.spacing(np.minimum(abs(rounded), np.float32(2**127)))
        return (abs(got - want) / units)[finite].max(initial=0)
