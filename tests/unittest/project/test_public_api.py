"""Programs may rely on every line of data/public-api.txt, so a release only ever adds to it."""

from support import public_api
from support.helpers import DATA


def test_the_public_names_and_signatures_are_those_listed():
    listed = (DATA / "public-api.txt").read_text().splitlines()
    assert set(public_api.lines()) ^ set(listed) == set()


def test_no_module_shows_anything_private():
    modules = public_api.modules()
    public = {id(getattr(module, name)) for module in modules for name in module.__all__}
    for module in modules:
        for name, value in vars(module).items():
            home = getattr(value, "__module__", None) or getattr(value, "__name__", "widend")
            is_ours = home.startswith("widend") and value not in modules
            assert (
                name[0] == "_" or not is_ours or id(value) in public or name == "TYPE_CHECKING"
            ), (module, name)
