"""A back end's capabilities in words, for `lanewise doctor` and the manual."""

from .._ir.dtypes import ALL, f64, i64
from .._ir.operations import COMBINING
from .._ir.target import Capabilities


def describe(capabilities: Capabilities) -> dict[str, str]:
    missing_types = [dtype.name for dtype in ALL if dtype not in capabilities.dtypes]
    wide_operators = sorted(name for name in COMBINING if (name, i64) not in capabilities.missing_atomics)
    has_wide_atomics = f64 in capabilities.dtypes and not capabilities.missing_atomics
    lanes = capabilities.subgroup_size
    return {
        "Types": f"all but {', '.join(missing_types)}" if missing_types else "all",
        "64-bit atomics": "all" if has_wide_atomics else f"integer {', '.join(wide_operators)}",
        "Subgroup size": str(lanes) if lanes else "the driver's choice",
        "`ti.simt.warp`": "with 32 lanes or more" if lanes is None else _yes(lanes >= 32),
        "`grid.memfence`": _yes("device_fence" not in capabilities.missing_operations),
        "Recursion": _yes(capabilities.recursion),
        "Largest `block_dim`": str(capabilities.max_block_dim),
        "Shared memory": _size(capabilities.shared_memory),
        "Largest field or array": _size(capabilities.max_buffer_size),
    }


def _yes(truth: bool) -> str:
    return "yes" if truth else "no"


def _size(count: int) -> str:
    power = (count.bit_length() - 1) // 10
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
