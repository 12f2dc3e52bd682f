"""Printing on the CPU, where the host empties the output while the kernel waits."""

from .._frontend import language as ti
from .._ir.nodes import OUTPUT, OUTPUT_ROOM, Window
from .intrinsics import at, emit, reloaded
from .sparse import put

_COUNT = Window("count", ti.i32, OUTPUT, 0, 1, owner=OUTPUT)
_WORDS = Window("words", ti.u32, OUTPUT, 1, OUTPUT_ROOM, owner=OUTPUT)
_COMPLETE = Window("complete", ti.i32, OUTPUT, 1 + OUTPUT_ROOM, 1, owner=OUTPUT)


@ti.func
def drain(count):
    """By the one thread whose message was the first not to fit. The host clears the last word when it has done."""
    while reloaded(at(_COMPLETE)) != count:
        emit("pause")
    emit("fence", "device")
    emit("drain")
    while reloaded(at(_COMPLETE)) != 0:
        emit("pause")
    emit("fence", "device")
    ti.atomic_exchange(at(_COUNT), 0)


@ti.func
def write(words):
    while True:
        if reloaded(at(_COUNT)) <= OUTPUT_ROOM:
            start = ti.atomic_add(at(_COUNT), words.n)
            emit("fence", "device")
            if start + words.n <= OUTPUT_ROOM:
                for position in ti.static(range(words.n)):
                    put(at(_WORDS, start + position), words[position])
                emit("fence", "device")
                ti.atomic_add(at(_COMPLETE), words.n)
                break
            if start <= OUTPUT_ROOM:
                drain(start)
        emit("pause")
