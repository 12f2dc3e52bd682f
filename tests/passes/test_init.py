"""The options of ti.init, and what happens when an arch is missing."""

import pytest

import lanewise as ti


def test_a_missing_arch_falls_back_with_its_cause(monkeypatch):
    monkeypatch.setenv("TI_ENABLE_VULKAN", "0")
    with pytest.warns(UserWarning, match="vulkan: TI_ENABLE_VULKAN turns it off"):
        ti.init(arch=ti.opengl)
    assert ti.cfg.arch == ti.cpu
    with pytest.raises(RuntimeError, match="TI_ENABLE_VULKAN"):
        ti.init(arch=ti.dx12, enable_fallback=False)
    ti.init(arch=[ti.amdgpu, ti.cpu], enable_fallback=False)
    assert ti.cfg.arch == ti.cpu


def test_the_environment_chooses_the_arch_and_gives_defaults(monkeypatch):
    monkeypatch.setenv("TI_ARCH", " CPU ")
    monkeypatch.setenv("TI_DEBUG", "1")
    monkeypatch.setenv("TI_DEFAULT_FP", "64")
    ti.init(arch=ti.opengl, enable_fallback=False, default_fp=ti.f32)
    assert (ti.cfg.arch, ti.cfg.debug, ti.cfg.default_fp) == (ti.cpu, True, ti.f32)
    monkeypatch.setenv("TI_ARCH", "abacus")
    with pytest.raises(RuntimeError, match="abacus"):
        ti.init()


def test_the_environment_gives_the_logging_level(monkeypatch):
    monkeypatch.setenv("TI_LOG_LEVEL", "error")
    ti.init(ti.cpu)
    is_quiet = not ti.is_logging_effective(ti.WARN)
    ti.init(ti.cpu, log_level=ti.INFO)
    assert is_quiet and ti.is_logging_effective(ti.INFO)


def test_options_without_meaning_are_accepted_and_unknown_ones_are_not():
    ti.init(advanced_optimization=False, device_memory_fraction=0.5, random_seed=3)
    assert ti.cfg.random_seed == 3
    with pytest.raises(KeyError, match="packed"):
        ti.init(packed=True)


@pytest.mark.parametrize(
    "options", [{"cpu_lanes": 3}, {"default_fp": ti.i32}, {"cpu_max_num_threads": -1}, {"arch": 5}]
)
def test_a_bad_value_is_refused_and_the_running_program_is_kept(options):
    ti.init(ti.cpu)
    x = ti.field(ti.i32, ())
    x[None] = 4
    with pytest.raises(RuntimeError, match=next(iter(options))):
        ti.init(**options)
    assert x[None] == 4
