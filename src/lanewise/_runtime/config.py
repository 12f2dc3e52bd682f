"""The architectures, and the options of `ti.init`."""

from __future__ import annotations

import dataclasses
import enum
import os
import platform
from dataclasses import dataclass
from typing import Any

from .._compat.options import IGNORED_OPTIONS
from .._errors import TaichiRuntimeError
from .._ir.dtypes import UNSIGNED, DType, f32, f64, i32, i64
from .._ir.target import Options

Arch = enum.Enum("Arch", "x64 arm64 cuda metal vulkan opengl gles dx11 dx12 amdgpu")
CPU = Arch["arm64" if platform.machine().lower() in ("arm64", "aarch64") else "x64"]
GPU = [Arch["cuda"], Arch["metal"], Arch["vulkan"]]


def backend_name(arch: Arch) -> str:
    return "cpu" if arch is CPU else arch.name


def served_by(arch: Arch) -> Arch:
    """Vulkan reaches the GPUs of Taichi's other back ends."""
    return Arch["vulkan"] if arch.name in ("opengl", "gles", "dx11", "dx12", "amdgpu") else arch


def is_enabled(arch: Arch) -> bool:
    return arch is CPU or _from_environment(f"enable_{arch.name}", True)


def named_arch(name: str) -> Arch | list[Arch]:
    known: dict[str, Any] = {"cpu": CPU, "gpu": GPU, "x86_64": Arch["x64"], **Arch.__members__}
    if name.strip().lower() not in known:
        raise TaichiRuntimeError(f"{name!r} is not an arch. Choose from: {', '.join(known)}.")
    return known[name.strip().lower()]


@dataclass
class Config:
    arch: Arch = CPU
    default_fp: DType = f32
    default_ip: DType = i32
    debug: bool = False
    #: None keeps accesses in range, True raises where they are not, and False trusts the program.
    check_out_of_bound: bool | None = None
    check_finite: bool = False
    deterministic: bool = False
    fast_math: bool = True
    replay: bool = True
    autotune: bool = True
    random_seed: int = 0
    make_thread_local: bool = True
    subgroup_reduction: bool = True
    ad_stack_size: int = 0
    cpu_lanes: int = 0
    cpu_max_num_threads: int = 0
    cpu_num_threads: int = 0
    default_cpu_block_dim: int = 32
    default_gpu_block_dim: int = 0
    saturating_grid_dim: int = 0
    device: int | None = None
    device_profile: str | None = None
    device_memory_GB: float = 0.0
    enable_fallback: bool = True
    kernel_profiler: bool = False
    print_ir: bool = False
    offline_cache: bool = True
    offline_cache_file_path: str = ""
    offline_cache_max_size_of_files: int = 256 << 20

    @property
    def default_up(self) -> DType:
        return UNSIGNED[self.default_ip.bits]

    @property
    def options(self) -> Options:
        names = [field.name for field in dataclasses.fields(Options) if field.name not in ("guards", "checks_races")]
        values: dict[str, Any] = {name: getattr(self, name) for name in names}
        values["debug"] = self.debug or bool(self.check_out_of_bound)
        values["guards"] = self.check_out_of_bound is None and not self.debug
        values |= {name: values[name] or None for name in ("cpu_lanes", "cpu_max_num_threads")}
        values["checks_races"] = self.debug and self.cpu_max_num_threads != 1
        if self.deterministic:  # timings must not change the code, nor the number of threads the order of a loop
            values |= {"replay": False, "autotune": False, "cpu_max_num_threads": None}
        return Options(**values)


#: The options in force. `ti.init` changes this object in place.
cfg = Config()

_TRUTHS = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}
_TYPES = {"default_fp": {"32": f32, "64": f64}, "default_ip": {"32": i32, "64": i64}}


def _is_switch(name: str, default: Any) -> bool:
    return isinstance(default, bool) or name == "check_out_of_bound"


def is_on_in_environment(name: str) -> bool:
    return _TRUTHS.get(os.environ.get(f"TI_{name.upper()}", "").strip().lower(), False)


def _from_environment(name: str, default: Any) -> Any:
    text = os.environ.get(f"TI_{name.upper()}", "").strip()
    if not text or name in ("arch", "device", "device_profile"):
        return default
    try:
        if name in _TYPES:
            return _TYPES[name][text]
        return _TRUTHS[text.lower()] if _is_switch(name, default) else type(default)(text)
    except (KeyError, ValueError):
        raise TaichiRuntimeError(f"The environment variable TI_{name.upper()} cannot be {text!r}.") from None


def parse(options: dict[str, Any]) -> Config:
    """An argument wins over its environment variable."""
    defaults = {field.name: field.default for field in dataclasses.fields(Config)}
    if unknown := sorted(options.keys() - defaults.keys() - IGNORED_OPTIONS):
        raise KeyError(f"ti.init has no option {', '.join(unknown)}.")
    values = {}
    for name, default in defaults.items():
        value = options.get(name)
        values[name] = _from_environment(name, default) if value is None else _checked(name, value, default)
    config = Config(**values)
    if config.cpu_lanes not in (0, 1, 2, 4, 8, 16, 32, 64):
        raise TaichiRuntimeError(f"cpu_lanes must be a power of two up to 64, not {config.cpu_lanes}.")
    return config


def _checked(name: str, value: Any, default: Any) -> Any:
    if name in _TYPES:
        if value not in _TYPES[name].values():
            raise TaichiRuntimeError(f"{name} must be {' or '.join(f'ti.{t}' for t in _TYPES[name].values())}.")
        return value
    if _is_switch(name, default):
        return bool(value)
    if isinstance(default, str):
        return os.fspath(value)
    if isinstance(default, int | float) or name == "device":
        is_number = hasattr(value, "__float__" if isinstance(default, float) else "__index__")
        if not is_number or (value < 0 and name != "random_seed"):
            raise TaichiRuntimeError(f"{name} must be a number that is not negative, and cannot be {value!r}.")
        return float(value) if isinstance(default, float) else int(value)
    return value
