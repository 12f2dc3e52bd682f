"""The names of the kernel language. Library code imports this module as `ti`, and gets a few that are not public."""

from .._ir.dtypes import f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64
from .builtins import static
from .decorators import func, pyfunc, real_func
from .intrinsics.arithmetic import (
    abs, acos, asin, atan2, atomic_add, atomic_and, atomic_cas, atomic_exchange, atomic_max, atomic_min, atomic_mul,
    atomic_or, atomic_sub, atomic_xor, bit_cast, bit_shr, cast, ceil, clz, cos, exp, floor, fma, frexp, log, max, min,
    one, popcnt, pow, random, raw_div, raw_mod, round, rsqrt, select, sin, sqrt, tan, tanh, zero,
)  # fmt: skip
from .intrinsics.derivatives import detach, is_differentiating, stop_grad
from .intrinsics.hints import (
    assume_in_range, block_local, cache_read_only, global_thread_idx, grouped, loop_config, no_activate, static_assert,
    static_print,
)  # fmt: skip
from .intrinsics.sparse import activate, append, deactivate, get_addr, is_active, length, rescale_index
from .matrix import Matrix, Vector
from .ranges import NdRange as ndrange
from .struct import Struct
from .type_hints import Template as template
from .values import dtype_of
