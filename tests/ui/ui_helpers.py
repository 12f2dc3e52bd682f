"""What the tests of ti.ui share."""

import contextlib
import os

import numpy as np
import pytest

import lanewise as ti

WIDTH, HEIGHT = SIZE = 96, 64
#: The centres of the pixels, indexed [x, y].
CENTRES = np.moveaxis(np.indices(SIZE), 0, 2) + 0.5


def require_adapter():
    """A missing one fails the test if LANEWISE_TEST_ARCHS asks for Vulkan."""
    try:
        ti.ui.check_ggui_availability()
    except ti.ui.utils.GGUINotAvailableException as error:
        if "vulkan" in os.environ.get("LANEWISE_TEST_ARCHS", ""):
            raise
        pytest.skip(str(error))


def remove_adapters(monkeypatch):
    with contextlib.suppress(ImportError, OSError):  # then there are none
        from lanewise._devices.webgpu import adapters

        monkeypatch.setattr(adapters, "find_adapters", lambda arch: [])


def rgb(window):
    return window.get_image_buffer_as_numpy()[:, :, :3]


def assert_pictures_agree(found, expected, edge_pixels=0, levels=1.01):
    """But for a few pixels whose centres lie on an edge, which rounding decides."""
    assert np.ptp(expected) > 0.1, "the expected picture is blank"
    assert (np.abs(found - np.clip(expected, 0, 1)).max(axis=2) > levels / 255).sum() <= edge_pixels


def barycentric(corners):
    """The weights of a triangle's corners, which are in pixels, at each pixel."""
    points = np.dstack([CENTRES, np.ones(SIZE)])
    return points @ np.linalg.inv(np.column_stack([corners, np.ones(3)]))
