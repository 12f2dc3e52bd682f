"""What a user meets on Metal and Vulkan: profiles, their errors, the choice of a device, and `lanewise doctor`."""

import dataclasses
import os
import runpy
import threading
import types
from pathlib import Path

import numpy as np
import pytest
from webgpu_rig import open_vulkan

import lanewise as ti
from lanewise._cli import main, self_test
from lanewise._devices.webgpu import adapters
from lanewise._errors import UnavailableError
from lanewise._runtime.context import current


def start(profile=None, **options):
    open_vulkan()
    ti.init(arch=ti.vulkan, device_profile=profile, enable_fallback=False, **options)


def test_a_kernel_may_use_more_fields_than_metal_has_buffers():
    start("metal")
    fields = []
    for number in range(40):  # a field that has been used ends its tree, so each has a buffer of its own
        fields.append(ti.field(ti.i32, 10))
        fields[-1][3] = number

    @ti.kernel
    def add_up(out: ti.types.ndarray()):
        for i in out:
            for field in ti.static(fields):
                out[i] += field[i]
                field[i] += 1

    out = np.zeros(10, np.int32)
    add_up(out)
    add_up(out)
    assert out.tolist() == [40] * 3 + [40 + 2 * 780] + [40] * 6
    assert [field[3] for field in fields] == list(range(2, 42))


def test_f64_is_refused_under_the_metal_profile_with_the_line():
    start("metal")

    @ti.kernel
    def run(x: ti.f32) -> ti.f32:
        return ti.cast(ti.sqrt(ti.cast(x, ti.f64)), ti.f32)

    with pytest.raises(ti.TaichiTypeError, match=r"(?s)ti\.cast\(x, ti\.f64\).*no f64"):
        run(2.0)


def test_a_fence_for_the_whole_device_is_refused():
    start()

    @ti.kernel
    def run():
        for _ in range(64):
            ti.simt.grid.memfence()

    with pytest.raises(ti.TaichiSyntaxError, match=r"(?s)memfence\(\).*no device fence"):
        run()


def test_a_64_bit_sum_works_under_the_metal_profile():
    start("metal")

    @ti.kernel
    def run() -> ti.i64:
        total = ti.i64(0)
        for i in range(100_000):
            total += ti.cast(i - 70_000, ti.i64) << 24
        return total

    assert run() == sum(range(-70_000, 30_000)) << 24


@pytest.mark.parametrize("profile", [None, "minimal"])
def test_a_histogram_is_kept_in_shared_memory(profile):
    start(profile)
    counts, weights, wide = ti.field(ti.i32), ti.field(ti.f32), ti.field(ti.i64, 7)
    ti.root.dense(ti.i, 300).place(counts, weights)
    counts.fill(1)

    @ti.kernel
    def count(x: ti.types.ndarray()) -> ti.i32:
        total = 0
        for i in x:
            counts[x[i]] += 1
            weights[x[i]] -= 0.5
            wide[x[i] % 7] += ti.i64(-1) << 30
            total += x[i]
        return total

    x = np.random.default_rng(0).integers(300, size=20_001, dtype=np.int32)
    assert count(x) == x.sum()
    np.testing.assert_array_equal(counts.to_numpy(), 1 + np.bincount(x))
    np.testing.assert_array_equal(weights.to_numpy(), -0.5 * np.bincount(x))
    np.testing.assert_array_equal(wide.to_numpy(), -np.bincount(x % 7) << 30)
    assert ti.inspect(count, x).source.count("var<workgroup> shared") == 3


