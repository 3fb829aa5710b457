"""One row for each operator. The unit, parity and nightly tests all read this table.

It imports only NumPy, so that it also loads beside MXNet.
"""

from support.op_table import arranging, densities, elementwise, linalg, picking, reducing, training

FAMILIES = (elementwise, arranging, picking, reducing, linalg, densities, training)
OPS = [op for family in FAMILIES for op in family.OPS]

_DISTRIBUTIONS = ("uniform", "normal", "exponential", "gamma", "poisson", "negative_binomial")
_FORMS = ("random_{}", "sample_{}", "random.{}_like")

# Operators that a row cannot describe, and the file that tests each.
TESTED_ELSEWHERE = {
    **{
        form.format(name): "test_samplers.py"
        for name in (*_DISTRIBUTIONS, "generalized_negative_binomial")
        for form in _FORMS
    },
    "sample_multinomial": "test_samplers.py",
    "shuffle": "test_samplers.py",
    "random_randint": "test_random.py",
    "sparse.retain": "test_sparse.py",
    "contrib.getnnz": "test_sparse_rules.py",
}
