"""The job's ranks, and errors that all of them raise together."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

from .._errors import TaichiRuntimeError, TaichiRuntimeTypeError
from .._extras import install_command

try:
    from mpi4py import MPI
    from mpi4py.run import set_abort_status
except ModuleNotFoundError as error:
    raise ImportError(f"ti.mpi needs mpi4py and an MPI: {install_command('mpi')}") from error


def communicator(comm: Any) -> Any:
    if comm is None:
        return MPI.COMM_WORLD
    if isinstance(comm, MPI.Comm) and comm == MPI.COMM_NULL:
        raise ValueError("comm is MPI.COMM_NULL, so this rank is not in the communicator. Call only on those that are.")
    if not isinstance(comm, MPI.Intracomm):
        raise TaichiRuntimeTypeError(f"comm must be an intracommunicator of mpi4py, not {type(comm).__name__}.")
    return comm


def local_rank(comm: Any = None) -> int:
    """This rank's number among those on its machine, for `ti.init(device=...)`. All ranks call it together."""
    machine: Any = communicator(comm).Split_type(MPI.COMM_TYPE_SHARED)
    try:
        return machine.rank
    finally:
        machine.Free()


def local_threads(comm: Any = None) -> int:
    """This rank's share of the cores, for `ti.init(cpu_num_threads=...)`. All ranks call it together."""
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    machine: Any = communicator(comm).Split_type(MPI.COMM_TYPE_SHARED)
    try:
        rivals = sum(not own.isdisjoint(cores) for cores in machine.allgather(own))
    finally:
        machine.Free()
    return max(len(own) // rivals, 1)


@functools.cache
def abort_on_uncaught_exceptions() -> None:
    """A rank that ended by itself would leave the others waiting for it for ever."""
    show = sys.excepthook

    def show_and_abort(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        set_abort_status(error)
        show(kind, error, traceback)

    sys.excepthook = show_and_abort


@contextlib.contextmanager
def failing_together(comm: Any) -> Iterator[None]:
    """For work that each rank does alone. If one alone raised, the others would wait for it for ever."""
    failure = None
    try:
        yield
    except Exception as error:
        failure = error
    for rank, problem in enumerate(comm.allgather(failure and (str(failure) or type(failure).__name__))):
        if problem:
            raise TaichiRuntimeError(f"On rank {rank}: {problem}") from failure
