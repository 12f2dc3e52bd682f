"""Skips what a rig of scripts/rigs.py cannot run, through no fault of lanewise."""

import os

import pytest

RIG = os.environ.get("LANEWISE_TEST_RIG", "")
_NO_WGPU = "wgpu's library needs bcryptprimitives.dll, which Wine 8 lacks"
_WINE = {
    "test_webgpu_kernels.py": _NO_WGPU,
    "test_webgpu_watchdog.py": _NO_WGPU,
    "test_spawned_processes_run_their_own_kernels": "any process pool hangs under Wine 8",
}
_QEMU = {
    "test_code_reaches_its_constants_and_imports_in_a_fragmented_address_space": "qemu places mappings itself",
    "test_sparse_trees_fit_under_a_limit_on_address_space": "qemu ignores limits on memory",
    "test_under_ulimit_copies_are_made_and_what_is_refused_is_reported": "qemu ignores limits on memory",
}
_NO_APPLE_CLOCK = "its kernels ask for Apple's clock, which Linux lacks"
_APPLE = {
    "test_a_long_run_loses_no_launch_and_uses_its_marks_again": _NO_APPLE_CLOCK,
    "test_the_trace_nests_loops_in_kernels_and_keeps_names_as_data": _NO_APPLE_CLOCK,
}
#: The reason for each file or test.
LIMITS = {"windows": _WINE, "arm64": _QEMU, "apple": _QEMU | _APPLE, "old-x86": _QEMU}.get(RIG, {})


class _SkippedFile(pytest.Module):
    def collect(self):
        pytest.skip(f"{self.path.name}: {LIMITS[self.path.name]}")


def pytest_pycollect_makemodule(module_path, parent):
    return _SkippedFile.from_parent(parent, path=module_path) if module_path.name in LIMITS else None


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := LIMITS.get(item.originalname):
            item.add_marker(pytest.mark.skip(reason=reason))
