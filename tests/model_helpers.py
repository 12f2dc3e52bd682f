"""For the tests of the memory model."""

import contextlib
import warnings

import numpy as np

import lanewise as ti

array = ti.types.ndarray()


def filled(values, dtype=None):
    values = np.asarray(values)
    field = ti.field(dtype or (ti.f32 if values.dtype.kind == "f" else ti.i32), values.shape)
    field.from_numpy(values.astype(field.dtype.numpy))
    return field


@contextlib.contextmanager
def warnings_of(count, text=""):
    """Exactly so many warnings, each with this text. Gives them."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught
        ti.sync()
    assert [text in str(one.message) for one in caught] == [True] * count, [str(one.message) for one in caught]


def is_parallel(kernel, *args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return "parallel" in ti.inspect(kernel, *args).ir
