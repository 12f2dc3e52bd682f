"""A kernel, and the specialisations that its calls have needed."""

from __future__ import annotations

import copy
import functools
import inspect
import itertools
import types
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ParamSpec, Self, TypeVar, cast

from .._compiler.build import after_stages, compiling
from .._compiler.target import Target
from .._errors import ArrayArgumentError, TaichiCompilationError, TaichiRuntimeTypeError, TaichiSyntaxError
from .._frontend.frozen import definitions
from .._frontend.functions import Decorated, checked
from .._frontend.statements import Statements
from .._frontend.tracer import state
from .._frontend.type_hints import KernelFunction, Template
from .._ir.nodes import Mode
from .._ir.printer import format_program
from .._runtime.commands import Launch
from .._runtime.context import Context, current
from .._runtime.lock import LOCK
from .._runtime.recording import recording
from .._runtime.staging import launch_with_arrays
from .captured import NAMES, CapturedParameter
from .derivatives import derived, may_have_derivatives
from .entry import MISSING, Route, is_storable, write_entry
from .labels import label_of
from .members import MembersFound, Paths
from .parameters import Call, Parameter, TemplateParameter, ValueParameter, parameter
from .protocols import TemplateIdentity
from .specialisation import Specialisation
from .staleness import Watch
from .tracing import Trace, trace

#: A kernel forgets its routes when it has this many, as when each call brings a new array with a gradient.
_MOST_ROUTES = 1024


