"""The memory of private copies. A launch makes it as large as its target, since only it knows an array's size."""

from __future__ import annotations

import ctypes
import warnings
from collections.abc import Callable

from ..._codegen.llvm.arenas import DIRTY_BYTES, FIELDS, field, read
from ..._codegen.llvm.text import Writer
from ..._compiler.cpu.llvm import Machine
from .address_space import SPARSE_FLAGS

#: Where address space costs, the bytes of a pool that its copies cover at first.
_FIRST_POOL_ROOM = 16 << 20
_MEM_COMMIT_AND_RESERVE, _MEM_RELEASE, _PAGE_READWRITE = 0x3000, 0x8000, 4
_READ_AND_WRITE = 3


class Arena(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in FIELDS]
    pool_room: int
    refused: int
    _has_warned = False

    def __init__(self, copies: int, is_costly: bool, unmap: Callable[[int, int], None]) -> None:
        super().__init__(copies=copies, pool_room=_FIRST_POOL_ROOM if is_costly else 1 << 40)
        self._unmap = unmap

    def __del__(self) -> None:
        self._unmap(self.start, self.size)

    def report_refusal(self, kernel: str) -> None:
        size, self.refused = self.refused, 0
        self.pool_room = min(self.pool_room, max(self.room, _FIRST_POOL_ROOM))
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"The system refused {size:,} bytes for the threads' own sums in {kernel}, so its additions were "
                "atomic, which can be 10 times slower. Allow more memory, or lower cpu_num_threads in ti.init.",
                RuntimeWarning,
                stacklevel=2,
            )


def arena_source(machine: Machine) -> str:
    """`lanewise_make_room` grows an arena for a target of so many bytes, and gives the bytes that it then covers."""
    if machine.is_windows:
        declarations = "declare ptr @VirtualAlloc(ptr, i64, i32, i32)\ndeclare i32 @VirtualFree(ptr, i64, i32)\n"
        allocate = f"@VirtualAlloc(ptr null, i64 %size, i32 {_MEM_COMMIT_AND_RESERVE}, i32 {_PAGE_READWRITE})"
        release, failure = f"@VirtualFree(ptr %start, i64 0, i32 {_MEM_RELEASE})", "null"
    else:
        declarations = "declare ptr @mmap(ptr, i64, i32, i32, i32, i64)\ndeclare i32 @munmap(ptr, i64)\n"
        allocate = f"@mmap(ptr null, i64 %size, i32 {_READ_AND_WRITE}, i32 {SPARSE_FLAGS}, i32 -1, i64 0)"
        release, failure = "@munmap(ptr %start, i64 %size)", "inttoptr (i64 -1 to ptr)"
    w = Writer()
    with w.when(w("icmp ne i64 %size, 0")):
        w(f"call i32 {release}")
    unmap = w.function("void @lanewise_unmap(ptr %start, i64 %size)")

    w = Writer()
    earlier = read(w, "%arena", "room")
    with w.when(w(f"icmp ugt i64 %bytes, {earlier}")):
        # With an eighth to spare, for an array that grows. The odd pages keep copies out of each other's cache sets.
        spare = w("lshr i64 %bytes, 3")
        room = w(f"add i64 {w(f'or i64 {spare}, 65535')}, %bytes")
        flags = w(f"udiv i64 {room}, {DIRTY_BYTES}")
        data = w(f"and i64 {w(f'add i64 {flags}, 8192')}, -4096")
        end = w(f"add i64 {data}, {room}")
        stride = w(f"add i64 {w(f'or i64 {end}, 65535')}, {1 + 5 * 4096}")
        w.do(f"%size = mul i64 {stride}, {read(w, '%arena', 'copies')}")
        start = w(f"call ptr {allocate}")
        with w.when(w(f"icmp eq ptr {start}, {failure}")):
            w.do(f"store i64 %size, ptr {field(w, '%arena', 'refused')}")
            w.do(f"ret i64 {earlier}")
            w.start(w.label("unreachable"))
        w.do(f"call void @lanewise_unmap(ptr {read(w, '%arena', 'start')}, i64 {read(w, '%arena', 'size')})")
        w.do(f"store ptr {start}, ptr {field(w, '%arena', 'start')}")
        for name, value in {"size": "%size", "stride": stride, "data": data, "room": room}.items():
            w.do(f"store i64 {value}, ptr {field(w, '%arena', name)}")
    return declarations + unmap + w.function("i64 @lanewise_make_room(ptr %arena, i64 %bytes)", "i64 %bytes")
