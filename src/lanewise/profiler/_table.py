"""The profiler's reports as text."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """A user's name must not break a row, or steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def milliseconds(*seconds: float) -> list[str]:
    return [f"{1e3 * value:,.3f}" for value in seconds]


def print_table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]], names: int = 1) -> None:
    """The last columns are `names`, and the others are numbers."""
    cells = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    print(title)
    for row in cells:
        numbers, words = map(str.rjust, row[:-names], widths), map(str.ljust, row[-names:], widths[-names:])
        print("  ".join([*numbers, *words]).rstrip())