def test_elementary_functions_are_within_four_ulp_without_f64():
    start("metal")
    functions = {ti.sin: np.sin, ti.cos: np.cos, ti.tan: np.tan, ti.tanh: np.tanh, ti.log: np.log}

    @ti.kernel
    def run(x: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in x:
            for row, function in ti.static(enumerate(functions)):
                out[row, i] = function(x[i])

    x = (2 ** np.random.default_rng(0).uniform(-30, 127, 20_000)).astype(np.float32)
    out = np.zeros((len(functions), len(x)), np.float32)
    run(x, out)
    exact = np.array([function(x.astype(float)) for function in functions.values()])
    assert (abs(out - exact) / np.spacing(abs(exact).astype(np.float32))).max() <= 4


def test_a_field_over_the_buffer_limit_is_an_error_that_spares_the_device():
    start("minimal")
    with pytest.raises(ti.TaichiRuntimeError, match="134,217,728"):
        ti.field(ti.f32, 40 << 20).fill(1)
    x = ti.ndarray(ti.i32, 4)
    x.fill(3)
    assert x.to_numpy().tolist() == [3] * 4


def test_the_blocks_of_an_f64_sum_do_not_all_swap_one_element():
    start(saturating_grid_dim=200)
    if ti.f64 not in current().device.target.capabilities.dtypes:
        pytest.skip("the device has no f64")
    totals = ti.field(ti.f64, 3)

    @ti.kernel
    def run(slot: ti.i32):
        for i in range(100_000):
            totals[slot] += ti.cast(i, ti.f64) * 2**-40

    totals.fill(1)
    for slot in (2, 0, 2):
        run(slot)
    once = sum(range(100_000)) * 2**-40
    assert totals.to_numpy().tolist() == [1 + once, 1, 1 + 2 * once]
    assert "(block_id)" in ti.inspect(run, 0).source.partition("block_add_f64(v")[2]


def test_shaders_for_32_lanes_are_accepted_by_a_driver(monkeypatch):
    """Those of Apple's and NVIDIA's GPUs. They cannot run where subgroups are smaller."""
    gpu, adapter, sources = open_vulkan("metal").gpu, adapters.find_adapters("vulkan")[0], []
    compile_shader = gpu.pipeline
    monkeypatch.setattr(adapter, "profile", dataclasses.replace(adapter.profile, subgroup_size=32, is_software=False))
    monkeypatch.setattr(gpu, "dispatch", lambda *arguments: None)
    monkeypatch.setattr(gpu, "can_run", lambda *arguments: True)
    monkeypatch.setattr(gpu, "pipeline", lambda source, *rest: sources.append(source) or compile_shader(source, *rest))
    start("metal")
    ti.algorithms.sort(np.zeros(9000, np.uint64), np.zeros(9000, np.int64))
    assert any("subgroupBarrier" in source and source.count("var<workgroup>") > 3 for source in sources)


def test_subgroups_that_are_laid_out_otherwise_go_unused(monkeypatch):
    open_vulkan()
    monkeypatch.setattr(adapters, "_USABLE_SIZE", adapters._USABLE_SIZE.replace("thread % size", "thread / size"))
    assert adapters.find_adapters("vulkan")[0]._probe(has_subgroups=True) == 0


def test_an_unknown_profile_is_an_error():
    with pytest.raises(ti.TaichiRuntimeError, match="Choose from: vulkan, metal, minimal"):
        ti.init(arch=ti.vulkan, device_profile="mac")


def test_a_device_that_is_not_there_is_named():
    with pytest.raises(UnavailableError, match="There is no Vulkan device 99"):
        start(device=99)


def test_ti_visible_device_counts_in_the_drivers_order(monkeypatch):
    found = [
        types.SimpleNamespace(name=kind, kind=kind, is_software=False) for kind in ("IntegratedGPU", "DiscreteGPU")
    ]
    monkeypatch.setattr(adapters, "_in_the_drivers_order", lambda arch: found)
    for text, index, chosen in (("", None, 1), ("0", None, 0), (" 1", None, 1), ("0", 0, 1)):
        monkeypatch.setenv("TI_VISIBLE_DEVICE", text)
        assert adapters.choose_adapter("vulkan", index, allow_software=False) is found[chosen]
    for text in ("2", "-1", "first"):
        monkeypatch.setenv("TI_VISIBLE_DEVICE", text)
        with pytest.raises(UnavailableError, match=r"TI_VISIBLE_DEVICE.*0 \(IntegratedGPU\)"):
            adapters.choose_adapter("vulkan", None, allow_software=False)


def test_what_drivers_write_as_they_load_goes_to_the_log(monkeypatch, capfd, caplog):
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    monkeypatch.setattr(adapters.native, "enumerate_adapters", lambda: os.write(2, b"no display") and [])
    with caplog.at_level("DEBUG", "lanewise"):
        assert adapters._in_the_drivers_order.__wrapped__("vulkan") == []
    os.write(2, b"later")
    assert capfd.readouterr().err == "later" and "no display" in caplog.text


def test_a_software_driver_says_so_and_is_not_taken_for_a_gpu(caplog):
    start()
    device = current().device
    if not device.target.profile.is_software:
        pytest.skip("the first Vulkan device is a real one")
    assert "software driver" in caplog.text
    try:
        ti.init(arch=ti.gpu, enable_fallback=False)
    except UnavailableError as error:
        assert "is a software driver, not a GPU" in str(error)
    else:
        assert ti.cfg.arch is not ti.vulkan


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_is_told_that_it_has_no_device():
    start()
    child = os.fork()
    if not child:
        try:
            ti.init(arch=ti.vulkan, enable_fallback=False)
        except UnavailableError as error:
            os._exit(0 if "spawn" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_the_shader_for_metal_can_be_seen_on_any_machine():
    ti.init(arch=ti.cpu)

    @ti.kernel
    def größe(x: ti.types.ndarray()) -> ti.f32:
        loop = 0.0
        for i in x:
            loop += x[i]
        return loop

    source = ti.inspect(größe, np.zeros(8, np.float32), arch=ti.metal).source
    assert "@compute" in source and "subgroupAdd" in source
    assert "f64" not in source and source.isascii()


def test_the_doctor_tests_each_device(capsys):
    name = open_vulkan().name
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert f"ti.vulkan, device=0: {name}" in report
    assert report.count(" ok\n") == len(self_test.CHECKS) * report.count("Subgroup size")


def test_the_doctor_reports_a_failed_check(capsys, monkeypatch):
    monkeypatch.setattr(self_test, "CHECKS", {"sums": lambda: np.testing.assert_equal(1 + 1, 3)})
    assert main(["doctor"]) == 1
    assert "FAILED" in capsys.readouterr().out


def test_the_table_of_features_is_current():
    pytest.importorskip("cuda.bindings")
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "feature_table.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert script["table"]() in page, "run scripts/feature_table.py"
