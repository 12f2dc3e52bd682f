"""Tries mutants in a worker process, so that a signal or a hang is a finding too."""

import contextlib
import faulthandler
import json
import os
import runpy
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np
from mutants import bounded, mutant

import lanewise as ti

SECONDS_FOR_ONE = 120
GPUS = ti.cuda, ti.vulkan, ti.metal
ALLOWED = ("result", "refused", "failed a check")


def _kernel(source, path, **options):
    ti.init(ti.cpu, offline_cache=False, **options)
    path.write_text(source)
    return runpy.run_path(str(path))["run"]


def _outcome(seed, folder):
    source, _ = mutant(seed)
    arguments = 3, 1.5, np.ones((3, 4), np.float32)
    try:
        # As written it is only compiled: it may loop for ever, and without `debug` it may store anywhere.
        kernel = _kernel(source, folder / f"mutant_{seed}.py")
        ti.inspect(kernel, *arguments).source  # noqa: B018
        with contextlib.suppress(ti.TaichiCompilationError, ti.TaichiRuntimeError):  # a GPU may lack a feature
            ti.inspect(kernel, *arguments, arch=GPUS[seed % len(GPUS)]).source  # noqa: B018
        _kernel(bounded(source), folder / f"bounded_{seed}.py", debug=True)(*arguments)
        ti.sync()
    except (ti.TaichiCompilationError, ti.TaichiRuntimeTypeError):
        return "refused"
    except ti.TaichiRuntimeError:
        return "failed a check"
    except Exception:
        return traceback.format_exc()
    return "result"


def outcomes(first, last):
    """Gives each seed with its outcome: one of ALLOWED, or an account of what went wrong."""
    while first < last:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, __file__, str(first), str(last), folder]
            environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "LANEWISE_VERIFY": "1"}
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as worker:
                for report in worker.stdout:
                    yield first, json.loads(report)
                    first += 1
        if first < last:
            yield first, f"the process ended with status {worker.returncode}"
            first += 1


def _work(first, last, folder):
    warnings.simplefilter("ignore")
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # mutants print
    for seed in range(first, last):
        faulthandler.dump_traceback_later(SECONDS_FOR_ONE, exit=True)
        print(json.dumps(_outcome(seed, folder)), file=reports, flush=True)


if __name__ == "__main__":
    _work(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
