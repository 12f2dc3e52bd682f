"""Generates a kernel's entry point: a Python function that is made for its parameters, and is the fast path of a call.

The function binds keywords, and computes a key from cheap properties of the arguments. A cached key leads straight to
a launch. Any other call takes the slow path, `Kernel._launch`, which inspects the arguments and may cache a route for
the next call with that key. For `(x: ti.template(), dt: ti.f32)`, the function ends like this:

    key = (id(a0),)
    for launch, bound, report in routes.get(key, ()): break
    else:
        if (route := kernel()._renew_route(key)) is None: return kernel()._launch((a0, a1), key)
        launch, bound, report = route
    return launch(bound, (a1 if type(a1) is float else convert(a1),), (a0, a1), bound.serial)

A route is an iterator, which runs out when the frozen values are due to be compared: see `staleness`.
Names and defaults stay in the function's scope, as data.
"""

from __future__ import annotations

import ctypes
import inspect
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._frontend.annotations import MatrixType, StructType
from .._frontend.argpacks import ArgPack
from .._frontend.matrix import Matrix, Vector
from .._frontend.protocols import ArrayBundle
from .._frontend.struct import Struct, members_of
from .._frontend.texture_formats import Format
from .._frontend.tracer import state
from .._frontend.values import NUMBERS, scalar_type
from .._ir.dtypes import FROM_NUMPY
from .._runtime.arrays import ArrayView, export_at, exports, form_of
from .._runtime.commands import BoundArtifact
from .._runtime.recording import recording
from .._system.generated import generated_function
from .captured import NAMES
from .members import DEAD_ENDS, Path, Paths, identity
from .parameters import (
    ArrayParameter,
    DataclassParameter,
    PackParameter,
    Parameter,
    TemplateParameter,
    TextureParameter,
    ValueParameter,
)
from .protocols import OwnArray, form_number

#: In place of an argument that was not given.
MISSING = object()
#: The shapes of NumPy arrays that are remembered for one parameter.
_MOST_SHAPES = 64
#: `_DATA[id(array) // 8]` is an array's address, as `PyArray_DATA` in NumPy's headers finds it: right after the header
#: of the object. Each way that Python has to ask for it takes half as long as a whole launch.
_DATA = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_uint64))


#: A method of `Stream`, what it launches, and `Stream.report` if that writes a NumPy array, which is read with no sync.
Route = tuple[Callable[..., Any], BoundArtifact, Callable[[], None] | None]


def is_storable(key: tuple[Any, ...] | None) -> bool:
    return key is not None and None not in key


def write_entry(
    parameters: Sequence[Parameter], kernel: Callable[[], Any], routes: dict[Any, Iterator[Route]]
) -> Callable[..., Any]:
    """`kernel` is a weak reference. The last parameter is its `CapturedParameter`."""
    *_, captured = parameters
    assert isinstance(captured, TemplateParameter)
    w = _Writer(kernel=kernel, routes=routes, state=state, recording=recording, missing=MISSING)
    names = [f"a{position}" for position in range(len(parameters) - 1)]
    arguments, last = _tuple(names), f" or {names[-1]} is missing" if names else ""
    w.give_up = f"return kernel()._launch({arguments}, None)"
    w.renew = f"return {w.name(partial(_renewed, parameters, kernel, routes))}()(*{arguments})"
    w.line(f"if named or extra{last}:")
    w.line("    rest = named.copy()")
    for name, one in zip(names, parameters):
        default = "missing" if one.default is inspect.Parameter.empty else w.name(one.default)
        w.line(f"    b{name} = rest.pop({w.name(one.name)}, {default}) if {name} is missing else {name}")
    w.line(f"    if rest or extra{''.join(f' or b{name} is missing' for name in names)}:")
    w.line(f"        kernel()._refuse({arguments} + extra, named)")
    w.lines += [f"    {name} = b{name}" for name in names]
    w.line("if (state.tracer or recording.recorder) and (other := kernel()._stand_in()):")
    w.line(f"    return other(*{arguments})")
    for name, one in zip(names, parameters):
        w.add(one, name)
    w.follow(captured.paths, w.name(NAMES))
    for (array, low, high), (other, other_low, other_high) in itertools.combinations(w.arrays, 2):
        w.key.append(f"{array} is {other} or {low} <= {other_high} and {other_low} <= {high} and None")
    w.line(f"key = {_tuple(w.key)}")
    w.line("for launch, bound, report in routes.get(key, ()): break")
    w.line("else:")
    w.line(f"    if (route := kernel()._renew_route(key)) is None: return kernel()._launch({arguments}, key)")
    w.line("    launch, bound, report = route")
    token = _tuple(["bound.serial", *w.serials]) if w.serials else "bound.serial"
    w.line(f"result = launch(bound, {_tuple(w.values)}, {_tuple(names + w.views)}, {token})")
    w.lines += ["if report: report()"] * bool(w.arrays)
    w.line("return result")
    signature = "".join(f"{name}=missing, " for name in names) + "/, " * bool(names)
    source = f"def entry({signature}*extra, **named):\n" + "".join(f"    {line}\n" for line in w.lines)
    return generated_function(source, w.scope)


