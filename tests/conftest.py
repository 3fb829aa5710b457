import collections
import os
import signal

import pytest
from hypothesis import settings

import widend as mx
from support.helpers import EMULATED, why_no_gpu

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=300
)
settings.load_profile("seeded")

# A shell's background job starts with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_generate_tests(metafunc):
    marked = metafunc.definition.get_closest_marker
    if marked("each_device") and not marked("cpu_only"):
        contexts = [mx.cpu(), pytest.param(mx.gpu(), marks=pytest.mark.gpu)]
        metafunc.parametrize("ctx", contexts, indirect=True, ids=lambda ctx: ctx.device_type)


@pytest.fixture(autouse=True)
def ctx(request):
    """The test's device, which is also where its arrays are created by default."""
    if request.node.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())
    with getattr(request, "param", mx.cpu()) as context:
        yield context
    if EMULATED and context != mx.cpu():
        # Without protection keys, each emulated launch takes time for every page that is held.
        context.empty_cache()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A kernel's fault makes every later CUDA call of the process fail. So a worker then ends, and
    pytest-xdist reports the test and starts another."""
    report = yield
    if report.failed and item.get_closest_marker("gpu") and "PYTEST_XDIST_WORKER" in os.environ:
        try:
            mx.nd.waitall()
        except mx.MXNetError:
            os.write(2, f"{item.nodeid}\n{report.longreprtext}\n".encode())
            os._exit(1)
    return report


@pytest.fixture
def spilling(tmp_path):
    """Every array that can spill does, to the folder that this gives."""
    mx.storage.configure(memory_limit=0, spill_dir=tmp_path)
    yield tmp_path
    mx.storage.configure()


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    for reason, count in collections.Counter(report.longrepr[2] for report in skipped).items():
        terminalreporter.line(f"{count} x {reason}")
