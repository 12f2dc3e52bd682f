"""A JIT compiler for the Taichi language: `import lanewise as ti`."""

import importlib as _importlib
from typing import Any as _Any

from . import types
from ._compat.unsupported import BitpackedFields, DeviceCapability, Mesh, MeshInstance, mesh_local, mesh_patch_idx
from ._data import copies as _copies
from ._data.declarations import Layout, field, ndarray
from ._data.fields import Field, MatrixField, ScalarField, StructField
from ._data.ndarrays import MatrixNdarray, Ndarray, ScalarNdarray, VectorNdarray
from ._data.snodes import FieldsBuilder, SNode, axes, deactivate_all_snodes, root
from ._data.struct_ndarrays import StructNdarray
from ._errors import (
    TaichiAssertionError, TaichiCompilationError, TaichiIndexError, TaichiNameError, TaichiRuntimeError,
    TaichiRuntimeTypeError, TaichiSyntaxError, TaichiTypeError,
)  # fmt: skip
from ._frontend.argpacks import ArgPack
from ._frontend.decorators import dataclass
from ._frontend.language import (
    Matrix, Struct, Vector, abs, acos, activate, append, asin, assume_in_range, atan2, atomic_add, atomic_and,
    atomic_cas, atomic_exchange, atomic_max, atomic_min, atomic_mul, atomic_or, atomic_sub, atomic_xor, bit_cast,
    bit_shr, block_local, cache_read_only, cast, ceil, cos, deactivate, exp, floor, frexp, func, get_addr,
    global_thread_idx, grouped, is_active, length, log, loop_config, max, min, ndrange, no_activate, one, pow, pyfunc,
    random, raw_div, raw_mod, real_func, rescale_index, round, rsqrt, select, sin, sqrt, static, static_assert,
    static_print, stop_grad, tan, tanh, zero,
)  # fmt: skip
from ._frontend.source_texts import keep_running_files as _keep_running_files
from ._frontend.texture_formats import Format
from ._kernel.inspection import inspect
from ._kernel.kernels import data_oriented, kernel
from ._logging import CRITICAL, DEBUG, ERROR, INFO, TRACE, WARN, is_logging_effective, set_logging_level
from ._runtime.config import CPU as cpu
from ._runtime.config import GPU as gpu
from ._runtime.config import Arch as _Arch
from ._runtime.config import cfg
from ._runtime.lifecycle import init, reset, sync
from .types import (
    argpack, f16, f32, f64, float16, float32, float64, i8, i16, i32, i64, int8, int16, int32, int64, ref,
    sparse_matrix_builder, template, u1, u8, u16, u32, u64, uint1, uint8, uint16, uint32, uint64,
)  # fmt: skip

__version__ = (0, 1, 0)
_keep_running_files()

x64, arm64, cuda, metal, vulkan, opengl, gles, dx11, dx12, amdgpu = _Arch
x86_64 = x64

i, j, k, l = (axes(_axis) for _axis in range(4))
ij, ik, il, jk, jl, kl = i + j, i + k, i + l, j + k, j + l, k + l
ijk, ijl, ikl, jkl, ijkl = ij + k, ij + l, ik + l, jk + l, ij + kl

#: Loaded at their first use, to keep the import quick: each name's module, and its name there if it is not the module.
_LAZY = {
    **{name: (name, None) for name in ("ad", "algorithms", "linalg", "math", "mpi", "profiler", "simt", "tools")},
    **{name: ("_gui", name) for name in ("GUI", "hex_to_rgb", "rgb_to_hex")},
    **{name: ("_data.checkpoints", name) for name in ("load", "save")},
    "_lib": ("_lib", None),
    "Texture": ("_data.textures", "Texture"),
    "capture": ("_kernel.capture", "capture"),
    "raw_kernel": ("_kernel.raw_kernels", "raw_kernel"),
    "eig": ("math._eigen", "eig"),
    "sym_eig": ("math._eigen", "sym_eig"),
    "svd": ("math._svd", "svd"),
    "polar_decompose": ("math._svd", "polar_decompose"),
    "solve": ("math._solve", "solve"),
    "randn": ("math._randn", "randn"),
    **{name: (name, None) for name in ("aot", "experimental", "graph", "lang", "sparse", "ui")},
    "extension": ("lang.misc", "Extension"),
}


def __getattr__(name: str) -> _Any:
    if name == "__all__":  # as Taichi's `import *`, it leaves a program's own `load` or `save` alone
        return [
            one for one in __dir__() if one[0] != "_" and one not in ("capture", "load", "mpi", "raw_kernel", "save")
        ]
    if name not in _LAZY:
        raise AttributeError(f"module 'lanewise' has no attribute {name!r}")
    module_name, member = _LAZY[name]
    module = _importlib.import_module(f".{module_name}", __name__)
    globals()[name] = value = getattr(module, member) if member else module
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
