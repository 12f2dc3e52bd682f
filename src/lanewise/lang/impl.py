"""Taichi's ways to read the options. `ti.cfg` is the same object."""

from .._runtime.config import Config, cfg

__all__ = ["current_cfg", "get_runtime"]


def current_cfg() -> Config:
    return cfg


#: Programs ask it for `default_fp` and `default_ip`.
get_runtime = current_cfg
