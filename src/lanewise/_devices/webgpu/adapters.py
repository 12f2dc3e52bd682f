"""Finds the machine's Metal and Vulkan devices, and learns what each can do."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
from typing import Any

import numpy as np

from ..._errors import UnavailableError
from ..._hardware.profiles import PROFILES, Profile
from . import native
from .gpu import Gpu
from .noise import logged_as_debug
from .pacing import Cost
from .watched import WatchedGpu

_REQUIRED_FEATURES = {"immediates", "shader-int64"}
_OPTIONAL_FEATURES = {
    "has_f64": {"shader-f64"},
    "has_atomics64": {"shader-int64-atomic-all-ops", "shader-int64-atomic-min-max"},
    "has_float_atomics": {"shader-float32-atomic"},
    "has_subgroups": {"subgroup", "subgroup-barrier"},
}
_PREFERENCE = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")
_NVIDIA, _APPLE = 0x10DE, 0x106B
#: The drivers of AMD and Intel choose a subgroup size for each shader.
_VENDORS_WITH_FIXED_SUBGROUPS = (_NVIDIA, _APPLE)

_FIRST_PROCESS = os.getpid()

_PROBE_ITERATIONS = 100_000
_PROBE = """
@group(0) @binding(0) var<storage, read_write> found: array<u32>;
@compute @workgroup_size(128)
fn main(@builtin(local_invocation_index) thread: u32{parameters}) {{
  found[2u + thread] = {size};
  if thread == 0u {{
    for (var n = 0u; n < found[0]; n++) {{ found[1] += 1u; }}
  }}
}}"""
_SUBGROUP_PARAMETERS = ", @builtin(subgroup_size) size: u32, @builtin(subgroup_invocation_id) lane: u32"
# Neither API promises that subgroups are full and hold consecutive threads. A ballot of lanewise's has 64 bits.
_USABLE_SIZE = """select(0u, size,
    (lane == thread % size) & (subgroupMin(thread) == thread - lane)
    & (dot(countOneBits(subgroupBallot(true).xy), vec2(1u)) == size))"""


class Adapter:
    """A device that wgpu offers. Once opened it stays so, since that takes longer than many programs run."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter
        self.arch: str = adapter.info["backend_type"].lower()
        self.name: str = adapter.info["device"]
        self.driver: str = adapter.info["description"]
        self.kind: str = adapter.info["adapter_type"]
        self.is_software = self.kind == "CPU"
        self._opened: dict[bool, Gpu] = {}

    def open(self, has_watchdog: bool) -> Gpu:
        """A lost one is replaced, since macOS goes on to ignore a queue that has failed."""
        if has_watchdog not in self._opened or self._opened[has_watchdog].is_lost:
            self._opened[has_watchdog] = (WatchedGpu if has_watchdog else Gpu)(self._request_device(), self.is_software)
        return self._opened[has_watchdog]

    def _request_device(self) -> Any:
        features = _REQUIRED_FEATURES.union(*_OPTIONAL_FEATURES.values(), {"timestamp-query"}) & self._adapter.features
        try:
            return self._adapter.request_device_sync(required_features=sorted(features))
        except RuntimeError as error:
            raise UnavailableError(f"{self.name} could not be opened: {error}") from None

    @functools.cached_property
    def profile(self) -> Profile:
        """For kernels. A device that cannot run them may still draw."""
        missing = _REQUIRED_FEATURES - self._adapter.features
        if missing:
            raise UnavailableError(f"{self.name} lacks {' and '.join(sorted(missing))}, which lanewise needs")
        limits = self._adapter.limits
        features: dict[str, Any] = {name: needs <= self._adapter.features for name, needs in _OPTIONAL_FEATURES.items()}
        profile = Profile(
            self.arch,
            max_bindings=limits["max-storage-buffers-per-shader-stage"],
            max_buffer_size=min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"]) // 64 * 64,
            max_block_dim=min(limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]),
            shared_memory=limits["max-compute-workgroup-storage-size"],
            max_immediates=limits["max-immediate-size"],
            is_software=self.is_software,
            has_close_functions=self._adapter.info["vendor_id"] == _NVIDIA,
            **features,
        ).within(PROFILES[self.arch])
        size = self._probe(profile.has_subgroups)
        is_fixed = self.is_software or self._adapter.info["vendor_id"] in _VENDORS_WITH_FIXED_SUBGROUPS
        is_fixed = is_fixed or self.name.startswith("Apple")  # Metal gives no vendor's number
        return dataclasses.replace(profile, has_subgroups=size > 0, subgroup_size=size if is_fixed else None)

    def _probe(self, has_subgroups: bool) -> int:
        """Gives the subgroup size, which wgpu does not report, or 0 if there are no subgroups that can be used."""
        gpu = self.open(PROFILES[self.arch].has_watchdog)
        parameters, size = (_SUBGROUP_PARAMETERS, _USABLE_SIZE) if has_subgroups else ("", "0u")
        pipeline = gpu.pipeline(_PROBE.format(parameters=parameters, size=size), (True,), 0)
        iterations = _PROBE_ITERATIONS if self.is_software else 0
        found = np.array([iterations, 0] + [0] * 128, np.uint32)
        buffer = gpu.create_buffer(found.nbytes)
        gpu.write(buffer, 0, found.view(np.uint8))
        gpu.dispatch(pipeline, gpu.bind_group(pipeline, [buffer]), b"", 1, Cost())
        gpu.read(buffer, 0, found.view(np.uint8))
        if found[1] != iterations:
            raise UnavailableError(
                f"{self.name} ({self.driver}) silently ends loops after {found[1]:,} iterations, so kernels would give "
                "wrong results. Install a newer lavapipe, such as conda-forge's mesa-lavapipe 26."
            )
        return int(found[2:].min())


