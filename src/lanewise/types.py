"""`ti.types`: the types of values and of arguments."""

from __future__ import annotations

from typing import Any

from ._compat.modules import offer_modules as _offer_modules
from ._data.quantised import quant_fixed, quant_float, quant_int
from ._frontend.annotations import MatrixType, Reference, ShapePattern, StructType, Template
from ._frontend.argpacks import ArgPackType
from ._frontend.arrays import NdarrayType
from ._frontend.textures import RWTextureType, TextureType
from ._frontend.triplets import SparseMatrixBuilderType
from ._frontend.values import scalar_type
from ._ir.dtypes import DType, f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64

__all__ = [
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

float16, float32, float64 = f16, f32, f64
int8, int16, int32, int64 = i8, i16, i32, i64
uint1, uint8, uint16, uint32, uint64 = u1, u8, u16, u32, u64
template, ndarray, ref = Template, NdarrayType, Reference
texture, rw_texture = TextureType, RWTextureType
sparse_matrix_builder = SparseMatrixBuilderType


class quant:
    """Numbers of a few bits, for fields in `ti.BitpackedFields` or in a `quant_array`."""

    int, fixed, float = staticmethod(quant_int), staticmethod(quant_fixed), staticmethod(quant_float)


def vector(n: int | None = None, dtype: Any = None) -> Any:
    """Without a size it only annotates, and stands for any vector."""
    return ShapePattern((n,)) if n is None else MatrixType((n,), dtype)


def matrix(n: int | None = None, m: int | None = None, dtype: Any = None) -> Any:
    return ShapePattern((n, m)) if n is None or m is None else MatrixType((n, m), dtype)


def struct(**members: Any) -> StructType:
    return StructType(members)


def argpack(**members: Any) -> ArgPackType:
    """Several kernel arguments, arrays included, under one name."""
    return ArgPackType(members)


def is_integral(dtype: Any) -> bool:
    return not is_tensor(dtype) and scalar_type(dtype).is_int


def is_real(dtype: Any) -> bool:
    return not is_tensor(dtype) and scalar_type(dtype).is_float


def is_signed(dtype: DType) -> bool:
    return scalar_type(dtype).is_signed


def is_tensor(dtype: Any) -> bool:
    return isinstance(dtype, MatrixType | ShapePattern)


_offer_modules(__name__)
