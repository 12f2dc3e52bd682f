"""Keeps what drivers write as they load, such as Mesa's complaints about a missing display, off the terminal."""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterator

from ..._logging import logger


@contextlib.contextmanager
def logged_as_debug() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # Another thread's messages would be taken too. There may be no standard error, or no temporary folder.
        if threading.active_count() == 1 and sys.stderr:
            with contextlib.suppress(OSError):
                stack.enter_context(_redirected())
        yield


@contextlib.contextmanager
def _redirected() -> Iterator[None]:
    sys.stderr.flush()
    with open(os.dup(2), "wb") as terminal, tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(terminal.fileno(), 2)
            file.seek(0)
            if text := file.read().decode(errors="replace").strip():
                logger.debug(f"The GPU drivers wrote:\n{text}")
