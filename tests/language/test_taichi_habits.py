"""What programs written for Taichi do in passing, and the mistakes that it refuses."""

import contextlib
import copy
import os
import subprocess
import sys

import numpy as np
import pytest

import lanewise as ti

vec2, vec3 = ti.math.vec2, ti.math.vec3
Span = ti.types.struct(low=ti.f32, high=ti.f32)


def test_a_static_loop_may_hide_a_variable(arch):
    out = ti.field(ti.i32, shape=4)

    @ti.kernel
    def fill():
        for i in range(4):
            total = 0
            for i in ti.static(range(3)):
                total += i
            out[i] = total + 10 * i

    fill()
    assert out.to_numpy().tolist() == [3, 13, 23, 33]


def test_methods_of_scalars_and_arrays_of_no_dimensions(arch):
    limit, count = np.where(True, 2.5, 0.0), np.array(2)

    @ti.kernel
    def wrapped(x: ti.f32) -> (ti.f32, ti.f32):
        ti.static_assert(x.element_type() == ti.f32 and not x.is_tensor() and vec2(x).is_tensor())
        for _ in ti.static(range(count)):
            ti.static_assert(limit == 2.5)
        return (x * 2).__mod__(4.0).__rsub__(count), x if x < limit else limit

    assert (wrapped(5.25), wrapped(1)) == ([-0.5, 2.5], [0, 1])


def test_the_shape_of_an_element_equals_a_list(arch):
    @ti.kernel
    def compared(a: ti.types.ndarray()) -> ti.math.ivec3:
        return [a.element_shape() == [2], a.element_shape() != [], a.element_shape() == (2,)]

    assert [compared(ti.ndarray(one, 1)).to_list() for one in (vec2, vec3, float)] == [[1, 1, 1], [0, 1, 0], [0, 0, 0]]


def test_a_result_annotation_does_not_stop_several_results(arch):
    @ti.func
    def around(centre: ti.f32) -> Span:
        return centre - 1, centre + 2

    @ti.func
    def with_length(x) -> vec3:
        return vec2(x, 4), 5

    @ti.kernel
    def width(centre: ti.f32) -> ti.f32:
        low, high = around(centre)
        v, length = with_length(high - low)
        return v.x * length

    assert width(4) == 15


def test_an_assertion_has_its_effects_without_debug(arch):
    calls = ti.field(ti.i32, shape=())

    @ti.kernel
    def count():
        for _ in range(10):
            assert ti.atomic_add(calls[None], 1) < 0

    count()
    assert calls[None] == 10


def test_a_number_for_an_inner_struct_sets_its_first_member(arch):
    Outer = ti.types.struct(span=Span, count=ti.i32)

    @ti.kernel
    def made() -> Outer:
        return Outer(1)

    assert made().to_dict() == Outer(1).to_dict() == {"span": {"low": 1, "high": 0}, "count": 0}
    assert Outer.filled_with_scalar(1).span.high == 1


def test_a_dataclass_may_extend_another(arch):
    @ti.dataclass
    class Particle:
        mass: ti.f32

        @ti.func
        def energy(self):
            return 10 * self.mass

    @ti.dataclass
    class Charged(Particle):
        charge: ti.f32

        @ti.func
        def energy(self):
            return super().energy() + self.charge

    @ti.kernel
    def energy(one: Charged) -> ti.f32:
        return one.energy() + 100 * Particle.energy(one)

    assert energy(Charged(2, charge=3)) == 2023
    assert list(Particle.members) == ["mass"] and list(Charged.members) == ["mass", "charge"]
    assert isinstance(Charged(), Particle) and not isinstance(Particle(), Charged)


def test_surplus_values_are_dropped_with_a_warning(arch):
    x = ti.field(vec2, 1)

    @ti.kernel
    def same(v: vec2) -> vec2:
        return v

    def stored(value):
        x[0] = value
        return x[0]

    for take in (vec2, same, stored):
        for value in ([4, 5, 6], vec3(4, 5, 6), np.arange(4, 7)):
            with pytest.warns(UserWarning, match="takes 2 numbers, and was given 3") as caught:
                assert take(value).to_list() == [4, 5]
            assert caught[0].filename == __file__
    for args, named in [((1, 2, 3), {}), ((1, 2), {"width": 3})]:
        with pytest.warns(UserWarning, match="dropped"):
            assert Span(*args, **named).to_dict() == {"low": 1, "high": 2}


def test_vectors_in_python_take_tensors():
    row = pytest.importorskip("torch").tensor([1.0, 2.0, 3.0, 4.0])
    made = ti.types.struct(at=vec3, mass=ti.f32, size=vec2)(at=row[:3], mass=row[3], size=row[0])
    assert made.to_dict() == {"at": [1, 2, 3], "mass": 4, "size": [1, 1]}
    assert ti.Matrix(row.view(2, 2)).to_list() == [[1, 2], [3, 4]]


