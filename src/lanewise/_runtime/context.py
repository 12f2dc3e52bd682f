"""Opens a device, and owns what lives on it."""

from __future__ import annotations

import atexit
import os
import sys
import traceback
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from .._compiler.artifact import RUNTIME_BUFFERS, BufferSlot, OwnBuffer, TreePart
from .._compiler.cache import Cache, DiskCache, no_cache
from .._devices.interface import Device, DeviceRequest, Executable, Launcher, Memory
from .._devices.opening import open_device
from .._errors import TaichiRuntimeError, UnavailableError
from .._frontend.tracer import PythonScope
from .._ir.nodes import Buffer
from .._layout.tree import Tree, nodes_of
from .._system import host_arrays
from .config import CPU, GPU, Arch, Config, backend_name, cfg, is_enabled, named_arch, parse, served_by
from .lock import LOCK
from .profile import Profile
from .starter import stop_starters
from .stream import Stream
from .timings import Timings


class Dependent(Protocol):
    def release(self, reason: str) -> None:
        """Let go of the device's memory and code."""


class Context:
    def __init__(self, device: Device, config: Config) -> None:
        self.device, self.options = device, config.options
        self.pool_budget = int(config.device_memory_GB * 2**30) or device.pool_budget
        self.timings, self.prints_ir = Timings(), config.print_ir
        #: The profiler times each launch by itself.
        self.replays = config.replay and not config.kernel_profiler
        self.tunes = config.autotune and not config.kernel_profiler
        self.profile = Profile(device) if config.kernel_profiler else None
        self.stream = Stream(device, config.random_seed, self.profile, self.bind)
        #: Whoever owns a memory keeps it alive.
        self.memories: weakref.WeakValueDictionary[Buffer, Memory] = weakref.WeakValueDictionary()
        self.dependents: weakref.WeakSet[Dependent] = weakref.WeakSet()
        #: Of captured functions.
        self.recordings: weakref.WeakSet[Dependent] = weakref.WeakSet()
        self._own: list[Memory] = []
        self.is_closed = False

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
            if buffer in RUNTIME_BUFFERS:
                self._own.append(memory)
        return memory

    def bind(self, executable: Executable, trees: Sequence[Tree]) -> tuple[list[Memory], Launcher]:
        """To the trees of a trace whose key the executable has."""
        artifact = executable.artifact
        buffers = [_buffer_for(slot, trees) for slot in artifact.buffers]
        memories = [self.memory(buffer) for buffer in buffers]
        self.stream.reports.listen(artifact.messages, dict(zip(buffers, memories)))
        parts = {part for task in artifact.tasks for part in (task.refreshes, *task.dirties) if part}
        lists = {part: weakref.ref(nodes_of(trees[part.tree])[part.number]) for part in parts}
        return memories, executable.bind(memories, lists)

    def drop_recordings(self) -> None:
        """They may hold memory that is being freed."""
        for one in list(self.recordings):
            one.release("")

    def close(self) -> None:
        self.is_closed = True
        try:
            if not self.device.is_lost:
                self.stream.synchronize()
        finally:
            self.drop_recordings()
            for dependent in list(self.dependents):
                dependent.release("was made before the last ti.init or ti.reset")
            self._own.clear()
            self.profile = None
            self.stream.close()
            self.device.close()
            host_arrays.release_spare()


def _buffer_for(slot: BufferSlot, trees: Sequence[Tree]) -> Buffer:
    source = slot.source
    if isinstance(source, TreePart):
        return trees[source.tree].buffers[source.number]
    return (
        Buffer(slot.name, source.size, is_pool=source.is_pool)
        if isinstance(source, OwnBuffer)
        else RUNTIME_BUFFERS[source]
    )


_context: Context | None = None


def current() -> Context:
    if _context is None:
        with LOCK:
            if _context is None:
                start(None, {})
    assert _context is not None
    return _context


def if_open() -> Context | None:
    return _context


def report() -> None:
    """Print and raise what kernels have left, if a device is open."""
    if context := _context:
        context.stream.report()


def _configure(config: Config) -> None:
    vars(cfg).update(vars(config))
    PythonScope.options = config.options


def stop() -> None:
    global _context
    with LOCK:
        ending, _context = _context, None
        _configure(Config())
        if ending:
            ending.close()


def start(arch: Arch | Sequence[Arch] | str | None, options: dict[str, Any]) -> None:
    global _context
    config = parse(options)
    wanted = os.environ.get("TI_ARCH", "").strip() or arch or CPU
    wanted = named_arch(wanted) if isinstance(wanted, str) else wanted
    choices = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
    if not all(isinstance(choice, Arch) for choice in choices):
        raise TaichiRuntimeError(f"arch must be ti.cpu, ti.gpu, ti.cuda or the like, not {arch!r}.")
    with LOCK:
        try:
            stop()
        finally:  # an error that the old context's kernels left is raised with the new one ready
            config.arch, device = _open(choices, config)  # type: ignore[arg-type]
            _configure(config)
            _context = Context(device, config)


def _open(choices: list[Arch], config: Config) -> tuple[Arch, Device]:
    cache: Cache = no_cache
    if config.offline_cache:
        cache = DiskCache(config.offline_cache_file_path, config.offline_cache_max_size_of_files)
    allow_software = not set(GPU) <= set(choices)
    threads = min(filter(None, (config.cpu_num_threads, config.cpu_max_num_threads)), default=0)
    request = DeviceRequest(config.options, cache, config.device, config.device_profile, allow_software, threads)
    causes = []
    for arch in dict.fromkeys(map(served_by, choices)):
        try:
            if not is_enabled(arch):
                raise UnavailableError(f"TI_ENABLE_{arch.name.upper()} turns it off")
            return arch, open_device(backend_name(arch), request)
        except UnavailableError as error:
            causes.append(f"{arch.name}: {error}")
    problem = "The arch that was asked for is not available.\n  " + "\n  ".join(causes)
    if not config.enable_fallback:
        raise UnavailableError(problem)
    warnings.warn(f"{problem}\nFalling back to the CPU.", stacklevel=4)
    return CPU, open_device("cpu", request)


@atexit.register
def _report_at_exit() -> None:
    stop_starters()
    stream = _context and _context.stream
    if not stream or not (stream.queue.is_busy or stream.reports.may_have_printed or stream.reports.may_have_failed):
        return
    # A batch that the starter has begun ends in this time. A daemon thread may be in a longer launch, and is left.
    if LOCK.acquire(timeout=3):
        try:
            if not stream.device.is_lost:
                stream.report()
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
    global _context
    LOCK.release()
    if _context and not _context.device.is_host:
        _inherited.append((_context, list(_context.memories.values())))
        for dependent in list(_context.dependents):
            _inherited.append(dict(vars(dependent)))
            dependent.release("is on a GPU of the process that this one was forked from")
        _context = None


_inherited: list[object] = []
_watched_forks: list[object] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_watch_workers)
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=_after_fork_in_child)
