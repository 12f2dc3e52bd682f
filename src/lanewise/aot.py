"""Not supported: its names can be imported, and any use raises an error that says what to do instead."""

from ._compat import unsupported as _unsupported
from ._compat.modules import offer_modules as _offer_modules


def __getattr__(name: str) -> _unsupported.Unsupported:
    if name.startswith("_"):
        raise AttributeError(name)
    return _unsupported.Unsupported("ti.aot", _unsupported.NO_EXPORT)


_offer_modules(__name__)