def test_vectors_in_python_know_their_type():
    ti.init(ti.cpu, default_ip=ti.i64)
    small = ti.Vector([1.5, 2], dt=ti.u8)
    small.y = 300
    assert (small.to_list(), small.element_type(), copy.copy(small).to_numpy().dtype) == ([1, 44], ti.u8, np.uint8)
    assert ti.math.uvec2(2**40).to_numpy().dtype == np.uint64 and vec2(range(2)).to_numpy().dtype == np.float32
    element = ti.ndarray(ti.math.mat2, 1).element_type
    assert (element.element_type(), element.shape(), ti.f32.element_type()) == (ti.f32, [2, 2], ti.f32)


@pytest.mark.parametrize("debug", [False, True])
def test_clamping_reaches_the_index_of_an_element(init, debug):
    init(debug=debug)

    @ti.kernel
    def corners(a: ti.types.ndarray(ti.math.mat2, boundary="clamp"), far: ti.i32) -> ti.f32:
        a[far][far, -far] = 70
        return a[-far][-far, 9]

    values = np.arange(8, dtype=np.float32).reshape(2, 2, 2)
    assert corners(values, 5) == 1
    assert values[1].tolist() == [[4, 5], [70, 7]]


@pytest.mark.needs("u64")
def test_addresses_of_components_in_each_layout(arch):
    @ti.kernel
    def address(x: ti.template(), i: ti.i32, j: ti.i32) -> ti.u64:
        return ti.get_addr(x, [i, j])

    starts = set()
    for layout, order, wanted in [(ti.Layout.AOS, "ij", 4 + 8 * 3), (ti.Layout.SOA, "ji", 4 * 6 + 4)]:
        x = ti.Vector.field(2, ti.f32, (2, 3), order=order, layout=layout)
        starts.add(start := address(x, 0, 0))
        assert address(x.get_scalar_field(1), 1, 0) - start == wanted
    assert len(starts) == 2


def test_a_bad_annotation_is_refused_at_the_definition():
    def untyped(x): ...
    def listed(x: list): ...
    def starred(*x: ti.i32): ...
    def of_numpy(x: np.float32): ...

    for decorate, function in [(ti.kernel, untyped), (ti.kernel, listed), (ti.kernel, starred), (ti.func, of_numpy)]:
        with pytest.raises(ti.TaichiSyntaxError, match=r"\bx\b"):
            decorate(function)


def test_wrong_shapes_and_counts_of_indices_are_refused():
    ti.init(ti.cpu)

    @ti.func
    def first(a: ti.types.ndarray(ti.i32)):
        return a[0]

    @ti.kernel
    def take(m: ti.types.matrix(2, 3, ti.f32), a: ti.types.ndarray(vec3)): ...

    @ti.kernel
    def pass_on(a: ti.types.ndarray()):
        first(a)

    @ti.kernel
    def row(m: ti.math.mat2):
        print(m[0])

    matrix, vectors = np.zeros((2, 3)), ti.ndarray(vec3, 2)
    take(matrix, vectors)
    for error, cause, mistake in [
        (ti.TaichiRuntimeTypeError, "6 numbers in 3 rows", lambda: take(matrix.T, vectors)),
        (ti.TaichiRuntimeTypeError, "6 numbers in 6 rows", lambda: take(matrix.ravel(), vectors)),
        (ValueError, "elements of matrix", lambda: take(matrix, ti.ndarray(ti.math.mat3, 2))),
        (ValueError, r"vector\(3, i32\)", lambda: take(matrix, ti.ndarray(ti.math.ivec3, 2))),
        (ti.TaichiSyntaxError, "elements of i32", lambda: pass_on(vectors)),
        (ti.TaichiIndexError, "for a row", lambda: row(np.eye(2))),
        (ti.TaichiIndexError, "2 indices", lambda: vec2(1)[0, 0]),
        (ti.TaichiIndexError, "2 indices", lambda: vectors[0, 0]),
        (ValueError, "ndim cannot be", lambda: ti.types.ndarray(ndim=-1)),
    ]:
        with pytest.raises(error, match=cause):
            mistake()


def test_kernels_typed_into_the_plain_shell(tmp_path):
    pty = pytest.importorskip("pty")
    pytest.importorskip("readline")
    kernel = "@ti.kernel\ndef f() -> ti.i32:\n    return {}\n\n"
    typed = (
        f"import lanewise as ti\nti.init(arch=ti.cpu)\n{kernel.format(1)}{kernel.format('6 * 7')}"
        "def make(n):\n    @ti.kernel\n    def f() -> ti.i32:\n        return n\n    return f\n\n"
        "x = 0\nopen('answer', 'w').write(str([f(), make(5)()]))\nexit()\n"
    )
    keyboard, terminal = pty.openpty()
    environment = {**os.environ, "HOME": str(tmp_path), "PYTHON_BASIC_REPL": "1"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen([sys.executable, "-q"], cwd=tmp_path, env=environment, **streams):
        os.close(terminal)
        os.write(keyboard, typed.encode())
        with contextlib.suppress(OSError):
            while os.read(keyboard, 4096):
                pass
    os.close(keyboard)
    assert (tmp_path / "answer").read_text() == "[42, 5]"
