"""Starting, stopping and waiting for the device."""

from __future__ import annotations

import os
from typing import Any

from .._frontend.source_texts import keep_imported_files
from .._frontend.tracer import outside_kernels, state
from .._logging import set_logging_level
from . import context


def init(
    arch: Any = None, default_fp: Any = None, default_ip: Any = None, log_level: str | None = None, **options: Any
) -> None:
    """Choose a device and the options. Fields, ndarrays and compiled code from before are dropped."""
    outside_kernels("ti.init")
    keep_imported_files()
    if log_level is None:
        log_level = os.environ.get("TI_LOG_LEVEL", "").strip() or None
    if log_level is not None:
        set_logging_level(log_level)
    context.start(arch, {"default_fp": default_fp, "default_ip": default_ip, **options})
    is_in_environment = bool(os.environ.get("TI_RANDOM_SEED", "").strip())
    context.current().stream.random.is_chosen = options.get("random_seed") is not None or is_in_environment


def reset() -> None:
    """Free all fields, ndarrays and compiled code, and let go of the device."""
    outside_kernels("ti.reset")
    context.stop()


def sync() -> None:
    """Wait for the kernels launched so far, show what they printed, and raise the first error that one met."""
    if not state.tracer:  # in a kernel, each loop has ended before the next statement starts
        context.current().stream.synchronize()
