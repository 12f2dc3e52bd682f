"""The functions that kernels call: inlined ones, and real ones."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import inspect
import itertools
import types
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np

from .._errors import TaichiSyntaxError, TaichiTypeError
from .._ir.dtypes import void
from .._ir.nodes import Function, Op
from .annotations import (
    CompoundType,
    MatrixType,
    Reference,
    adapted,
    built,
    converted,
    converted_result,
    dtypes_of,
    is_template,
    is_value_type,
    result_types,
)
from .argpacks import ArgPackType
from .arrays import NdarrayType
from .frozen import Defined, definitions
from .generators import Generator
from .matrix import Matrix
from .protocols import TakesReferences
from .ranges import IterationDomain
from .source import Source
from .statements import Statements
from .textures import TextureType
from .tracer import LoopConfig, Tracer, state, tracing
from .triplets import SparseMatrixBuilderType
from .type_hints import language_type
from .values import NUMBERS, Compound, Expr, Ref, describe, is_runtime, leaves, load, to_op
from .variables import assign, declare, private_storage

MOST_INLINED = 128
MOST_CALLS = 100_000
_Decorated = TypeVar("_Decorated", bound="Decorated")


class Decorated:
    """A function of the user's. As an attribute of a class, it binds like a method."""

    __name__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        self._source = Source(function)
        functools.update_wrapper(self, function)  # type: ignore[arg-type]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)  # type: ignore[arg-type]

    def __reduce__(self) -> str:
        return self._source.function.__qualname__

    def __copy__(self) -> Self:
        result = object.__new__(type(self))
        vars(result).update(vars(self))
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A kernel that `__init__` defines has captured its object's fields, and its copy must use their copies."""
        old = self._source.function
        if not old.__closure__:
            return self
        unseen = [cell for cell in old.__closure__ if id(cell) not in memo]
        cells = tuple(memo.setdefault(id(cell), types.CellType()) for cell in old.__closure__)
        new = types.FunctionType(old.__code__, old.__globals__, old.__name__, old.__defaults__, cells)
        new.__annotations__, new.__kwdefaults__ = old.__annotations__, old.__kwdefaults__
        result = memo[id(self)] = type(self)(new)
        vars(result).update({name: value for name, value in vars(self).items() if isinstance(value, bool | str)})
        vars(result._source).update(vars(self._source), function=new, _cells=result._source._cells)
        for cell in unseen:
            try:
                value = cell.cell_contents
            except ValueError:  # the variable has no value yet
                continue
            memo[id(cell)].cell_contents = value if isinstance(value, types.ModuleType) else copy.deepcopy(value, memo)
        return result

    @functools.cached_property
    def _annotations(self) -> dict[str, Any]:
        return {name: parameter.annotation for name, parameter in self._source.signature.parameters.items()}

    def _is_static(self, name: str) -> bool:
        return self._takes_self(name) or is_template(self._annotations[name])

    def _takes_self(self, name: str) -> bool:
        if name != next(iter(self._annotations), None) or not self._source.is_method:
            return False
        return name == "self" or self._annotations[name] is inspect.Parameter.empty

    def _bind(self, args: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self._source.signature.bind(*args, **named)
        except TypeError as error:
            raise TaichiSyntaxError(f"The arguments do not match those of {self.__name__}: {error}.") from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def _check_parameter(self, parameter: inspect.Parameter) -> None:
        raise NotImplementedError

    @property
    def _result_type(self) -> Any:
        annotation = self._source.signature.return_annotation
        several = result_types(annotation)
        return annotation if is_value_type(annotation) or (several and all(map(is_value_type, several))) else None


def checked(decorated: _Decorated) -> _Decorated:
    """Refuses a bad annotation at the definition. One that is postponed waits for the first call."""
    function = decorated._source.function
    with contextlib.suppress(NameError):
        for position, one in enumerate(inspect.signature(function).parameters.values()):
            may_be_self = position == 0 and function.__qualname__.split(".")[-2:-1] not in ([], ["<locals>"])
            if not (may_be_self or isinstance(one.annotation, str)):
                decorated._check_parameter(one.replace(annotation=language_type(one.annotation)))
    return decorated


def is_array_type(annotation: Any) -> bool:
    """Or a bundle that may have arrays."""
    is_bundle = isinstance(annotation, type) and dataclasses.is_dataclass(annotation)
    kinds = NdarrayType | TextureType | ArgPackType | SparseMatrixBuilderType
    return is_bundle or annotation is NdarrayType or isinstance(annotation, kinds)


class Func(Decorated, TakesReferences, Defined):
    """Inlined at each call. Arguments are copied, apart from templates."""

    _convert = staticmethod(adapted)

    def __init__(self, function: Callable[..., Any], runs_in_python: bool = False) -> None:
        super().__init__(function)
        self._runs_in_python, self._in_python = runs_in_python, function
        if not self._source.is_library:
            self._definition_number = definitions.add()

    @functools.cached_property
    def _reference_positions(self) -> frozenset[int]:
        names = enumerate(self._annotations)
        return frozenset(
            k for k, name in names if self._is_static(name) or isinstance(self._annotations[name], Reference)
        )

    def _check_parameter(self, parameter: inspect.Parameter) -> None:
        """Python's own hints are let through, unless they look like a cast, which would not be made."""
        annotation = parameter.annotation
        is_numpy = isinstance(annotation, np.dtype) or (
            isinstance(annotation, type) and issubclass(annotation, np.number)
        )
        if is_numpy or isinstance(annotation, (*NUMBERS, Compound, IterationDomain)):
            raise TaichiSyntaxError(
                f"The argument {parameter.name} of {self.__name__} is annotated with {annotation!r}, which is not one "
                "of the language's types. Use ti.f32, ti.template() or the like, or no annotation."
            )

    def _takes_reference(self, position: int) -> bool:
        return position in self._reference_positions

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        tracer = state.tracer
        if tracer is None or (tracer.is_static and self._runs_in_python):
            if not self._runs_in_python:
                raise TaichiSyntaxError(
                    f"{self.__name__} can be called only from a kernel or a ti.func. Use ti.pyfunc for a function "
                    "that Python calls too."
                )
            return self._in_python(*args, **named)
        if tracer.inlining_depth >= MOST_INLINED:
            raise TaichiSyntaxError(
                f"Calls are nested more than {MOST_INLINED} deep. A ti.func is inlined, so its recursion must end at "
                "compile time, under ti.static. Use ti.real_func for recursion at run time."
            )
        tracer.inlined_calls += 1
        if tracer.inlined_calls > MOST_CALLS:
            raise TaichiSyntaxError(
                f"A kernel may inline {MOST_CALLS:,} calls in all, and this one has more. Use a run-time loop or "
                "ti.real_func."
            )
        was_static, tracer.is_static = tracer.is_static, False
        tracer.inlining_depth += 1
        result = self._call(tracer, self._bind(args, named))
        tracer.inlining_depth -= 1
        tracer.is_static = was_static
        return result

    def _call(self, tracer: Tracer, arguments: dict[str, Any]) -> Any:
        copies = {
            name: self._argument(name, self._annotations[name], load(value))
            for name, value in arguments.items()
            if not self._is_static(name) and not isinstance(self._annotations[name], Reference)
        }

        def enter(body: Statements) -> None:
            body.scopes[0] |= arguments | {name: body.declared(name, value) for name, value in copies.items()}

        if inspect.isgeneratorfunction(self._source.function):
            return Generator(self._source, tracer, enter)
        enter(body := self._body(tracer))
        return self._checked_result(body.run())

    def _argument(self, name: str, annotation: Any, value: Any) -> Any:
        if isinstance(annotation, MatrixType) and not isinstance(value, list | tuple):
            if not isinstance(value, Matrix) or (value.n, value.m) != (annotation.n, annotation.m):
                raise TaichiSyntaxError(
                    f"The argument {name} of {self.__name__} must be a {annotation}, not {describe(value)}."
                )
        if isinstance(annotation, NdarrayType | TextureType) and (problem := annotation.mismatch(value)):
            raise TaichiSyntaxError(f"The argument {name} of {self.__name__} must {problem}.")
        if isinstance(annotation, CompoundType) and isinstance(value, list | tuple):
            return annotation._cast(value)
        return adapted(annotation, value) if is_value_type(annotation) else value

    def _body(self, tracer: Tracer) -> Statements:
        body = Statements(self._source, tracer, {})
        if self._result_type is not None:
            body.convert = functools.partial(converted_result, self._result_type, convert=self._convert)
        return body

    def _checked_result(self, result: Any) -> Any:
        if result is None and self._result_type is not None:
            raise TaichiSyntaxError(f"{self.__name__} is annotated with a result, and has no return statement.")
        return result


def _static_key(value: Any) -> object:
    """Equal for the templates that are made anew in each call of a recursion."""
    if isinstance(value, tuple):
        return type(value), *map(_static_key, value)
    if isinstance(value, types.MethodType):
        return id(value.__func__), id(value.__self__)
    return (type(value), repr(value)) if isinstance(value, int | float | str) else id(value)


class RealFunc(Func):
    """Compiled once for each set of template arguments, and called.

    A reference is copied in, and back out. Where anything could see the difference, the function is inlined.
    So it is where a template is a run-time value, such as the struct that a method is called on.
    """

    _convert = staticmethod(converted)

    def _call(self, tracer: Tracer, arguments: dict[str, Any]) -> Any:
        has_variables = any(is_runtime(value) for name, value in arguments.items() if self._is_static(name))
        if not self._can_copy_references(arguments) or has_variables:
            return self._inline(tracer, arguments)
        b, statics, args, references = tracer.b, {}, [], []
        for name, value in arguments.items():
            if self._is_compiled_in(name, value):
                statics[name] = value
                continue
            args += [to_op(leaf) for leaf in leaves(converted(self._value_type(name), value))]
            if isinstance(self._annotations[name], Reference):
                references.append((name, value))
        function = self._function(tracer, statics)
        call = b.emit("call", void, args, function)
        picks = (Expr(b.pure("pick", dtype, (call,), number)) for number, dtype in enumerate(function.results))
        for name, target in references:
            assign(target, built(self._value_type(name), picks))
        results = [built(annotation, picks) for annotation in self._results]
        return tuple(results) if result_types(self._result_type) else results[0] if results else None

    def _is_compiled_in(self, name: str, value: Any) -> bool:
        return self._is_static(name) or isinstance(value, IterationDomain)

    def _references(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if isinstance(self._annotations[name], Reference)}

    def _can_copy_references(self, arguments: dict[str, Any]) -> bool:
        storages = []
        for name, target in self._references(arguments).items():
            wanted, scalars = self._value_type(name), list(leaves(target))
            if [scalar.dtype if isinstance(scalar, Ref) else None for scalar in scalars] != dtypes_of(wanted):
                raise TaichiTypeError(
                    f"The argument {name} of {self.__name__} is a reference, so it must be a variable or an element "
                    f"of the type {wanted}. This is {describe(target)}, and not one."
                )
            storages.append(private_storage(scalars))
        return all(one is not None for one in storages) and not any(
            one & other for one, other in itertools.combinations(filter(None, storages), 2)
        )

    def _inline(self, tracer: Tracer, arguments: dict[str, Any]) -> Any:
        outer, config, references = tracer.inlined_real_functions, tracer.loop_config, self._references(arguments)
        if self in outer:
            raise TaichiSyntaxError(
                f"{self.__name__} is recursive, so each of its references must be a different variable of the calling "
                "iteration, and neither a template nor `self` can be a run-time value. Pass a new variable as a "
                "ti.ref, and combine it with the shared one after the call."
            )
        tracer.inlined_real_functions, tracer.loop_config = (*outer, self), LoopConfig()
        tracer.depth += 1  # which makes its loops serial
        body = self._body(tracer)
        for name, value in arguments.items():
            is_copied = name not in references and not self._is_compiled_in(name, value)
            body.scopes[0][name] = declare(name, converted(self._value_type(name), load(value))) if is_copied else value
        result = self._checked_result(body.run())
        tracer.depth -= 1
        tracer.inlined_real_functions, tracer.loop_config = outer, config
        return result

    def _checked_result(self, result: Any) -> Any:
        if result is not None and self._result_type is None:
            raise TaichiSyntaxError(f"The real_func {self.__name__} returns a value, so it needs a result annotation.")
        return super()._checked_result(result)

    def _value_type(self, name: str) -> Any:
        annotation = self._annotations[name]
        annotation = annotation.type if isinstance(annotation, Reference) else annotation
        if annotation is inspect.Parameter.empty:
            raise TaichiSyntaxError(f"The argument {name} of the real_func {self.__name__} needs a type annotation.")
        return annotation

    @property
    def _results(self) -> list[Any]:
        return [] if self._result_type is None else result_types(self._result_type) or [self._result_type]

    def _function(self, outer: Tracer, statics: dict[str, Any]) -> Function:
        key = self, tuple(map(_static_key, statics.values()))
        if key in outer.real_functions:
            return outer.real_functions[key][0]
        types_ = {name: self._value_type(name) for name in self._annotations if name not in statics}
        references = [name for name in types_ if isinstance(self._annotations[name], Reference)]
        params = [Op("arg", dtype) for annotation in types_.values() for dtype in dtypes_of(annotation)]
        results = [
            dtype for one in [*(types_[name] for name in references), *self._results] for dtype in dtypes_of(one)
        ]
        function = Function(
            self.__name__, params, results, is_library=self.__module__.startswith("lanewise._device_library")
        )
        outer.real_functions[key] = function, statics
        tracer = outer.for_function()
        with tracing(tracer), tracer.b.inside(function.body):
            body, given = self._body(tracer), map(Expr, params)
            body.scopes[0] |= statics | {name: declare(name, built(one, given)) for name, one in types_.items()}
            result = self._checked_result(body.run())
            outputs = [*(body.scopes[0][name] for name in references), *([] if result is None else [result])]
            tracer.b.emit("return", void, [to_op(leaf) for leaf in leaves(outputs)])
        tracer.refuse_leaks(function.body, set(params))
        return function
