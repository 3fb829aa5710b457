"""The manual's generated reference is complete. `make docs` checks its links."""

import json
import re

import pytest

from support.helpers import DATA, ROOT, run_python


@pytest.fixture(scope="module")
def generated():
    """From a new process, in which PyTorch and MPI cannot be imported."""
    code = f"""
        import json, sys
        sys.modules.update(torch=None, mpi4py=None)
        sys.path.insert(0, {str(ROOT / "tools")!r})
        import api_pages
        print(json.dumps({{"pages": api_pages.pages(), "examples": api_pages.examples()}}))
    """
    return json.loads(run_python(code))


def test_every_public_name_has_one_entry(generated):
    text = "".join(generated["pages"].values()).replace(r"\_", "_")
    anchors = [x.replace("-", "__") for x in re.findall(r"\{#mx\.([\w.-]+)\}", text)]
    public = re.findall(
        r"^(?:class )?widend\.([\w.]+)", (DATA / "public-api.txt").read_text(), re.M
    )
    assert len(public) > 800
    assert {*public, "torch.EmbeddingBags", "torch.EmbeddingBags.forward"} - set(anchors) == set()
    assert len(anchors) == len(set(anchors))


def test_every_name_for_pytorch_is_described(generated):
    entries = re.findall(
        r"\{#(mx.torch\S+)\}\n((?:.|\n)*?)(?=\n#|\Z)", generated["pages"]["mx.torch.md"]
    )
    bare = [
        name
        for name, text in entries
        if not re.sub(r"```[^`]*```|\*Attribute.\*", "", text).strip()
    ]
    assert len(entries) > 30 and bare == []


def test_every_command_has_its_help(generated):
    usages = re.findall(r"^usage: widend (\w+)", generated["pages"]["commands.md"], re.M)
    assert sorted(usages) == ["compact", "convert", "demo", "info", "inspect", "opperf", "run"]


def test_every_example_is_shown_in_its_entry(generated):
    text = "".join(generated["pages"].values())
    assert len(generated["examples"]) >= 40
    for name, example in generated["examples"].items():
        assert example in text.partition(f"{{#{name}}}")[2].partition("{#")[0], name


def test_an_operators_entry_has_its_signature_and_parameters(generated):
    entry = generated["pages"]["mx.nd.md"].partition("{#mx.nd.take}")[2].partition("{#")[0]
    assert "take(a, indices, axis=0, mode='clip', out=None, name=None)" in entry
    assert re.findall(r"^- `(\w+)`: \S", entry, re.M) == [
        "a",
        "indices",
        "axis",
        "mode",
        "out",
        "name",
    ]
