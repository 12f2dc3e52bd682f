"""A kernel, and the specialisations that its calls have needed."""

from __future__ import annotations

import contextlib
import copy
import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from .._errors import ArrayArgumentError, TaichiCompilationError, TaichiRuntimeTypeError, TaichiSyntaxError
from .._frontend.annotations import Template
from .._frontend.functions import Decorated
from .._frontend.statements import Statements
from .._frontend.tracer import state
from .._ir.nodes import Buffer
from .._ir.printer import format_program
from .._ir.target import Capabilities, Options
from .._passes.autodiff import Mode
from .._runtime.arrays import exported_fields, staged
from .._runtime.config import cfg
from .._runtime.context import LOCK, current
from .._runtime.recording import recording
from .compilation import Compiled, compile_source, deep_recursion
from .launcher import make_launcher
from .parameters import Call, Parameter, TemplateParameter, parameter
from .protocols import TemplateIdentity
from .validation import MarksParameter, MarkStore, mark_handles

#: Usual template values, such as a multigrid level, of which Python keeps one object each.
_LASTING = {id(value): value for value in (*range(-5, 257), False, True, None)}


class Specialisation:
    """It is dropped when one of its template arguments is collected, or when the memory that it uses goes."""

    def __init__(self, kernel: Kernel, key: Any, compiled: Compiled, call: Call) -> None:
        session, program = current(), compiled.program
        marks = [MarksParameter("marks", None)] if kernel._mode in ("validate", "validate_reverse") else []
        self.launch = make_launcher(session, compiled, [*kernel._parameters, *marks])
        self.session, self.device = session, session.device
        self.memories = [(buffer, session.memory(buffer)) for buffer in program.buffers]
        self.buffers = [p for p in program.params if isinstance(p, Buffer)]
        #: For each of a call's arrays.
        self.writes = [buffer in program.written for buffer in self.buffers]
        self._kernel, self.key = weakref.ref(kernel), key
        own = weakref.ref(self)

        def on_collected(_: object) -> None:
            if found := own():
                found.release("")

        self._watched = [_watch(thing, on_collected) for thing in call.objects]
        session.dependents.add(self)
        for allocation in compiled.allocations:
            allocation.users.add(self)

    def release(self, reason: str) -> None:
        kernel = self._kernel()
        if kernel is not None and kernel._specialisations.get(self.key) is self:
            del kernel._specialisations[self.key]
            kernel._plain, kernel._by_identity = None, {}


def _watch(thing: object, callback: Callable[[Any], Any]) -> object:
    """What cannot be watched is kept alive, so that its id is not used again."""
    return weakref.ref(thing, callback) if type(thing).__weakrefoffset__ else thing


