"""Run the CPU's tests, on x86-64 Debian, as other machines would: `python3 scripts/rigs.py windows --part short`.

A rig is set up on first use, in the cache folder, with micromamba and apt. Other arguments go to pytest.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lanewise-rigs"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
#: Another machine's Python has this one's version, so that pip can compile its modules at full speed.
OWN_VERSION = "{}.{}".format(*sys.version_info)
VERSIONS = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))
NEEDED = [*PROJECT["dependencies"], *EXTRAS["linalg"], *(name for name in EXTRAS["test"] if name.startswith("pytest"))]
FURTHER = [*EXTRAS["gui"], *EXTRAS["mesh"], *(name for name in EXTRAS["test"] if name not in NEEDED)]
SHORT = [
    "tests/platforms",
    "tests/test_docs.py::test_the_examples_run[README.md]",
    "tests/backends/test_cpu.py::test_scattered_additions_leave_their_neighbours_alone",
    "tests/memory_model/test_arithmetic.py::test_subnormals_are_flushed_within_a_cpu_kernel_only",
    "tests/memory_model/test_stores_and_lanes.py::test_the_second_to_arrive_sees_what_the_first_left",
    "tests/robustness/test_nothing_is_lost.py::test_output_is_drained_within_a_launch_on_the_cpu",
]
PARTS = {"all": ["tests"], "short": SHORT, "core": ["tests/backends/test_cpu.py", "tests/memory_model", "tests/sparse"]}

# Each rig's `sitecustomize`. Without AVX-512, whose registers Wine loses in a fault, pools are committed as on Windows.
DISGUISES = {
    "linux-aarch64": """
import os

if os.environ.get("LANEWISE_TEST_RIG") == "apple":
    import llvmlite.binding as llvm

    llvm.get_process_triple = lambda: "arm64-apple-darwin23.0.0"
    llvm.get_host_cpu_name = lambda: "apple-m1"
    llvm.get_host_cpu_features = llvm.FeatureMap
""",
    "win-64": """
import os

if os.environ.get("LANEWISE_TEST_RIG") == "windows":
    import llvmlite.binding as llvm

    if llvm.get_host_cpu_features().get("avx512f"):
        llvm.get_host_cpu_name = lambda: "haswell"
        llvm.get_host_cpu_features = lambda: llvm.FeatureMap(avx2=True, fma=True, f16c=True)
