"""The snippets of the README and the manual run, and print what their comments say."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import widend as mx
from support.helpers import (
    ROOT,
    TUTORIALS,
    array,
    needs_on_gpu,
    promised,
    run_python,
    same,
    snippets,
)
from support.op_table import rows, sizes

DOCS = ROOT / "docs"
# These need more than one process and this package, or are checked further, by the tests named.
ELSEWHERE = {
    "docs/distributed.md": "unittest/dist/test_dist.py",
    "docs/pytorch.md": "parity/test_torch.py",
    "docs/profiling.md": "unittest/project/test_examples.py",
}
PAGES = [
    page.relative_to(ROOT).as_posix() for page in sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
]
EXAMPLES = "docs/reference/examples.md"
SNIPPETS = [
    pytest.param(code, id=f"{page}-{number}", marks=[pytest.mark.gpu] * ("mx.gpu(" in code))
    for page in PAGES
    if page not in (*ELSEWHERE, *TUTORIALS, EXAMPLES)
    for number, code in enumerate(snippets(page))
    if not code.startswith("Op(") and (page, "widend.torch" in code) != ("README.md", True)
]


def as_mxnet_script(code):
    Path("script.py").write_text(code)
    return subprocess.check_output([sys.executable, "-m", "widend", "run", "script.py"], text=True)


@pytest.mark.parametrize("code", SNIPPETS)
def test_snippet(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    needs_on_gpu(1, mx.gpu() if "mx.gpu(" in code else mx.cpu())
    if "32 GiB of disk" in code and shutil.disk_usage(tmp_path).free < 40 * 2**30:
        pytest.skip("needs 40 GiB of disk")
    try:
        printed = (as_mxnet_script if "import mxnet" in code else run_python)(code).splitlines()
    finally:
        for path in tmp_path.iterdir():
            path.unlink()
    said = promised(code)
    assert printed == said if said else bool(printed) == ("print(" in code)


@pytest.mark.parametrize("page", TUTORIALS)
def test_tutorial(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(snippets(page))
    # An empty namespace, so that the tutorial has only its own imports.
    assert run_python(f"exec({code!r}, {{}})").splitlines() == promised(code) != []


def examples():
    imports, *codes = snippets(EXAMPLES)
    names = re.findall(r"^## (.*)$", (ROOT / EXAMPLES).read_text("utf-8"), re.M)
    return [
        pytest.param(imports + code, name, id=name) for name, code in zip(names, codes, strict=True)
    ]


@pytest.mark.parametrize("code, name", examples())
def test_example_of_the_reference(code, name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == promised(code) != []
    assert f".{name.rpartition('.')[2]}(" in code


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
    drawn = re.findall(r">([\d.]+x)</text>", (DOCS / "speed.svg").read_text("utf-8"))
    assert drawn == list(ratios.values()), "run `make reference`"


def test_links_lead_somewhere():
    def anchors(path):
        titles = re.findall(r"^#+ (.*)$", path.read_text("utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in PAGES:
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
