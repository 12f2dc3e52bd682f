"""The report of a program that is profiled from the environment, and has no line that prints one."""

import atexit
import contextlib
import sys

from .._runtime.config import is_on_in_environment
from .._runtime.context import if_open
from .._runtime.lock import LOCK
from ._times import print_kernel_profiler_info


@atexit.register
def _print_unread_report() -> None:
    context = if_open()
    if not (context and context.profile and is_on_in_environment("kernel_profiler")):
        return
    if context.profile.was_read or not context.profile.kernels or context.device.is_lost:
        return
    if LOCK.acquire(timeout=3):  # a daemon thread may be in a launch that never ends
        try:
            with contextlib.redirect_stdout(sys.stderr):  # the program's own output may be data
                print_kernel_profiler_info()
        finally:
            LOCK.release()