""",
}


@dataclass(frozen=True)
class Rig:
    #: Rigs that differ only in their launcher share a folder.
    folder: str
    version: str = OWN_VERSION
    requirements: list[str] = field(default_factory=lambda: NEEDED)
    platform: str = "linux-64"
    qemu: str = ""

    @property
    def prefix(self) -> Path:
        return CACHE / f"{self.folder}-{self.version}"

    @property
    def site(self) -> Path:
        return self.prefix / ("Lib" if self.platform == "win-64" else f"lib/python{self.version}") / "site-packages"


def oldest(requirement: str) -> str:
    return re.sub(r">=([\d.]+)(,<[\d.]+)?", r"==\1", requirement)


RIGS = {
    "windows": Rig("windows", requirements=[*NEEDED, *EXTRAS["gui"], "colorama"], platform="win-64"),
    "arm64": Rig("arm64", platform="linux-aarch64", qemu="qemu-aarch64-static -cpu neoverse-n1"),
    "apple": Rig("arm64", platform="linux-aarch64", qemu="qemu-aarch64-static -cpu max,pauth-impdef=on"),
    "old-x86": Rig("x86", qemu="qemu-x86_64-static -cpu Westmere"),
    **{f"python{version}": Rig("python", version, NEEDED + FURTHER) for version in VERSIONS},
    "oldest": Rig("oldest", VERSIONS[0], [*map(oldest, NEEDED + EXTRAS["gui"])]),
}
WHEELS = {"win-64": ["win_amd64"], "linux-aarch64": [f"manylinux_2_{minor}_aarch64" for minor in (28, 27, 17)]}
WINE = Path("/usr/lib/wine/wine64")


def run(*command: object) -> None:
    words = [str(word) for word in command]
    if not shutil.which(words[0]):
        sys.exit(f"Setting a rig up needs {words[0]}, which was not found.")
    if subprocess.call(words, stdout=subprocess.DEVNULL):
        sys.exit(f"Setting the rig up failed at: {shlex.join(words)}")


def install_from_debian(*packages: str) -> None:
    apt = [*([] if os.geteuid() == 0 else ["sudo"]), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    run(*apt, "update")
    run(*apt, "install", "--no-install-recommends", *packages)


def set_up(rig: Rig) -> None:
    is_windows, is_arm = rig.platform == "win-64", rig.platform == "linux-aarch64"
    if is_windows and not (WINE.exists() and shutil.which("wineserver")):
        install_from_debian("wine", "wine64")
    if rig.qemu and not shutil.which(rig.qemu.split()[0]):
        install_from_debian("qemu-user-static")
    stamp, recipe = rig.prefix / "rig.txt", "\n".join(rig.requirements)
    if stamp.exists() and stamp.read_text() == recipe:
        return
    print(f"Setting up {rig.prefix}", flush=True)
    shutil.rmtree(rig.prefix, ignore_errors=True)
    packages = [f"python={rig.version}", "sysroot_linux-aarch64=2.28" if is_arm else "pip"]
    source = ["--override-channels", "--channel", "conda-forge", "--platform", rig.platform]
    run("micromamba", "create", "--yes", "--quiet", "--prefix", rig.prefix, *source, *packages)
    pip = ["-m", "pip", "install", "-qq", "--disable-pip-version-check", "--root-user-action=ignore"]
    if rig.platform in WHEELS:
        platforms = [f"--platform={tag}" for tag in WHEELS[rig.platform]]
        run(
            sys.executable,
            *pip,
            "--only-binary=:all:",
            "--upgrade",
            "--target",
            rig.site,
            *platforms,
            *rig.requirements,
        )
    else:
        run(rig.prefix / "bin/python", *pip, "--only-binary=:all:", *rig.requirements)
    if is_windows:
        (rig.prefix / "DLLs/_wmi.pyd").unlink(missing_ok=True)  # it hangs under Wine, and Python can do without
    stamp.write_text(recipe)


def launcher(name: str, rig: Rig) -> list[str]:
    """The command for the rig's Python."""
    if rig.platform == "win-64":
        return [str(WINE), str(rig.prefix / "python.exe")]
    python = rig.prefix / f"bin/python{rig.version}"
    if not rig.qemu:
        return [str(python)]
    # Python takes the script for sys.executable, so the processes that tests start are emulated too.
    script, words = rig.prefix / f"bin/python-{name}", rig.qemu.split()
    if rig.platform == "linux-aarch64":
        words += ["-L", str(rig.prefix / "aarch64-conda-linux-gnu/sysroot"), "-E", f"LD_LIBRARY_PATH={rig.prefix}/lib"]
    script.write_text(f'#!/bin/sh\nexec {shlex.join([*words, "-0", str(script), str(python)])} "$@"\n')
    script.chmod(0o755)
    return [str(script)]


def run_python(name: str, arguments: list[str], folder: Path | str = ROOT) -> int:
    rig = RIGS[name]
    set_up(rig)
    if rig.platform in DISGUISES:
        (rig.site / "sitecustomize.py").write_text(DISGUISES[rig.platform])
    environment = os.environ | {"LANEWISE_TEST_RIG": name, "LANEWISE_TEST_ARCHS": "cpu", "PYTHONPATH": f"{ROOT}/src"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [*launcher(name, rig), *arguments]
    if rig.platform != "win-64":
        return subprocess.call(command, cwd=folder, env=environment)
    # Microsoft's own C library comes with Python. Wine's lacks functions that NumPy calls.
    environment |= {
        "WINEPREFIX": f"{rig.prefix}/wine",
        "WINEDEBUG": os.environ.get("WINEDEBUG", "-all"),
        "WINEDLLOVERRIDES": "ucrtbase=n,b",
    }
    # Under Wine, Python cannot take a terminal or a file for its standard streams.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:
        process.stdin.close()
        while text := process.stdout.read1():
            sys.stdout.buffer.write(text)
            sys.stdout.flush()
    return process.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("rigs", help=f"all, or some of these with commas between: {', '.join(RIGS)}")
    parser.add_argument("--part", choices=PARTS, help="the default is all, unless tests are named")
    parser.add_argument("--python", nargs=argparse.REMAINDER, help="run Python with what follows, and no test")
    options, rest = parser.parse_known_args()
    names = list(RIGS) if options.rigs == "all" else options.rigs.split(",")
    if unknown := [name for name in names if name not in RIGS]:
        parser.error(f"there is no rig {', '.join(unknown)}. Choose from: {', '.join(RIGS)}")
    failed = []
    for name in names:
        print(f"== {name}", flush=True)
        if options.python is not None:
            status = run_python(name, options.python, Path.cwd())
        else:
            status = run_python(name, ["-m", "pytest", "-q", "-rfEs", *PARTS.get(options.part, []), *rest])
        failed += [name] * bool(status)
    if failed:
        print(f"Failed in: {', '.join(failed)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
