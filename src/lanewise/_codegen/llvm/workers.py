"""What generated code knows of the pool of threads, which is `_devices/cpu/workers.ll`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .text import Writer

DECLARATIONS = """declare void @lanewise_run(ptr, ptr, i64, i64, i64) nounwind
declare {i64, i64} @lanewise_next(i64) nounwind
declare void @lanewise_pause() nounwind
declare void @lanewise_drain() nounwind
declare ptr @lanewise_stop_flag() nounwind memory(none)
declare i64 @lanewise_make_room(ptr, i64) nounwind
"""


@contextmanager
def chunks_of_work(w: Writer) -> Iterator[tuple[str, str]]:
    """In a job's function: gives the begin and the end of each stretch of units that `%worker` gets."""
    head, done = w.label("chunk"), w.label("drained")
    w.fall_into(head)
    pair = w("call {i64, i64} @lanewise_next(i64 %worker)")
    begin, end = (w(f"extractvalue {{i64, i64}} {pair}, {position}") for position in range(2))
    w.leave_unless(w(f"icmp slt i64 {begin}, {end}"), done)
    yield begin, end
    w.do(f"br label %{head}")
    w.start(done)
