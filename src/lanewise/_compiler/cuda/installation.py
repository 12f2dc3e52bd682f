"""Which of NVIDIA's packages are installed, and whether they suit the driver and the GPU."""

import ctypes
import functools
import importlib.metadata
import re

from cuda import bindings

from ..._errors import UnavailableError
from ..._extras import install_command

BINDINGS = int(bindings.__version__.partition(".")[0])
#: Before Volta, a warp has one program counter.
OLDEST_GPU = 70
_OLDEST_CUDA = 12
_NVRTC_12_FILE = re.compile(r"libnvrtc(-builtins)?\.so\.12[.\d]*|nvrtc(-builtins)?64_12[\d_]*\.dll")


@functools.cache
def prefer_matching_nvrtc() -> None:
    """The bindings take an NVRTC that is loaded already, and otherwise the newest, whose code needs a newer driver."""
    if BINDINGS != 12:
        return
    try:
        files = importlib.metadata.files("nvidia-cuda-nvrtc-cu12") or []
    except importlib.metadata.PackageNotFoundError:
        return
    for file in sorted(files, key=lambda file: "builtins" not in file.name):
        if _NVRTC_12_FILE.fullmatch(file.name):
            ctypes.CDLL(str(file.locate()))


def check_driver(driver: int, nvrtc: int) -> None:
    """Takes major versions. A driver runs the machine code of any NVRTC up to its own major version."""
    if driver < _OLDEST_CUDA:
        raise UnavailableError(f"the NVIDIA driver is for CUDA {driver}; update it to one for CUDA 12 or later")
    if driver < max(BINDINGS, nvrtc):
        raise UnavailableError(
            f"the NVIDIA driver is for CUDA {driver}, but the bindings are for {BINDINGS} and NVRTC is for {nvrtc}; "
            f"update the driver, or {advice_on_cuda_12()}"
        )


def advice_on_cuda_12() -> str:
    if BINDINGS == 12 and any(importlib.metadata.distributions(name="nvidia-cuda-nvrtc-cu12")):
        return "call ti.init before importing the library that loads a later NVRTC"
    return f"run {install_command('cuda12')}"
