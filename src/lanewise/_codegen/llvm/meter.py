"""For the profiler: reads the clock around each task, and counts its lanes and bytes in scalar registers."""

from __future__ import annotations

from ..._analysis.stretches import Stretch, stretches_of
from ..._ir.nodes import Op, Task
from ..._passes.profiling.meter import BYTES, ISSUED, USEFUL, WORDS
from .lanes import Lanes, Module
from .text import Writer

#: CLOCK_MONOTONIC, and Apple's CLOCK_UPTIME_RAW, since its monotonic clock counts only microseconds.
_CLOCK, _APPLE_CLOCK = 1, 8


def _word(w: Writer, module: Module, task: Task, word: int) -> str:
    program = module.program
    assert program.meter is not None
    start = w(f"load ptr, ptr {w.at('i64', '%args', list(module.names).index(program.meter))}, align 1")
    return w.at("i64", start, WORDS * program.tasks.index(task) + word)


def read_clock(w: Writer, module: Module, task: Task, word: int) -> None:
    """Into the meter, if there is one. Windows counts its own ticks, and the others count nanoseconds."""
    if module.program.meter:
        clock = module.define("clock", None, lambda name: _clock_function(module, name))
        w.do(f"call void {clock}(ptr {_word(w, module, task, word)})")


def _clock_function(module: Module, name: str) -> str:
    w, head = Writer(), f"internal void {name}(ptr %word) nounwind noinline"
    if module.machine.is_windows:
        w("call i32 @QueryPerformanceCounter(ptr %word)")
        return "declare i32 @QueryPerformanceCounter(ptr)\n" + w.function(head)
    time = w.slot("[2 x i64]")
    w(f"call i32 @clock_gettime(i32 {_APPLE_CLOCK if module.machine.is_apple else _CLOCK}, ptr {time})")
    seconds, nanoseconds = (w(f"load i64, ptr {w.at('i64', time, position)}") for position in range(2))
    w.do(f"store i64 {w(f'add i64 {nanoseconds}, ' + w(f'mul i64 {seconds}, {10**9}'))}, ptr %word")
    return "declare i32 @clock_gettime(i32, ptr)\n" + w.function(head)


class Counters:
    """Those of one worker, in the function that runs a task."""

    def __init__(self, lanes: Lanes, task: Task) -> None:
        self._lanes, self._task = lanes, task
        self.stretches: dict[Op, Stretch] = stretches_of(task)
        self._slots = {word: lanes.w.slot("i64", "0") for word in (USEFUL, ISSUED, BYTES) if self.stretches}

    def count(self, stretch: Stretch) -> None:
        """At its start, where the mask is that of all its operations."""
        lanes, w, width = self._lanes, self._lanes.w, self._lanes.width
        on = str(width)
        if lanes.mask is not None:
            bits = lanes.bits(w(f"freeze {lanes.mask_type} {lanes.mask}"))
            on = w(f"call i64 @llvm.ctpop(i64 {bits if width == 64 else w(f'zext i{width} {bits} to i64')})")
        amounts = {BYTES: (on, stretch.bytes)}
        if width > 1:
            amounts |= {USEFUL: (on, stretch.operations), ISSUED: (str(width), stretch.operations)}
        for word, (count, each) in amounts.items():
            total, amount = w(f"load i64, ptr {self._slots[word]}"), w(f"mul i64 {count}, {each}")
            w.do(f"store i64 {w(f'add i64 {total}, {amount}')}, ptr {self._slots[word]}")

    def report(self) -> None:
        w = self._lanes.w
        for word, slot in self._slots.items():
            total = w(f"load i64, ptr {slot}")
            w(f"atomicrmw add ptr {_word(w, self._lanes.module, self._task, word)}, i64 {total} monotonic")
