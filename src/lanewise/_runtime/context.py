"""Opens a device, and owns what lives on it."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
import traceback
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from .._compiler.cache import DiskCache, no_cache
from .._devices import backend
from .._devices.interface import Cache, Device, DeviceRequest, Memory
from .._errors import TaichiRuntimeError, UnavailableError
from .._ir.nodes import OUTPUT, OUTPUT_ROOM, SCRATCH, STATUS, Buffer, Message, Program
from .config import CPU, GPU, Arch, Config, backend_name, cfg, is_enabled, named_arch, parse, served_by
from .messages import drain_output, flush_output, report_status
from .timings import Timings

#: Held around every compilation, launch and transfer.
LOCK = threading.RLock()


class Dependent(Protocol):
    def release(self, reason: str) -> None:
        """Let go of the device's memory and code."""


class Session:
    def __init__(self, device: Device, config: Config) -> None:
        self.device, self.options = device, config.options
        self.pool_budget = int(config.device_memory_GB * 2**30) or device.pool_budget
        #: Whoever owns a memory keeps it alive.
        self.memories: weakref.WeakValueDictionary[Buffer, Memory] = weakref.WeakValueDictionary()
        self.dependents: weakref.WeakSet[Any] = weakref.WeakSet()
        #: Whether a kernel that may print, or one that may fail, has been launched since the last look.
        self.may_have_printed = self.may_have_failed = False
        #: The most words that launches on a GPU have printed since then.
        self._most_printed = 0.0
        self.timings, self._times_launches = Timings(), config.kernel_profiler
        self._messages: dict[int, Message] = {}
        self._own: list[Memory] = []
        #: All that `ti.random` keeps between launches. A checkpoint carries both.
        self.random_seed, self.random_launches = config.random_seed, 0
        #: Whether the program gave that seed, which a checkpoint then leaves as it is.
        self.has_chosen_seed = False

    def memory(self, buffer: Buffer) -> Memory:
        memory = self.memories.get(buffer)
        if memory is None:
            try:
                memory = self.memories[buffer] = self.device.allocate(buffer.size, buffer.is_pool)
            except TaichiRuntimeError as error:
                if buffer.is_pool:
                    error.add_note("This is for a sparse tree's pools. Lower device_memory_GB in ti.init.")
                raise
            if buffer.is_tables:
                memory.keep_pages_small()
            if buffer in (SCRATCH, STATUS, OUTPUT):
                self._own.append(memory)
        return memory

    def load(self, program: Program) -> Callable[..., None]:
        self._messages.update((message.number, message) for message in program.messages)
        memories = {buffer: self.memory(buffer) for buffer in program.buffers}
        if OUTPUT in memories:
            self.device.drain_output = functools.partial(drain_output, memories[OUTPUT], self._messages)
        with self.timings.compiling(program.name, "code"):
            launch = self.device.load(program, memories)
        return self.timings.timed(program.name, launch, self.device) if self._times_launches else launch

    def next_seed(self) -> int:
        self.random_launches += 1
        return (self.random_seed * 0x632BE5AB + self.random_launches * 0x9E3779B9) & 0xFFFFFFFF

    def report(self) -> None:
        """Print and raise what kernels have left. Whatever reads their results calls this first."""
        if self.may_have_printed:
            self.flush()
        if self.may_have_failed:
            self.may_have_failed = False
            try:
                report_status(self.memory(STATUS), self._messages)
            except KeyboardInterrupt:
                self.may_have_failed = True
                raise

    def flush(self) -> None:
        self.may_have_printed, self._most_printed = False, 0
        try:
            flush_output(self.memory(OUTPUT), self._messages)
        except KeyboardInterrupt:
            self.may_have_printed = True
            raise

    def make_room_to_print(self, words: float) -> None:
        """A GPU's output can be emptied only between launches. That waits for the device, so it is put off."""
        if self._most_printed and self._most_printed + words > OUTPUT_ROOM:
            self.flush()
        self._most_printed += words

    def synchronize(self) -> None:
        with LOCK:
            self.device.synchronize()
            self.report()

    def close(self) -> None:
        try:
            if not self.device.is_lost:
                self.device.synchronize()
                self.report()
        finally:
            for dependent in list(self.dependents):
                dependent.release("was made before the last ti.init or ti.reset")
            self._own.clear()
            self.device.close()


