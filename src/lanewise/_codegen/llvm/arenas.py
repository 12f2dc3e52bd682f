"""The layout of the memory of private copies, which the device provides.

An arena holds a copy for each worker but the first, and is all zeros between tasks. A copy is the highest index that
each lane has used, a flag for each stretch, and the elements.
"""

from __future__ import annotations

from .text import Writer

#: A copy has a flag for each stretch of this many bytes.
DIRTY_BYTES = 1024
FLAGS_OFFSET = 256
#: An access that starts below a copy's limit may go on for this many elements.
OVERHANG = 64
FIELDS = (
    "start",
    "size",
    "copies",
    "stride",  # the bytes from one copy to the next
    "data",  # from a copy's start to its elements
    "room",  # the largest target, in bytes
    "pool_room",  # the bytes of a pool that are worth covering. Additions beyond them raise it
    "limit",  # of the running task, in elements. Additions to later ones are atomic
    "refused",  # the size that the system last refused
)


def field(w: Writer, arena: str, name: str) -> str:
    return w.at("i64", arena, FIELDS.index(name))


def read(w: Writer, arena: str, name: str) -> str:
    return w(f"load {'ptr' if name == 'start' else 'i64'}, ptr {field(w, arena, name)}")
