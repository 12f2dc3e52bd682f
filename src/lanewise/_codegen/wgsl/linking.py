"""Makes a printed shader fit the places where its buffers lie, which only a launch knows.

Several buffers may share one of wgpu's, a slab, when a task has more of them than the device has bindings. So a shader
is printed with a slab for each buffer, and with a relocation at each index.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

_VIEW = re.compile(r"\bmemory(\d+)(?=_)")
_RELOCATION = re.compile(r"\$\{(\d+) (\d+) ([^}]*)\}")


class Site(NamedTuple):
    """Where a buffer lies: in which of the task's slabs, and at which byte."""

    slab: int
    offset: int = 0


class Binding(NamedTuple):
    name: str
    element_type: str
    slab: int
    is_written: bool


@dataclass(frozen=True)
class Shader:
    """The text comes before and after the declarations of the bindings."""

    head: tuple[str, ...]
    views: tuple[Binding, ...]
    #: Whether the arguments travel with the dispatch. If not, they take the last binding.
    has_immediates: bool
    variables: tuple[str, ...]
    functions: tuple[str, ...]


def relocatable(buffer: int, element_size: int, index: int | str) -> str:
    """An index into a buffer: a constant, or the text of a u32."""
    return f"${{{buffer} {element_size} {index}}}"


def bindings_of(shader: Shader, sites: Sequence[Site]) -> list[Binding]:
    written = {sites[view.slab].slab for view in shader.views if view.is_written}
    bindings: dict[Binding, None] = {}
    for name, element_type, buffer, _ in shader.views:
        slab = sites[buffer].slab
        bindings[Binding(_VIEW.sub(f"memory{slab}", name), element_type, slab, slab in written)] = None
    return list(bindings)


def linked(shader: Shader, sites: Sequence[Site]) -> str:
    """Takes a site for each of the task's buffers."""

    def relocate(match: re.Match[str]) -> str:
        size, index = int(match[2]), match[3]
        offset = sites[int(match[1])].offset // size
        if index.lstrip("-").isdigit():  # in a branch never taken it may be -1, which wgpu refuses
            return f"{min((int(index) + offset) % 2**32, 2**32 // size - 2)}u"
        return f"({index} + {offset}u)" if offset else index

    def placed(text: str) -> str:
        return _VIEW.sub(lambda match: f"memory{sites[int(match[1])].slab}", _RELOCATION.sub(relocate, text))

    bindings = bindings_of(shader, sites)
    arguments = "var<immediate>" if shader.has_immediates else f"@group(0) @binding({len(bindings)}) var<storage, read>"
    header = [*shader.head, f"{arguments} args: Arguments;"]
    for number, (name, element_type, _, is_written) in enumerate(bindings):
        space = f"var<storage, {'read_write' if is_written else 'read'}>"
        header.append(f"@group(0) @binding({number}) {space} {name}: array<{element_type}>;")
    # Buffers that share a slab also share the functions of its views.
    return "\n\n".join(["\n".join([*header, *shader.variables]), *dict.fromkeys(map(placed, shader.functions))]) + "\n"
