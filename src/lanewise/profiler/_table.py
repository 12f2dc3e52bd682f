"""The profiler's reports as text."""

from collections.abc import Sequence


def print_table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """The last column is a name, and the others are numbers."""
    widths = [max(map(len, column)) for column in zip(headings, *rows)]
    print(title)
    for *numbers, name in (headings, *rows):
        print("  ".join([*map(str.rjust, numbers, widths), name]))
