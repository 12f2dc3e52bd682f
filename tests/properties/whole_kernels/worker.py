"""Runs programs in another process, so that a signal or a hang is a failure like any other."""

import contextlib
import functools
import os
import pickle
import signal
import subprocess
import sys
import threading

import lanewise as ti

from .checking import Failure, run
from .generator import generate
from .oracle import evaluate


class Worker:
    """`options` are those of `ti.init`."""

    def __init__(self, arch, grammar, seconds=60, **options):
        self._setup, self.seconds = (arch, grammar, options), seconds
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.process.kill()
            with contextlib.suppress(BrokenPipeError), self.process:
                self.process = None

    def _ask(self, request):
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def run(self, program):
        """Takes a program or its seed, and gives a Failure or None."""
        if self.process is None:
            command = [sys.executable, "-c", f"from {__name__} import serve; serve()"]
            environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
            self._ask(self._setup)
        process, is_late = self.process, threading.Event()
        watchdog = threading.Timer(self.seconds, lambda: (is_late.set(), process.kill()))
        watchdog.start()
        try:
            return self._ask(program)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = process.wait()
            self.__exit__()
            if is_late.is_set():
                return Failure("hang", f"no result in {self.seconds} s")
            return Failure("crash", signal.Signals(-status).name if status < 0 else f"exit status {status}")
        finally:
            watchdog.cancel()


def serve():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # nothing else may write to the pipe

    def answer(value):
        pickle.dump(value, answers)
        answers.flush()

    arch, grammar, options = pickle.load(sys.stdin.buffer)
    options = {"enable_fallback": False, "offline_cache": False, "log_level": "error", **options}
    init = functools.partial(ti.init, getattr(ti, arch), **options)
    init()
    answer(None)
    while sys.stdin.buffer.peek(1):
        program = pickle.load(sys.stdin.buffer)
        program, expected = generate(program, grammar) if isinstance(program, int) else (program, evaluate(program))
        answer(run(program, expected, init))
