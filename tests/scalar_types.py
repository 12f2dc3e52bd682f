"""The scalar types as pytest parameters, by name. Each is skipped on back ends that lack it."""

import numpy as np
import pytest


def _parameter(name):
    capability = {"i64": "i64", "u64": "i64", "f16": "f16", "f64": "f64"}.get(name)
    return pytest.param(name, marks=[pytest.mark.needs(capability)] if capability else [])


INTEGERS = [_parameter(name) for name in ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64")]
FLOATS = [_parameter(name) for name in ("f16", "f32", "f64")]


def numpy_type(name):
    return np.dtype(f"{name[0]}{int(name[1:]) // 8}")
