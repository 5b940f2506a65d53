import gc
import os
from pathlib import Path
from unittest.mock import patch

import pytest

from mixsel.plugin import registry
from support import EXAMPLES


def pytest_configure():
    """Save the CPU time of cycle collection, and of idle threads that spin."""
    gc.set_threshold(100_000)
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def shared_data():
    """The directory of public data sets, from MIXSEL_DATA. Tests that need it skip without it."""
    directory = os.environ.get("MIXSEL_DATA")
    if not directory:
        pytest.skip("MIXSEL_DATA is not set")
    return Path(directory)


@pytest.fixture
def fresh_registry():
    """Plugins are reloaded for this test, and what it registers is discarded afterwards."""
    registry._get_state.cache_clear()
    yield
    registry._get_state.cache_clear()


@pytest.fixture
def binary_plugin():
    """Registers the example plugin, whose family `bernoulli` has no moments."""
    with patch.dict(registry.get_registry().entries):
        registry.load_plugin_file(EXAMPLES / "mixsel-binary/src/mixsel_binary/__init__.py")
        yield
