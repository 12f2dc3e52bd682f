"""The way to what has been recorded."""

from .._frontend.tracer import warn
from .._runtime.context import current
from .._runtime.profile import Profile


def settled_profile() -> Profile | None:
    """Waits for the device. The caller holds the lock. If the profiler is off, this warns and gives None."""
    profile = current().profile
    if profile is None:
        warn("No kernel has been timed. Start with ti.init(kernel_profiler=True).")
    else:
        profile.was_read = True
        profile.settle()
    return profile