def _renewed(parameters: Sequence[Parameter], kernel: Callable[[], Any], routes: dict[Any, Iterator[Route]]) -> Any:
    entry = kernel().__call__ = write_entry(parameters, kernel, routes)
    return entry


def _tuple(items: Sequence[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


class _Writer:
    def __init__(self, **scope: Any) -> None:
        self.scope, self.lines, self.give_up, self.renew = scope, list[str](), "", ""
        #: Expressions.
        self.key: list[str] = []
        self.values: list[str] = []
        self.serials: list[str] = []
        self.views: list[str] = []
        #: The variables of each array, and of its first and last byte's address.
        self.arrays: list[tuple[str, str, str]] = []
        self._variables = (f"v{number}" for number in itertools.count())

    def line(self, text: str) -> None:
        self.lines.append(text)

    def name(self, thing: object) -> str:
        name = f"g{len(self.scope)}"
        self.scope[name] = thing
        return name

    def _let(self, value: str) -> str:
        variable = next(self._variables)
        self.line(f"{variable} = {value}")
        return variable

    def _unless(self, condition: str) -> None:
        self.line(f"if not ({condition}): {self.give_up}")

    def add(self, one: Parameter, argument: str) -> None:
        kind = type(one)
        if isinstance(one, ValueParameter):
            self._value(one, one.annotation, argument, is_whole=True)
        elif isinstance(one, TemplateParameter) and kind is TemplateParameter:
            self.key.append(f"id({argument})")
            self.follow(one.paths, argument)
        elif kind is ArrayParameter and isinstance(one.annotation.dtype, StructType):
            self._structs(one.annotation.dtype, argument)
        elif isinstance(one, ArrayParameter):
            self._array(len(one.annotation.element_shape), argument)
        elif kind is TextureParameter:
            self._unless(
                f"isinstance({argument}, {self.name(ArrayBundle)}) and type({argument}._kind) is {self.name(Format)}"
            )
            self.key.append(f"id({argument}._kind)")
            self._array(1, self._let(f"{argument}._arrays['texels']"))
        elif isinstance(one, DataclassParameter):
            self._unless(f"isinstance({argument}, {self.name(one.annotation)})")
            self.key.append(f"type({argument})")
            for name, member in one.members.items():
                self.add(member, self._let(f"getattr({argument}, {self.name(name)})"))
        elif isinstance(one, PackParameter) and kind is PackParameter:
            self._unless(f"type({argument}) is {self.name(ArgPack)}")
            for member, variable in zip(one.members.values(), self._members(f"vars({argument})", one.members)):
                self.add(member, variable)
        elif one.is_by_value:
            self.key.append(f"{self.name(one.prepare)}({argument}, None)[0]")
            self.values.append(f"*{self.name(one.values)}({argument})")
        else:
            self.line(self.give_up)

    def follow(self, paths: Paths, template: str) -> None:
        version, variables = paths.version, dict[Path, str]({(): template})
        self.line(f"if {self.name(paths)}.version != {version}: {self.renew}")
        self.key += [str(version)] * bool(version)
        for path in paths.all:
            (step, key), variable = path[-1], variables.setdefault(path, next(self._variables))
            self.line(f"try: {variable} = {self.name(step)}({variables[path[:-1]]}, {self.name(key)})")
            self.line(f"except {self.name(DEAD_ENDS)}: {self.give_up}")
            if path in paths.to_arrays:
                self._unless(f"isinstance({variable}, {self.name(OwnArray)})")
                self._array(0, variable)
                self.key += [f"{variable}.shape"] * (path in paths.to_shapes)
            else:
                self.key.append(f"{self.name(identity)}({variable})")

    def _structs(self, struct_type: StructType, array: str) -> None:
        self._unless(f"isinstance({array}, {self.name(ArrayBundle)}) and {array}._kind is {self.name(struct_type)}")
        for name, member in struct_type.members.items():
            variable = self._let(f"{array}._arrays[{self.name(name)}]")
            if isinstance(member, StructType):
                self._structs(member, variable)
            else:
                self._array(0, variable)

    def _members(self, mapping: str, names: Collection[str]) -> list[str]:
        members, variables = self._let(mapping), []
        self._unless(f"type({members}) is dict and len({members}) == {len(names)}")
        for name in names:
            variables.append(self._let(f"{members}.get({self.name(name)}, missing)"))
            self._unless(f"{variables[-1]} is not missing")
        return variables

    def _value(self, one: ValueParameter, annotation: Any, value: str, is_whole: bool = False) -> None:
        if isinstance(annotation, StructType):
            self._unless(f"type({value}) is {self.name(Struct)}")
            members = self._members(f"{self.name(members_of)}({value})", annotation.members)
            for member, variable in zip(annotation.members.values(), members):
                self._value(one, member, variable)
        elif isinstance(annotation, MatrixType):
            shape, count = annotation.get_shape(), annotation.n * annotation.m
            is_alike = (
                f"type({value}) is {self.name(Vector if len(shape) == 1 else Matrix)} and {value}._shape == {shape}"
            )
            entries = self._let(f"{value}._entries if {is_alike} else {value}")
            self._unless(f"type({entries}) in {self.name((list, tuple))} and len({entries}) == {count}")
            variables = [next(self._variables) for _ in range(count)]
            self.line(f"{_tuple(variables)} = {entries}")
            for variable in variables:
                self._value(one, annotation.dtype, variable)
        else:
            dtype = scalar_type(annotation)
            is_ready = f"type({value}) is float"
            if dtype.is_int:
                is_ready = f"type({value}) is int and {dtype.low} <= {value} <= {dtype.high}"
            converted = f"{self.name(partial(one.scalar, dtype))}({value})"
            if is_whole:
                self.values.append(f"{value} if {is_ready} else {converted}")
            else:  # a list may have lists in it
                self.line(f"if not ({is_ready}):")
                self.line(f"    if not isinstance({value}, {self.name(NUMBERS)}): {self.give_up}")
                self.line(f"    {value} = {converted}")
                self.values.append(value)

    def _array(self, element_rank: int, array: str) -> None:
        form, handle, rest, low, high, serials, view = itertools.islice(self._variables, 7)
        shapes = self.name(_NumPyShapes(element_rank))
        self.line(f"if type({array}) is {self.name(np.ndarray)}:")
        self.line(f"    {form}, {rest}, {high} = {shapes}[{array}.dtype, {array}.shape, {array}.flags.num]")
        self.line(f"    {low} = {handle} = {self.name(_DATA)}[id({array}) >> 3]")
        self.line(f"    {high} += {low}")
        self.line(f"    {serials} = {view} = ()")
        self.line(
            f"    if {self.name(exports)} and {array}.base is not None and {self.name(export_at)}({low}): {form} = None"
        )
        self.line(f"elif isinstance({array}, {self.name(OwnArray)}):")
        self.line(f"    {form}, {handle}, {rest}, {serials}, {view} = {array}._summary")
        self.line(f"    {low}, {high} = 1, 0")
        self.line(f"else: {self.give_up}")
        self.key.append(form)
        self.values += [handle, f"*{rest}"]
        self.views.append(view)
        self.serials.append(f"*{serials}")
        self.arrays.append((array, low, high))


class _NumPyShapes(dict[tuple[np.dtype, tuple[int, ...], int], tuple[int | None, tuple[int, ...], int]]):
    """From an array's type, shape and flags: its `form_number`, its extents, and the distance to its last byte."""

    _C_CONTIGUOUS, _ALIGNED_AND_WRITEABLE = 0x1, 0x500

    def __init__(self, element_rank: int) -> None:
        self._element_rank = element_rank

    def __missing__(self, key: tuple[np.dtype, tuple[int, ...], int]) -> tuple[int | None, tuple[int, ...], int]:
        dtype, shape, flags = key
        number, rank, count = None, len(shape) - self._element_rank, math.prod(shape)
        if dtype in FROM_NUMPY and flags & self._C_CONTIGUOUS and count and rank >= 0:
            view = ArrayView(FROM_NUMPY[dtype], shape, None, None, None, self._element_rank)
            number = form_number((form_of(view), flags & self._ALIGNED_AND_WRITEABLE))
        if len(self) >= _MOST_SHAPES:
            self.clear()
        self[key] = found = number, shape[:rank], count * dtype.itemsize - 1
        return found
