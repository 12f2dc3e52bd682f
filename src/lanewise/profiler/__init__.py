"""Where the time and the memory go. Kernel times need `ti.init(kernel_profiler=True)`."""

from .._compat.modules import offer_modules as _offer_modules
from .._passes.profiling.notes import Note, SourceLine
from ._cupti import (
    CuptiMetric,
    collect_kernel_profiler_metrics,
    get_predefined_cupti_metrics,
    set_kernel_profiler_metrics,
    set_kernel_profiler_toolkit,
)
from ._loops import LoopTimes, query_loop_profiler_info
from ._memory import print_memory_profiler_info
from ._times import (
    KernelTimes,
    clear_kernel_profiler_info,
    clear_scoped_profiler_info,
    get_kernel_profiler_total_time,
    print_kernel_profiler_info,
    print_scoped_profiler_info,
    query_kernel_profiler_info,
)
from ._trace import export_trace

__all__ = [
    "CuptiMetric",
    "KernelTimes",
    "LoopTimes",
    "Note",
    "SourceLine",
    "clear_kernel_profiler_info",
    "clear_scoped_profiler_info",
    "collect_kernel_profiler_metrics",
    "export_trace",
    "get_kernel_profiler_total_time",
    "get_predefined_cupti_metrics",
    "print_kernel_profiler_info",
    "print_memory_profiler_info",
    "print_scoped_profiler_info",
    "query_kernel_profiler_info",
    "query_loop_profiler_info",
    "set_kernel_profiler_metrics",
    "set_kernel_profiler_toolkit",
]

_offer_modules(__name__)
