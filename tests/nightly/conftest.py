"""Each case runs in a process of its own. See docs/nightly.md."""

import pytest

from support.nightly import plugin

pytest_addoption = plugin.add_options


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.pluginmanager.register(plugin.Nightly(config), "nightly")