class Kernel(Decorated):
    # Python finds `__call__` on the class. As a slot, it leads to each kernel's own entry with no call between.
    __slots__ = ("__call__",)
    __call__: Callable[..., Any]
    #: The class that traces the body.
    _statements = Statements
    #: The derivative that is compiled, and the kernel that it is made from. None for the kernel itself.
    _mode: Mode | None = None
    _primal: Callable[[], Kernel | None] | None = None
    #: Whether a tape or forward mode sees its calls.
    _is_recorded = True
    #: Whether it is one of ours, which keeps its indices in range and orders its own accesses.
    _is_trusted = False

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._specialisations: dict[Hashable, Specialisation] = {}
        #: The fast path's cache: see `entry`.
        self._routes: dict[Hashable, Iterator[Route]] = {}
        self._renewable: dict[Hashable, tuple[Route, Watch]] = {}
        #: The frozen values that it has warned of.
        self._warned: set[str] = set()
        self.__call__ = functools.partial(_first_call, weakref.ref(self))

    def __copy__(self) -> Self:
        result = super().__copy__()
        result._start_afresh()
        return result

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else BoundKernel(self, instance)

    def _variant(self, mode: Mode) -> Kernel:
        if self._mode:
            raise TaichiSyntaxError(f"The gradient of {self.__name__} cannot be differentiated again.")
        variant = copy.copy(self)
        variant._mode, variant._is_recorded = mode, mode == "reverse"
        variant._primal = weakref.ref(self)
        for cached in ("grad", "_with_duals"):
            vars(variant).pop(cached, None)
        return variant

    @functools.cached_property
    def grad(self) -> Kernel:
        """Called with the same arguments, it carries the `grad` of what the kernel wrote back to what it read."""
        return self._variant("reverse")

    @functools.cached_property
    def _with_duals(self) -> Kernel:
        return self._variant("forward")

    @functools.cached_property
    def _parameters(self) -> list[Parameter]:
        if self._primal and (primal := self._primal()):  # so that both have their member arrays in one order
            return primal._parameters
        declared = self._source.signature.parameters.items()
        return [_parameter(one, Template if self._takes_self(name) else one.annotation) for name, one in declared]

    @functools.cached_property
    def _captured(self) -> CapturedParameter:
        return primal._captured if self._primal and (primal := self._primal()) else CapturedParameter()

    @functools.cached_property
    def _all_parameters(self) -> list[Parameter]:
        """One for each prepared argument."""
        return [*self._parameters, self._captured]

    def _check_parameter(self, declared: inspect.Parameter) -> None:
        _parameter(declared, declared.annotation)

    def _context(self) -> Context:
        return current()

    @property
    def _is_step(self) -> bool:
        """Whether a tape records it. A gradient that the program calls is no step."""
        return self._is_recorded and not self._mode

    @property
    def _takes_arrays(self) -> bool:
        return self._has_array_parameters or any(paths.all for paths in self._member_paths)

    @functools.cached_property
    def _member_paths(self) -> list[Paths]:
        return [one.paths for one in self._all_parameters if isinstance(one, TemplateParameter)]

    @functools.cached_property
    def _has_array_parameters(self) -> bool:
        return not all(type(one) in (ValueParameter, TemplateParameter) or one.is_by_value for one in self._parameters)

    # What the entry calls

    def _refuse(self, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        """The arguments do not match the parameters, and Python can say how."""
        try:
            self._bind(tuple([arg for arg in args if arg is not MISSING]), named)
        except TaichiSyntaxError as error:
            raise error.with_traceback(None) from None
        raise TaichiSyntaxError(f"The arguments do not match those of {self.__name__}.")

    def _stand_in(self) -> Callable[..., Any] | None:
        if state.tracer:
            raise TaichiSyntaxError(f"A kernel cannot call the kernel {self.__name__}. Make that a ti.func.")
        return recording.recorder.stand_in(self) if recording.recorder and self._is_recorded else None

    def _renew_route(self, key: Hashable) -> Route | None:
        route, watch = self._renewable.get(key) or (None, None)
        if route is None or watch is None or watch.frozen.is_outdated():
            return None
        launches = watch.compare()
        with LOCK:
            if key in self._renewable:
                self._routes[key] = itertools.repeat(route, launches)
                definitions.watchers.add(self)
        return route

    def _look_again(self) -> None:
        self._routes.clear()

    def _launch(self, args: tuple[Any, ...], key: tuple[Any, ...] | None) -> Any:
        if recording.capturer and self._context().stream.captures:
            return recording.capturer.launch(self, args)
        try:
            found, prepared, call = self._find(args)
        except TaichiCompilationError as error:
            raise error.with_traceback(None) from None  # the message has the user's lines, and ours are no help
        found.watch.compare()
        stream, token = found.context.stream, call.token(found.bound)
        views, is_lent, gives_results = [view for _, view in call.arrays], False, False
        for (name, view), is_written in zip(call.arrays, found.bound.writes):
            if is_written and not view.is_writable:
                raise ArrayArgumentError(f"The array {name} is read-only, and {self.__name__} writes to it.")
            if is_written and view.on_write:
                view.on_write()
            gives_results = gives_results or (is_written and view.is_on_host(stream.device))
            is_lent = is_lent or view.handle is None or bool(view.stream)
        with LOCK:
            if call.is_repeatable and is_storable(key) and not is_lent and not found.check:
                launch = stream.launch_at_once if token is None else stream.launch
                self._add_route(key, found, (launch, found.bound, stream.report if gives_results else None))
            values = tuple([value for one, arg in zip(self._all_parameters, prepared) for value in one.values(arg)])
            if recording.recorder and self._is_step:  # it sees the arrays before they are copied to the device
                result = stream.submit(Launch(found.bound, values, (*args, *views), token))
            else:
                if found.check:
                    found.check(values, views)
                result = launch_with_arrays(stream, found.bound, values, views, token, args)
            if gives_results:
                stream.report()
        return result

    # Specialisations

    def _prepare(self, args: Sequence[Any]) -> tuple[Hashable, list[Any], Call]:
        self._captured.start_in(context := self._context())
        call, keys, prepared = Call(context.device), [], []
        for one, arg in zip(self._all_parameters, (*args, NAMES)):
            key, value = one.prepare(arg, call)
            keys.append(key)
            prepared.append(value)
        return (*keys, len(call.arrays) > 1 and call.overlaps, bool(call.arrays) and call.in_fields()), prepared, call

    def _compiled(self, key: Hashable) -> Specialisation | None:
        found = self._specialisations.get(key)
        if found and found.watch.frozen.is_outdated():
            self._forget(found)
            return None
        return found

    def _find(self, args: Sequence[Any]) -> tuple[Specialisation, list[Any], Call]:
        key, prepared, call = self._prepare(args)
        try:
            return self._compiled(key) or self._specialise(key, prepared, call), prepared, call
        except MembersFound:
            pass
        return self._find(args)

    @property
    def _name(self) -> str:
        return f"{self.__name__}.grad" if self._mode == "reverse" else self.__name__

    def _trace(self, prepared: list[Any], call: Call, target: Target) -> Trace:
        traced = self._trace_source(prepared, call, target, self._mode is not None)
        return derived(traced, self._mode) if self._mode else traced

    def _trace_source(self, prepared: list[Any], call: Call, target: Target, is_differentiating: bool) -> Trace:
        parameters = self._all_parameters
        if self._takes_self(parameters[0].name) and not is_data_oriented(prepared[0]):
            raise TaichiSyntaxError(f"The class of the kernel {self.__name__} needs the decorator @ti.data_oriented.")
        variant = is_differentiating, self._statements, self._is_trusted
        return trace(
            self.__name__, self._source, parameters, prepared, call, target.capabilities, target.options, *variant
        )

    def _trace_for(self, key: Hashable, prepared: list[Any], call: Call, target: Target) -> Trace:
        """A derivative is that of the code that runs, even if Python's values have changed since it was traced."""
        primal = self._primal() if self._primal else None
        if self._mode and primal and (known := primal._compiled(key)):
            return derived(known.source, self._mode)
        return self._trace(prepared, call, target)

    def _specialise(self, key: Hashable, prepared: list[Any], call: Call) -> Specialisation:
        with LOCK, compiling():
            if key in self._specialisations:  # another thread was first
                return self._specialisations[key]
            context = self._context()
            device, times = context.device, context.timings.compilations[self._name]
            with times.tracing.timing():
                traced = source = self._trace_for(key, prepared, call, device.target)
                if traced.asker and not self._mode and may_have_derivatives(traced):
                    source = self._trace_source(prepared, call, device.target, True)
            with times.loading.timing():
                before = device.compilations
                found = self._specialisations[key] = Specialisation(context, weakref.ref(self), key, traced, call)
                found.source = source
                times.compilations += device.compilations - before
            if context.profile:
                found.arguments = label_of(self._parameters, prepared, traced.program)
            if context.prints_ir:
                print(format_program(after_stages(traced.program, device.target)[0]))
            return found

    def _add_route(self, key: Hashable, found: Specialisation, route: Route) -> None:
        if len(self._renewable) >= _MOST_ROUTES:
            self._drop_routes()
        if self._specialisations.get(found.key) is found:
            self._renewable[key] = route, found.watch

    def _drop_routes(self) -> None:
        self._renewable.clear()
        self._routes.clear()

    def _forget(self, found: Specialisation) -> None:
        if self._specialisations.get(found.key) is found:
            del self._specialisations[found.key]
            self._drop_routes()
            if found.context.is_closed:  # the entry's keys depend on the options
                self.__call__ = functools.partial(_first_call, weakref.ref(self))


def _parameter(declared: inspect.Parameter, annotation: Any) -> Parameter:
    if declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD):
        raise TaichiSyntaxError(f"A kernel cannot take *{declared.name}. Name each argument.")
    found = parameter(declared.name, annotation)
    found.default = declared.default
    return found


