"""`ti.inspect` shows each stage, and the launch that a call gets."""

import numpy as np
import pytest

import lanewise as ti


@ti.kernel
def double(x: ti.template()):
    for i in x:
        x[i] *= 2


@ti.kernel
def count_up(a: ti.types.ndarray(), end: ti.i32):
    for i in range(end):
        a[i] = i


@pytest.mark.parametrize("name", ["cuda", "vulkan", "metal"])
def test_each_stage_can_be_seen(name):
    ti.init(ti.cpu)
    report = ti.inspect(double, ti.field(ti.f32, 4096), arch=getattr(ti, name))
    assert report.stages[0] == "trace" and report.stages.index("lower") < report.stages.index("coarsen")
    assert "update mul" in report.after("trace") and "update" not in report.after("ownership")
    assert (report.after("privatise").count("store"), report.after("coarsen").count("store")) == (1, 4)
    assert report.after(report.stages[-1]) == report.ir and "4 cells a thread" in report.ir
    with pytest.raises(ti.TaichiRuntimeError, match=r"no stage 'polish'.*coarsen"):
        report.after("polish")
    with pytest.raises(ti.TaichiRuntimeError, match=r"ti\.init"):
        report.launches  # noqa: B018


def test_a_launch_grows_with_its_arguments(init):
    arch, values = init(cpu_num_threads=2), np.zeros(1 << 20, np.int32)
    (short,), (long,) = (ti.inspect(count_up, values, end).launches for end in (3, len(values)))
    assert (short.kind, short.blocks, short.is_exact) == ("range-for", 1, True)
    assert long.blocks == 2 if arch == ti.cpu else long.blocks > 1
    assert not values.any()
