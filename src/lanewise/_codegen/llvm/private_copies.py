"""Scattered additions without atomics: each worker adds into a copy of its own, and the copies are merged afterwards.

Worker 0 uses the real buffer, and the others' copies lie in an arena. Flags say which stretches the merge has to visit.
The copies have a limit. Beyond it, as in the part of a pool that has only now filled, all workers add atomically.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..._ir.dtypes import DType, i32, i64
from ..._ir.nodes import Array
from ..._ir.operations import identity
from ..._passes.cpu.private_copies import CopiedTarget
from . import arenas
from .arenas import DIRTY_BYTES, FLAGS_OFFSET, OVERHANG
from .arithmetic import combine
from .lanes import Module
from .masked import masked_load, masked_store
from .text import Writer, type_of
from .workers import chunks_of_work

#: With the overhang, any index that is not negative.
_NO_LIMIT = (1 << 31) - 1
#: What a worker tells its helpers: the header of its copy or null, the limit, the real buffer and the arena.
RECORD = "{ptr, i32, ptr, ptr}"
#: The most memory that copies of a dense target may take.
_BUDGET = 4 << 30


class OwnCopy(NamedTuple):
    """Where a worker adds. The limit is 0 if all additions are atomic."""

    pointer: str
    limit: str
    #: None if the target has no flags.
    header: str | None
    record: str
    #: What its bits are combined with by xor: see `CopiedTarget.operator`.
    bias: str


def _identity_bits(operator: str, dtype: DType) -> str:
    bits = np.array(identity(operator, dtype), dtype.numpy).view(f"i{dtype.size}")
    return str(bits.item())


def _size(w: Writer, module: Module, target: CopiedTarget) -> str:
    owner = target.additions[0].address.owner
    if not isinstance(owner, Array):
        return str(target.buffer.size)
    size = str(target.dtype.size)
    for extent in owner.extents:
        text = str(extent.integer) if extent.kind == "const" else module.names[extent]
        size = w(f"mul i64 {size}, {text if extent.dtype is i64 else w(f'sext i32 {text} to i64')}")
    return size


def prepare(w: Writer, module: Module, target: CopiedTarget, additions: str, workers: str, arena: str) -> str:
    """Sets the arena's limit for a task, and says whether there will be copies to merge."""
    size = touched = _size(w, module, target)
    if target.buffer.is_pool:
        size = w(f"call i64 @llvm.umin(i64 {size}, i64 {arenas.read(w, arena, 'pool_room')})")
        touched = str(min(target.buffer.size, 4 << 20))
    # The atomics that are saved must cost more than merging copies that were touched all over.
    total, is_shared = w(f"mul i64 {touched}, {workers}"), w(f"icmp sgt i64 {workers}, 1")
    pays = w(f"icmp uge i64 {additions}, {w(f'lshr i64 {total}, 7')}")
    is_wanted = w(f"and i1 {pays}, {w(f'icmp ule i64 {total}, {_BUDGET}')}")
    covered = w.slot("i64", "0")
    with w.when(w(f"and i1 {is_wanted}, {is_shared}")):
        w.do(f"store i64 {w(f'call i64 @lanewise_make_room(ptr {arena}, i64 {size})')}, ptr {covered}")
    elements = w(f"udiv i64 {w(f'load i64, ptr {covered}')}, {target.dtype.size}")
    limit = w(f"call i64 @llvm.umin(i64 {elements}, i64 {_NO_LIMIT})")
    w.do(
        f"store i64 {w(f'select i1 {is_shared}, i64 {limit}, i64 {_NO_LIMIT}')}, ptr {arenas.field(w, arena, 'limit')}"
    )
    return w(f"icmp ne i64 {elements}, 0")


def _header(w: Writer, arena: str, worker: str) -> str:
    offset = w(f"mul i64 {w(f'add i64 {worker}, -1')}, {arenas.read(w, arena, 'stride')}")
    return w.at("i8", arenas.read(w, arena, "start"), offset)


