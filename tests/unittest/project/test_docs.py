"""The snippets of the README and the manual run, and print what their comments say."""

import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import widend as mx
from support.helpers import ROOT, array, needs_on_gpu, run_python, same, snippets
from support.op_table import rows, sizes

# These need more than one process and this package, so the tests named run them.
ELSEWHERE = {
    "docs/distributed.md": "unittest/dist/test_dist.py",
    "docs/exchange.md": "parity/test_torch.py",
}
PAGES = [
    "README.md",
    "CHANGELOG.md",
    *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")),
]
SNIPPETS = [
    pytest.param(code, id=f"{page}-{number}", marks=[pytest.mark.gpu] * ("mx.gpu(" in code))
    for page in PAGES
    if page not in ELSEWHERE
    for number, code in enumerate(snippets(page))
    if not code.startswith("Op(")
]


@pytest.mark.parametrize("code", SNIPPETS)
def test_snippet(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    needs_on_gpu(1, mx.gpu() if "mx.gpu(" in code else mx.cpu())
    if "32 GiB of disk" in code and shutil.disk_usage(tmp_path).free < 40 * 2**30:
        pytest.skip("needs 40 GiB of disk")
    try:
        printed = run_python(code).splitlines()
    finally:
        for path in tmp_path.iterdir():
            path.unlink()
    said = re.findall(r"^print.*  # (.*)$", code, re.M)
    assert printed == said if said else bool(printed) == ("print(" in code)


def test_the_sample_row_describes_an_operator():
    [code] = [code for code in snippets("docs/architecture.md") if code.startswith("Op(")]
    op = eval(code.replace('"mirror"', '"flip"'), {**vars(rows), **vars(sizes), "np": np})
    for sample in op.samples:
        [x] = op.draw(sample, "float32")
        same(op.function(mx.nd)(array(x), **sample.params), op.reference(x, **sample.params))


@pytest.mark.parametrize("page, test", ELSEWHERE.items())
def test_the_others_are_run_too(page, test):
    assert f'snippets("{page}")' in (ROOT / "tests" / test).read_text()


def test_the_chart_shows_the_figures_of_the_manual():
    pytest.importorskip("matplotlib")
    ratios = runpy.run_path(ROOT / "tools" / "chart.py")["ratios"]()
    drawn = re.findall(r">([\d.]+x)</text>", (ROOT / "docs" / "speed.svg").read_text("utf-8"))
    assert drawn == list(ratios.values()), "run `make reference`"


def test_links_lead_somewhere():
    def anchors(path):
        titles = re.findall(r"^#+ (.*)$", path.read_text("utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in set(PAGES) - {"docs/operators.md"}:
        for target, anchor in re.findall(
            r"\]\(([\w./-]*)#?([\w-]*)\)", (ROOT / page).read_text("utf-8")
        ):
            path = (ROOT / page).parent / target if target else ROOT / page
            assert path.exists() and (not anchor or anchor in anchors(path)), (page, target, anchor)


def test_a_cpp_program_links_the_library(tmp_path):
    compiler = shutil.which("c++") or pytest.skip("needs a C++ compiler")
    folder, program = Path(mx.__file__).parent, tmp_path / "lookup"
    build = ["-std=c++20", "-I", ROOT / "include", ROOT / "examples" / "lookup.cc"]
    subprocess.run(
        [compiler, *build, "-L", folder, f"-Wl,-rpath,{folder}", "-lwidend", "-o", program],
        check=True,
    )
    values, error = subprocess.check_output([program], text=True).splitlines()
    assert values == "-0.5 -1" and error.startswith("Embedding: data[0] is 8589934592")
