"""Which of Python's callables a kernel may call without a warning. Any other might give a new result each time."""

from __future__ import annotations

import functools
import types
from typing import Any

#: Their functions and methods depend only on their arguments.
_PURE_PACKAGES = frozenset(
    """
    lanewise numpy builtins math cmath operator itertools functools collections copy bisect heapq struct re array
    decimal fractions enum typing abc
    """.split()
)
#: Within those, and classes from elsewhere, that read a clock, a file or a source of random numbers.
_STATEFUL_MODULES = ("numpy.random.", "numpy.matlib.", "random.", "_random.", "time.", "_io.")
_STATEFUL_BUILTINS = (input, open, eval, exec)


def _innermost(function: Any) -> Any:
    if isinstance(function, functools.partial):
        return _innermost(function.func)
    if isinstance(function, types.MethodType):
        return _innermost(function.__func__)
    if type(function).__module__ == "functools" and hasattr(function, "__wrapped__"):  # a cache
        return _innermost(function.__wrapped__)
    return function


def _module(function: Any) -> str:
    if isinstance(function, types.BuiltinFunctionType | types.MethodWrapperType):
        owner = function.__self__
        if owner is None or isinstance(owner, types.ModuleType):
            return str(getattr(function, "__module__", None) or getattr(owner, "__name__", "builtins"))
        # The class that defines a native method, since the object may be of the program's own subclass.
        classes = (owner if isinstance(owner, type) else type(owner)).__mro__
        return next((one for one in classes if function.__name__ in vars(one)), type(owner)).__module__
    if isinstance(function, type | types.FunctionType) or type(function).__name__.endswith("cython_function_or_method"):
        return str(function.__module__)
    return getattr(function, "__objclass__", type(function)).__module__


def _is_stateful(function: Any, args: list[Any]) -> bool:
    if function is next:  # `next(iter(values))` is a way to index
        return any(type(arg).__module__ != "builtins" or isinstance(arg, types.GeneratorType) for arg in args[:1])
    if isinstance(function, types.MethodWrapperType) and function.__name__ == "__next__":
        return True
    if any(function is one for one in _STATEFUL_BUILTINS):
        return True
    return f"{_module(function)}.".startswith(_STATEFUL_MODULES)


def warning_for(function: Any, args: list[Any]) -> str | None:
    """For a call that runs at compile time, if the program may have meant it to run with the kernel."""
    function = _innermost(function)
    module = _module(function)
    is_pure = isinstance(function, type) or module.partition(".")[0].lstrip("_") in _PURE_PACKAGES
    if is_pure and not _is_stateful(function, args):
        # Such as `map`, which calls what it is given.
        handed_on = (_innermost(arg) for arg in args if isinstance(arg, types.BuiltinFunctionType | types.MethodType))
        return next((warning_for(arg, []) for arg in handed_on if _is_stateful(arg, [])), None)
    if "random" in module:
        advice = "Use ti.random() for a new number each time"
    elif isinstance(function, types.FunctionType):
        advice = "Decorate it with ti.func"
    else:
        advice = "Pass its result to the kernel as an argument"
    return (
        f"{getattr(function, '__name__', type(function).__name__)} is a plain Python function, so it runs once, at "
        f"compile time. {advice}, or wrap the call in ti.static if that is meant."
    )
