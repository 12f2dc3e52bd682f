"""Runs the statements of one function, which builds their IR."""

from __future__ import annotations

import ast
import enum
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from .._errors import TaichiAssertionError, TaichiNameError, TaichiSyntaxError, TaichiTypeError
from .._ir.dtypes import u1, void
from .._ir.nodes import Loop, Op, Region, Variable
from . import scalars
from .annotations import CompoundType, adapted, converted
from .expressions import Expressions, common_form, has_call, rebuilt
from .matrix import Matrix, local_array
from .protocols import FieldLike, InlinedIterable
from .ranges import Grouped, IterationDomain, NdRange, space_of
from .source import Source
from .strings import Text
from .tracer import LoopConfig, Tracer
from .type_hints import language_type
from .values import Compound, Expr, describe, dtype_of, leaves, to_op
from .variables import assign, augment, declare, not_indexed

#: A vector or matrix variable with more elements lives in memory, if it may get a run-time index.
_MOST_IN_REGISTERS = 16
#: The same for a vector whose elements a `while` loop assigns, where each store would select among them all.
_LONGEST_STACK_IN_REGISTERS = 6
_AUGMENTED = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.LShift: "shl", ast.RShift: "shr", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
}  # fmt: skip


class Flow(enum.Enum):
    """Why the statements after this one are not run."""

    BREAK = enum.auto()  # of an unrolled loop
    CONTINUE = enum.auto()
    LEFT = enum.auto()  # control has left the function, or the run-time region around the statement


def contains(nodes: Sequence[ast.AST], kinds: Any) -> bool:
    return any(isinstance(inner, kinds) for node in nodes for inner in ast.walk(node))


def _truth(value: Any) -> Op:
    return scalars.truth(value if isinstance(value, Expr) else bool(value))


def _symbol(node: ast.AugAssign) -> str:
    return ast.unparse(ast.AugAssign(ast.Name("x"), node.op, ast.Constant(0))).split()[1]


def _guards_one_assignment(node: ast.If) -> bool:
    """Whether it is `if ... and a < b: target = a`, or the like."""
    test, (statement, *others) = node.test, node.body
    if node.orelse or others or not (isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)):
        return False
    if not (isinstance(statement, ast.Assign) and isinstance(last := test.values[-1], ast.Compare)):
        return False
    return ast.unparse(statement.targets[0]) in map(ast.unparse, (last.left, *last.comparators))


