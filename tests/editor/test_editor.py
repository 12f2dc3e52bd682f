"""What editors and type checkers read in the source agrees with what runs. `scripts/check_editor.py` runs them."""

import dataclasses
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import correct_program
import numpy as np
import pytest
from public_names import public_names

import lanewise as ti
from lanewise._runtime.config import Config


def test_the_generated_lists_of_names_are_up_to_date():
    files = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "update_names.py"))["updated_files"]()
    stale = [path.name for path, text in files.items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "Run python scripts/update_names.py"


def has_written_docstring(thing):
    """An editor reads the source, so it cannot see one that is assigned. A method may inherit its own."""
    if inspect.isclass(thing):
        return bool(thing.__doc__)
    doc = inspect.getdoc(thing)
    return bool(doc) and (thing.__doc__ is None or doc.splitlines()[0] in inspect.getsource(thing))


def test_every_public_function_and_class_has_a_docstring_in_its_source():
    lacking = {}
    for name, thing in public_names().items():
        thing = thing.fget if isinstance(thing, property) else getattr(thing, "__func__", thing)
        thing = inspect.unwrap(thing) if callable(thing) else thing
        if (inspect.isfunction(thing) or inspect.isclass(thing)) and not has_written_docstring(thing):
            lacking.setdefault(thing, name)
    assert sorted(lacking.values()) == []


def test_init_names_and_describes_each_option():
    parameters = inspect.signature(ti.init).parameters.keys()
    assert {option.name for option in dataclasses.fields(Config)} - parameters == set()
    assert parameters ^ set(re.findall(r"(?m)^    (\w+): ", inspect.getdoc(ti.init))) == set()


def test_help_does_not_load_mpi():
    program = "import sys; sys.modules['mpi4py'] = None; import lanewise as ti; help(ti)"
    page = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "class GUI" in page and "kernel(fn" in page


def test_the_spellings_for_type_checkers_run(arch):
    correct_program.main()


def test_an_annotated_array_is_checked_and_other_notes_are_skipped():
    @ti.kernel
    def first(a: Annotated[np.ndarray, "metres", ti.types.ndarray(ti.f32)], times: Annotated[int, "count"]) -> float:
        return a[0] * times

    ti.init(ti.cpu)
    assert first(np.float32([1.5]), 3) == 4.5
    with pytest.raises(ValueError, match="scalars of f32"):
        first(np.int32([1]), 3)
