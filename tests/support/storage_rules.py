"""Expressions on sparse arrays, each with the storage type that MXNet gives its result."""


def operands(nd):
    values = nd.array([[0.5, 0, -0.25], [0, 0, 0], [0, 0.75, 0]])
    other = nd.array([[0, 2, 4], [1, 0, 0], [0, 0, 0]])
    csr, rows = (
        {f"{k}{i}": x.tostype(s) for i, x in (("", values), (2, other))}
        for k, s in (("c", "csr"), ("r", "row_sparse"))
    )
    return {"nd": nd, "d": other + 1, **csr, **rows}


_KEPT = """abs arcsin arcsinh arctan arctanh cbrt ceil degrees expm1 fix floor log1p make_loss
    negative radians relu rint round sign sin sinh square stop_gradient tan tanh trunc zeros_like"""
_LOST = "arccos cos cosh exp sigmoid"
_BOTH_KEPT = [
    *(f"nd.sparse.{name}(X)" for name in _KEPT.split()),
    *("X + X2", "X - X2", "X * X2", "X * d", "X * 2", "2 * X", "X / 2", "-X", "X > 0", "X != 0"),
    *("nd.elemwise_mul(d, X)", "nd.sparse.multiply(d, X)", "nd.sparse.add(X, X2)", "X2.sqrt()"),
    *("X.clip(-0.1, 0.6)", "X.astype('float64')", "nd.identity(X)"),
]
_BOTH_LOST = [
    *(f"nd.sparse.{name}(X)" for name in _LOST.split()),
    *("X + 1", "X + d", "d - X", "d * X", "X == 0", "X ** 2", "nd.maximum(X, 0)", "X.log1p() + 1"),
    *("nd.erf(X)", "nd.softsign(X)", "X.T", "X.sum(axis=1)", "X.mean(axis=0)", "X.norm()"),
    *("nd.where(X, d, -d)", "nd.concat(X, X2)", "X.ones_like()", "nd.dot(c, X2)"),
]

RULES = [
    *((e.replace("X", "c"), "csr") for e in _BOTH_KEPT),
    *((e.replace("X", "r"), "row_sparse") for e in _BOTH_KEPT),
    *((e.replace("X", name), "default") for e in _BOTH_LOST for name in "cr"),
    *((e, "csr") for e in ("c * d[0]", "c * d[:, :1]", "c / d[1]", "c[1]", "c[1:]", "c[-1]")),
    *(
        (e, "csr")
        for e in (
            "nd.slice(c, (0, 1), (2, 3))",
            "nd.concat(c, c2, dim=0)",
            "nd.take(c, nd.array([2, 0, 1, 2, 9]))",
        )
    ),
    *((e, "csr") for e in ("nd.dot(d, c)", "nd.dot(d, c, transpose_b=True)")),
    *(
        (e, "row_sparse")
        for e in ("nd.add_n(r, r2, r)", "nd.dot(c, d, True)", "nd.dot(c, r, True)")
    ),
    *(
        (e, "default")
        for e in ("c + r2", "c * r2", "r / r2", "r / d", "r * d[0]", "nd.add_n(c, c2)")
    ),
    *((e, "default") for e in ("nd.dot(c, d)", "nd.dot(r, d)", "nd.dot(c, d, transpose_b=True)")),
]
