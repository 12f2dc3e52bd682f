"""Starting, stopping and waiting for the device."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Unpack

from .._compat.options import IgnoredOptions
from .._frontend.source_texts import keep_imported_files
from .._frontend.tracer import outside_kernels, state
from .._logging import set_logging_level
from . import context
from .config import Arch


def init(
    arch: Arch | Sequence[Arch] | str | None = None,
    default_fp: Any = None,
    default_ip: Any = None,
    log_level: str | None = None,
    *,
    enable_fallback: bool | None = None,
    debug: bool | None = None,
    check_out_of_bound: bool | None = None,
    check_finite: bool | None = None,
    deterministic: bool | None = None,
    fast_math: bool | None = None,
    random_seed: int | None = None,
    replay: bool | None = None,
    autotune: bool | None = None,
    cpu_max_num_threads: int | None = None,
    cpu_num_threads: int | None = None,
    cpu_lanes: int | None = None,
    default_cpu_block_dim: int | None = None,
    default_gpu_block_dim: int | None = None,
    saturating_grid_dim: int | None = None,
    device: int | None = None,
    device_profile: str | None = None,
    device_memory_GB: float | None = None,
    make_thread_local: bool | None = None,
    subgroup_reduction: bool | None = None,
    ad_stack_size: int | None = None,
    kernel_profiler: bool | None = None,
    print_ir: bool | None = None,
    offline_cache: bool | None = None,
    offline_cache_file_path: str | os.PathLike[str] | None = None,
    offline_cache_max_size_of_files: int | None = None,
    **ignored: Unpack[IgnoredOptions],
) -> None:
    """Choose a device and the options. Fields, ndarrays and compiled code from before are dropped.

    An option that is left out is taken from its environment variable, such as `TI_DEBUG=1`, or has the default below.

    Args:
        arch: The back end, such as `ti.cpu` (the default), `ti.gpu` or `ti.cuda`, or a list to try in order.
        default_fp: The type of `float` and of float literals: `ti.f32` (the default) or `ti.f64`.
        default_ip: The type of `int` and of integer literals: `ti.i32` (the default) or `ti.i64`.
        log_level: The least severe messages that are shown. The default is `ti.INFO`.
        enable_fallback: Use the CPU, with a warning, if `arch` is not available. On by default.
        debug: Check assertions, indices and integer divisions in kernels, and look for data races.
        check_out_of_bound: True is `debug` without the search for races. False removes the bounds checks.
        check_finite: Raise at the line that first makes a NaN or an infinity from finite values.
        deterministic: Give the same bits in every run, with any number of threads.
        fast_math: Let float arithmetic be fused and reordered. On by default.
        random_seed: The seed of `ti.random`. The default is 0.
        replay: Run launches that repeat as one batch, and fuse their loops. On by default.
        autotune: Time other ways to run a long loop, and keep the quickest. On by default.
        cpu_max_num_threads: The most CPU threads. With 1, loops run in order. The default is all cores.
        cpu_num_threads: The threads that share a loop, with no promise of order: 1 keeps the vector lanes.
        cpu_lanes: The iterations in a CPU's vector, a power of two up to 64. The default suits the machine.
        default_cpu_block_dim: The size of a block on the CPU, unless the loop sets it. The default is 32.
        default_gpu_block_dim: The size of a block on a GPU, unless the loop sets it. The default suits the device.
        saturating_grid_dim: The most blocks in a launch on a GPU.
        device: The number of the GPU to use.
        device_profile: Impose the limits of another device, such as "metal", on Vulkan.
        device_memory_GB: The memory for the pools of a sparse tree.
        make_thread_local: Give each thread of a reduction its own total. On by default.
        subgroup_reduction: Combine a reduction's totals within each subgroup first. On by default.
        ad_stack_size: How many states of a long serial loop a gradient keeps at each level. The default is 32.
        kernel_profiler: Time kernels and transfers, for `ti.profiler`.
        print_ir: Print each kernel's tasks when it is compiled.
        offline_cache: Keep compiled kernels on disk. On by default.
        offline_cache_file_path: The folder for them. The default is in the user's cache folder.
        offline_cache_max_size_of_files: The most bytes in that folder. The default is 256 MiB.
        ignored: Taichi's options that have no meaning here. They are accepted, and do nothing.
    """
    options = {name: value for name, value in locals().items() if value is not None}
    options = {name: options[name] for name in options.keys() - {"arch", "log_level", "ignored"}} | dict(ignored)
    outside_kernels("ti.init")
    keep_imported_files()
    if log_level is None:
        log_level = os.environ.get("TI_LOG_LEVEL", "").strip() or None
    if log_level is not None:
        set_logging_level(log_level)
    context.start(arch, options)
    is_in_environment = bool(os.environ.get("TI_RANDOM_SEED", "").strip())
    context.current().stream.random.is_chosen = random_seed is not None or is_in_environment


def reset() -> None:
    """Free all fields, ndarrays and compiled code, and let go of the device."""
    outside_kernels("ti.reset")
    context.stop()


def sync() -> None:
    """Wait for the kernels launched so far, show what they printed, and raise the first error that one met."""
    if not state.tracer:  # in a kernel, each loop has ended before the next statement starts
        context.current().stream.synchronize()
