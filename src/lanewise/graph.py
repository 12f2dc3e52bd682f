"""Not supported: any use raises an error that says what to do instead."""

from ._compat import unsupported as _unsupported

__getattr__ = _unsupported.graph.__getattr__
