"""`ti.types`: the types of values and of arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias, overload

from ._compat.modules import offer_modules as _offer_modules
from ._data.quantised import quant_fixed, quant_float, quant_int
from ._frontend.annotations import MatrixType, Reference, ShapePattern, StructType, VectorType
from ._frontend.argpacks import ArgPackType
from ._frontend.arrays import NdarrayType
from ._frontend.textures import RWTextureType, TextureType
from ._frontend.triplets import SparseMatrixBuilderType
from ._frontend.type_hints import StructBase
from ._frontend.type_hints import Template as _Template
from ._frontend.values import scalar_type

__all__ = [
    "NDArray",
    "StructBase",
    "Template",
    "argpack",
    "f16",
    "f32",
    "f64",
    "float16",
    "float32",
    "float64",
    "i8",
    "i16",
    "i32",
    "i64",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_integral",
    "is_real",
    "is_signed",
    "is_tensor",
    "matrix",
    "ndarray",
    "quant",
    "ref",
    "rw_texture",
    "sparse_matrix_builder",
    "struct",
    "template",
    "texture",
    "u1",
    "u8",
    "u16",
    "u32",
    "u64",
    "uint1",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "vector",
]  # fmt: skip

# A type checker needs a class in an annotation, so it is shown the nearest that Python has.
if TYPE_CHECKING:
    f16: TypeAlias = float
    """A float of 16 bits."""
    f32: TypeAlias = float
    """A float of 32 bits."""
    f64: TypeAlias = float
    """A float of 64 bits."""
    i8: TypeAlias = int
    """A signed integer of 8 bits."""
    i16: TypeAlias = int
    """A signed integer of 16 bits."""
    i32: TypeAlias = int
    """A signed integer of 32 bits."""
    i64: TypeAlias = int
    """A signed integer of 64 bits."""
    u8: TypeAlias = int
    """An unsigned integer of 8 bits."""
    u16: TypeAlias = int
    """An unsigned integer of 16 bits."""
    u32: TypeAlias = int
    """An unsigned integer of 32 bits."""
    u64: TypeAlias = int
    """An unsigned integer of 64 bits."""
    u1: TypeAlias = int
    """A truth value: 0 or 1."""
    Template: TypeAlias = Any
    """`ti.template()`, as type checkers accept it: a field, a node or any object, known at compile time."""
    NDArray: TypeAlias = Any
    """`ti.types.ndarray()`, as type checkers accept it: a `ti.ndarray`, or an array of NumPy or another library."""
else:
    from ._ir.dtypes import f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64

    Template, NDArray = _Template, NdarrayType

float16 = f16
float32 = f32
float64 = f64
int8 = i8
int16 = i16
int32 = i32
int64 = i64
uint8 = u8
uint16 = u16
uint32 = u32
uint64 = u64
uint1 = u1
template = _Template
ndarray = NdarrayType
ref = Reference
texture = TextureType
rw_texture = RWTextureType
sparse_matrix_builder = SparseMatrixBuilderType


class quant:
    """Numbers of a few bits, for fields in `ti.BitpackedFields` or in a `quant_array`."""

    int = staticmethod(quant_int)
    fixed = staticmethod(quant_fixed)
    float = staticmethod(quant_float)


@overload
def vector(n: int, dtype: Any = None) -> VectorType: ...
@overload
def vector(n: None = None, dtype: Any = None) -> ShapePattern: ...
def vector(n: int | None = None, dtype: Any = None) -> Any:
    """The type of vectors of `n` scalars. Without a size it only annotates, and stands for any vector."""
    return ShapePattern((n,)) if n is None else MatrixType((n,), dtype)


@overload
def matrix(n: int, m: int, dtype: Any = None) -> MatrixType: ...
@overload
def matrix(n: int | None = None, m: int | None = None, dtype: Any = None) -> Any: ...
def matrix(n: int | None = None, m: int | None = None, dtype: Any = None) -> Any:
    """The type of matrices of `n` rows and `m` columns. Without a size it only annotates, and stands for any."""
    return ShapePattern((n, m)) if n is None or m is None else MatrixType((n, m), dtype)


def struct(**members: Any) -> StructType:
    """The type of structs with these members, as in `struct(mass=ti.f32, position=ti.math.vec3)`."""
    return StructType(members)


def argpack(**members: Any) -> ArgPackType:
    """Several kernel arguments, arrays included, under one name."""
    return ArgPackType(members)


def is_integral(dtype: Any) -> bool:
    """Whether it is an integer type."""
    return not is_tensor(dtype) and scalar_type(dtype).is_int


def is_real(dtype: Any) -> bool:
    """Whether it is a floating-point type."""
    return not is_tensor(dtype) and scalar_type(dtype).is_float


def is_signed(dtype: Any) -> bool:
    """Whether it is a scalar type that has negative values."""
    return scalar_type(dtype).is_signed


def is_tensor(dtype: Any) -> bool:
    """Whether it is the type of a vector or a matrix."""
    return isinstance(dtype, MatrixType | ShapePattern)


_offer_modules(__name__)
