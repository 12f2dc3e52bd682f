"""Show the disk cache of compiled code, or clear it."""

import argparse

from .._compiler.cache import DiskCache
from .._errors import TaichiRuntimeError
from .._runtime.config import parse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show", help="the default is show")
    parser.add_argument("--folder", help="a program's offline_cache_file_path, if it sets one")


def execute(arguments: argparse.Namespace) -> int:
    try:
        config = parse({"offline_cache_file_path": arguments.folder})
        cache = DiskCache(config.offline_cache_file_path, config.offline_cache_max_size_of_files)
        entries = cache.entries()
        if arguments.action == "clear":
            cache.trim(0)
    except (OSError, TaichiRuntimeError) as error:
        arguments.parser.error(str(error))
    size = sum(status.st_size for status, _ in entries)
    held = f"{len(entries):,} {'entry' if len(entries) == 1 else 'entries'}, {size / 2**20:.1f} MiB"
    if arguments.action == "clear":
        print(f"Removed {held}, from {cache.folder}")
    else:
        print(f"{cache.folder}\n{held} of at most {config.offline_cache_max_size_of_files / 2**20:,.0f} MiB")
    return 0
