"""The seeds of a property test."""

import os


def seeds(first, last):
    """`range(first, last)`, unless LANEWISE_TEST_SEEDS=first:last asks for a longer or a different run."""
    return range(*map(int, os.environ.get("LANEWISE_TEST_SEEDS", f"{first}:{last}").split(":")))
