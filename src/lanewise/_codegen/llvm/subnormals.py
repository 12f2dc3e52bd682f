"""Flushes subnormal numbers to zero while a thread is in a kernel. Arithmetic on them can be 100 times as slow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .text import Writer

#: FTZ and DAZ in x86's MXCSR, for results and for operands. FZ in Arm's FPCR does both.
_X86_BITS, _ARM_BITS = 1 << 15 | 1 << 6, 1 << 24


@contextmanager
def flushed(w: Writer, architecture: str) -> Iterator[None]:
    """LLVM does not know what the mode affects, so put only calls that it cannot inline within this."""
    if architecture == "x86_64":
        saved = w.slot("i32")
        w.do(f"call void @llvm.x86.sse.stmxcsr(ptr {saved})")
        mode = w.slot("i32", w(f"or i32 {w(f'load i32, ptr {saved}')}, {_X86_BITS}"))
        w.do(f"call void @llvm.x86.sse.ldmxcsr(ptr {mode})")
        yield
        w.do(f"call void @llvm.x86.sse.ldmxcsr(ptr {saved})")
    elif architecture == "aarch64":
        saved = w("call i64 @llvm.aarch64.get.fpcr()")
        w.do(f"call void @llvm.aarch64.set.fpcr(i64 {w(f'or i64 {saved}, {_ARM_BITS}')})")
        yield
        w.do(f"call void @llvm.aarch64.set.fpcr(i64 {saved})")
    else:
        yield
