"""Not supported: any use raises an error that says what to do instead."""

from . import _unsupported

__getattr__ = _unsupported.ui.__getattr__
