"""Jobs of several ranks on this machine. MPI is never started in the test's own process."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from required import REQUIRED

import lanewise as ti

RANKS = Path(__file__).with_name("mpi_ranks.py")


def finished_job(ranks, *arguments, seconds=400):
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not (launcher and importlib.util.find_spec("mpi4py")):
        (pytest.fail if os.environ.get("LANEWISE_TEST_MPI") else pytest.skip)("needs mpi4py and mpiexec")
    command = [launcher, "-n", ranks, sys.executable, *arguments]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "MPIEXEC_TIMEOUT": str(seconds)}
    return subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, timeout=420)


def run_job(ranks, *arguments):
    job = finished_job(ranks, "-m", "mpi4py", *arguments)  # which ends the job at an error before any grid too
    assert job.returncode == 0, job.stdout + job.stderr
    return [line.removeprefix("held: ") for line in job.stdout.splitlines() if line.startswith("held: ")]


def test_two_ranks_agree_with_one_process(arch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = (
        "cpu" if arch == ti.cpu else "cuda-emulator" if arch == ti.cuda and "cuda-emulator" in REQUIRED else arch.name
    )
    checks = ["dense", "sparse", "ripples", "accumulate", "migrate", "checkpoint"]
    checks += ["refusals"] * (name == "cpu")
    checks += ["fountain"] * (name == "cuda")
    assert run_job(2, RANKS, name, *checks) == checks


def test_four_ranks_agree_with_one_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checks = ["dense", "sparse", "fountain"]
    assert run_job(4, RANKS, "cpu", *checks) == checks


def test_the_manual_s_program_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"(?s)```py\n(.*?)```", (RANKS.parents[2] / "docs/mpi.md").read_text(encoding="utf-8"))
    Path("manual.py").write_text("\n".join([*blocks, "print('held:', step) if grid.rank else None"]), encoding="utf-8")
    assert run_job(2, "manual.py") == ["20"]


def test_ranks_share_the_cores_that_they_have_in_common():
    program = """
import os
import lanewise as ti

rank = ti.mpi.local_rank()
os.sched_getaffinity = lambda _: set(range(8)) if rank < 2 else set(range(8, 11))
shares = ti.mpi.Grid(9).comm.allgather(ti.mpi.local_threads())
assert shares == [4, 4, 3], shares
"""
    job = finished_job(3, "-c", program)
    assert job.returncode == 0, job.stderr


def test_an_exception_on_one_rank_ends_the_job():
    program = "import lanewise as ti; grid = ti.mpi.Grid(8); 1 / grid.rank; grid.comm.recv(source=0)"
    job = finished_job(2, "-c", program, seconds=60)
    assert job.returncode == 1 and "ZeroDivisionError" in job.stderr


def test_a_rank_outside_the_communicator_is_told_so():
    program = """
import pytest, lanewise as ti
from mpi4py import MPI
comm = MPI.COMM_WORLD.Split(MPI.UNDEFINED if MPI.COMM_WORLD.rank else 0)
for call in (lambda comm: ti.mpi.Grid(8, comm=comm).rank, ti.mpi.local_rank):
    with pytest.raises(TypeError, match="intracommunicator"):
        call(0)
    if comm:
        assert call(comm) == 0
    else:
        with pytest.raises(ValueError, match="COMM_NULL"):
            call(comm)
        print("held: refused", flush=True)
"""
    assert run_job(2, "-c", program) == ["refused"] * 2


def test_the_example_leaves_a_moving_picture(tmp_path):
    options = ["--arch", "cpu", "--frames", 3, "--size", 64, "--output", tmp_path / "ripples.gif"]
    run_job(2, "-m", "lanewise", "example", "ripples", *options)
    with Image.open(tmp_path / "ripples.gif") as gif:
        assert (gif.width, gif.n_frames) == (64, 3)
