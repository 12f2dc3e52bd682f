"""What a device offers, as data. A program runs under the device's own profile, or within a named one."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from .._ir.dtypes import ALL, f32, f64, i64, u64
from .._ir.operations import COMBINING, TRANSCENDENTAL
from .._ir.target import Capabilities

#: Without 64-bit atomics these are made of two 32-bit ones, which is right as long as the old value is not wanted.
SPLIT_OPERATORS = frozenset({"add", "and", "or", "xor"})
_WORSE_IF_GREATER = ("shared_unit", "has_watchdog", "forces_fast_math")


@dataclass(frozen=True)
class Profile:
    name: str
    has_f64: bool = True
    has_atomics64: bool = True
    has_float_atomics: bool = True
    has_subgroups: bool = True
    #: Storage bindings of one shader.
    max_bindings: int = 1 << 10
    #: Shaders count bytes in 32 bits.
    max_buffer_size: int = (1 << 32) - 64
    max_block_dim: int = 1024
    shared_memory: int = 48 << 10
    #: Each shared array takes a multiple of this many bytes.
    shared_unit: int = 1
    #: The bytes of arguments that travel with a dispatch.
    max_immediates: int = 256
    #: None where the driver chooses a size for each shader.
    subgroup_size: int | None = None
    is_software: bool = False
    #: Whether the device's own f32 `sqrt`, `sin`, `cos` and `exp` have been found close enough for `fast_math`.
    has_close_functions: bool = False
    #: Whether work may be dropped in silence: a batch that is too long, or a block that is too large for its shader.
    has_watchdog: bool = False
    #: The threads that a block of any shader may have, however many registers it takes.
    safe_block_dim: int = 1024
    #: Whether the driver's compiler assumes that there is no NaN or infinity, and reorders at will.
    forces_fast_math: bool = False

    def within(self, limits: Profile) -> Profile:
        """This device, with no feature and no more of anything than `limits` has."""
        lesser = {
            field.name: min(getattr(self, field.name), getattr(limits, field.name))
            for field in dataclasses.fields(self)
            if field.name not in ("name", "subgroup_size", "is_software", "has_close_functions")
        }
        faults = {name: max(getattr(self, name), getattr(limits, name)) for name in _WORSE_IF_GREATER}
        # Another kind of device would not have this one's functions.
        lesser["has_close_functions"] = self.has_close_functions and limits.name == self.name
        return dataclasses.replace(self, name=limits.name, **(lesser | faults))

    @property
    def capabilities(self) -> Capabilities:
        missing = {
            (operator, dtype) for operator in (*COMBINING, "exchange", "cas", "load") for dtype in (i64, u64, f64)
        }
        missing -= {(operator, dtype) for operator in SPLIT_OPERATORS for dtype in (i64, u64)}
        return Capabilities(
            name=self.name,
            is_gpu=True,
            dtypes=frozenset(dtype for dtype in ALL if self.has_f64 or dtype is not f64),
            # WGSL bounds the error of sin only within a turn, and leaves the edges of the others undefined.
            portable=frozenset((kind, dtype) for kind in TRANSCENDENTAL for dtype in (f32, f64)),
            missing_atomics=frozenset() if self.has_atomics64 else frozenset(missing),
            swaps_to_add_f64=True,
            missing_operations=frozenset({"device_fence"}),
            recursion=False,
            # Without subgroups, each thread is a subgroup of its own.
            subgroup_size=self.subgroup_size if self.has_subgroups else 1,
            max_block_dim=self.max_block_dim,
            shared_memory=self.shared_memory,
            max_buffer_size=self.max_buffer_size,
            has_muladd=False,
            max_bindings=self.max_bindings,
            reads_ahead=32,
            threads_can_wait=False,
            has_safe_loads=True,
            has_exact_fma=False,
            barriers=Capabilities.barriers | {"fence"},  # WGSL has no fence without a barrier
            # Neither API promises that the other thread runs meanwhile, and a wait of seconds would reset the GPU.
            patience=Capabilities.patience if self.is_software else 1 << 15,
        )


PROFILES = {
    # A desktop GPU.
    "vulkan": Profile("vulkan"),
    # Apple silicon. Of Metal's 31 buffers, wgpu takes one for the arguments and one for the lengths of the others.
    "metal": Profile(
        "metal",
        has_f64=False,
        has_atomics64=False,
        max_bindings=29,
        shared_memory=32 << 10,
        subgroup_size=32,
        shared_unit=16,
        has_watchdog=True,
        safe_block_dim=256,
        forces_fast_math=True,
    ),
    # The least that lanewise runs on. It takes every fallback in the printer.
    "minimal": Profile(
        "minimal",
        has_f64=False,
        has_atomics64=False,
        has_float_atomics=False,
        has_subgroups=False,
        max_bindings=8,
        max_buffer_size=128 << 20,
        max_block_dim=256,
        shared_memory=16 << 10,
        max_immediates=128,
    ),
}
