"""Windows that draw with the graphics adapter, and others that have to do without."""

import pytest
from ui_helpers import SIZE, remove_adapters, require_adapter

import lanewise as ti


@pytest.fixture
def gpu_window():
    require_adapter()
    with ti.ui.Window("test", SIZE, show_window=False) as window:
        yield window


@pytest.fixture(params=["adapter", "no adapter"])
def renderer(request, monkeypatch):
    """Decides what the test's windows draw with."""
    if request.param == "adapter":
        require_adapter()
    else:
        remove_adapters(monkeypatch)
    return request.param


@pytest.fixture
def window(renderer):
    with ti.ui.Window("test", SIZE, show_window=False) as window:
        yield window
