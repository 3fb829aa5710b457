"""Each public name of MXNet's is in widend, or on the page docs/not-offered.md, and not both."""

import fnmatch
import json
import re
import subprocess

import pytest

import widend as mx
from support.helpers import ROOT, peer_python

ROWS = re.findall(r"^\|.*", (ROOT / "docs/not-offered.md").read_text("utf-8"), re.MULTILINE)
PATTERNS = re.findall("`([^`]+)`", "".join(ROWS))
# Properties in MXNet, which are attributes of an instance here.
INSTANCES = {
    "metric.PCC": lambda: mx.metric.PCC(),
    "runtime.Feature": lambda: mx.runtime.feature_list()[0],
}
ABSENT = object()


def attribute(owner, name):
    """Importing `widend.torch` adds a name that has nothing to do with MXNet's."""
    try:
        return ABSENT if owner is mx and name == "torch" else getattr(owner, name, ABSENT)
    except ModuleNotFoundError:
        return ABSENT


def walk(owner, names, prefix=""):
    """Each path, and whether widend has it. What lies within a missing name is left out."""
    for name, members in names.items():
        path, value = prefix + name, attribute(owner, name)
        yield path, value is not ABSENT
        if members and value is not ABSENT:
            if path in INSTANCES:
                value = INSTANCES[path]()
            if value is owner:  # An inner module of MXNet's, whose names the outer has too.
                members = {key: own for key, own in members.items() if key not in names}
            yield from walk(value, members, f"{path}.")


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    path = tmp_path_factory.mktemp("names") / "names.json"
    python = peer_python("WIDEND_MXNET_PYTHON", "mxnet")
    subprocess.run([python, "-m", "support.mxnet_names", path], cwd=ROOT / "tests", check=True)
    return dict(walk(mx, json.loads(path.read_text())))


def is_listed(path):
    return any(fnmatch.fnmatchcase(path, pattern) for pattern in PATTERNS)


def test_a_missing_name_is_listed(found):
    assert found["nd.NDArray.asnumpy"]
    assert found["rnn.LSTMCell.unroll"]
    assert [path for path, exists in found.items() if not (exists or is_listed(path))] == []


def test_a_listed_name_is_missing(found):
    assert [path for path, exists in found.items() if exists and is_listed(path)] == []


def test_each_pattern_is_of_some_name_of_mxnets(found):
    assert [pattern for pattern in PATTERNS if not fnmatch.filter(found, pattern)] == []
