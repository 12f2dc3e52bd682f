"""One suite for every back end.

LANEWISE_TEST_ARCHS names the back ends to run on, and a missing one then fails. Without it, the tests run on those of
cpu, cuda, vulkan and metal that are present. It may also name:

- cuda-emulator: CUDA without a GPU.
- metal-profile or minimal-profile: those limits, on a Vulkan device.
- varying-subgroups: Vulkan as on AMD and Intel GPUs, where only the shader knows the subgroup size.

With LANEWISE_TEST_EAGER=1, every test replays and fuses its launches as soon as they repeat.
"""

import contextlib
import dataclasses
import gc
import os
import signal

import pytest
import rig_limits
import shared_artifacts
from eager_replay import eager_replay
from required import REQUIRED

import lanewise as ti
from lanewise._errors import UnavailableError
from lanewise._runtime.context import current

os.environ.setdefault("LANEWISE_VERIFY", "1")
os.environ.setdefault("TI_OFFLINE_CACHE", "0")
os.environ.pop("TI_ARCH", None)

BACK_ENDS = {
    "cpu": {"arch": ti.cpu},
    "cuda": {"arch": ti.cuda},
    "cuda-emulator": {"arch": ti.cuda},
    "vulkan": {"arch": ti.vulkan},
    "metal": {"arch": ti.metal},
    "metal-profile": {"arch": ti.vulkan, "device_profile": "metal"},
    "minimal-profile": {"arch": ti.vulkan, "device_profile": "minimal"},
    "varying-subgroups": {"arch": ti.vulkan},
}
_missing = {}


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*features): skip back ends that lack these types or capabilities")
    config.pluginmanager.register(rig_limits)
    config.pluginmanager.register(shared_artifacts)
    if unknown := [name for name in REQUIRED if name not in BACK_ENDS]:
        raise pytest.UsageError(f"LANEWISE_TEST_ARCHS names {', '.join(unknown)}. Choose from: {', '.join(BACK_ENDS)}.")
    if "cuda-emulator" in REQUIRED:
        import cuda_emulator

        cuda_emulator.install()
    if os.environ.get("LANEWISE_TEST_NVRTC"):
        from nvrtc_check import NvrtcCheck

        config.pluginmanager.register(NvrtcCheck())


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all the tests, and PyTorch


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Even printing CUDA needs NVIDIA's packages, which Macs and the rigs do not have."""
    try:
        return (yield)
    except (UnavailableError, pytest.fail.Exception) as error:
        is_optional = "cuda" not in REQUIRED and not os.environ.get("LANEWISE_TEST_NVRTC")
        if is_optional and "needs NVIDIA's Python packages" in f"{error} {error.__context__}":
            pytest.skip("needs NVIDIA's Python packages")
        raise


@pytest.fixture(autouse=True)
def fresh_runtime():
    with eager_replay() if os.environ.get("LANEWISE_TEST_EAGER") else contextlib.nullcontext():
        yield
    ti.reset()


def _has(capabilities, feature):
    if feature == "64-bit atomics":
        return not capabilities.missing_atomics
    if feature == "several lanes":
        return capabilities.subgroup_size != 1
    if feature == "subgroups":
        return "ballot" not in capabilities.missing_operations
    return feature in map(str, capabilities.dtypes) or getattr(capabilities, feature, False)


@pytest.fixture(params=REQUIRED or ["cpu", "cuda", "vulkan", "metal"])
def init(request, monkeypatch):
    """Call it with the options of ti.init. Gives the arch."""
    name = request.param
    if name in _missing:
        pytest.skip(_missing[name])
    if name == "varying-subgroups":
        from lanewise._devices.webgpu.adapters import choose_adapter

        adapter = choose_adapter("vulkan", None, allow_software=True)
        monkeypatch.setattr(adapter, "profile", dataclasses.replace(adapter.profile, subgroup_size=None))

    def start(**options):
        try:
            ti.init(**BACK_ENDS[name], enable_fallback=False, **options)
        except UnavailableError as error:
            if REQUIRED:
                raise
            pytest.skip(_missing.setdefault(name, " ".join(str(error).split())))
        capabilities = current().device.target.capabilities
        for mark in request.node.iter_markers("needs"):
            if lacking := [feature for feature in mark.args if not _has(capabilities, feature)]:
                pytest.skip(f"{name} has no {', '.join(lacking)}")
        return ti.cfg.arch

    return start


@pytest.fixture
def arch(init):
    return init()


@pytest.fixture
def eager(init):
    """As `arch`, for a back end that replays and fuses as soon as it can."""
    with eager_replay():
        yield init()


@pytest.fixture
def ctrl_c():
    """A job in the background starts with the signal ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
