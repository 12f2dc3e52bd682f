"""Check what an editor sees of lanewise, in a wheel that is installed without extras.

Pyright and mypy must accept the gallery, a program in the spellings for type checkers and a use of every public name,
and must report each line of tests/editor/mistakes.txt that names them. `help(ti)` must work.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from platformdirs import user_cache_path

ROOT = Path(__file__).resolve().parent.parent
#: Kept between runs, so that the dependencies are installed, and read by mypy, only once.
CACHE = user_cache_path("lanewise-ci") / f"editor-{sys.version_info.major}.{sys.version_info.minor}"
PYTHON = CACHE / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "MYPYPATH")}
ENVIRONMENT["PYRIGHT_PYTHON_IGNORE_WARNINGS"] = "1"  # or it looks for a later release
#: A file's name and a line, with the message.
Errors = dict[tuple[str, int], str]


def output_of(*command: object, folder: Path, statuses: tuple[int, ...] = (0,)) -> str:
    done = subprocess.run(list(map(str, command)), cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode not in statuses:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def install_wheel(folder: Path) -> None:
    """It is built from a copy, which leaves no build files in the checkout."""
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    if not PYTHON.exists():
        venv.create(CACHE / "venv", symlinks=os.name != "nt")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    output_of(*pip, "wheel", "--no-deps", ".", folder=folder)
    output_of(*pip, "--python", PYTHON, "uninstall", "--yes", "lanewise", folder=CACHE)
    output_of(*pip, "--python", PYTHON, "install", "--no-compile", *folder.glob("*.whl"), folder=CACHE)


def write_programs(folder: Path) -> None:
    for path in (ROOT / "src/lanewise/_examples").glob("[!_]*.py"):
        shutil.copy(path, folder)
    shutil.copy(ROOT / "tests/editor/correct_program.py", folder)
    shutil.copy(ROOT / "tests/editor/mistakes.txt", folder / "mistakes.py")
    names = output_of(PYTHON, ROOT / "tests/editor/public_names.py", folder=folder).split()
    uses = "".join(f"print({name})\n" for name in [*names, "ti.mpi.Grid"])
    (folder / "every_name.py").write_text(f"import lanewise as ti\n\n{uses}", encoding="utf-8")


def pyright(folder: Path) -> Errors:
    command = sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", PYTHON, "."
    found = json.loads(output_of(*command, folder=folder, statuses=(0, 1)))["generalDiagnostics"]
    errors = [one for one in found if one["severity"] == "error"]
    return {(Path(one["file"]).name, one["range"]["start"]["line"] + 1): one["message"] for one in errors}


def mypy(folder: Path) -> Errors:
    options = "--check-untyped-defs", "--no-implicit-reexport", "--cache-dir", CACHE / "mypy"
    command = sys.executable, "-m", "mypy", *options, "--python-executable", PYTHON, "."
    found = re.findall(r"(?m)^(.+?):(\d+): error: (.*)", output_of(*command, folder=folder, statuses=(0, 1)))
    return {(Path(file).name, int(line)): message for file, line, message in found}


def problems_of(checker: str, errors: Errors, folder: Path) -> list[str]:
    lines = enumerate((folder / "mistakes.py").read_text(encoding="utf-8").splitlines(), 1)
    wanted = {("mistakes.py", number): line for number, line in lines if checker in line.partition("  # ")[2]}
    missed = [f"{checker} accepts {line}" for place, line in wanted.items() if place not in errors]
    return missed + [f"{checker}: {at[0]}:{at[1]}: {message}" for at, message in errors.items() if at not in wanted]


def main() -> int:
    with tempfile.TemporaryDirectory() as build, tempfile.TemporaryDirectory() as programs:
        folder = Path(programs)
        install_wheel(Path(build))
        write_programs(folder)
        with ThreadPoolExecutor() as pool:
            results = {checker.__name__: pool.submit(checker, folder) for checker in (pyright, mypy)}
            page = output_of(PYTHON, "-c", "import lanewise as ti; help(ti)", folder=folder)
        problems = [one for name, errors in results.items() for one in problems_of(name, errors.result(), folder)]
    problems += [f"help(ti) lacks {name}" for name in ("class GUI", "field(", "kernel(") if name not in page]
    print("\n".join(problems) or "Pyright, mypy and help(ti) see what they should.")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
