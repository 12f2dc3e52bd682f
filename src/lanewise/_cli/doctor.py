"""List the devices with what they can do, test each, and say what to install for the missing ones."""

import argparse
import itertools
import os
import platform
import textwrap

import lanewise as ti

from .._devices.features import describe
from .._errors import UnavailableError
from .._runtime.config import is_enabled
from .._runtime.context import current


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def execute(arguments: argparse.Namespace) -> int:
    os.environ.pop("TI_ARCH", None)  # it would take the place of every arch below
    version = ".".join(map(str, ti.__version__))
    print(f"lanewise {version}, Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    passed = [_examine("cpu", None)]
    for name in ("cuda", "metal", "vulkan"):
        for index in itertools.count():
            try:
                passed.append(_examine(name, index))
            except UnavailableError as error:
                is_listed = name != "cuda" and is_enabled(getattr(ti, name)) and index < _count_adapters(name)
                if is_listed or not index:
                    cause = str(error).partition(f"{name}: ")[2]  # not wrapped, so that a command can be pasted
                    print(f"\n{_title(name, index if is_listed else None)}: not available\n  {cause}")
                if not is_listed:
                    break
    ti.reset()
    return 0 if all(passed) else 1


def _count_adapters(name: str) -> int:
    try:
        from .._devices.webgpu.adapters import find_adapters
    except (ImportError, OSError):  # which ti.init has given as the cause
        return 0
    return len(find_adapters(name))


def _title(name: str, index: int | None) -> str:
    return f"ti.{name}" if index is None else f"ti.{name}, device={index}"


def _examine(name: str, index: int | None) -> bool:
    from .self_test import CHECKS

    options = {"arch": getattr(ti, name), "device": index, "enable_fallback": False, "offline_cache": False}
    ti.init(**options)
    device = current().device
    print(f"\n{_title(name, index)}: {device.name}")
    for feature, value in describe(device.target.capabilities).items():
        print(f"  {feature.replace('`', ''):24}{value}")
    passed = True
    for title, check in CHECKS.items():
        print(f"  {f'Test: {title}':24}", end="", flush=True)  # shows where, if the driver ends the process
        try:
            check()
        except Exception as error:
            passed = False
            print(f"FAILED\n{textwrap.indent(f'{type(error).__name__}: {str(error).strip()}', '    ')}")
        else:
            print("ok")
    return passed
