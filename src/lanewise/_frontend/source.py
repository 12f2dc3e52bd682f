"""Finds a function's syntax tree, and what its names and annotations refer to."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import inspect
import symtable
import sys
import types
import warnings
from collections.abc import Callable, Iterable
from types import CodeType, FrameType
from typing import Any

from .._errors import TaichiCompilationError, TaichiNameError, TaichiSyntaxError
from .._ir.nodes import Location
from .frozen import Frozen, is_library
from .shell_history import typed_lines
from .source_texts import lines_of
from .type_hints import language_type

#: From Python 3.15 on, what `lazy import` leaves among a module's names until Python itself first reads it.
_LAZY_IMPORT = getattr(types, "LazyImportType", ())


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> dict[tuple[int, str], tuple[ast.FunctionDef, str]]:
    """Each function of a file by its first line and name, with the class that it is in."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has shown them once
        pending: list[tuple[Any, str]] = [(ast.parse(text), "")]
    found = {}
    while pending:
        node, owner = pending.pop()
        if isinstance(node, ast.FunctionDef):
            found[min([node.lineno, *(d.lineno for d in node.decorator_list)]), node.name] = node, owner
        owner = node.name if isinstance(node, ast.ClassDef) else owner
        pending += [(child, owner) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return found


@functools.lru_cache(maxsize=16)
def _outer_variables(text: str) -> dict[tuple[int, str], dict[str, str]]:
    """For each function by its line and name: the variables of those around it, each with the function that has it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pending: list[tuple[Any, dict[str, str]]] = [(symtable.symtable(text, "", "exec"), {})]
    found = {}
    while pending:
        table, outer = pending.pop()
        if table.get_type() == "function":
            key, symbols = (table.get_lineno(), table.get_name()), table.get_symbols()
            hidden = {symbol.get_name() for symbol in symbols if symbol.is_declared_global()}
            found[key] = outer = {name: owner for name, owner in outer.items() if name not in hidden}
            outer = outer | {symbol.get_name(): key[1] for symbol in symbols if symbol.is_local()}
        pending += [(child, outer) for child in table.get_children()]
    return found


def _running_variables(inner: CodeType, name: str) -> Any:
    """Those of the innermost call of the function of this name around `inner`, if one is under way."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code = frame.f_code
        is_around = code.co_filename == inner.co_filename and inner.co_qualname.startswith(f"{code.co_qualname}.<")
        if is_around and code.co_name == name:
            return frame.f_locals
        frame = frame.f_back
    return {}


def defining_scope() -> tuple[dict[str, Any], dict[str, Any]]:
    """The global and the local names around a decorated definition, which postponed annotations may mention."""
    frame, scope = sys._getframe(1), {}  # type: ignore[var-annotated]
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("lanewise._frontend", "lanewise._kernel")):
        frame = frame.f_back
    while frame.f_back and frame.f_locals is not frame.f_globals:
        scope = {**frame.f_locals, **scope}
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:  # a function's frame, and not a class body's
            break
        frame = frame.f_back
    return frame.f_globals, scope


