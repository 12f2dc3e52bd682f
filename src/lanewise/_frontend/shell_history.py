"""The source of what is typed into Python's plain shell, which before 3.13 keeps it only in readline's history."""

from __future__ import annotations
import __future__

import contextlib
import sys
import warnings
from collections.abc import Iterator
from types import CodeType


def typed_lines(code: CodeType) -> list[str]:
    """The statement that defined the function. It is compiled again, since the history may have gaps or older tries."""
    readline = sys.modules.get("readline")
    count = readline.get_current_history_length() if readline else 0
    history = [f"{readline.get_history_item(k + 1)}\n" for k in range(count)] if readline else []
    for start in reversed(range(len(history) - code.co_firstlineno + 1)):
        if history[start][0].isspace() or not history[start + code.co_firstlineno - 1].lstrip().startswith(
            ("@", "def")
        ):
            continue
        ends = [end for end in range(start + code.co_firstlineno, count) if not history[end][0].isspace()]
        for end in [*ends[:_MOST_TRIES], count]:
            with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                flags = code.co_flags & __future__.annotations.compiler_flag
                if code in nested_code(compile("".join(history[start:end]), code.co_filename, "exec", flags, True)):
                    return history[start:end]
    return []


#: A statement may go on past this many lines that are not indented, such as decorators and closing brackets.
_MOST_TRIES = 16


def nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)