class Statements(Expressions):
    """`convert` is applied to each value that is returned."""

    def __init__(self, source: Source, tracer: Tracer, names: dict[str, Any], is_kernel: bool = False) -> None:
        super().__init__(source, tracer, names)
        self.convert: Callable[[Any], Any] = lambda value: value
        self._is_kernel, self._depth = is_kernel, tracer.depth
        #: The loops around the statement: "static", "serial", "parallel" or, for a serial one over sparse cells,
        #: "in order", and the depth at which each began.
        self._loops: list[tuple[str, int]] = []
        #: Whether the loop that is "in order" has come to a `break`, after which it skips its other cells.
        self._stopped: Variable | None = None
        #: Branches that skip the rest of the current region once the function has returned.
        self._guards = ExitStack()
        self._returned = Variable("returned", u1)
        #: Each early return's value, and the place for the assignments of it, whose types are not known yet.
        self._returns: list[tuple[Any, Region]] = []
        self._result: Any = None

    def run(self) -> Any:
        """Gives the function's result."""
        b, body = self.b, self._body()
        start = b.branch(b.true)[0] if self._may_return_early() else []
        with self._guards:
            flow = self._run_statements(body)
        if self._returns and self._returns[0][0] is not None and not flow and not isinstance(body[-1], ast.While):
            self.mark(body[-1])
            self.tracer.warn(f"{self.source.name} can reach its end without a return, and its result is then 0.")
        b.where = self.caller
        return self._join_returns(start) if self._returns else self._result

    def _body(self) -> list[ast.stmt]:
        return self.source.tree.body

    def _may_return_early(self) -> bool:
        body = self._body()
        return not self._is_kernel and contains(body[:-1] if isinstance(body[-1], ast.Return) else body, ast.Return)

    def _may_leave(self, statements: Sequence[ast.stmt]) -> bool:
        """Whether the loop that has these as its body may end early."""
        return contains(statements, ast.Break | ast.Return)

    def _run_statements(self, statements: Sequence[ast.stmt]) -> Flow | None:
        with self.scope():
            for statement in statements:
                returns = len(self._returns)
                self.mark(statement)
                if flow := self.visit(statement):
                    return flow
                if len(self._returns) > returns:
                    self._skip_if_returned()
        return None

    @contextmanager
    def _region(self) -> Iterator[None]:
        """The body of a run-time branch or loop, at the builder's position."""
        outer, self._guards = self._guards, ExitStack()
        self.tracer.depth += 1
        with self._guards:
            yield
        self.tracer.depth -= 1
        self._guards = outer

    # Assignment

    def on_Pass(self, node: ast.stmt) -> None:
        """Nothing to do."""

    def on_Global(self, node: ast.Global | ast.Nonlocal) -> None:
        for name in self.source.assigned_names.intersection(node.names):
            if not isinstance(self.source.lookup(name), IterationDomain):
                raise TaichiSyntaxError(f"A kernel cannot assign Python's variable {name}. Keep the value in a field.")

    on_Nonlocal = on_Global

    def on_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def on_Yield(self, node: ast.expr) -> None:
        raise TaichiSyntaxError("`yield` works only in a ti.func, and only as a statement of its own.")

    on_YieldFrom = on_Yield

    def _unpacked(self, target: ast.Tuple | ast.List, value: Any) -> Iterator[tuple[ast.expr, Any]]:
        if isinstance(value, Expr) or not hasattr(value, "__iter__") or (isinstance(value, Matrix) and value.m != 1):
            raise TaichiSyntaxError(f"This is {describe(value)}, which cannot be unpacked.")
        items = list(value._entries if isinstance(value, Matrix) else itertools.islice(value, 1 << 16))
        targets = list(target.elts)
        for position, inner in enumerate(targets):
            if isinstance(inner, ast.Starred) and (end := position + len(items) - len(targets) + 1) >= position:
                targets[position], items[position:end] = inner.value, [items[position:end]]
        if len(items) != len(targets):
            raise TaichiSyntaxError(f"{len(items)} values cannot be unpacked into {len(targets)} names.")
        return zip(targets, items)

    def bind_static(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            for inner, item in self._unpacked(target, value):
                self.bind_static(inner, item)
        elif isinstance(target, ast.Name):
            self.scopes[-1][target.id] = value
        else:
            raise TaichiSyntaxError("A static value can be given only to a name.")

    def declared(self, name: str, value: Any) -> Any:
        is_large = isinstance(value, Matrix) and len(value._entries) > _MOST_IN_REGISTERS
        is_stack = isinstance(value, Matrix) and value.m == 1 and value.n > _LONGEST_STACK_IN_REGISTERS
        is_in_memory = (is_large and name in self.source.indexed_names) or (
            is_stack and name in self.source.stack_names
        )
        return local_array(name, value) if is_in_memory else declare(name, value)

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            for inner, item in self._unpacked(target, value):
                self._assign(inner, item)
        elif isinstance(target, ast.Name) and self.find(target.id) is None:
            self.scopes[-1][target.id] = self.declared(target.id, value)
        else:
            assign(self.visit(target), value)

    def on_Assign(self, node: ast.Assign) -> None:
        is_static = self.is_static_call(node.value)
        value = self.visit(node.value) if is_static else self.value(node.value)
        for target in node.targets:
            names = [inner.id for inner in ast.walk(target) if isinstance(inner, ast.Name)] if is_static else ()
            if any(isinstance(leaf, Expr) for name in names for leaf in leaves((self.find(name) or {}).get(name))):
                raise TaichiSyntaxError("This name is a variable already, and cannot become a static value.")
            if hidden := [name for name in names if name not in self.scopes[-1] and self.find(name) is not None]:
                raise TaichiSyntaxError(f"{hidden[0]} has a static value outside this block. Use another name here.")
            (self.bind_static if is_static else self._assign)(target, value)

    def on_AnnAssign(self, node: ast.AnnAssign) -> None:
        annotation = language_type(self.visit(node.annotation))
        value = self.value(node.value) if node.value else 0
        value = (converted if isinstance(annotation, CompoundType) else adapted)(annotation, value)
        if isinstance(node.target, ast.Name) and self.find(node.target.id) is not None:
            if [*map(dtype_of, leaves(self.visit(node.target)))] != [*map(dtype_of, leaves(value))]:
                raise TaichiSyntaxError(f"{node.target.id} has another type already, and a variable's type is fixed.")
        self._assign(node.target, value)

    def on_NamedExpr(self, node: ast.NamedExpr) -> Any:
        self._assign(node.target, self.value(node.value))
        return self.value(node.target)

    def _updated(self, node: ast.AugAssign) -> Any:
        try:
            target = self.visit(node.target)
        except TaichiNameError as error:
            if isinstance(node.target, ast.Name):  # Python takes it for a local, and keeps no outer one of the name
                error.args = (
                    f"{error} If it is a field with no axes, write {node.target.id}[None] {_symbol(node)} ...",
                )
            raise
        if isinstance(target, FieldLike):
            raise TaichiSyntaxError(str(not_indexed(target, _symbol(node))))
        return target

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        target, value = self._updated(node), self.value(node.value)
        if isinstance(node.op, ast.MatMult):
            assign(target, target @ value)
        else:
            augment(_AUGMENTED[type(node.op)], target, value)

    def on_Assert(self, node: ast.Assert) -> None:
        if not self.tracer.options.debug:  # nothing is checked, but what its calls do is still done
            for part in filter(has_call, filter(None, (node.test, node.msg))):
                self.visit(part)
            return
        condition = self.value(node.test)
        test = scalars.truth(condition if isinstance(condition, Expr | Compound) else bool(condition))
        text = Text().add(f"\n{self.source.location(node, self.caller)}\n")
        text.add(self.value(node.msg) if node.msg else f"The assertion {ast.unparse(node.test)} failed.")
        text.emit("check", test, error=TaichiAssertionError)

    # Branches

    def _condition(self, node: ast.expr) -> Any:
        return _truth(self.value(node))

    def on_If(self, node: ast.If) -> Flow | None:
        if self.is_static_call(node.test):
            return self._run_statements(node.body if self.visit(node.test) else node.orelse)
        if not (_guards_one_assignment(node) and isinstance(node.test, ast.BoolOp)):
            return self._branch(self._condition(node.test), node)
        # As two nested branches, `if wanted[i] and x[i] < best: best = x[i]` can be seen to be a reduction.
        *earlier, last = node.test.values
        first = self.value(ast.copy_location(ast.BoolOp(ast.And(), earlier), node.test))
        if not isinstance(first, Expr):
            return self._branch(_truth(self._logical(True, first, lambda: self.value(last))), node)
        test = scalars.truth(first)
        with self.b.when(test), self._region(), self.tracer.given(test):
            return self._branch(self._condition(last), node)

    def _branch(self, test: Op, node: ast.If) -> Flow | None:
        b, flows = self.b, []
        sides = (node.body, test), (node.orelse, b.negate(test))
        for (statements, holds), region in zip(sides, b.branch(test)):
            with b.inside(region), self._region(), self.tracer.given(holds):
                flows.append(self._run_statements(statements))
        return Flow.LEFT if all(flows) else None

    # Loops

    def on_While(self, node: ast.While) -> None:
        if node.orelse:
            raise TaichiSyntaxError("A loop cannot have an `else` in a kernel. Use a flag.")
        b = self.b
        with b.inside(b.emit("loop", void, (), None, []).regions[0]), self._loop_body("serial"):
            with b.when(b.negate(self._condition(node.test))):
                b.emit("break")
            self._run_statements(node.body)

    @contextmanager
    def _loop_body(self, kind: str) -> Iterator[None]:
        self._loops.append((kind, self.tracer.depth))
        with self._region(), self.scope():
            yield
        self._loops.pop()

    def on_For(self, node: ast.For) -> Flow | None:
        if node.orelse:
            raise TaichiSyntaxError("A loop cannot have an `else` in a kernel. Use a flag.")
        names = [inner.id for inner in ast.walk(node.target) if isinstance(inner, ast.Name)]
        is_static = self.is_static_call(node.iter)
        for name in names:
            if name != "_" and ((self.find(name) is not None and not is_static) or names.count(name) > 1):
                raise TaichiSyntaxError(f"The name {name!r} is in use already. Give the loop's variable another.")
        if is_static:
            return self._unroll(node)
        self._run_time_for(node)
        return None

    def _unroll(self, node: ast.For) -> Flow | None:
        self._loops.append(("static", self.tracer.depth))
        flow = None
        for item in self.unrolled(self.visit(node.iter)):
            with self.scope():
                self.bind_static(node.target, item)
                self._loops[-1] = "static", self.tracer.depth
                flow = self._run_statements(node.body)
            if flow in (Flow.BREAK, Flow.LEFT):
                break
        self._loops.pop()
        return flow if flow is Flow.LEFT else None

    def _run_time_for(self, node: ast.For) -> None:
        tracer, source = self.tracer, self.value(node.iter)
        if isinstance(source, InlinedIterable):
            source._inline(self, node)
            return
        is_grouped = isinstance(source, Grouped)
        space = space_of(source.source if is_grouped else source)
        count = len(node.target.elts) if isinstance(node.target, ast.Tuple | ast.List) else 1
        if not is_grouped and count != space.rank:
            raise TaichiSyntaxError(
                f"This loop has {space.rank} indices, and {count} variables. Name each, or use ti.grouped."
            )
        config, tracer.loop_config = tracer.loop_config, LoopConfig()
        wants_order = config.serialize or (not self._is_kernel and contains(node.body, ast.Return))
        if space.needs_parallel and tracer.depth:
            raise TaichiSyntaxError(
                "A loop over a field or a node is parallel, so it cannot be inside a run-time branch or another loop. "
                "Use ti.ndrange over its shape, or ti.static on the condition."
            )
        loop = Loop((), block_dim=config.block_dim, threads=config.threads)
        loop.is_declared_parallel = config.serialize is False
        is_parallel = not config.serialize if space.needs_parallel else not (tracer.depth or wants_order)
        may_break, kind = self._may_leave(node.body), "parallel" if is_parallel else "serial"
        if not is_parallel and space.is_sparse:
            kind, self._stopped = "in order", self.b.variable("stopped", self.b.false) if may_break else None
        with space.loop(loop if is_parallel else None, may_break) as indices:
            outer, tracer.parallel = tracer.parallel, loop if is_parallel else tracer.parallel
            if kind == "in order" and self._stopped:
                with self.b.when(self.b.get(self._stopped)):
                    self.b.emit("continue")
            sure_depth, runs_whole = tracer.sure_depth, not (may_break or contains(node.body, ast.Continue))
            tracer.sure_depth += tracer.depth == sure_depth and runs_whole and space.has_iterations
            with self._loop_body(kind):
                values = [Expr(index) for index in indices]
                whole = Matrix._of((len(values),), values) if is_grouped else values
                self.bind_static(
                    node.target, whole if is_grouped or not isinstance(node.target, ast.Name) else values[0]
                )
                if is_grouped or isinstance(space, NdRange):  # these variables are copies, which the body may change
                    for name, index in self.scopes[-1].items():
                        if name in self.source.assigned_names or self.lends(name, node):
                            self.scopes[-1][name] = declare(name, index)
                self._run_statements(node.body)
            tracer.parallel, tracer.sure_depth = outer, sure_depth

    def on_Break(self, node: ast.Break | ast.Continue) -> Flow:
        word, (kind, depth) = type(node).__name__.lower(), self._loops[-1]
        if kind == "static":
            if self.tracer.depth > depth:
                raise TaichiSyntaxError(
                    f"`{word}` of an unrolled loop cannot depend on a run-time condition. Use ti.static on the "
                    "condition, or a run-time loop."
                )
            return Flow[word.upper()]
        if kind == "parallel" and word == "break":
            raise TaichiSyntaxError(
                "A parallel loop cannot have a `break`. Put ti.loop_config(serialize=True) before it."
            )
        if word == "break":
            self._break()
        else:
            self.b.emit(word)
        return Flow.LEFT

    on_Continue = on_Break

    def _break(self) -> None:
        """Leaves the innermost run-time loop."""
        if self._stopped and next(kind for kind, _ in reversed(self._loops) if kind != "static") == "in order":
            self.b.set(self._stopped, self.b.true)
            self.b.emit("continue")
        else:
            self.b.emit("break")

    # Returning

    @property
    def _is_in_run_time_loop(self) -> bool:
        return any(kind != "static" for kind, _ in self._loops)

    def on_Return(self, node: ast.Return) -> Flow:
        return self._return(self.convert(self.value(node.value) if node.value else None))

    def _return(self, value: Any) -> Flow:
        if self.tracer.depth == self._depth:
            self._result = value
            return Flow.LEFT
        self._note_return(value)
        if self._is_in_run_time_loop:
            self._break()
        return Flow.LEFT

    def _cannot_return_from(self, kind: str) -> bool:
        return kind in ("parallel", "in order")

    def _note_return(self, value: Any) -> None:
        b = self.b
        if self._is_kernel or any(self._cannot_return_from(kind) for kind, _ in self._loops):
            raise TaichiSyntaxError(
                "A kernel or a parallel loop cannot return from inside a run-time branch or loop. Assign the result "
                "to a variable and return that at the end, or move the code into a ti.func."
            )
        self._returns.append((value, b.branch(b.true)[0]))
        b.set(self._returned, b.true)

    def _skip_if_returned(self) -> None:
        b = self.b
        if self._is_in_run_time_loop:
            with b.when(b.get(self._returned)):
                self._break()
        else:
            self._guards.enter_context(self.tracer.inside(b.branch(b.negate(b.get(self._returned)))[0]))

    def _join_returns(self, start: Region) -> Any:
        b = self.b
        with b.inside(start):
            b.set(self._returned, b.false)
        values = [value for value, _ in self._returns]
        if all(value is None for value in values):
            return None
        if any(value is None for value in values):
            raise TaichiTypeError(f"{self.source.name} returns a value in one place, and nothing in another.")
        model, dtypes, rows = common_form(values)
        with b.inside(start):
            variables = [b.variable("result", b.const(dtype, 0)) for dtype in dtypes]
        for (_, region), row in zip(self._returns, rows):
            with b.inside(region):
                for variable, scalar in zip(variables, row):
                    # Not `b.cast`, which could reuse a cast that was built after this region.
                    op = scalar.op if isinstance(scalar, Expr) else to_op(scalar, variable.dtype)
                    b.set(variable, op if op.dtype is variable.dtype else b.emit("cast", variable.dtype, (op,)))
        return rebuilt(model, [b.get(variable) for variable in variables])
