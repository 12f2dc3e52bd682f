"""Memory goes when its owner does, cannot be reached afterwards, and does not pile up."""

import gc
import weakref

import numpy as np
import pytest
from long_runs import MIB, growth_over

import lanewise as ti
from lanewise._runtime.context import current


@ti.kernel
def add(x: ti.template(), amount: ti.i32) -> ti.i32:
    for i in x:
        x[i] += amount
    return x[3]


@ti.kernel
def add_to_array(a: ti.types.ndarray(), amount: ti.i32):
    for i in a:
        a[i] += amount


@pytest.mark.parametrize("end", ["init", "destroy"])
@pytest.mark.parametrize("kind", ["dense", "pointer"])
def test_every_use_of_a_freed_field_is_refused(init, kind, end, tmp_path):
    init()
    builder, x = ti.FieldsBuilder(), ti.field(ti.i32)
    node = getattr(builder, kind)(ti.i, 64)
    node.place(x)
    tree = builder.finalize()

    @ti.kernel
    def captured():
        x[3] += 1

    uses = [
        captured,
        lambda: add(x, 1),
        lambda: x[3],
        lambda: x.__setitem__(3, 1),
        lambda: x.fill(9),
        lambda: x.from_numpy(np.ones(64, np.int32)),
        lambda: x.from_coo([[1]], [1]),
        lambda: np.asarray(x),
        lambda: ti.save(tmp_path / "x.npz", x=x),
        lambda: ti.load(tmp_path / "x.npz", x=x),
        x.to_numpy,
        x.to_coo,
        node.deactivate_all,
    ]
    for use in uses:
        use()
    init() if end == "init" else tree.destroy()
    successor = ti.field(ti.i32, 64)
    successor.fill(5)
    for use in uses:
        with pytest.raises(ti.TaichiRuntimeError, match="memory is gone"):
            use()
    assert (successor.to_numpy() == 5).all()


def test_every_use_of_an_ndarray_from_before_init_is_refused(init):
    init()
    a = ti.ndarray(ti.i32, 8)
    add_to_array(a, 1)
    init()
    other = ti.ndarray(ti.i32, 8)
    for use in [
        lambda: add_to_array(a, 1),
        lambda: a[3],
        lambda: a.fill(2),
        lambda: np.asarray(a),
        lambda: other.copy_from(a),
        lambda: a.copy_from(other),
        a.to_numpy,
    ]:
        with pytest.raises(ti.TaichiRuntimeError, match=r"ti\.init"):
            use()


@pytest.mark.parametrize("kind", ["dense", "pointer"])
def test_a_fields_memory_is_freed_with_it(arch, kind, tmp_path):
    x = ti.field(ti.i32)
    getattr(ti.root, kind)(ti.i, 4).dense(ti.i, 8192).place(x)
    x[3] = 1
    x.fill(2)
    assert add(x, 1) == x.to_numpy()[3] == x.to_coo()[1][3] == 3
    ti.save(tmp_path / "x.npz", x=x)
    ti.load(tmp_path / "x.npz", x=x)
    memories = [weakref.ref(memory) for memory in x._allocation.memories]
    del x
    for _ in range(2):  # the first frees the field, and with it the kernels that were compiled for it
        gc.collect()
    assert [memory() for memory in memories] == [None] * len(memories)


def test_a_thousand_fields_can_be_declared_between_launches(arch):
    counter, fields = ti.field(ti.i32, 4), []
    for number in range(1000):
        fields.append(ti.field(ti.i32, 16))
        fields[-1][5] = number
        add(counter, 1)
    assert [x[5] for x in fields] == list(range(counter[3]))


def test_fields_that_come_and_go_take_flat_memory(arch):
    """With the collector off, since a program that makes few Python objects seldom starts it."""

    def cycle(number):
        x, a = ti.field(ti.i32, MIB), ti.ndarray(ti.i32, MIB)
        assert add(x, number) == number
        add_to_array(a, number)

    gc.disable()
    try:
        held = []
        for number in range(10):
            cycle(number)
            held.append(len(current().memories))
    finally:
        gc.enable()
    assert held[-1] == held[1]


def test_init_and_reset_take_flat_memory(init):
    def cycle(number):
        init()
        assert add(ti.field(ti.i32, 2 * MIB), number) == number
        ti.reset()

    assert growth_over(cycle, 20) < 48 * MIB


def test_blocks_are_used_again_and_come_back_zero(arch):
    x, blocks = ti.field(ti.i32), ti.root.pointer(ti.i, 256)
    blocks.dense(ti.i, 8192).place(x)

    @ti.kernel
    def sum_then_soil(first: ti.i32) -> ti.i32:
        for block in range(16):
            x[(first + block) % 256 * 8192] += 1
        total = 0
        for i in x:
            total += x[i]
            x[i] = 9
        return total

    def cycle(number):
        assert sum_then_soil(7 * number) == 16
        blocks.deactivate_all()

    assert growth_over(cycle, 150) < 16 * MIB


def test_a_large_copy_is_reused_only_when_no_view_of_it_is_left(arch):
    x = ti.field(ti.i32, 1 << 19)
    x.fill(1)
    view = x.to_numpy()[::2]
    x.fill(2)
    second = x.to_numpy()
    assert (view == 1).all() and (second == 2).all() and not np.shares_memory(view, second)
    address = second.ctypes.data
    del second
    x.fill(3)
    third = x.to_numpy()
    assert third.ctypes.data == address and (third == 3).all() and (view == 1).all()