def own_copy(w: Writer, module: Module, target: CopiedTarget, arena: str, worker: str) -> OwnCopy:
    buffer, header = module.names[target.buffer], _header(w, arena, worker)
    limit = w(f"trunc i64 {arenas.read(w, arena, 'limit')} to i32")
    has_copy = w(f"and i1 {w(f'icmp ne i32 {limit}, 0')}, {w(f'icmp ne i64 {worker}, 0')}")
    pointer = w(f"select i1 {has_copy}, ptr {w.at('i8', header, arenas.read(w, arena, 'data'))}, ptr {buffer}")
    header = w(f"select i1 {has_copy}, ptr {header}, ptr null")
    record, bits = w.slot(RECORD), f"i{target.dtype.bits}"
    bias = w(f"select i1 {has_copy}, {bits} {_identity_bits(target.operator, target.dtype)}, {bits} 0")
    w.do(f"store {w.pack(['ptr', 'i32', 'ptr', 'ptr'], [header, limit, buffer, arena])}, ptr {record}")
    return OwnCopy(pointer, limit, header if target.has_flags else None, record, bias)


def merge(w: Writer, module: Module, target: CopiedTarget, width: int, workers: str, arena: str) -> None:
    dtype = target.dtype
    stretches = str(-(-(target.buffer.size + OVERHANG * dtype.size) // DIRTY_BYTES))
    if target.has_flags:
        highest, vector = w.slot("i32", "0"), type_of(i32, width)
        with w.count(1, workers) as worker:
            header = _header(w, arena, worker)
            own = w(f"call i32 @llvm.vector.reduce.smax({vector} {w(f'load {vector}, ptr {header}')})")
            w.do(f"store i32 {combine(w, 'max', i32, 0, own, w(f'load i32, ptr {highest}'))}, ptr {highest}")
            w.do(f"store {vector} zeroinitializer, ptr {header}")
        last = w(f"zext i32 {w(f'load i32, ptr {highest}')} to i64")
        stretches = w(f"add i64 {w(f'udiv i64 {last}, {DIRTY_BYTES // dtype.size}')}, 2")
    arguments = w.slot("[2 x ptr]")
    w.do(f"store ptr {module.names[target.buffer]}, ptr {arguments}")
    w.do(f"store ptr {arena}, ptr {w.at('ptr', arguments, 1)}")
    key = dtype, target.operator, target.has_flags, max(width, 4)
    function = module.define("merge", key, lambda name: _merge_function(module, name, *key))
    helpers = w(f"select i1 {w(f'icmp ugt i64 {stretches}, 64')}, i64 {workers}, i64 1")
    w.do(f"call void @lanewise_run(ptr {function}, ptr {arguments}, i64 {stretches}, i64 {helpers}, i64 {workers})")


def _merge_function(module: Module, name: str, dtype: DType, operator: str, has_flags: bool, width: int) -> str:
    w = Writer()
    vector, bits = type_of(dtype, width), f"<{width} x i{dtype.bits}>"
    buffer, arena = w("load ptr, ptr %args"), w(f"load ptr, ptr {w.at('ptr', '%args', 1)}")
    data = arenas.read(w, arena, "data")
    with chunks_of_work(w) as (begin, end), w.count(1, "%workers") as worker, w.count(begin, end) as stretch:
        header, skip = _header(w, arena, worker), w.label("clean")
        if has_flags:
            flag = w.at("i8", w.at("i8", header, FLAGS_OFFSET), stretch)
            w.leave_unless(w(f"icmp ne i8 {w(f'load i8, ptr {flag}')}, 0"), skip)
            w.do(f"store i8 0, ptr {flag}")
        start = w(f"mul i64 {stretch}, {DIRTY_BYTES}")
        sources, sums = w.at("i8", w.at("i8", header, data), start), w.at("i8", buffer, start)
        with w.count(0, DIRTY_BYTES // dtype.size // width) as position:
            source, pointer = w.at(vector, sources, position), w.at(vector, sums, position)
            terms = w(f"load {vector}, ptr {source}, align 1")
            # Other fields lie between the target's elements, and nothing may be added to those, not even zero.
            raw = w(f"bitcast {vector} {terms} to {bits}")
            mask = w(f"icmp ne {bits} {raw}, zeroinitializer")
            raw = w(f"xor {bits} {raw}, splat (i{dtype.bits} {_identity_bits(operator, dtype)})")
            terms = w(f"bitcast {bits} {raw} to {vector}")
            old = masked_load(w, module, dtype, width, pointer, mask)
            masked_store(w, module, dtype, width, pointer, mask, combine(w, operator, dtype, width, old, terms))
            w.do(f"store {vector} zeroinitializer, ptr {source}, align 1")
        w.fall_into(skip)
    return w.function(f"internal void {name}(ptr %args, i64 %worker, i64 %workers) nounwind")
