"""Write the lists of names that editors and type checkers need to see in the source, from the names at run time.

Run it after a change to the names of `lanewise/__init__.py`. A test fails until then.
"""

import itertools
import re
import textwrap
from pathlib import Path

import lanewise as ti
from lanewise._frontend.matrix import SWIZZLES

ROOT = Path(ti.__file__).parent
#: As with Taichi, `from lanewise import *` leaves a program's own `load` or `save` alone.
NOT_STARRED = ("capture", "load", "mpi", "raw_kernel", "save", "spatial")


def _listed(start: str, names: list[str]) -> str:
    items = textwrap.fill(
        " ".join(f'"{name}",' for name in names), 120, initial_indent="    ", subsequent_indent="    "
    )
    return f"{start}[\n{items}\n]  # fmt: skip\n"


def _public_names() -> str:
    names = [name for name in dir(ti) if name[0] != "_" and name not in NOT_STARRED]
    imports = [
        f"from .{module} import {member} as {name}" if member else f"from . import {module} as {name}"
        for name, (module, member) in sorted(ti._LAZY.items())
    ]
    return _listed("__all__ = ", names) + "\nif _typing.TYPE_CHECKING:\n" + "".join(f"    {line}\n" for line in imports)


def _swizzles() -> str:
    choices = (itertools.product(letters, repeat=count) for letters in SWIZZLES for count in range(1, 5))
    return _listed("Swizzle = Literal", ["".join(name) for names in choices for name in names])


def updated_files() -> dict[Path, str]:
    """The text that each should have."""
    blocks = {"__init__.py": _public_names(), "_frontend/swizzles.py": _swizzles()}
    return {
        ROOT / name: re.sub(
            r"(?ms)^(# begin .*?\n).*?^(# end )",
            lambda found: found[1] + block + found[2],
            (ROOT / name).read_text(encoding="utf-8"),
        )
        for name, block in blocks.items()
    }


if __name__ == "__main__":
    for path, text in updated_files().items():
        path.write_text(text, encoding="utf-8")