_session: Session | None = None


def current() -> Session:
    if _session is None:
        with LOCK:
            if _session is None:
                start(None, {})
    assert _session is not None
    return _session


def stop() -> None:
    global _session
    with LOCK:
        ending, _session = _session, None
        vars(cfg).update(vars(Config()))
        if ending:
            ending.close()


def start(arch: Arch | Sequence[Arch] | str | None, options: dict[str, Any]) -> None:
    global _session
    config = parse(options)
    wanted = os.environ.get("TI_ARCH", "").strip() or arch or CPU
    wanted = named_arch(wanted) if isinstance(wanted, str) else wanted
    choices = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
    if not all(isinstance(choice, Arch) for choice in choices):
        raise TaichiRuntimeError(f"arch must be ti.cpu, ti.gpu, ti.cuda or the like, not {arch!r}.")
    with LOCK:
        try:
            stop()
        finally:  # an error that the old session's kernels left is raised with the new one ready
            config.arch, device = _open(choices, config)  # type: ignore[arg-type]
            vars(cfg).update(vars(config))
            _session = Session(device, config)


def _open(choices: list[Arch], config: Config) -> tuple[Arch, Device]:
    cache: Cache = no_cache
    if config.offline_cache:
        cache = DiskCache(config.offline_cache_file_path, config.offline_cache_max_size_of_files)
    allow_software = not set(GPU) <= set(choices)
    request = DeviceRequest(config.options, cache, config.device, config.device_profile, allow_software)
    causes = []
    for arch in dict.fromkeys(map(served_by, choices)):
        try:
            if not is_enabled(arch):
                raise UnavailableError(f"TI_ENABLE_{arch.name.upper()} turns it off")
            return arch, backend(backend_name(arch)).open_device(backend_name(arch), request)
        except UnavailableError as error:
            causes.append(f"{arch.name}: {error}")
    problem = "The arch that was asked for is not available.\n  " + "\n  ".join(causes)
    if not config.enable_fallback:
        raise UnavailableError(problem)
    warnings.warn(f"{problem}\nFalling back to the CPU.", stacklevel=4)
    return CPU, backend("cpu").open_device("cpu", request)


@atexit.register
def _report_at_exit() -> None:
    # A daemon thread may be in the middle of a launch, and is not waited for.
    if _session and (_session.may_have_printed or _session.may_have_failed) and LOCK.acquire(timeout=1):
        try:
            if not _session.device.is_lost:
                _session.report()
        except TaichiRuntimeError as error:
            traceback.print_exception(error.with_traceback(None))
            sys.stderr = _FailingAtExit(sys.stderr)
        finally:
            LOCK.release()


def _report_in_worker() -> None:
    _report_at_exit()
    if isinstance(sys.stderr, _FailingAtExit):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(120)


def _watch_workers() -> None:
    """A forked `multiprocessing` worker runs that module's finalisers when it ends, and no exit handlers."""
    if (util := sys.modules.get("multiprocessing.util")) and not _watched_forks:
        _watched_forks.append(util)
        util.register_after_fork(util, lambda _: util.Finalize(None, _report_in_worker, exitpriority=-100))


class _FailingAtExit:
    """An exit handler cannot set the exit status, but Python makes it 120 if its last flush of `sys.stderr` fails.

    Unlike `os._exit`, this lets the other handlers run, and open files be written.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        self._stream.flush()
        if is_finalizing():
            raise OSError("a kernel failed")


def _after_fork_in_child() -> None:
    """A GPU's context does not survive a fork, and must not even be closed."""
    global _session
    LOCK.release()
    if _session and not _session.device.is_host:
        _inherited.append((_session, list(_session.memories.values())))
        for dependent in list(_session.dependents):
            _inherited.append(dict(vars(dependent)))
            dependent.release("is on a GPU of the process that this one was forked from")
        _session = None


_inherited: list[object] = []
_watched_forks: list[object] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_watch_workers)
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=_after_fork_in_child)
