"""The `lanewise` command.

A subcommand is a module in `_COMMANDS`. Its docstring is its help, `add_arguments(parser)` declares its options,
and `execute(arguments)` does the work and returns the exit status.
"""

import argparse
import importlib
from collections.abc import Sequence

_COMMANDS = ("cache", "doctor", "example", "run")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="lanewise", description="A JIT compiler for the Taichi language.")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in _COMMANDS:
        command = importlib.import_module(f"{__name__}.{name}")
        summary = (command.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(name, help=summary, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(execute=command.execute, parser=subparser)
    arguments = parser.parse_args(argv)
    if "execute" not in arguments:
        parser.print_help()
        return 0
    try:
        return arguments.execute(arguments)
    except KeyboardInterrupt:
        return 130
