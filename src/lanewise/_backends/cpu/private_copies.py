"""Scattered additions without atomics: each worker adds into a copy of its own, and the copies are merged afterwards.

Worker 0 uses the real buffer. A copy is address space that is all zeros between tasks, and costs memory only where
it has been touched. Flags say which stretches the merge has to visit.
"""

from __future__ import annotations

from dataclasses import dataclass

from ..._analysis.accesses import Accesses
from ..._ir.analysis import is_global_access
from ..._ir.dtypes import DType, i32, i64
from ..._ir.nodes import Array, Buffer, Op, Task
from .arithmetic import combine
from .lane_helpers import DIRTY_BYTES, FLAGS_OFFSET
from .lanes import Module
from .text import Writer, type_of
from .workers import chunks_of_work

MOST_TARGETS = 8
_DATA_OFFSET = 64 << 20
#: Room for any 32-bit index. The odd pages keep the copies out of each other's cache sets.
COPY_SIZE = (16 << 30) + 2 * _DATA_OFFSET + 5 * 4096
#: A buffer of at most this size is merged whole, and needs no flags.
_SMALL = 64 << 10
#: The most memory that copies of a dense target may take.
_BUDGET = 4 << 30


@dataclass(eq=False)
class Target:
    buffer: Buffer
    dtype: DType
    additions: list[Op]

    @property
    def has_flags(self) -> bool:
        return self.buffer.space == "argument" or self.buffer.size > _SMALL


def targets_of(task: Task) -> list[Target]:
    """What the task's loop only adds to, without using the old values."""
    if task.loop is None or task.simt or task.loop.attr.waits:
        return []
    targets: dict[tuple[Buffer, DType], Target] = {}
    for found in Accesses(task.body):
        if not found.only_accumulated("add") or getattr(found.place, "strides", None):
            continue
        buffer, dtype = found.ops[0].attr[:2]
        if dtype.bits >= 32 and is_global_access(found.ops[0]) and all(op.args[0].dtype is i32 for op in found.ops):
            targets.setdefault((buffer, dtype), Target(buffer, dtype, [])).additions += found.ops
    return sorted(targets.values(), key=lambda target: -len(target.additions))[:MOST_TARGETS]


def is_worthwhile(w: Writer, module: Module, target: Target, additions: str, workers: str, copies: str) -> str:
    """Whether the atomics that would be saved cost more than merging copies that were touched all over."""
    size = str(min(target.buffer.size, 4 << 20) if target.buffer.is_pool else target.buffer.size)
    owner = target.additions[0].attr.owner
    if isinstance(owner, Array):
        size = str(target.dtype.size)
        for extent in owner.extents:
            text = str(extent.attr) if extent.kind == "const" else module.names[extent]
            size = w(f"mul i64 {size}, {text if extent.dtype is i64 else w(f'sext i32 {text} to i64')}")
    total = w(f"mul i64 {size}, {workers}")
    pays = w(f"icmp uge i64 {additions}, {w(f'lshr i64 {total}, 7')}")
    fits = w(f"and i1 {w(f'icmp ule i64 {total}, {_BUDGET}')}, {w(f'icmp ne ptr {copies}, null')}")
    return w(f"or i1 {w(f'and i1 {pays}, {fits}')}, {w(f'icmp eq i64 {workers}, 1')}")


def _header(w: Writer, copies: str, worker: str) -> str:
    return w.at("i8", copies, w(f"mul i64 {w(f'add i64 {worker}, -1')}, {COPY_SIZE}"))


def own_copy(w: Writer, buffer: str, copies: str, worker: str, alone: str) -> tuple[str, str]:
    """Where this worker adds, and the header that goes with that, or null."""
    header = _header(w, copies, worker)
    has_copy = w(f"and i1 {alone}, {w(f'icmp ne i64 {worker}, 0')}")
    data = w(f"select i1 {has_copy}, ptr {w.at('i8', header, _DATA_OFFSET)}, ptr {buffer}")
    return data, w(f"select i1 {has_copy}, ptr {header}, ptr null")


def merge(w: Writer, module: Module, target: Target, width: int, workers: str, copies: str) -> None:
    dtype = target.dtype
    stretches = str(-(-target.buffer.size // DIRTY_BYTES))
    if target.has_flags:
        highest, vector = w.slot("i32", "0"), type_of(i32, width)
        with w.count(1, workers) as worker:
            header = _header(w, copies, worker)
            own = w(f"call i32 @llvm.vector.reduce.smax({vector} {w(f'load {vector}, ptr {header}')})")
            w.do(f"store i32 {combine(w, 'max', i32, 0, own, w(f'load i32, ptr {highest}'))}, ptr {highest}")
            w.do(f"store {vector} zeroinitializer, ptr {header}")
        last = w(f"zext i32 {w(f'load i32, ptr {highest}')} to i64")
        stretches = w(f"add i64 {w(f'udiv i64 {last}, {DIRTY_BYTES // dtype.size}')}, 2")
    arguments = w.slot("[2 x ptr]")
    w.do(f"store ptr {module.names[target.buffer]}, ptr {arguments}")
    w.do(f"store ptr {copies}, ptr {w.at('ptr', arguments, 1)}")
    key = dtype, target.has_flags, max(width, 4)
    function = module.define("merge", key, lambda name: _merge_function(name, *key))
    helpers = w(f"select i1 {w(f'icmp ugt i64 {stretches}, 64')}, i64 {workers}, i64 1")
    w.do(f"call void @lanewise_run(ptr {function}, ptr {arguments}, i64 {stretches}, i64 {helpers}, i64 {workers})")


def _merge_function(name: str, dtype: DType, has_flags: bool, width: int) -> str:
    w = Writer()
    vector, mask_type, bits = type_of(dtype, width), f"<{width} x i1>", f"<{width} x i{dtype.bits}>"
    buffer, copies = w("load ptr, ptr %args"), w(f"load ptr, ptr {w.at('ptr', '%args', 1)}")
    with chunks_of_work(w) as (begin, end), w.count(1, "%workers") as worker, w.count(begin, end) as stretch:
        header, skip = _header(w, copies, worker), w.label("clean")
        if has_flags:
            flag = w.at("i8", w.at("i8", header, FLAGS_OFFSET), stretch)
            w.leave_unless(w(f"icmp ne i8 {w(f'load i8, ptr {flag}')}, 0"), skip)
            w.do(f"store i8 0, ptr {flag}")
        start = w(f"mul i64 {stretch}, {DIRTY_BYTES}")
        sources, sums = w.at("i8", w.at("i8", header, _DATA_OFFSET), start), w.at("i8", buffer, start)
        with w.count(0, DIRTY_BYTES // dtype.size // width) as position:
            source, pointer = w.at(vector, sources, position), w.at(vector, sums, position)
            terms = w(f"load {vector}, ptr {source}, align 1")
            # Other fields lie between the target's elements, and nothing may be added to those, not even zero.
            mask = w(f"icmp ne {bits} {w(f'bitcast {vector} {terms} to {bits}')}, zeroinitializer")
            place = f"ptr align 4 {pointer}, {mask_type} {mask}"
            old = w(f"call {vector} @llvm.masked.load({place}, {vector} zeroinitializer)")
            w.do(f"call void @llvm.masked.store({vector} {combine(w, 'add', dtype, width, old, terms)}, {place})")
            w.do(f"store {vector} zeroinitializer, ptr {source}, align 1")
        w.fall_into(skip)
    return w.function(f"internal void {name}(ptr %args, i64 %worker, i64 %workers) nounwind")
