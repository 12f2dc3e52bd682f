"""Lets tests share compiled kernels. Much of their time would go to the same ones for fills, reads and copies.

A test that takes `monkeypatch` may change the compiler, and so does without. So do the folders that test the compiler.
"""

import inspect
import pickle

import pytest

from lanewise._compiler.keys import key_of
from lanewise._devices import interface

FOLDERS = ("autodiff", "exchange", "language", "maths", "simt", "sparse", "spatial", "tools", "ui")
_artifacts = {}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    build = interface.build

    def build_once(traced, target, cache):
        if (key := key_of(traced, target)) not in _artifacts:
            _artifacts[key] = pickle.dumps(build(traced, target, cache))
        return pickle.loads(_artifacts[key])

    with pytest.MonkeyPatch.context() as patch:
        if item.path.parent.name in FOLDERS and "monkeypatch" not in inspect.signature(item.function).parameters:
            patch.setattr(interface, "build", build_once)
        return (yield)
