"""What to write in place of a name or a call that the language does not have."""

from __future__ import annotations

import difflib
from collections.abc import Collection
from typing import Any

_SAME = "abs acos asin atan2 ceil cos exp floor frexp log max min pow round sin sqrt tan tanh".split()
_IN_MATH = "degrees isinf isnan log2 radians sign".split()
#: By the name of a function of NumPy or of the math module.
_IN_KERNELS = {
    **{name: f"ti.{name}" for name in _SAME},
    **{name: f"ti.math.{name}" for name in _IN_MATH},
    **{name: f"a.{name}(b)" for name in ("cross", "dot")},
    **{name: f"v.{name}()" for name in ("all", "any", "norm", "sum", "trace", "transpose")},
    **dict.fromkeys(("array", "asarray", "stack"), "ti.Vector or ti.Matrix"),
    **{"arccos": "ti.acos", "arcsin": "ti.asin", "arctan2": "ti.atan2", "absolute": "ti.abs", "fabs": "ti.abs"},
    **{"atan": "ti.atan2(x, 1)", "arctan": "ti.atan2(x, 1)", "hypot": "ti.sqrt(x * x + y * y)", "square": "x * x"},
    **{"maximum": "ti.max", "minimum": "ti.min", "power": "ti.pow", "clip": "ti.math.clamp", "where": "ti.select"},
    **{"det": "m.determinant()", "inv": "m.inverse()", "outer": "a.outer_product(b)", "matmul": "a @ b"},
    **{"svd": "ti.svd", "solve": "ti.solve", "eigh": "ti.sym_eig", "fmod": "ti.raw_mod", "trunc": "int(x)"},
    **{"log10": "ti.log(x) / math.log(10)", "float32": "ti.f32", "float64": "ti.f64", "int32": "ti.i32"},
}
#: Names that older versions of Taichi had, and names that other libraries suggest.
_ELSEWHERE = {
    **{name: f"v.{name}()" for name in ("determinant", "inverse", "norm", "normalized", "trace")},
    **{name: f"a.{name}(b)" for name in ("cross", "dot", "outer_product")},
    **{name: f"ti.tools.{name}" for name in ("PLYWriter", "VideoManager", "imread", "imresize", "imshow", "imwrite")},
    **{name: f"ti.ad.{name}" for name in ("FwdMode", "Tape", "clear_all_gradients")},
    **{name: f"ti.loop_config({name}=...)" for name in ("block_dim", "parallelize", "serialize")},
    **dict.fromkeys(("any_arr", "ext_arr"), "ti.types.ndarray()"),
    **{"sqr": "x * x or x ** 2", "var": "ti.field", "classkernel": "ti.kernel", "transposed": "m.transpose()"},
    **{"atan": "ti.atan2(x, 1)", "indices": "ti.axes", "print": "print", "bool": "ti.u1"},
}


def for_python_function(function: Any) -> str | None:
    """For one of NumPy or of the math module that has failed on a run-time value. None for any other."""
    module = str(getattr(function, "__module__", None) or type(function).__module__).partition(".")[0]
    if module not in ("math", "numpy"):
        return None
    name = getattr(function, "__name__", "")
    advice = _IN_KERNELS.get(name, "the functions of ti and ti.math")
    return (
        f"{'NumPy' if module == 'numpy' else 'The math module'}'s {name} runs in Python at compile time, and this "
        f"value is known only at run time. Use {advice}."
    )


def for_missing_name(name: str, names: Collection[str], in_math: Collection[str]) -> str:
    """The end of the message for `ti.<name>`."""
    if name in _ELSEWHERE or name in in_math:
        return f". Use {_ELSEWHERE.get(name, f'ti.math.{name}')}."
    return "".join(f". Did you mean ti.{near}?" for near in difflib.get_close_matches(name, names, 1, 0.75))
