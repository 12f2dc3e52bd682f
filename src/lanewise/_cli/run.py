"""Run a program that says `import taichi` on lanewise."""

import argparse
import os
import runpy
import sys
from types import TracebackType

from lanewise._cli import taichi_alias


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s script.py [arguments]"
    # One list, because argparse would take a "--" that follows a separate script argument for its own.
    parser.add_argument(
        "command_line", nargs=argparse.REMAINDER, metavar="script.py", help="the program, then its own arguments"
    )


def execute(arguments: argparse.Namespace) -> int:
    if not arguments.command_line:
        arguments.parser.error("name the script to run")
    script = arguments.command_line[0]
    if not os.path.isfile(script):
        arguments.parser.error(f"there is no file {script!r}")
    taichi_alias.install()
    sys.argv = list(arguments.command_line)
    # As under `python script.py`, the script's folder takes the place of the launcher's.
    sys.path[: 0 if sys.flags.safe_path else 1] = [os.path.dirname(os.path.realpath(script))]
    try:
        # The path is absolute so that kernels find their source after the program changes directory.
        runpy.run_path(os.path.abspath(script), run_name="__main__")
    except Exception as error:
        traceback = _without_launcher(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        return 1
    return 0


def _without_launcher(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals.get("__name__") in (__name__, runpy.__name__):
        traceback = traceback.tb_next
    return traceback
