"""The lists of types that Taichi's `ti.types` has."""

from .._frontend.texture_formats import Format, encoding_of
from .._ir.dtypes import f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64

real_types = [f16, f32, f64, float]
integer_types = [i8, i16, i32, i64, u1, u8, u16, u32, u64, int, bool]
all_types = real_types + integer_types
real_type_ids, integer_type_ids, type_ids = (list(map(id, types)) for types in (real_types, integer_types, all_types))

#: The stored type and the channels of each plain format. Where two have the same, the first is the usual one.
FORMAT2TY_CH = {fmt: encoding_of(fmt)[:2] for fmt in Format if fmt.name[0] == "r" and not fmt.name.endswith("srgb")}
TY_CH2FORMAT = {stored: fmt for fmt, stored in reversed(FORMAT2TY_CH.items())}
