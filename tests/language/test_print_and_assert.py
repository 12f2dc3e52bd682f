"""print, assert and their compile-time versions."""

import pytest

import lanewise as ti


@pytest.fixture
def printed(capfd):
    """Calls a kernel, and returns the lines that it printed."""

    def call(kernel, *arguments):
        capfd.readouterr()
        kernel(*arguments)
        ti.sync()
        return capfd.readouterr().out.splitlines()

    return call


def test_print_shows_each_kind_of_value(arch, printed):
    @ti.kernel
    def run(n: ti.i32, x: ti.f32, big: ti.u32):
        print("values", n, x, big, ti.cast(n, ti.i8))
        print(ti.Vector([n, 2]), ti.Matrix([[x, 0.0], [1.0, 2.0]]))
        print([n, [n + 1, "a"]], ti.Struct(count=n, v=ti.Vector([1, 2])))
        print(n, n, sep=", ", end="!")
        print()

    assert printed(run, -3, 1.5, 4_000_000_000) == [
        "values -3 1.500000 4000000000 -3",
        "[-3, 2] [[1.500000, 0.000000], [1.000000, 2.000000]]",
        "[-3, [-2, a]] {'count': -3, 'v': [1, 2]}",
        "-3, -3!",
    ]


def test_formatted_strings(arch, printed):
    name = "speed"

    @ti.kernel
    def run(n: ti.i32, x: ti.f32):
        print(f"{name} = {x:.2f}, {n:04d}, {x:e}, {n:x}, {{n}} {n + 1}")
        print(f"{ti.Vector([x, 2 * x]):.1f}")
        print("{} and {:.1f}".format(n, x), "{1} {0} {k}".format(n, 7, k=n + 1))  # noqa: UP032

    assert printed(run, 26, 1.5) == ["speed = 1.50, 0026, 1.500000e+00, 1a, {n} 27", "[1.5, 3.0]", "26 and 1.5 7 26 27"]


@pytest.mark.needs("f64")
def test_constants_print_like_run_time_values(arch, printed):
    @ti.kernel
    def run(x: ti.f32):
        print(1.5, x, True, x > 0, [1, 2.5], ti.f64(0.1), f"{x:.3} {1.5:.3} {x:10}")

    assert printed(run, 1.5) == ["1.500000 1.500000 1 1 [1, 2.500000] 0.100000000000 1.500 1.500   1.500000"]


def test_text_stays_data(arch, printed):
    text = '100% %s %n "quoted" \\ {} */ größe 速度'

    @ti.kernel
    def run(n: ti.i32):
        print(text, n)

    assert printed(run, 1) == [text + " 1"]


def test_each_iteration_prints_a_whole_line(arch, printed):
    @ti.kernel
    def run():
        print("before")
        for i in range(100):
            if i % 3 == 0:
                print("cell", i, i * i)
        print("after")

    first, *middle, last = printed(run)
    assert (first, last) == ("before", "after")
    assert sorted(middle) == sorted(f"cell {i} {i * i}" for i in range(0, 100, 3))


def test_static_print_runs_once_at_compile_time(arch, printed):
    @ti.kernel
    def run():
        for k in ti.static(range(2)):
            ti.static_print("unrolled", k)

    assert printed(run) == ["unrolled 0", "unrolled 1"]
    assert printed(run) == []


def test_static_assert():
    ti.init(ti.cpu)

    @ti.kernel
    def run(n: ti.template()) -> ti.i32:
        ti.static_assert(n > 0, "n must be positive")
        return n

    assert run(1) == 1
    with pytest.raises(ti.TaichiCompilationError, match="n must be positive"):
        run(0)


@ti.kernel
def check_all_below(limit: ti.i32) -> ti.i32:
    for i in range(100):
        assert i < limit, f"cell {i} is too far"
    return limit


def test_assert_does_nothing_without_debug(arch):
    assert check_all_below(5) == 5


def test_a_failed_assert_raises_and_the_program_goes_on(init):
    init(debug=True)
    with pytest.raises(ti.TaichiAssertionError, match="cell 99 is too far"):
        check_all_below(99)
    assert check_all_below(100) == 100


def test_assert_messages(init):
    init(debug=True)

    @ti.kernel
    def run(n: ti.i32, x: ti.f32):
        assert n != 1
        assert n != 2, "plain text"
        assert n != 3, "n is %d and x is %f" % (n, x)  # noqa: UP031

    for n, message in [(1, "n != 1"), (2, "plain text"), (3, "n is 3 and x is 0.5")]:
        with pytest.raises(AssertionError, match=message):
            run(n, 0.5)
