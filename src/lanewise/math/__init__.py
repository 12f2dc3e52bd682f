"""Vector types and functions in the manner of GLSL, for kernels and for Python."""

import typing as _typing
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
from .._frontend.matrix import MatrixValue as _MatrixValue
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

# A type checker needs a class in an annotation.
if _typing.TYPE_CHECKING:
    vec2: _typing.TypeAlias = _MatrixValue
    """A vector of 2 floats."""
    vec3: _typing.TypeAlias = _MatrixValue
    """A vector of 3 floats."""
    vec4: _typing.TypeAlias = _MatrixValue
    """A vector of 4 floats."""
    ivec2: _typing.TypeAlias = _MatrixValue
    """A vector of 2 integers."""
    ivec3: _typing.TypeAlias = _MatrixValue
    """A vector of 3 integers."""
    ivec4: _typing.TypeAlias = _MatrixValue
    """A vector of 4 integers."""
    uvec2: _typing.TypeAlias = _MatrixValue
    """A vector of 2 unsigned integers."""
    uvec3: _typing.TypeAlias = _MatrixValue
    """A vector of 3 unsigned integers."""
    uvec4: _typing.TypeAlias = _MatrixValue
    """A vector of 4 unsigned integers."""
    mat2: _typing.TypeAlias = _MatrixValue
    """A 2x2 matrix of floats."""
    mat3: _typing.TypeAlias = _MatrixValue
    """A 3x3 matrix of floats."""
    mat4: _typing.TypeAlias = _MatrixValue
    """A 4x4 matrix of floats."""
else:
    vec2, vec3, vec4 = (types.vector(n, float) for n in (2, 3, 4))
    ivec2, ivec3, ivec4 = (types.vector(n, int) for n in (2, 3, 4))
    uvec2, uvec3, uvec4 = (types.vector(n, _DefaultUnsigned) for n in (2, 3, 4))
    mat2, mat3, mat4 = (types.matrix(n, n, float) for n in (2, 3, 4))

_offer_modules(__name__)
