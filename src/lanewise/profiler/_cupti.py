"""Taichi's names for NVIDIA's hardware counters, which lanewise does not read."""

from typing import Any, NoReturn

from .._errors import TaichiRuntimeError


def _refuse(name: str) -> NoReturn:
    raise TaichiRuntimeError(
        f"ti.profiler.{name} is not supported, because lanewise does not use CUPTI. Kernel times need only "
        "ti.init(kernel_profiler=True). For hardware counters, run the program under Nsight Compute."
    )


class CuptiMetric:
    """Not supported: this raises an error, since hardware counters are not read. Use Nsight Compute."""

    def __init__(self, *args: Any, **options: Any) -> None:
        _refuse("CuptiMetric")


def get_predefined_cupti_metrics(name: str = "") -> NoReturn:
    """Not supported: this raises an error, since hardware counters are not read. Use Nsight Compute."""
    _refuse("get_predefined_cupti_metrics")


def set_kernel_profiler_metrics(metric_list: Any = None) -> NoReturn:
    """Not supported: this raises an error, since hardware counters are not read. Use Nsight Compute."""
    _refuse("set_kernel_profiler_metrics")


def collect_kernel_profiler_metrics(metric_list: Any = None) -> NoReturn:
    """Not supported: this raises an error, since hardware counters are not read. Use Nsight Compute."""
    _refuse("collect_kernel_profiler_metrics")


def set_kernel_profiler_toolkit(toolkit_name: str = "default") -> bool:
    """Accept "default" and return True. Any other toolkit raises an error, since CUPTI is not used."""
    if toolkit_name != "default":
        _refuse(f"set_kernel_profiler_toolkit({toolkit_name!r})")
    return True
