"""A JIT compiler for the Taichi language: `import lanewise as ti`."""

import importlib as _importlib
import sys as _sys
from typing import Any as _Any

from ._errors import (
    TaichiAssertionError, TaichiCompilationError, TaichiIndexError, TaichiNameError, TaichiRuntimeError,
    TaichiRuntimeTypeError, TaichiSyntaxError, TaichiTypeError,
)  # fmt: skip
from ._lang import (
    Field, FieldsBuilder, Layout, Matrix, MatrixField, MatrixNdarray, Ndarray, ScalarField, ScalarNdarray, SNode,
    Struct, StructField, Vector, VectorNdarray, abs, acos, activate, append, asin, assume_in_range, atan2, atomic_add,
    atomic_and, atomic_cas, atomic_exchange, atomic_max, atomic_min, atomic_mul, atomic_or, atomic_sub, atomic_xor,
    axes, bit_cast, bit_shr, block_local, cache_read_only, cast, ceil, cfg, cos, data_oriented, dataclass, deactivate,
    deactivate_all_snodes, exp, field, floor, frexp, func, get_addr, global_thread_idx, grouped, init, inspect,
    is_active, kernel, length, log, loop_config, max, min, ndarray, ndrange, no_activate, one, pow, pyfunc, random,
    raw_div, raw_mod, real_func, ref, rescale_index, reset, root, round, rsqrt, select, sin, sqrt, static,
    static_assert, static_print, sync, tan, tanh, template, types, zero,
)  # fmt: skip
from ._lang.argpacks import ArgPack
from ._lang.derivatives import stop_grad
from ._lang.triplets import SparseMatrixBuilderType as sparse_matrix_builder
from ._lang.types import (
    argpack, f16, f32, f64, float16, float32, float64, i8, i16, i32, i64, int8, int16, int32, int64, u1, u8, u16, u32,
    u64, uint1, uint8, uint16, uint32, uint64,
)  # fmt: skip
from ._logging import CRITICAL, DEBUG, ERROR, INFO, TRACE, WARN, is_logging_effective, set_logging_level
from ._runtime.config import CPU as cpu
from ._runtime.config import GPU as gpu
from ._runtime.config import Arch as _Arch
from ._unsupported import (
    BitpackedFields, DeviceCapability, Format, Mesh, MeshInstance, Texture, mesh_local, mesh_patch_idx,
)  # fmt: skip

_sys.modules[f"{__name__}.types"] = types  # for `from lanewise.types import vector`

__version__ = (0, 1, 0)

x64, arm64, cuda, metal, vulkan, opengl, gles, dx11, dx12, amdgpu = _Arch
x86_64 = x64

i, j, k, l = (axes(_axis) for _axis in range(4))
ij, ik, il, jk, jl, kl = i + j, i + k, i + l, j + k, j + l, k + l
ijk, ijl, ikl, jkl, ijkl = ij + k, ij + l, ik + l, jk + l, ij + kl

#: Loaded at their first use, to keep the import quick: each name's module, and its name there if it is not the module.
_LAZY = {
    **{name: (name, None) for name in ("ad", "algorithms", "linalg", "math", "mpi", "profiler", "simt", "tools")},
    **{name: ("_gui", name) for name in ("GUI", "hex_to_rgb", "rgb_to_hex")},
    **{name: ("_checkpoints", name) for name in ("load", "save")},
    "raw_kernel": ("_lang.raw_kernels", "raw_kernel"),
    "eig": ("_library.eigen", "eig"),
    "sym_eig": ("_library.eigen", "sym_eig"),
    "svd": ("_library.svd", "svd"),
    "polar_decompose": ("_library.svd", "polar_decompose"),
    "solve": ("_library.solve", "solve"),
    "randn": ("_library.randn", "randn"),
    **{name: (name, None) for name in ("aot", "experimental", "graph", "lang", "sparse", "ui")},
    "extension": ("lang.misc", "Extension"),
}


def __getattr__(name: str) -> _Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'lanewise' has no attribute {name!r}")
    module_name, member = _LAZY[name]
    module = _importlib.import_module(f".{module_name}", __name__)
    globals()[name] = value = getattr(module, member) if member else module
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
