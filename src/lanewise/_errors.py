"""The exceptions that users see. They keep Taichi's names, so that existing handlers go on working."""


class TaichiCompilationError(Exception):
    """A kernel could not be compiled."""

    #: Whether the message already shows the user's line.
    _located = False


class TaichiSyntaxError(TaichiCompilationError, SyntaxError):
    """A construct that the kernel language does not allow in this place."""


class TaichiNameError(TaichiCompilationError, NameError):
    """A name that is not defined."""


class TaichiIndexError(TaichiCompilationError, IndexError):
    """An index of the wrong length, or a constant index out of range."""


class TaichiTypeError(TaichiCompilationError, TypeError):
    """A value of the wrong type or shape."""


class TaichiRuntimeError(RuntimeError):
    """A failure outside the compiler: in a launch, an allocation or the declaration of a field."""


class TaichiAssertionError(TaichiRuntimeError, AssertionError):
    """A check inside a kernel failed."""


class TaichiRuntimeTypeError(TaichiRuntimeError, TypeError):
    """A kernel was called with an argument of the wrong type."""


class ArrayArgumentError(TaichiRuntimeTypeError, ValueError):
    """An array does not match its annotation. Taichi raises ValueError for this."""


class OutOfRangeError(TaichiAssertionError, IndexError):
    """An index from Python lies outside a field or an ndarray."""


class IndexCountError(OutOfRangeError, TaichiIndexError):
    """Python gave a field or an ndarray too many indices, or too few. Taichi has one class for each of the two."""


class UnavailableError(TaichiRuntimeError):
    """A back end cannot be used on this machine."""


class UnsupportedError(TaichiRuntimeError, NotImplementedError):
    """A part of Taichi that lanewise does not have."""


class OutOfRangeWarning(RuntimeWarning):
    """A kernel's write was dropped, because its index was out of range."""


def located(error: TaichiCompilationError, where: object) -> TaichiCompilationError:
    """The same error with the user's line in front of its message, unless it has one already."""
    if error._located or where is None:
        return error
    result = type(error)(f"\n{where}\n{error}")
    result._located = True
    return result