class Kernel(Decorated):
    #: What runs the body.
    _statements = Statements
    #: What is made of the source, if not the kernel itself.
    _mode: Mode | None = None
    #: Whether a tape or forward mode sees its calls.
    _is_recorded = True
    #: Whether it is one of ours, which keeps its indices in range and orders its own accesses.
    _is_trusted = False

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._specialisations: dict[Hashable, Specialisation] = {}
        #: The launcher, if one serves all calls.
        self._plain: Callable[..., Any] | None = None
        #: The launchers of a kernel that takes only values and objects, by the ids of the objects.
        self._by_identity: dict[tuple[int, ...], Callable[..., Any]] = {}
        self._templates: list[int] = []
        self._arity = -1

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else BoundKernel(self, instance)

    def _variant(self, mode: Mode) -> Kernel:
        if self._mode:
            raise TaichiSyntaxError(f"The gradient of {self.__name__} cannot be differentiated again.")
        variant = copy.copy(self)
        variant._mode, variant._is_recorded = mode, mode == "reverse"
        variant._specialisations, variant._plain, variant._by_identity = {}, None, {}
        for cached in ("grad", "_with_duals", "_validating", "_validating_grad"):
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
    def _validating(self) -> Kernel:
        return self._variant("validate")

    @functools.cached_property
    def _validating_grad(self) -> Kernel:
        return self._variant("validate_reverse")

    @functools.cached_property
    def _parameters(self) -> list[Parameter]:
        found = []
        for name, declared in self._source.signature.parameters.items():
            if declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD):
                raise TaichiSyntaxError(f"A kernel cannot take *{name}. Name each argument.")
            found.append(parameter(name, Template if self._takes_self(name) else declared.annotation))
        self._templates = [position for position, one in enumerate(found) if not one.is_plain]
        self._arity = len(found)
        return found

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        launch = self._plain
        if launch is None and self._by_identity and len(args) == self._arity:
            launch = self._by_identity.get(tuple([id(args[position]) for position in self._templates]))
        if launch is None or named or len(args) != self._arity or state.tracer or recording.recorder:
            try:
                if recording.recorder and self._is_recorded and not state.tracer:
                    return recording.recorder.launch(self, self._positional(args, named))
                return self._launch(args, named)
            except TaichiCompilationError as error:
                raise error.with_traceback(None) from None  # the message has the user's lines, and ours are no help
        return launch(*args)

    def _positional(self, args: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        is_complete = not named and len(args) == len(self._parameters)
        return args if is_complete else list(self._bind(tuple(args), named).values())

    def _prepare(self, args: Sequence[Any], named: dict[str, Any]) -> tuple[Hashable, list[Any], Call]:
        call, keys, prepared = Call(), [], []
        for one, arg in zip(self._parameters, self._positional(args, named)):
            key, value = one.prepare(arg, call)
            keys.append(key)
            prepared.append(value)
        return (*keys, len(call.arrays) > 1 and call.overlaps), prepared, call

    def _find(self, args: Sequence[Any], named: dict[str, Any]) -> tuple[Specialisation, list[Any], Call]:
        key, prepared, call = self._prepare(args, named)
        found = self._specialisations.get(key) or self._specialise(key, prepared, call)
        if call.arrays and exported_fields:  # only now is it known which fields the kernel names
            arrays = enumerate(view for _, view in call.arrays)
            call.in_fields = tuple(
                (number, buffer) for number, view in arrays for buffer, memory in found.memories if view.lies_in(memory)
            )
            if call.in_fields:
                key = key, call.in_fields
                found = self._specialisations.get(key) or self._specialise(key, prepared, call)
        return found, prepared, call

    def _written_arrays(self, args: Sequence[Any]) -> list[str]:
        """The names of the array arguments that this call would write."""
        found, _, call = self._find(args, {})
        return [name for (name, _), is_written in zip(call.arrays, found.writes) if is_written]

    def _launch(self, args: Sequence[Any], named: dict[str, Any], marks: MarkStore | None = None) -> Any:
        if state.tracer:
            raise TaichiSyntaxError(f"A kernel cannot call the kernel {self.__name__}. Make that a ti.func.")
        found, prepared, call = self._find(args, named)
        if self._templates and not call.arrays:
            self._remember(found, prepared)
        if marks is not None:
            with LOCK:
                prepared.append(mark_handles(found.device, found.buffers, [view for _, view in call.arrays], marks))
        copied, gives_results = [], False
        for (name, view), is_written in zip(call.arrays, found.writes):
            if is_written and not view.is_writable:
                raise ArrayArgumentError(f"The array {name} is read-only, and {self.__name__} writes to it.")
            if is_written and view.on_write:
                view.on_write()
            gives_results = gives_results or (is_written and view.is_on_host(found.device))
            if view.handle is None or view.stream:
                copied.append((view, is_written))
        if not (copied or gives_results):
            return found.launch(*prepared)
        with LOCK:
            with staged(found.device, copied) if copied else contextlib.nullcontext():
                result = found.launch(*prepared)
            if gives_results:
                found.session.report()
        return result

    def _repeatable(self, *args: Any) -> Callable[[], Any]:
        """Launches on the host with the same arrays, which are checked only now. It keeps no template alive."""
        found, prepared, _ = self._find(args, {})
        is_template = [isinstance(one, TemplateParameter) for one in self._parameters]
        return functools.partial(found.launch, *[None if skip else arg for skip, arg in zip(is_template, prepared)])

    def _remember(self, found: Specialisation, prepared: list[Any]) -> None:
        """An id is safe if its object lasts, or while the specialisation watches that very object."""
        for position in self._templates:
            identity = id(prepared[position])
            if identity not in _LASTING and found.key[position] != (object, identity):
                return
        with LOCK:
            if self._specialisations.get(found.key) is found:
                self._by_identity[tuple([id(prepared[position]) for position in self._templates])] = found.launch

    def _compile(self, prepared: list[Any], call: Call, capabilities: Capabilities, options: Options) -> Compiled:
        parameters = self._parameters
        if parameters and self._takes_self(parameters[0].name) and not getattr(prepared[0], "_data_oriented", False):
            raise TaichiSyntaxError(f"The class of the kernel {self.__name__} needs the decorator @ti.data_oriented.")
        variant = self._mode, self._statements, self._is_trusted
        return compile_source(self._source, parameters, prepared, call, capabilities, options, *variant)

    def _specialise(self, key: Hashable, prepared: list[Any], call: Call) -> Specialisation:
        with LOCK, deep_recursion():
            if key in self._specialisations:  # another thread was first
                return self._specialisations[key]
            session = current()
            target = session.device.target
            name = f"{self.__name__}.grad" if self._mode in ("reverse", "validate_reverse") else self.__name__
            with session.timings.compiling(name, "tasks"):
                compiled = self._compile(prepared, call, target.capabilities, session.options)
            compiled.program.name = name
            found = Specialisation(self, key, compiled, call)
            if cfg.print_ir:
                print(format_program(compiled.program, [target.launch_shape(task) for task in compiled.program.tasks]))
            self._specialisations[key] = found
            if all(one.is_plain for one in self._parameters):
                self._plain = found.launch
            return found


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
    kernel, bound = (kernel.__func__, (kernel.__self__,)) if hasattr(kernel, "__func__") else (kernel, ())
    if not isinstance(kernel, Kernel):
        raise TaichiRuntimeTypeError(f"{taker} takes a kernel, not {type(kernel).__name__}.")
    return kernel, bound


_Class = TypeVar("_Class", bound=type)


def kernel(fn: Callable[..., Any]) -> Kernel:
    """A function that Python calls and the device runs. Its outermost loops are parallel."""
    return Kernel(fn)


def data_oriented(cls: _Class) -> _Class:
    """Lets a class have kernels as methods. Each instance gets code of its own."""
    cls._data_oriented = True  # type: ignore[attr-defined]
    return cls
