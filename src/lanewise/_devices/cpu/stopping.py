"""Lets Ctrl-C end a kernel that does not end by itself.

Python runs its handler only once the launch has returned, but its signal handler in C writes to the wake-up socket at
once. A thread watches that socket, and sets a flag which the loops that might be endless look at.
"""

from __future__ import annotations

import _signal  # the wrappers in `signal` convert to enums, which takes longer than a launch
import contextlib
import ctypes
import math
import os
import selectors
import socket
import threading
import time
from collections.abc import Callable

#: In seconds. A kernel that ends within this time after Ctrl-C runs whole.
GRACE = 2.0


class Watcher:
    def __init__(self, flag_address: int) -> None:
        self.flag = ctypes.c_int32.from_address(flag_address)
        #: Held to set the flag, so that it is never left set for a later launch.
        self._lock = threading.Lock()
        #: A token for the launch that is running.
        self._launch: object = None
        self._process = 0
        self._received = bytearray()

    def _start(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        self._process, self._lock = os.getpid(), threading.Lock()
        threading.Thread(target=self._watch, name="lanewise Ctrl-C", daemon=True).start()

    def _receive(self) -> bytes:
        with contextlib.suppress(BlockingIOError):
            return self._reader.recv(256)
        return b""

    def _watch(self) -> None:
        launch, deadline = None, math.inf
        selector = selectors.DefaultSelector()
        selector.register(self._reader, selectors.EVENT_READ)
        while True:
            selector.select(None if launch is None else max(deadline - time.monotonic(), 0))
            with self._lock:
                launch = launch if launch is self._launch else None
                signals = self._receive()
                self._received += signals
                presses = signals.count(_signal.SIGINT)
                if presses and launch is None and self._launch is not None:
                    # A handler of the program's own may not mean to stop, so it takes a second press.
                    is_default = _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler
                    launch, deadline = self._launch, time.monotonic() + (GRACE if is_default else 1e6)
                    presses -= 1
                if launch is not None and presses:
                    deadline = min(deadline, time.monotonic() + GRACE)
                if launch is not None and time.monotonic() >= deadline:
                    self.flag.value, launch = 1, None

    def stoppable(self, run: Callable[..., None], name: str) -> Callable[..., None]:
        note = f"The kernel {name} was stopped part of the way through. What it writes is incomplete."

        def launch(*values: object) -> None:
            # An interrupt may have cut the last launch's cleaning up short.
            self._launch, self.flag.value = None, 0
            if threading.get_ident() != threading.main_thread().ident:
                return run(*values)  # Ctrl-C goes to the main thread
            if self._process != os.getpid():
                self._start()
            earlier, own = -1, self._writer.fileno()
            try:
                self._launch = object()
                earlier = _signal.set_wakeup_fd(own)
                run(*values)
                if self.flag.value:
                    raise KeyboardInterrupt
            except BaseException as error:
                if self.flag.value:
                    error.add_note(note)
                with self._lock:  # a later launch must not take this Ctrl-C for its own
                    self._received += self._receive()
                raise
            finally:
                earlier = -1 if earlier == own else earlier
                _signal.set_wakeup_fd(earlier)
                with self._lock:
                    self._launch = None
                    if earlier != -1 or self._received:
                        self._pass_on(earlier)

        return launch

    def _pass_on(self, descriptor: int) -> None:
        """An event loop learns of signals through the wake-up socket that it has set."""
        signals, self._received = self._received + self._receive(), bytearray()
        if signals and descriptor != -1:
            with contextlib.suppress(OSError):
                if os.name == "posix":  # it may be a pipe
                    os.write(descriptor, signals)
                else:
                    with socket.socket(fileno=socket.dup(descriptor)) as other:
                        other.send(signals)
