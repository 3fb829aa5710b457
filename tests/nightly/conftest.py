import psutil
import pytest

import widend as mx


@pytest.fixture(autouse=True)
def all_of_memory():
    """The cases state what they need, and some need more than the default limit leaves."""
    mx.storage.configure(memory_limit=psutil.virtual_memory().total, spill_dir="")
    yield
    mx.storage.configure()
