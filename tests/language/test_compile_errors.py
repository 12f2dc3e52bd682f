"""Mistakes in kernels: the class of the error, and the place that it shows."""

import importlib.util
import textwrap
import traceback
from pathlib import Path

import pytest

import lanewise as ti

PROGRAM = """\
import numpy as np
import lanewise as ti

x, grid = ti.field(ti.f32, shape=8), ti.field(ti.i32, shape=(4, 4))
points = ti.Vector.field(3, ti.f32, shape=8)
table = [1, 2, 3]
vec2 = ti.types.vector(2, ti.f32)
Point = ti.types.struct(mass=ti.f32)

@ti.func
def twice(value):
    return 2 * value

@ti.func
def length(v: vec2):
    return v.norm()

@ti.kernel
def other():
    pass

@ti.kernel
def faulty(n: ti.i32, real: ti.f32):
    v = ti.Vector([1.0, 2.0, 3.0])
{body}
"""

# The line that ends in "#!" is the one that the error must show.
SYNTAX = {
    "break in a parallel loop": "for i in range(n):\n    break #!",
    "break in a struct-for": "for i in x:\n    if n:\n        break #!",
    "break of a static loop at run time": "for i in ti.static(range(3)):\n    if n:\n        break #!",
    "continue of a static loop at run time": "for i in ti.static(range(3)):\n    if n:\n        continue #!",
    "return under if": "if n:\n    return #!",
    "return in a loop": "for i in range(n):\n    return #!",
    "return without an annotation": "return n #!",
    "loop variable reuses a name": "i = 0\nfor i in range(3): #!\n    pass",
    "loop variable reuses an argument": "for n in range(3): #!\n    pass",
    "assignment to an argument": "n = 3 #!",
    "too few ndrange variables": "for i in ti.ndrange(2, 3): #!\n    pass",
    "too many ndrange variables": "for i, j, k in ti.ndrange(2, 3): #!\n    pass",
    "for with else": "for i in range(3): #!\n    pass\nelse:\n    pass",
    "while with else": "while n: #!\n    pass\nelse:\n    pass",
    "too many values to unpack": "a, b = v #!",
    "too few values to unpack": "a, b, c = n, n #!",
    "too many arguments": "twice(1, 2) #!",
    "missing argument": "twice() #!",
    "unknown keyword": "twice(1, other=2) #!",
    "try": "try: #!\n    pass\nexcept Exception:\n    pass",
    "import": "import math #!",
    "nested function": "def inner(): #!\n    pass",
    "del": "del v #!",
    "raise": "raise ValueError() #!",
    "with": "with v: #!\n    pass",
    "is at run time": "a = n is None #!",
    "annotation changes a type": "a = 1\na: ti.f32 = 2.0 #!",
    "swizzle past the end": "a = v.w #!",
    "negative component": "a = v[-1] #!",
    "assignment to a global": "global table #!\ntable = 1",
    "static name hidden": "a = ti.static(1)\nif ti.static(True):\n    a = ti.static(2) #!",
    "value carried out of a branch": "items = []\nif n:\n    items.append(real * 2)\nx[0] = items[0] #!",
    "fill of a constant": "ti.Vector([1, 2]).fill(n) #!",
    "to_numpy": "a = x.to_numpy() #!",
    "atomic on a value": "ti.atomic_add(n + 1, 1) #!",
}
NAME = {
    "undefined": "a = missing + 1 #!",
    "set only in a branch": "if n:\n    a = 1\nelse:\n    a = 2\nx[0] = a #!",
    "set only in a static branch": "if ti.static(True):\n    a = 1\nx[0] = a #!",
    "set only in a static loop": "for k in ti.static(range(2)):\n    a = 1\nx[0] = a #!",
    "loop variable after its loop": "for i in range(2):\n    pass\nx[0] = i #!",
    "augmented before it is set": "total += 1 #!",
}
TYPE = {
    "literal too large": "a = n & 0xFFFFFFFF #!",
    "negative unsigned literal": "a = ti.u32(-1) #!",
    "float literal as integer": "a = ti.i32(1.5) #!",
    "float condition": "if real: #!\n    pass",
    "float condition in an expression": "a = 1 if real else 2 #!",
    "and of floats": "a = real and real #!",
    "bits of a float": "a = real & 1 #!",
    "shift of a float": "a = real << 1 #!",
    "inverse of a float": "a = ~real #!",
    "floor of an integer": "a = ti.floor(n) #!",
    "float index": "a = x[real] #!",
    "float ndrange bound": "for i, j in ti.ndrange(real, 2): #!\n    pass",
    "math module on a run-time value": "a = __import__('math').sqrt(real) #!",
    "static_assert of a run-time value": "ti.static_assert(n > 0) #!",
    "string in arithmetic": "a = n + 'text' #!",
}
OTHER = {
    "vector condition": "if v > 0: #!\n    pass",
    "negative integer exponent": "a = n ** -1 #!",
    "assignment to a loop variable": "for i in range(3):\n    i = 1 #!",
    "augmented argument": "n += 1 #!",
    "struct-for under if": "if n:\n    for i in x: #!\n        pass",
    "struct-for in a loop": "for k in range(2):\n    for i in x: #!\n        pass",
    "too few struct-for variables": "for i in grid: #!\n    pass",
    "loop over a list": "for a in table: #!\n    pass",
    "run-time index into a list": "a = table[n] #!",
    "static of a run-time value": "if ti.static(n > 0): #!\n    pass",
    "static loop of run-time length": "for i in ti.static(range(n)): #!\n    pass",
    "too few indices": "a = grid[0] #!",
    "too many indices": "a = x[0, 0] #!",
    "slice of a field": "a = x[0:2] #!",
    "component out of range": "a = v[3] #!",
    "index into a scalar": "a = n[0] #!",
    "shapes differ": "a = v + ti.Vector([1.0, 2.0]) #!",
    "shapes differ in an assignment": "v = ti.Vector([1.0, 2.0]) #!",
    "shapes differ in a store": "points[0] = ti.Vector([1.0, 2.0]) #!",
    "vector into a scalar": "x[0] = v #!",
    "shapes differ in a product": "a = ti.Matrix([[1.0, 2.0], [3.0, 4.0]]) @ v #!",
    "shape differs from an annotation": "a = length(v) #!",
    "too many components": "a = vec2(1, 2, 3) #!",
    "ragged matrix": "a = ti.Matrix([[1, 2], [3]]) #!",
    "unknown member": "a = Point(1.0).weight #!",
    "unknown attribute": "a = ti.no_such_function(1) #!",
    "field as a value": "a = x + 1 #!",
    "bit_cast changes size": "a = ti.bit_cast(n, ti.u8) #!",
    "kernel calls kernel": "other() #!",
    "python error": "a = table[7] #!",
    "numpy on a run-time value": "x[0] = np.linalg.inv(v) #!",
    "call of a number": "a = n(1) #!",
}
CASES = [
    pytest.param(error, body, id=name)
    for error, bodies in [
        (ti.TaichiSyntaxError, SYNTAX),
        (ti.TaichiNameError, NAME),
        (ti.TaichiTypeError, TYPE),
        (ti.TaichiCompilationError, OTHER),
    ]
    for name, body in bodies.items()
]


