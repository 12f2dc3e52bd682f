"""Python runs this as it starts, in each process under `lanewise run`, which puts this folder on PYTHONPATH.

It imports nothing of lanewise until the process asks for Taichi.
"""

import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    alias = importlib.util.spec_from_file_location("_taichi_alias", os.path.join(folder, "..", "taichi_alias.py"))
    assert alias and alias.loader
    module = importlib.util.module_from_spec(alias)
    alias.loader.exec_module(module)
    module.install()
    # This file hides the installation's own, if it has one.
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules["sitecustomize"])


_start()
