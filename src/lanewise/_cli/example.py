"""List the examples, or run one."""

import argparse
import ast
import importlib
from pathlib import Path

from .. import _examples


def gallery() -> dict[str, Path]:
    """The examples' source files by name. A name that starts with an underscore is a helper."""
    return {path.stem: path for path in sorted(Path(_examples.__file__).parent.glob("[!_]*.py"))}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="the example to run; without it, they are listed")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="the example's own options: see NAME --help")


def execute(arguments: argparse.Namespace) -> int:
    examples = gallery()
    if arguments.name is None:
        _print_list(examples)
        return 0
    name = arguments.name.lower().replace("-", "_").removesuffix(".py")
    if name not in examples:
        arguments.parser.error(f"there is no example {arguments.name!r}. Choose from: {', '.join(examples)}")
    importlib.import_module(f"{_examples.__name__}.{name}").main(arguments.options)
    return 0


def _print_list(examples: dict[str, Path]) -> None:
    width = max(map(len, examples))
    for name, path in examples.items():
        summary = (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        print(f"{name:{width}}  {summary}")
    print(f"\nRun one with `lanewise example NAME`. Their source is in {Path(_examples.__file__).parent}")
