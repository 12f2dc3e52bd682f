"""A member hides lanewise's own attribute of the same name, and everything else still works."""

import numpy as np
import pytest

import lanewise as ti
from lanewise._data.fields import StructField


def own_names():
    struct_type = ti.types.struct(a=ti.i32)
    things = [ti.Struct, ti.ArgPack, struct_type, StructField(struct_type, {}), ti.MatrixField, ti.ScalarField]
    found = {name for thing in things for name in dir(thing) if not name.startswith("__")}
    return sorted(found | {"dtype", "n", "m", "self", "_whole", "_field", "_element_type", "_offset", "two words"})


NAMES = own_names()
VALUES = {name: number + 1 for number, name in enumerate(NAMES)}
TOTAL = sum(VALUES.values())


@pytest.fixture
def everything():
    return ti.types.struct(**dict.fromkeys(NAMES, ti.i32))


def attributes(thing):
    return {name: getattr(thing, name) for name in NAMES}


def test_struct_values_in_python(everything):
    for value in (everything(**VALUES), ti.Struct(VALUES), ti.Struct(**VALUES)):
        assert attributes(value) == ti.Struct.to_dict(value) == VALUES
        assert repr(value) == repr(VALUES)
        for name in NAMES:
            setattr(value, name, -VALUES[name])
        assert sum(value) == -TOTAL
    outer = ti.Struct(inner=everything(**VALUES))
    assert isinstance(outer.inner, everything) and outer.to_dict() == {"inner": VALUES}
    outer.fill(2)
    assert sum(outer.inner) == 2 * len(NAMES)


def test_struct_values_in_kernels(arch, everything, capsys):
    @ti.real_func
    def same(value: everything) -> everything:
        return value

    @ti.kernel
    def changed(given: everything, fixed: ti.template(), flag: ti.i32) -> everything:
        own = same(given) if flag else everything()
        own._type += fixed._members
        own._parts = own.keys + own.dtype
        print(own)
        return own

    expected = VALUES | {"_type": VALUES["_type"] + VALUES["_members"], "_parts": VALUES["keys"] + VALUES["dtype"]}
    assert attributes(changed(everything(**VALUES), everything(**VALUES), 1)) == expected
    assert capsys.readouterr().out == f"{expected}\n"


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_sparse_struct_field(everything, is_nested):
    ti.init(ti.cpu, cpu_lanes=1)  # names concern only the front end, and each member takes two kernels
    whole = ti.field(ti.types.struct(inner=everything) if is_nested else everything)
    blocks = ti.root.pointer(ti.i, 4)
    blocks.dense(ti.i, 2).place(whole)
    x = whole.inner if is_nested else whole

    @ti.kernel
    def total(y: ti.template()) -> ti.i32:
        result = 0
        for i in y:
            result += y[i]._space + y.shape[i] + ti.is_active(y, i) + ti.rescale_index(y, blocks, i)[0]
        return result

    whole[5] = {"inner": VALUES} if is_nested else VALUES
    assert attributes(x[5]) == {name: member[5] for name, member in attributes(x).items()} == VALUES
    assert total(x) == VALUES["_space"] + VALUES["shape"] + 2 * (1 + 2)
    assert ti.sparse.usage(x) == 0.25


def test_a_dense_struct_field_and_its_checkpoint(everything, tmp_path):
    x, outer = everything.field(shape=2), ti.Struct.field({"inner": everything}, shape=2, layout=ti.Layout.SOA)
    x[1] = VALUES
    ti.save(tmp_path / "x.npz", x=x)
    ti.load(tmp_path / "x.npz", x=outer.inner)
    columns = {name: [0, value] for name, value in VALUES.items()}
    assert {name: array.tolist() for name, array in outer.to_numpy()["inner"].items()} == columns
    assert {name: array.tolist() for name, array in outer.to_coo()[1]["inner"].items()} == columns
    outer.from_numpy({"inner": dict.fromkeys(NAMES, np.array([3, 4]))})
    assert sum(outer[1].inner) == 4 * len(NAMES) and str(x).startswith("{")
    with pytest.raises(AttributeError, match="cannot be replaced"):
        x.shape = 3


def test_methods_that_no_member_hides_still_work(arch):
    kind = ti.types.struct(shape=ti.i32, _type=ti.i32, _scalars=ti.f32, to_numpy=ti.i32)
    x, y = kind.field(shape=3), kind.field(shape=3)

    @ti.kernel
    def refill():
        x.fill(kind(1, 2, 3, 4))

    refill()
    y.copy_from(x)
    assert (y.shape.shape, y.parent().shape, list(y[2])) == ((3,), (3,), [1, 2, 3, 4])
    assert ti.StructField.to_numpy(y)["to_numpy"].tolist() == [4, 4, 4]


def test_members_called_grad_and_dual_have_gradients(arch):
    x = ti.Struct.field({"grad": ti.f32, "dual": ti.f32, "_scalars": ti.f32}, shape=(), needs_grad=True)
    loss = ti.field(ti.f32, (), needs_grad=True)

    @ti.kernel
    def product():
        loss[None] += x[None].grad * x.dual[None]

    x[None] = {"grad": 2, "dual": 5, "_scalars": 0}
    with ti.ad.Tape(loss):
        product()
    assert (x.grad[None], x.grad.grad[None], x.dual.grad[None]) == (2, 5, 2)


def test_the_members_and_methods_of_a_dataclass(arch):
    @ti.dataclass
    class Tank:
        _members: ti.i32
        methods: ti.i32

        @ti.pyfunc
        def fill(self, amount):
            self._members += amount

        @ti.pyfunc
        def keys(self):
            return self._members * self.methods

        @staticmethod
        @ti.pyfunc
        def cast(level):
            return Tank(level, 10)

    @ti.kernel
    def filled(level: ti.i32) -> ti.i32:
        tank = Tank.cast(level)
        tank.fill(2)
        return tank.keys() + Tank.cast(level).keys()

    tank = Tank.cast(1)
    tank.fill(2)
    assert (filled(1), tank.keys()) == (40, 30)


def test_an_argpack(arch):
    pack_type = ti.types.argpack(**dict.fromkeys(NAMES, ti.i32))

    @ti.kernel
    def some(pack: pack_type) -> ti.i32:
        copy = pack
        return copy.keys + copy.items + pack._parts + pack.to_dict

    pack = pack_type(**VALUES)
    assert attributes(pack) == VALUES
    assert ti.types.argpack(inner=pack_type)(pack).to_dict() == {"inner": VALUES}
    pack.keys = 1000
    assert some(pack) == 1000 + VALUES["items"] + VALUES["_parts"] + VALUES["to_dict"]