def _first_call(reference: Callable[[], Any], /, *args: Any, **named: Any) -> Any:
    """Annotations may name what is defined after the kernel, so its entry is written only now."""
    kernel = reference()
    try:
        with LOCK, compiling():  # it parses the kernel's file
            entry = kernel.__call__ = write_entry(kernel._all_parameters, reference, kernel._routes)
        return entry(*args, **named)
    except TaichiCompilationError as error:
        raise error.with_traceback(None) from None


class BoundKernel(functools.partial, TemplateIdentity):
    """A kernel that is a method of an object. Unlike with Python's own methods, its `grad` is bound too."""

    @property
    def __func__(self) -> Any:
        return self.func

    @property
    def __self__(self) -> Any:
        return self.args[0]

    @property
    def grad(self) -> BoundKernel:
        return BoundKernel(self.__func__.grad, self.__self__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def __deepcopy__(self, memo: dict[int, Any]) -> BoundKernel:
        return BoundKernel(self.func, copy.deepcopy(self.__self__, memo))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoundKernel) and self.func is other.func and self.__self__ is other.__self__

    def __hash__(self) -> int:
        return hash((self.func, id(self.__self__)))

    def _template_key(self) -> tuple[object, object]:
        return (self.func, id(self.__self__)), self.__self__


def unbound(kernel: Any, taker: str) -> tuple[Kernel, tuple[Any, ...]]:
    """The kernel itself, and the arguments that it is bound to."""
    kernel, bound = (
        (kernel.__func__, (kernel.__self__,)) if isinstance(kernel, BoundKernel | types.MethodType) else (kernel, ())
    )
    if not isinstance(kernel, Kernel):
        raise TaichiRuntimeTypeError(f"{taker} takes a kernel, not {type(kernel).__name__}.")
    return kernel, bound


_Class = TypeVar("_Class", bound=type)
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def kernel(fn: Callable[_Parameters, _Result]) -> KernelFunction[_Parameters, _Result]:
    """A function that Python calls and the device runs. Its outermost loops are parallel.

    Each argument needs an annotation, such as `ti.f32`, `ti.Template` or `ti.types.NDArray`, and so does a result. It
    is compiled at its first call, with the values that globals and attributes have then.
    """
    return cast(Any, checked(Kernel(fn)))


def data_oriented(cls: _Class) -> _Class:
    """Lets a class have kernels as methods. Instances that are alike share their code."""
    cls._data_oriented = True  # type: ignore[attr-defined]  # a class that is pickled by value keeps it
    return cls


def is_data_oriented(thing: object) -> bool:
    return bool(getattr(thing, "_data_oriented", False))
