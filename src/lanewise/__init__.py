"""A JIT compiler for the Taichi language: `import lanewise as ti`.

Choose a device with `ti.init`, keep data in a `ti.field` or a `ti.ndarray`, and compute with a `ti.kernel`.
"""

import importlib as _importlib
import sys as _sys
import typing as _typing

from . import types
from ._compat.unsupported import DeviceCapability, Mesh, MeshInstance, mesh_local, mesh_patch_idx
from ._data import copies as _copies
from ._frontend.declaring import Layout
from ._data.declarations import field, ndarray
from ._data.fields import Field, MatrixField, ScalarField, StructField
from ._data.ndarrays import MatrixNdarray, Ndarray, ScalarNdarray, VectorNdarray
from ._data.quantised import BitpackedFields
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
from ._frontend.remedies import for_missing_name as _for_missing_name
from ._frontend.source_texts import keep_running_files as _keep_running_files
from ._frontend.texture_formats import Format
from ._kernel.inspection import inspect
from ._kernel.kernels import data_oriented, kernel
from ._logging import CRITICAL, DEBUG, ERROR, INFO, TRACE, WARN, is_logging_effective, set_logging_level
from ._runtime import config as _config
from ._runtime.lifecycle import init, reset, sync
from .types import (
    Template, argpack, f16, f32, f64, float16, float32, float64, i8, i16, i32, i64, int8, int16, int32, int64,
    ref, sparse_matrix_builder, template, u1, u8, u16, u32, u64, uint1, uint8, uint16, uint32, uint64,
)  # fmt: skip

__version__ = (0, 1, 0)
_keep_running_files()

cfg = _config.cfg
"""The options in force, such as `ti.cfg.arch`. `ti.init` sets them."""
cpu = _config.CPU
"""The back end for this machine's processor."""
gpu = _config.GPU
"""The first of CUDA, Metal and Vulkan that this machine has."""
x64, arm64, cuda, metal, vulkan, opengl, gles, dx11, dx12, amdgpu = _config.Arch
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
    **{name: (name, None) for name in ("aot", "experimental", "graph", "lang", "sparse", "spatial", "ui")},
    "extension": ("lang.misc", "Extension"),
}

# begin names, which scripts/update_names.py writes for editors and type checkers
__all__ = [
    "ArgPack", "BitpackedFields", "CRITICAL", "DEBUG", "DeviceCapability", "ERROR", "Field", "FieldsBuilder", "Format",
    "GUI", "INFO", "Layout", "Matrix", "MatrixField", "MatrixNdarray", "Mesh", "MeshInstance", "Ndarray", "SNode",
    "ScalarField", "ScalarNdarray", "Struct", "StructField", "StructNdarray", "TRACE", "TaichiAssertionError",
    "TaichiCompilationError", "TaichiIndexError", "TaichiNameError", "TaichiRuntimeError", "TaichiRuntimeTypeError",
    "TaichiSyntaxError", "TaichiTypeError", "Template", "Texture", "Vector", "VectorNdarray", "WARN", "abs", "acos",
    "activate", "ad", "algorithms", "amdgpu", "aot", "append", "argpack", "arm64", "asin", "assume_in_range", "atan2",
    "atomic_add", "atomic_and", "atomic_cas", "atomic_exchange", "atomic_max", "atomic_min", "atomic_mul", "atomic_or",
    "atomic_sub", "atomic_xor", "axes", "bit_cast", "bit_shr", "block_local", "cache_read_only", "cast", "ceil", "cfg",
    "cos", "cpu", "cuda", "data_oriented", "dataclass", "deactivate", "deactivate_all_snodes", "dx11", "dx12", "eig",
    "exp", "experimental", "extension", "f16", "f32", "f64", "field", "float16", "float32", "float64", "floor", "frexp",
    "func", "get_addr", "gles", "global_thread_idx", "gpu", "graph", "grouped", "hex_to_rgb", "i", "i16", "i32", "i64",
    "i8", "ij", "ijk", "ijkl", "ijl", "ik", "ikl", "il", "init", "inspect", "int16", "int32", "int64", "int8",
    "is_active", "is_logging_effective", "j", "jk", "jkl", "jl", "k", "kernel", "kl", "l", "lang", "length", "linalg",
    "log", "loop_config", "math", "max", "mesh_local", "mesh_patch_idx", "metal", "min", "ndarray", "ndrange",
    "no_activate", "one", "opengl", "polar_decompose", "pow", "profiler", "pyfunc", "randn", "random", "raw_div",
    "raw_mod", "real_func", "ref", "rescale_index", "reset", "rgb_to_hex", "root", "round", "rsqrt", "select",
    "set_logging_level", "simt", "sin", "solve", "sparse", "sparse_matrix_builder", "sqrt", "static", "static_assert",
    "static_print", "stop_grad", "svd", "sym_eig", "sync", "tan", "tanh", "template", "tools", "types", "u1", "u16",
    "u32", "u64", "u8", "ui", "uint1", "uint16", "uint32", "uint64", "uint8", "vulkan", "x64", "x86_64", "zero",
]  # fmt: skip

if _typing.TYPE_CHECKING:
    from ._gui import GUI as GUI
    from ._data.textures import Texture as Texture
    from . import _lib as _lib
    from . import ad as ad
    from . import algorithms as algorithms
    from . import aot as aot
    from ._kernel.capture import capture as capture
    from .math._eigen import eig as eig
    from . import experimental as experimental
    from .lang.misc import Extension as extension
    from . import graph as graph
    from ._gui import hex_to_rgb as hex_to_rgb
    from . import lang as lang
    from . import linalg as linalg
    from ._data.checkpoints import load as load
    from . import math as math
    from . import mpi as mpi
    from .math._svd import polar_decompose as polar_decompose
    from . import profiler as profiler
    from .math._randn import randn as randn
    from ._kernel.raw_kernels import raw_kernel as raw_kernel
    from ._gui import rgb_to_hex as rgb_to_hex
    from ._data.checkpoints import save as save
    from . import simt as simt
    from .math._solve import solve as solve
    from . import sparse as sparse
    from . import spatial as spatial
    from .math._svd import svd as svd
    from .math._eigen import sym_eig as sym_eig
    from . import tools as tools
    from . import ui as ui
# end names

if not _typing.TYPE_CHECKING:  # they would accept any name

    def __getattr__(name):
        if name not in _LAZY:
            is_public = not name.startswith("_")
            advice = _for_missing_name(name, __dir__(), __getattr__("math").__all__) if is_public else ""
            raise AttributeError(f"module 'lanewise' has no attribute {name!r}{advice}")
        module_name, member = _LAZY[name]
        module = _importlib.import_module(f".{module_name}", __name__)
        globals()[name] = value = getattr(module, member) if member else module
        return value

    def __dir__():
        """`help` loads all that is listed, and to load `mpi` starts MPI or fails."""
        return sorted({*globals(), *(name for name in _LAZY if name != "mpi" or "mpi4py.MPI" in _sys.modules)})


if _config.is_on_in_environment("kernel_profiler"):
    _importlib.import_module(".profiler._at_exit", __name__)