@functools.cache
def _in_the_drivers_order(arch: str) -> list[Adapter]:
    with logged_as_debug():
        return [adapter for adapter in map(Adapter, native.enumerate_adapters()) if adapter.arch == arch]


def find_adapters(arch: str) -> list[Adapter]:
    """The likeliest to be fast comes first."""
    adapters = _in_the_drivers_order(arch)
    return sorted(adapters, key=lambda adapter: _PREFERENCE.index(adapter.kind) if adapter.kind in _PREFERENCE else 3)


def _visible_device() -> Adapter | None:
    """Taichi's choice of a Vulkan device, which counts them as `vulkaninfo` does."""
    text, adapters = os.environ.get("TI_VISIBLE_DEVICE", "").strip(), _in_the_drivers_order("vulkan")
    if text and not (text.isdecimal() and int(text) < len(adapters)):
        raise UnavailableError(
            f"TI_VISIBLE_DEVICE is {text!r}, which is no Vulkan device. There is: {_names(adapters)}"
        )
    return adapters[int(text)] if text else None


def _names(adapters: list[Adapter]) -> str:
    return ", ".join(f"{number} ({adapter.name})" for number, adapter in enumerate(adapters))


def choose_adapter(arch: str, index: int | None, allow_software: bool) -> Adapter:
    if arch == "metal" and sys.platform != "darwin":
        raise UnavailableError(
            'Metal needs macOS. To check a program for a Mac here, use ti.init(arch=ti.vulkan, device_profile="metal").'
        )
    if os.getpid() != _FIRST_PROCESS:
        raise UnavailableError("A GPU's driver does not survive a fork. Start processes with the method 'spawn'.")
    adapters = find_adapters(arch)
    if not adapters:
        raise UnavailableError(f"No {arch.title()} device was found. {_advice(arch)}")
    if index is not None and not 0 <= index < len(adapters):
        raise UnavailableError(f"There is no {arch.title()} device {index}. There is: {_names(adapters)}")
    adapter = (_visible_device() if arch == "vulkan" and index is None else None) or adapters[index or 0]
    if adapter.is_software and not allow_software:
        raise UnavailableError(f"{adapter.name} is a software driver, not a GPU. {_advice(arch)}")
    return adapter


def _advice(arch: str) -> str:
    if arch == "metal":
        return "A virtual machine may have none."
    if sys.platform == "darwin":
        return "On a Mac, use ti.metal."
    if sys.platform == "win32":
        return "Install the current driver from the maker of the GPU."
    return (
        "Install the Vulkan loader and the GPU's driver: NVIDIA's own, or for AMD and Intel "
        "`apt install libvulkan1 mesa-vulkan-drivers` or `dnf install vulkan-loader mesa-vulkan-drivers`."
    )