def _timed_cell() -> list[str]:
    """The lines of the cell that IPython's %%time or %%timeit is running, which it keeps out of the line cache."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "run_cell_magic":
        frame = frame.f_back
    return frame.f_locals["self"].transform_cell(frame.f_locals["cell"]).splitlines(keepends=True) if frame else []


class Source:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function):
            raise TaichiSyntaxError(f"Only a function that is written with def can be compiled, not {function!r}.")
        if inspect.isfunction(inner := inspect.unwrap(function)) and inner is not function:
            warnings.warn(
                f"{inner.__name__} is compiled from its own source, so kernels skip the decorator beneath lanewise's. "
                "Put that decorator first.",
                stacklevel=5,
            )
            function = inner
        self.function, self.name, self.file = function, function.__name__, function.__code__.co_filename
        # The lines are taken now, since the file may be edited before the first call.
        lines, self.is_library = lines_of(function), is_library(function.__module__)
        if lines is None:
            raise TaichiCompilationError(
                f"{self.file} has been edited since it was imported, and the text that {self.name} was made from is "
                "lost. Run the program again, or reload the module."
            )
        self._lines = lines
        if self.file in ("<timed exec>", "<magic-timeit>"):
            self._lines = _timed_cell()
        if not self._lines and self.file == "<stdin>":
            self._lines = typed_lines(function.__code__)
        if not self._lines:
            with contextlib.suppress(OSError):
                self._lines = inspect.findsource(function)[0]
        self._scope: dict[str, Any] = {}
        # An annotation means what it does now, unless it names something that is defined later.
        with contextlib.suppress(Exception):
            if any(isinstance(annotation, str) for annotation in function.__annotations__.values()):
                self._scope = defining_scope()[1]
                self.signature  # noqa: B018
        self._cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        self._uncaptured = self._variables_in_annotations()

    def _variables_in_annotations(self) -> dict[str, types.CellType]:
        """Where annotations are postponed, an outer variable that only a local's annotation names is in no closure."""
        code, found = self.function.__code__, {}
        is_postponed = sys.version_info >= (3, 14) or code.co_flags & annotations.compiler_flag
        if is_postponed and "<locals>" in code.co_qualname:
            with contextlib.suppress(TaichiCompilationError, SyntaxError):  # reported at the first call
                hints = (node.annotation for node in ast.walk(self.tree) if isinstance(node, ast.AnnAssign))
                names = {node.id for one in hints for node in ast.walk(one) if isinstance(node, ast.Name)}
                for name in map(self.mangled, names - self._cells.keys()):
                    if owner := _outer_variables("".join(self._lines))[self.tree.lineno, self.tree.name].get(name):
                        variables = _running_variables(code, owner)
                        found[name] = types.CellType(variables[name]) if name in variables else types.CellType()
        return found

    @functools.cached_property
    def _definition(self) -> tuple[ast.FunctionDef, str]:
        code = self.function.__code__
        with contextlib.suppress(KeyError, SyntaxError):
            return _definitions("".join(self._lines))[code.co_firstlineno, code.co_name]
        raise TaichiCompilationError(
            f"Python has kept no source for {self.name}, so it cannot be compiled. Define it with def in a file, in "
            "Jupyter or IPython, or at a prompt that has a history, and not in a string for exec."
        )

    @property
    def tree(self) -> ast.FunctionDef:
        return self._definition[0]

    @functools.cached_property
    def is_method(self) -> bool:
        outer = self.function.__qualname__.split(".")[-2:-1]
        is_static = any(getattr(node, "id", "") == "staticmethod" for node in self.tree.decorator_list)
        return outer not in ([], ["<locals>"]) and not is_static

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        try:
            found = inspect.signature(self.function, locals=self._scope, eval_str=True)
        except NameError as error:
            raise TaichiNameError(f"An annotation of {self.name} cannot be evaluated: {error}") from None
        parameters = [one.replace(annotation=language_type(one.annotation)) for one in found.parameters.values()]
        return found.replace(parameters=parameters, return_annotation=language_type(found.return_annotation))

    @functools.cached_property
    def indexed_names(self) -> frozenset[str]:
        """The names that have an index which is not a literal."""
        return _indexed(ast.walk(self.tree))

    @functools.cached_property
    def stack_names(self) -> frozenset[str]:
        """Those of them that are assigned so within a `while` loop."""
        nodes = (node for loop in ast.walk(self.tree) if isinstance(loop, ast.While) for node in ast.walk(loop))
        return _indexed(node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store))

    @functools.cached_property
    def assigned_names(self) -> frozenset[str]:
        """The names that an assignment has on its left, whole or in part."""
        pending: list[Any] = []
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Assign):
                pending += node.targets
            elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr):
                pending.append(node.target)
        names = set()
        while pending:
            match pending.pop():
                case ast.Name(id=name):
                    names.add(name)
                case ast.Subscript(value=whole) | ast.Attribute(value=whole) | ast.Starred(value=whole):
                    pending.append(whole)
                case ast.Tuple(elts=parts) | ast.List(elts=parts):
                    pending += parts
        return frozenset(names)

    def mangled(self, name: str) -> str:
        if name.startswith("__") and not name.endswith("__") and self._definition[1]:
            return f"_{self._definition[1].lstrip('_')}{name}"
        return name

    def lookup(self, name: str, frozen: Frozen | None = None) -> Any:
        if name in self._cells:
            with contextlib.suppress(ValueError):
                value = self._cells[name].cell_contents
                if frozen is not None:
                    frozen.variable(name, self._cells[name], value)
                return value
        elif name in self._uncaptured:
            with contextlib.suppress(ValueError):
                return self._uncaptured[name].cell_contents
            raise TaichiNameError(
                f"Python has not kept the outer variable {name!r}, because {self.name} uses it only in annotations. "
                f"Use it in an expression too, as in `ti.cast(0, {name})`."
            )
        for scope in (self.function.__globals__, vars(builtins), self._scope):
            if name in scope:
                value = scope[name]
                if isinstance(value, _LAZY_IMPORT):
                    return value.resolve()
                if frozen is not None and scope is self.function.__globals__:
                    frozen.variable(name, scope, value)
                return value
        raise TaichiNameError(
            f"The name {name!r} is not defined. A variable ends with the block that first assigns it, so give it a "
            "value before the branch or loop."
        )

    def location(self, node: Any, caller: Location | None) -> Location:
        line = self._lines[node.lineno - 1].rstrip()
        start, end = node.col_offset, node.end_col_offset if node.end_lineno == node.lineno else None
        if not line.isascii():  # the offsets count bytes
            start, end = (len(line.encode()[:offset].decode(errors="ignore")) for offset in (start, end))
        return Location(self.file, node.lineno, start, end or len(line), line, self.name, caller)


def _indexed(nodes: Iterable[ast.AST]) -> frozenset[str]:
    found = (node for node in nodes if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Constant))
    return frozenset(node.value.id for node in found if isinstance(node.value, ast.Name))
