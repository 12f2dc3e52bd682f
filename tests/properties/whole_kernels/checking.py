"""Runs a program in this process, and compares what it did with what the oracle expects."""

import runpy
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import lanewise as ti

from .printer import HEADER, script

DEPENDENCE, RANGE = "depend on each other", "out of range"


class Failure(NamedTuple):
    #: Shrinking keeps to one kind.
    kind: str
    detail: str = ""
    #: A line of Python that fails after the program's script.
    assertion: str = ""


def _difference(array, found, expected):
    found = np.asarray(found.to_list() if hasattr(found, "to_list") else found, object).ravel().tolist()
    subject = f'np.ravel(results["{array.name}"])'
    if array.compared == "rows":
        subject, length = f'np.sort(results["{array.name}"]).ravel()', array.shape[-1]
        found, expected = (
            [value for start in range(0, len(cells), length) for value in sorted(cells[start : start + length])]
            for cells in (found, expected)
        )
    if found == expected:
        return None
    allowed = [value if type(value) is set else {value} for value in expected]
    if not (wrong := [cell for cell, values in enumerate(allowed) if found[cell] not in values]):
        return None
    first, values = wrong[0], sorted(allowed[wrong[0]])
    index = list(map(int, np.unravel_index(first, array.shape)))
    detail = f"{array.name}{index or ''} is {found[first]}, not {' or '.join(map(str, values[:9]))}"
    return Failure("wrong answer", f"{detail}; {len(wrong)} cells differ", f"assert {subject}[{first}] in {values}")


def _wrong_warning(messages, words, is_due):
    given = [message for message in messages if words in message]
    if is_due is None or is_due == bool(given):
        return None
    return Failure(f"{'no' if is_due else 'false'} warning of '{words}'", "".join(given[:1]))


def run(program, expected, init):
    """Gives a Failure or None. `init` starts the runtime, and takes further options of `ti.init`."""
    init(**dict(program.options))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        path = Path(folder, "generated.py")
        path.write_text(HEADER + script(program))
        try:
            results = runpy.run_path(str(path))["results"]
        except Exception as error:
            words = "".join(filter(lambda c: not c.isdigit(), str(error).strip().rpartition("\n")[2]))
            return Failure(f"{type(error).__name__}: {words[:50]}", traceback.format_exc(limit=-4))
        finally:
            ti.reset()
    messages = [str(warning.message) for warning in caught]
    failures = [_difference(program.array(name), results[name], values) for name, values in expected.values.items()]
    failures.append(_wrong_warning(messages, DEPENDENCE, expected.warns_of_dependence))
    failures.append(_wrong_warning(messages, RANGE, expected.warns_of_range))
    return next(filter(None, failures), None)


def report(program, failure, arch, **options):
    """A script that shows the failure."""
    options = "".join(f", {name}={value!r}" for name, value in (*options.items(), *program.options))
    comment = "".join(f"# {line}\n" for line in f"{failure.kind}\n{failure.detail}".strip().splitlines())
    return f"{comment}{HEADER}ti.init(ti.{arch}{options})\n{script(program)}{failure.assertion}\n"
