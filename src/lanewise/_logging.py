"""Taichi's logging levels and functions, on the standard logger named "lanewise"."""

import logging
import sys
from typing import NoReturn

from ._errors import TaichiRuntimeError

TRACE = "trace"
DEBUG = "debug"
INFO = "info"
WARN = "warn"
ERROR = "error"
CRITICAL = "critical"

_LEVELS = {
    TRACE: logging.DEBUG // 2,
    DEBUG: logging.DEBUG,
    INFO: logging.INFO,
    WARN: logging.WARNING,
    ERROR: logging.ERROR,
    CRITICAL: logging.CRITICAL,
    "off": logging.CRITICAL + 1,
}


class _DefaultHandler(logging.Handler):
    """Writes to standard error, unless the program has set up handlers of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if logger.handlers == [self] and not logging.getLogger().handlers:
            print(f"[lanewise] {self.format(record)}", file=sys.stderr)


logger = logging.getLogger("lanewise")
logger.addHandler(_DefaultHandler())
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def _level_number(level: str) -> int:
    if not isinstance(level, str) or level.lower() not in _LEVELS:
        raise TaichiRuntimeError(f"{level!r} is not a logging level. Choose from: {', '.join(_LEVELS)}.")
    return _LEVELS[level.lower()]


def set_logging_level(level: str) -> None:
    """Hide messages that are less severe than `level`, such as `ti.WARN`. "off" hides them all."""
    logger.setLevel(_level_number(level))


def is_logging_effective(level: str) -> bool:
    """Whether a message of this level would be shown."""
    return logger.isEnabledFor(_level_number(level))


def _log(level: str, message: object, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
    # A message with no arguments is left alone, so that it may contain braces.
    text = str(message).format(*args, **kwargs) if args or kwargs else str(message)
    logger.log(_LEVELS[level], text, stacklevel=3)
    return text


def trace(message: object, *args: object, **kwargs: object) -> None:
    """Log `message.format(*args, **kwargs)` at the level TRACE."""
    _log(TRACE, message, args, kwargs)


def debug(message: object, *args: object, **kwargs: object) -> None:
    """Log `message.format(*args, **kwargs)` at the level DEBUG."""
    _log(DEBUG, message, args, kwargs)


def info(message: object, *args: object, **kwargs: object) -> None:
    """Log `message.format(*args, **kwargs)` at the level INFO."""
    _log(INFO, message, args, kwargs)


def warn(message: object, *args: object, **kwargs: object) -> None:
    """Log `message.format(*args, **kwargs)` at the level WARN."""
    _log(WARN, message, args, kwargs)


def error(message: object, *args: object, **kwargs: object) -> NoReturn:
    """Log `message.format(*args, **kwargs)` at the level ERROR, and raise it."""
    raise TaichiRuntimeError(_log(ERROR, message, args, kwargs))
