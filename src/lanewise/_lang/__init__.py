"""What users hold: kernels, fields, nodes, ndarrays and the language's functions.

Library code imports this package as `ti`. It has the core of the public names, and a few more.
"""

from .._frontend.builtins import static
from .._frontend.matrix import Matrix, Vector
from .._frontend.ranges import NdRange as ndrange
from .._frontend.struct import Struct
from .._frontend.values import dtype_of
from .._ir.dtypes import f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64
from .._runtime.config import cfg
from . import types
from .declarations import Layout, field, ndarray
from .decorators import data_oriented, dataclass, func, kernel, pyfunc, real_func
from .derivatives import detach, is_differentiating, stop_grad
from .fields import Field, MatrixField, ScalarField, StructField
from .hints import (
    assume_in_range,
    block_local,
    cache_read_only,
    global_thread_idx,
    grouped,
    loop_config,
    no_activate,
    static_assert,
    static_print,
)
from .inspection import inspect
from .lifecycle import init, reset, sync
from .ndarrays import MatrixNdarray, Ndarray, ScalarNdarray, VectorNdarray
from .ops import (
    abs, acos, asin, atan2, atomic_add, atomic_and, atomic_cas, atomic_exchange, atomic_max, atomic_min, atomic_mul,
    atomic_or, atomic_sub, atomic_xor, bit_cast, bit_shr, cast, ceil, clz, cos, exp, floor, fma, frexp, log, max, min,
    one, popcnt, pow, random, raw_div, raw_mod, round, rsqrt, select, sin, sqrt, tan, tanh, zero,
)  # fmt: skip
from .snodes import FieldsBuilder, SNode, axes, deactivate_all_snodes, root
from .sparse_ops import activate, append, deactivate, get_addr, is_active, length, rescale_index
from .types import ref, template
