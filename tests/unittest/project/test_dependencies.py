"""Dependencies point one way: in the C++ library's includes, and in Python's imports."""

import re

from support.helpers import ROOT

# From the lowest up. Folders on one line may use each other.
LAYERS = [
    ["core"],
    ["memory"],
    ["device"],
    ["autograd", "dispatch"],
    ["ops"],
    ["bags", "graph"],
    ["bindings"],
]
LEVELS = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
# The public headers that are not the lowest layer's.
PUBLIC = {
    "storage.h": "memory",
    "registry.h": "dispatch",
    "autograd.h": "autograd",
    "blocks.h": "ops",
    "deferring.h": "memory",
    "fills.h": "ops",
    "bags.h": "bags",
    "graph.h": "graph",
    "pending_gradients.h": "bags",
    "sharded_bags.h": "bags",
}


def layer_of(included):
    folder, _, rest = included.partition("/")
    return PUBLIC.get(rest, "core") if folder == "widend" else folder


def sources():
    """Each C++ file's name as it is included, and its text."""
    for root in (ROOT / "include", ROOT / "src"):
        for path in root.rglob("*"):
            if path.suffix in (".h", ".cc", ".cu"):
                yield path.relative_to(root).as_posix(), path.read_text()


def includes(text):
    return re.findall(r'^#include "(.*)"', text, re.MULTILINE)


def test_no_file_includes_a_higher_layer():
    upward = [
        (name, included)
        for name, text in sources()
        for included in includes(text)
        if LEVELS[layer_of(included)] > LEVELS[layer_of(name)]
    ]
    assert upward == []


def test_public_headers_and_the_bindings_include_no_private_one():
    texts = [text for name, text in sources() if name.startswith("widend/")]
    used = [included for text in texts for included in includes(text)]
    for path in (ROOT / "python/widend/_native").glob("*.[hp]*"):
        used += re.findall(r'(?:#include|extern from) "(\w+/.*?)"', path.read_text())
    assert len(used) > 30 and [name for name in used if not name.startswith("widend/")] == []


def test_the_library_includes_nothing_of_python():
    assert [name for name, text in sources() if re.search("#include .Python", text)] == []


def test_only_operators_bags_and_graphs_call_operators_by_name():
    callers = {
        layer_of(name) for name, text in sources() if re.search(r'[^.]\bcall\("\w+", \{', text)
    }
    assert callers == {"ops", "bags", "graph"}
