"""Headers that change often are included by few files, so that changing them rebuilds little."""

import re

from support.helpers import ROOT


def sources_that_include(header):
    """Directly or through other headers."""
    includes = {
        path.relative_to(ROOT / "src").as_posix(): re.findall(r'#include "(.*)"', path.read_text())
        for path in (ROOT / "src").rglob("*.[hc]*")
    }
    found = {header}
    while more := {name for name in includes if found.intersection(includes[name])} - found:
        found |= more
    return {name for name in found if not name.endswith(".h")}


def test_a_bags_optimizer_is_compiled_into_three_files():
    assert sources_that_include("bags/common/optimizers.h") == {
        "bags/common/optimizer_traits.cc",
        "bags/cpu/kernels/update.cc",
        "bags/cuda/update.cu",
    }


def test_no_operator_includes_the_table_of_cpu_kernels():
    sources = sources_that_include("device/cpu/kernels.h")
    assert sources and [name for name in sources if name.startswith("ops/")] == []
