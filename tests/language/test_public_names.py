"""Each public name of Taichi 1.7.4 exists, or says that it is not supported and is on the migration page."""

import operator
from pathlib import Path

import numpy as np
import pytest
from webgpu_rig import open_vulkan

import lanewise as ti

NAMES = Path(__file__).with_name("taichi_names.txt").read_text().split()
PAGE = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text(encoding="utf-8")
NAMESPACES = ["aot"]
REFUSED = """
    DeviceCapability Mesh MeshInstance mesh_local mesh_patch_idx
    profiler.CuptiMetric
    profiler.get_predefined_cupti_metrics profiler.set_kernel_profiler_metrics profiler.collect_kernel_profiler_metrics
""".split()


def test_every_other_name_is_implemented():
    found = {name: operator.attrgetter(name)(ti) for name in NAMES if name not in REFUSED + NAMESPACES}
    assert [name for name, thing in found.items() if "does not support" in repr(thing)] == []


@pytest.mark.parametrize("name", REFUSED + [f"{name}.anything" for name in NAMESPACES])
def test_what_is_left_out_says_so(name):
    with pytest.raises(ti.TaichiRuntimeError, match="not supported"):
        operator.attrgetter(name)(ti)()
    assert f"`ti.{next((space for space in NAMESPACES if name.startswith(space)), name)}`" in PAGE


@pytest.mark.parametrize("name", ["opengl", "gles", "dx11", "dx12", "amdgpu"])
def test_an_arch_without_a_back_end_gives_vulkan(name):
    open_vulkan()
    ti.init(getattr(ti, name), enable_fallback=False)
    assert ti.cfg.arch == ti.vulkan
    assert f"`ti.{name}`" in PAGE


def test_programs_can_ask_which_back_ends_have_a_gpu():
    ti.init([*ti.gpu, ti.cpu])
    core = ti._lib.core
    found = {ti.cuda: core.with_cuda(), ti.metal: core.with_metal(), ti.vulkan: core.with_vulkan()}
    assert core.GGUI_AVAILABLE and found.get(ti.cfg.arch, not any(found.values()))


def test_axes_are_named_by_their_letters():
    for name in [name for name in NAMES if set(name) <= set("ijkl")]:
        assert getattr(ti, name) == ti.axes(*map("ijkl".index, name))


def test_the_types_of_ti_math_have_their_sizes():
    ti.init(ti.cpu)
    for n in (2, 3, 4):
        for kind, dtype, shape in [("vec", "f", (n,)), ("ivec", "i", (n,)), ("uvec", "I", (n,)), ("mat", "f", (n, n))]:
            values = getattr(ti.math, f"{kind}{n}").field(shape=()).to_numpy()
            assert (values.dtype, values.shape) == (np.dtype(dtype), shape)


def test_extensions_tell_what_a_back_end_can_do():
    ti.init(ti.cpu)
    supported = ti.lang.misc.is_extension_supported
    assert [supported(ti.cpu, getattr(ti.extension, name)) for name in ("sparse", "data64", "mesh")] == [1, 1, 0]
    assert not supported(ti.metal, ti.extension.data64)
    assert ti.experimental.real_func is ti.real_func
