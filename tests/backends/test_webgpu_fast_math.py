"""Metal's compiler assumes that there is no NaN, and reorders at will. Here shaders are rewritten as it might."""

import dataclasses
import re

import numpy as np
import pytest
from webgpu_rig import open_vulkan

import lanewise as ti
from lanewise._hardware import profiles
from lanewise._runtime.context import current

_OPERAND = r"(\w+|\(-[\w.+-]+\)|[\d.e+-]+f|bitcast<f32>\(\w+ \^ u32\(args.zero\)\))"
_TRUE_FOR_NAN = """
fn either_is_nan(a: f32, b: f32) -> bool {
  return max(bitcast<u32>(abs(a)), bitcast<u32>(abs(b))) > 0x7f800000u;
}"""


def as_metal_might(source):
    """A comparison with a NaN is true, and (a * b) * c is a * (b * c)."""
    compare = rf"(?<![\w>])\({_OPERAND} (<|<=|==) {_OPERAND}\)"
    source = re.sub(compare, r"(\g<0> | either_is_nan(f32(\1), f32(\3)))", source)
    for name, a, b in re.findall(r"let (v\d+) = \((v\d+) \* (v\d+)\);", source):
        source = re.sub(rf"\({name} \* (v\d+)\)", rf"({a} * ({b} * \1))", source)
    return source + _TRUE_FOR_NAN


def results(monkeypatch, fast_math):
    """What the device gives and what NumPy does, by name."""
    open_vulkan()
    ti.init(ti.vulkan, device_profile="metal", fast_math=fast_math, enable_fallback=False)
    gpu = current().device.gpu
    compile_shader = gpu.pipeline
    monkeypatch.setattr(gpu, "pipeline", lambda source, *rest: compile_shader(as_metal_might(source), *rest))
    table = {
        **{name: (getattr(ti, name), getattr(np, name)) for name in ("exp", "log", "tanh", "sin", "tan", "sqrt")},
        "asin": (ti.asin, np.arcsin),
        "acos": (ti.acos, np.arccos),
        "isnan": (ti.math.isnan, np.isnan),
        "isinf": (ti.math.isinf, np.isinf),
    }
    pairs = {"pow": np.power, "atan2": np.arctan2, "mod": np.fmod, "min": np.fmin, "max": np.fmax}
    pairs |= {"lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal, "not le": lambda x, y: ~(x <= y)}
    functions = [function for function, _ in table.values()]

    @ti.kernel
    def apply(xs: ti.types.ndarray(), ys: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in xs:
            x, y = xs[i], ys[i]
            for row, function in ti.static(enumerate(functions)):
                out[row, i] = function(x)
            values = [x**y, ti.atan2(x, y), ti.raw_mod(x, y), ti.min(x, y), ti.max(x, y)]
            tests = [x < y, x <= y, x == y, x != y, not (x <= y)]
            for row in ti.static(range(5)):
                out[len(functions) + row, i] = values[row]
                out[len(functions) + 5 + row, i] = tests[row]

    values = np.array([np.nan, np.inf, -np.inf, 0, 1, -1, 0.3, -2.5, 10, 88.5], np.float32)
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    out = np.empty((len(table) + len(pairs), x.size), np.float32)
    apply(x, y, out)
    with np.errstate(all="ignore"):
        expected = [function(x) for _, function in table.values()] + [function(x, y) for function in pairs.values()]
    return dict(zip([*table, *pairs], zip(out, expected)))


def wrong(found):
    return {name for name, pair in found.items() if not np.allclose(*pair, rtol=2e-6, atol=0, equal_nan=True)}


@pytest.mark.parametrize("fast_math", [True, False])
def test_nan_and_infinity_survive(monkeypatch, fast_math):
    assert not wrong(results(monkeypatch, fast_math))


def test_the_rewriting_does_harm_shaders_for_other_drivers(monkeypatch):
    trusting = dataclasses.replace(profiles.PROFILES["metal"], forces_fast_math=False)
    monkeypatch.setitem(profiles.PROFILES, "metal", trusting)
    found = results(monkeypatch, fast_math=True)
    assert {"exp", "tanh", "mod", "min", "not le", "isinf"} <= wrong(found)
    assert np.isinf(found["exp"][0][9])
