import os
import subprocess
import sys
import textwrap

import pytest

from lanewise._cli import main


@pytest.fixture
def run(tmp_path):
    """Saves a program in a folder of its own, and gives it to `lanewise run` in a new process."""

    def run(program, *arguments, module=None):
        script = tmp_path / "my programs" / "main.py"
        script.parent.mkdir(exist_ok=True)
        script.write_bytes(program if isinstance(program, bytes) else textwrap.dedent(program).encode())
        command = [
            sys.executable,
            "-m",
            "lanewise",
            "run",
            *(["-m", module] if module else [str(script.relative_to(tmp_path))]),
            *arguments,
        ]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "PYTHONUTF8": "1"}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")

    return run


def test_a_taichi_program_runs_on_lanewise_with_its_own_arguments_and_status(run):
    program = """
        import os
        import sys

        import taichi as ti
        import taichi.tools.image
        from taichi.tools import imwrite

        import lanewise

        assert ti is lanewise and imwrite is lanewise.tools.imwrite is taichi.tools.image.imwrite
        os.chdir("..")
        ti.init(arch=ti.cpu)

        @ti.kernel
        def triple(x: int) -> int:
            return 3 * x

        if __name__ == "__main__":
            print(sys.argv[1:])
            sys.exit(triple(14))
    """
    result = run(program, "--", "--help", "a b")
    assert result.returncode == 42, result.stderr
    assert result.stdout.splitlines()[-1] == "['--', '--help', 'a b']"


def test_neighbouring_modules_get_the_alias_and_windows_files_are_read(run, tmp_path):
    (tmp_path / "my programs").mkdir()
    (tmp_path / "my programs" / "helper.py").write_text("from taichi import __name__ as name")
    result = run("\ufeffimport helper\r\nprint('é', helper.name)\r\n".encode())
    assert result.stdout == "é lanewise\n", result.stderr


def test_a_module_runs_from_the_current_folder(run, tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "helper.py").write_text("from taichi import __name__ as name")
    (tmp_path / "package" / "__main__.py").write_text("import sys\nfrom .helper import name\nprint(name, sys.argv[1:])")
    result = run("", "-m", "--help", module="package")
    assert result.stdout == "lanewise ['-m', '--help']\n", result.stderr
    result = run("", module="absent")
    assert result.returncode == 2 and "No module named absent" in result.stderr


def test_child_processes_get_the_alias_and_keep_their_own_start_up(run, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("is_ours = True")
    monkeypatch.syspath_prepend(tmp_path / "site")
    program = """
        import multiprocessing
        import subprocess
        import sys

        import taichi as ti

        def name():
            print(ti.__name__, flush=True)

        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=name)
            child.start()
            child.join()
            code = "import sys, sitecustomize as s; print('lanewise' in sys.modules, s.is_ours); import taichi.math"
            sys.exit(subprocess.call([sys.executable, "-c", code]))
    """
    result = run(program)
    assert (result.stdout, result.returncode) == ("lanewise\nFalse True\n", 0), result.stderr


def test_a_traceback_starts_in_the_program(run):
    result = run("import taichi._snode")
    assert result.returncode == 1
    assert "main.py" in result.stderr.splitlines()[1]
    assert "lanewise has no counterpart of the module 'taichi._snode'" in result.stderr


def test_an_installed_taichi_lends_its_examples_without_being_loaded(run, tmp_path):
    examples = tmp_path / "my programs" / "taichi" / "examples"
    examples.mkdir(parents=True)
    (examples.parent / "__init__.py").write_text("raise SystemError")
    (examples / "shapes.py").write_text("import taichi\nname = taichi.__name__")
    result = run("from taichi.examples.shapes import name; print(name)")
    assert result.stdout == "lanewise\n", result.stderr


def test_the_gallery_is_listed(capsys):
    assert main(["example"]) == 0
    names = [line.split()[0] for line in capsys.readouterr().out.partition("\n\n")[0].splitlines()]
    assert {"active_blocks", "galaxies", "mandelbrot", "smoke", "sparse_mpm"} <= set(names)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run", "name the script"),
        ("run -m", "name the module"),
        ("run missing.py", "no file 'missing.py'"),
        ("example teapot", "Choose from: active_blocks"),
        ("example smoke --frames 0", "positive whole number"),
        ("example Sparse-MPM --output movie.mp4", ".gif file"),
        ("example smoke --output missing/smoke.gif", "cannot be written"),
    ],
)
def test_mistakes_on_the_command_line_are_named(capsys, command, message):
    with pytest.raises(SystemExit) as stop:
        main(command.split())
    assert stop.value.code == 2
    assert message in capsys.readouterr().err
