"""Vector types and functions in the manner of GLSL, for kernels and for Python."""

from math import e, inf, nan, pi

from .. import types
from .._compat.modules import offer_modules as _offer_modules
from .._frontend.language import (
    acos,
    asin,
    atan2,
    ceil,
    clz,
    cos,
    exp,
    floor,
    log,
    max,
    min,
    popcnt,
    pow,
    round,
    sin,
    sqrt,
    tan,
    tanh,
)  # fmt: skip
from .._frontend.values import DefaultUnsigned as _DefaultUnsigned
from ._complex import cconj, cdiv, cexp, cinv, clog, cmul, cpow, csqrt
from ._shading import (
    clamp,
    cross,
    degrees,
    determinant,
    distance,
    dot,
    fract,
    inverse,
    isinf,
    isnan,
    length,
    log2,
    mix,
    mod,
    normalize,
    radians,
    reflect,
    refract,
    sign,
    smoothstep,
    step,
)
from ._transforms import eye, rot_by_axis, rot_yaw_pitch_roll, rotation2d, rotation3d, scale, translate, vdir

__all__ = [
    "acos", "asin", "atan2", "cconj", "cdiv", "ceil", "cexp", "cinv", "clamp", "clog", "clz", "cmul", "cos", "cpow",
    "cross", "csqrt", "degrees", "determinant", "distance", "dot", "e", "exp", "eye", "floor", "fract", "inf",
    "inverse", "isinf", "isnan", "ivec2", "ivec3", "ivec4", "length", "log", "log2", "mat2", "mat3", "mat4", "max",
    "min", "mix", "mod", "nan", "normalize", "pi", "popcnt", "pow", "radians", "reflect", "refract", "rot_by_axis",
    "rot_yaw_pitch_roll", "rotation2d", "rotation3d", "round", "scale", "sign", "sin", "smoothstep", "sqrt", "step",
    "tan", "tanh", "translate", "uvec2", "uvec3", "uvec4", "vdir", "vec2", "vec3", "vec4",
]  # fmt: skip

vec2, vec3, vec4 = (types.vector(n, float) for n in (2, 3, 4))
ivec2, ivec3, ivec4 = (types.vector(n, int) for n in (2, 3, 4))
uvec2, uvec3, uvec4 = (types.vector(n, _DefaultUnsigned) for n in (2, 3, 4))
mat2, mat3, mat4 = (types.matrix(n, n, float) for n in (2, 3, 4))

_offer_modules(__name__)