@pytest.fixture(autouse=True)
def on_the_cpu():
    ti.init(ti.cpu)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("error, body", CASES)
def test_a_mistake_shows_its_file_and_line(tmp_path, error, body):
    source = PROGRAM.format(body=textwrap.indent(body, "    "))
    path = tmp_path / "mistaken.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location("mistaken", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    number, line = next((k, line) for k, line in enumerate(source.splitlines(), 1) if line.endswith("#!"))
    with pytest.raises(error) as caught:
        module.faulty(1, 1.0)
    message = str(caught.value)
    assert f'File "{path}", line {number}' in message
    assert line.removesuffix("#!").strip() in message
    assert "^" in message


def underlined(message):
    """The stretches of source that have carets under them."""
    lines = message.splitlines()
    return [
        above[below.index("^") : below.rindex("^") + 1]
        for above, below in zip(lines, lines[1:])  # noqa: RUF007
        if set(below.strip()) == {"^"}
    ]


def test_the_caret_is_under_the_mistake_and_under_each_call_that_led_there():
    @ti.func
    def inner(a):
        return a + missing * 2  # noqa: F821

    @ti.kernel
    def outer() -> ti.i32:
        return 1 + inner(3)

    with pytest.raises(ti.TaichiNameError, match="missing") as caught:
        outer()
    assert underlined(str(caught.value)) == ["inner(3)", "missing"]


def test_the_traceback_holds_none_of_the_compiler():
    @ti.kernel
    def run(x: ti.f32):
        print(x & 1)

    with pytest.raises(ti.TaichiTypeError) as caught:
        run(1.0)
    shown = "".join(traceback.format_exception(caught.value))
    assert shown.count(str(Path(ti.__file__).parent)) <= 1


def test_a_kernel_works_once_its_mistake_is_mended():
    @ti.kernel
    def run() -> ti.i32:
        return settings["size"]

    settings = {}
    with pytest.raises(ti.TaichiCompilationError):
        run()
    settings["size"] = 3
    assert run() == 3


def test_a_by_value_argument_is_not_static():
    @ti.func
    def pick(flag):
        return 1 if ti.static(flag) else 2

    @ti.kernel
    def run() -> ti.i32:
        return pick(True)

    with pytest.raises(ti.TaichiCompilationError, match="static"):
        run()


def test_a_promised_result_must_be_returned():
    @ti.kernel
    def nothing() -> ti.i32:
        pass

    @ti.kernel
    def too_many() -> ti.i32:
        return 1, 2

    @ti.kernel
    def wrong_shape() -> ti.i32:
        return ti.Vector([1, 2])

    with pytest.raises(ti.TaichiSyntaxError, match="return"):
        nothing()
    for kernel in (too_many, wrong_shape):
        with pytest.raises(ti.TaichiCompilationError):
            kernel()


def test_bad_signatures_are_refused():
    def unannotated(n):
        pass

    def wrong_annotation(n: str):
        pass

    def variadic(*n: ti.i32):
        pass

    for function in (unannotated, wrong_annotation, variadic):
        with pytest.raises(ti.TaichiSyntaxError):
            ti.kernel(function)(1)


def test_a_method_kernel_needs_data_oriented():
    class Plain:
        @ti.kernel
        def run(self):
            pass

    with pytest.raises(ti.TaichiSyntaxError, match="data_oriented"):
        Plain().run()


def test_error_classes_extend_the_builtin_ones():
    assert issubclass(ti.TaichiSyntaxError, SyntaxError) and issubclass(ti.TaichiNameError, NameError)
    assert issubclass(ti.TaichiTypeError, TypeError) and issubclass(ti.TaichiRuntimeTypeError, TypeError)
    assert issubclass(ti.TaichiAssertionError, AssertionError) and issubclass(ti.TaichiRuntimeError, RuntimeError)
