"""Every public name of lanewise, found at run time. As a program, it prints them."""

import enum
import inspect

import lanewise as ti

#: `mpi` starts MPI, and the others hold only Taichi's further paths to these names, or its internals.
_SKIPPED = ("mpi", "lang", "aot")


def _members(thing):
    if inspect.ismodule(thing):
        names = dir(thing) if thing is ti else thing.__all__ if hasattr(thing, "__all__") else _defined_in(thing)
        return {name: getattr(thing, name) for name in names if name not in _SKIPPED}
    if inspect.isclass(thing) and issubclass(thing, enum.Enum):
        return thing.__members__
    bases = [base for base in thing.__mro__ if base.__module__.startswith("lanewise")] if inspect.isclass(thing) else []
    return {name: getattr(thing, name) for base in bases for name in vars(base) if name[0] != "_"}


def _defined_in(module):
    return [name for name, thing in vars(module).items() if getattr(thing, "__module__", None) == module.__name__]


def public_names(thing=ti, path="ti"):
    found = {}
    for name, member in _members(thing).items():
        if not name.startswith("_"):
            found[f"{path}.{name}"] = member
            if name not in ("Template", "NDArray"):  # to a type checker they are `Any`
                found |= public_names(member, f"{path}.{name}")
    return found


if __name__ == "__main__":
    print("\n".join(public_names()))
