"""Run a program that says `import taichi` on lanewise."""

import argparse
import functools
import os
import runpy
import sys
from types import TracebackType

from . import taichi_alias


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (script.py | -m module) [arguments]"
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    # One list, because argparse would take a "--" that follows a separate script argument for its own.
    parser.add_argument(
        "command_line", nargs=argparse.REMAINDER, metavar="script.py", help="the program, then its own arguments"
    )


def execute(arguments: argparse.Namespace) -> int:
    if not arguments.command_line:
        arguments.parser.error(f"name the {'module' if arguments.is_module else 'script'} to run")
    name = arguments.command_line[0]
    if arguments.is_module:
        folder, run = os.getcwd(), functools.partial(runpy.run_module, name, alter_sys=True)
    elif os.path.isfile(name):
        # The path is absolute so that kernels find their source after the program changes directory.
        folder, run = os.path.dirname(os.path.realpath(name)), functools.partial(runpy.run_path, os.path.abspath(name))
    else:
        arguments.parser.error(f"there is no file {name!r}")
    taichi_alias.install()
    taichi_alias.install_in_children()
    sys.argv = list(arguments.command_line)
    # As under `python`, the program's folder takes the place of the launcher's.
    sys.path[: 0 if sys.flags.safe_path else 1] = [folder]
    try:
        run(run_name="__main__")
    except Exception as error:
        traceback = _without_launcher(error.__traceback__)
        if traceback is None and isinstance(error, ImportError):
            arguments.parser.error(str(error))
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        return 1
    return 0


def _without_launcher(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals.get("__name__") in (__name__, runpy.__name__):
        traceback = traceback.tb_next
    return traceback
