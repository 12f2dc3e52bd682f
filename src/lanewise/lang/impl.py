"""Taichi's ways to read the options. `ti.cfg` is the same object."""

from types import SimpleNamespace
from typing import Any

from .._runtime import context
from .._runtime.config import Config, cfg
from .._runtime.lifecycle import sync
from .util import in_taichi_scope as inside_kernel

__all__ = ["current_cfg", "default_cfg", "get_runtime", "inside_kernel"]


def current_cfg() -> Config:
    return cfg


def default_cfg() -> Config:
    return Config()


class _Runtime:
    """Programs ask it for options such as `default_fp`, and to wait for the device."""

    sync = staticmethod(sync)

    @property
    def prog(self) -> Any:
        """None until there is a device. Programs test that to learn whether to call `ti.init`."""
        return context._context and SimpleNamespace(config=current_cfg, synchronize=sync)

    def __getattr__(self, name: str) -> Any:
        return getattr(cfg, name)


def get_runtime() -> _Runtime:
    return _Runtime()
