"""Run the tests on all cores, in a virtual environment that is made in .venv if there is none.

Arguments go to pytest: `python3 scripts/test.py tests/sparse -k hash`. With `--install-only`, no test is run.
With `--quick`, only the tests in quick_tests.txt are, on the CPU.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
QUICK_TESTS = ROOT / "scripts" / "quick_tests.txt"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
#: NVIDIA's packages have no build for macOS.
EXTRAS = "gui,linalg,lint,mesh,test" if sys.platform == "darwin" else "cuda,gui,linalg,lint,mesh,test"


def install() -> None:
    """Install the project, unless this very pyproject.toml was the last to be installed."""
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    installed, current = ENVIRONMENT / "installed-pyproject.toml", (ROOT / "pyproject.toml").read_bytes()
    if installed.exists() and installed.read_bytes() == current:
        return
    print(f"Installing lanewise[{EXTRAS}] in {ENVIRONMENT}", flush=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    if subprocess.call([*pip, "--editable", f".[{EXTRAS}]"], cwd=ROOT):
        sys.exit("The installation failed: see pip's message above.")
    installed.write_bytes(current)


def quick_tier() -> list[str]:
    lines = map(str.strip, QUICK_TESTS.read_text(encoding="utf-8").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def main(arguments: list[str]) -> int:
    install()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process that a test starts compiles all its modules
    if arguments == ["--install-only"]:
        return 0
    if "--quick" in arguments:
        os.environ["LANEWISE_TEST_ARCHS"] = "cpu"
        arguments = [*quick_tier(), *(argument for argument in arguments if argument != "--quick")]
    pytest = [PYTHON, "-m", "pytest", "-q", "--numprocesses=logical", "--dist=worksteal"]
    return subprocess.call([*pytest, *arguments], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
