"""The verifier refuses each kind of malformed IR, and sees the result of each stage."""

import pytest

from lanewise._ir.dtypes import f32, i8, i32, i64, u1, u32, void
from lanewise._ir.nodes import (
    Access,
    Address,
    Buffer,
    Function,
    Loop,
    Message,
    Op,
    Program,
    Slot,
    Task,
    Variable,
    Window,
)
from lanewise._ir.operations import OPERATIONS
from lanewise._ir.target import Capabilities, Options
from lanewise._ir.verifier import InvalidIRError, verify
from lanewise._ir.verifier_rules import RULES
from lanewise._layout.tree import Node, Tree
from lanewise._passes.gpu import coarsen
from lanewise._passes.stages import Compilation, Stage, run_stages, with_body

N, X, FLAG = Op("param", i32, attr="n"), Op("param", f32, attr="x"), Op("param", u1, attr="flag")
V = Variable("v", i32)
BUFFER = Buffer("memory", 64)
INTS, FLOATS = Address(BUFFER, i32, BUFFER), Address(BUFFER, f32, BUFFER)
WINDOW = Window("window", i32, BUFFER, 0, 16)
TREE = Tree()
POINTER = Node("pointer", TREE.root, {0: 4, 1: 4}, TREE)
SUM = Op("add", i32, (N, N))
CALL = Op("call", void, (), Function("f", [], [i32], [Op("return", void, (N,))]))


def const(value, dtype=i32):
    return ranged(Op("const", dtype, attr=value), value, value)


def ranged(op, low, high):
    op.low, op.high = low, high
    return op


def branch(then=(), otherwise=()):
    return Op("if", void, (FLAG,), None, (list(then), list(otherwise)))


def loop(kind, *body, index=None, bounds=(N, N)):
    return Op(kind, void, bounds, Loop((index or Op("index", i32),)), (list(body),))


def assign(value=N):
    return Op("set", void, (value,), V)


def use(value):
    return Op("neg", value.dtype, (value,))


def calling(*body, results=()):
    return Op("call", void, (), Function("f", [], list(results), list(body)))


INDEX, RETURN = Op("index", i32), Op("return", void)

SYMBOLIC = {
    "unknown kind": ([Op("frobnicate", i32)], "is not an operation"),
    "too few operands": ([Op("add", i32, (N,))], "has 1 operands, and needs 2"),
    "too many operands": ([Op("neg", i32, (N, N))], "has 2 operands, and needs 1"),
    "mixed operands": ([Op("add", i32, (N, X))], "operand of type f32"),
    "mixed comparison": ([Op("lt", u1, (N, X))], "operand of type f32"),
    "comparison that is no u1": ([Op("lt", i32, (N, N))], "must give u1"),
    "arithmetic on u1": ([Op("add", u1, (FLAG, FLAG))], "gives u1"),
    "float function of an integer": ([Op("sqrt", i32, (N,))], "gives i32"),
    "bit operation on a float": ([Op("and", f32, (X, X))], "gives f32"),
    "select on an integer": ([Op("select", i32, (N, N, N))], "needs u1"),
    "cast to u1": ([Op("cast", u1, (N,))], "gives u1"),
    "cast that changes nothing": ([Op("cast", i32, (N,))], "the type that it has"),
    "bitcast to another size": ([Op("bitcast", i64, (X,))], "number of bits"),
    "division by zero": ([Op("quot", i32, (N, const(0)))], "divides by zero"),
    "shift by the width": ([Op("shl", i32, (N, const(32)))], "outside the type's width"),
    "needless attribute": ([Op("add", i32, (N, N), "fast")], "attribute"),
    "empty range": ([ranged(Op("add", i32, (N, N)), 1, 0)], "range 1..0"),
    "range outside the type": ([ranged(Op("cast", i8, (N,)), 0, 128)], "range 0..128"),
    "constant outside its range": ([use(ranged(const(5), 0, 4))], "outside its own range"),
    "constant outside its type": ([use(const(200, i8))], "outside its type"),
    "unrounded constant": ([use(Op("const", f32, attr=0.1))], "not a value of its type"),
    "float as an integer constant": ([use(Op("const", i32, attr=1.0))], "not a value of its type"),
    "constant in a region": ([const(1)], "cannot sit in a region"),
    "get with no set": ([Op("get", i32, (), V)], "has no `set`"),
    "get after a set in a branch": ([branch([assign()]), Op("get", i32, (), V)], "has no `set`"),
    "update with no set": ([Op("update", i32, (N,), Access(V, "add"))], "has no `set`"),
    "get of the wrong type": ([assign(), Op("get", f32, (), V)], "must give i32"),
    "set of the wrong type": ([assign(X)], "operand of type f32"),
    "use before definition": ([use(SUM), SUM], "not defined before it"),
    "use after the region": ([branch([SUM]), use(SUM)], "not defined before it"),
    "use in the other branch": ([branch([SUM], [use(SUM)])], "not defined before it"),
    "use of an index after its loop": ([loop("for", index=INDEX), use(INDEX)], "not defined before it"),
    "use of another function's parameter": ([use(Op("arg", i32))], "not defined before it"),
    "operation in two regions": ([branch([SUM], [SUM])], "defined twice"),
    "index of two loops": ([loop("for", index=INDEX), loop("for", index=INDEX)], "defined twice"),
    "if with no regions": ([Op("if", void, (FLAG,))], "has 0 regions, and needs 2"),
    "region of an addition": ([Op("add", i32, (N, N), None, ([],))], "has 1 regions, and needs 0"),
    "loop with no indices": ([Op("for", void, (N, N), None, ([],))], "attribute"),
    "bounds of another type": ([loop("for", index=Op("index", i64))], "needs i64"),
    "unsigned index": ([loop("for", index=Op("index", u32), bounds=(const(0, u32),) * 2)], "gives u32"),
    "parallel under if": ([branch([loop("parallel")])], "top level"),
    "parallel in a loop": ([loop("for", loop("parallel"))], "top level"),
    "parallel in a function": ([calling(loop("parallel"), RETURN)], "top level"),
    "break outside a loop": ([branch([Op("break", void)])], "no loop to leave"),
    "continue outside a loop": ([Op("continue", void)], "no loop to leave"),
    "break of a parallel loop": ([loop("parallel", Op("break", void))], "no loop to leave"),
    "code after a break": ([loop("for", Op("break", void), SUM)], "does not end its region"),
    "return from a kernel": ([RETURN], "does not end a function"),
    "early return": ([calling(branch([Op("return", void)]), RETURN)], "does not end a function"),
    "function with no return": ([calling(SUM)], "in the function f: it does not end in a `return`"),
    "wrong results": ([calling(Op("return", void, (X,)), results=[i32])], "results are"),
    "caller's value in a function": ([SUM, calling(use(SUM), RETURN)], "not defined before it"),
    "caller's variable in a function": ([assign(), calling(Op("get", i32, (), V), RETURN)], "has no `set`"),
    "wrong arguments": ([Op("call", void, (N,), CALL.attr)], "has 1 operands, and needs 0"),
    "pick of no result": ([CALL, Op("pick", i32, (CALL,), 1)], "no such result"),
    "call as a value": ([CALL, Op("cast", i32, (CALL,))], "operand of type void"),
    "too few coordinates": ([Op("read", i32, (), Access(WINDOW))], "has 0 operands, and needs 1"),
    "float coordinate": ([Op("read", i32, (X,), Access(WINDOW))], "operand of type f32"),
    "unknown update": ([Op("update", i32, (N, N), Access(WINDOW, "nand"))], "attribute"),
    "too few coordinates of a cell": ([Op("activate", void, (N,), POINTER)], "has 1 operands, and needs 2"),
    "length of a pointer node": ([Op("length", i32, (N, N), POINTER)], "attribute"),
    "struct-for with too few indices": ([Op("cells", void, (), Loop((INDEX,), POINTER), ([],))], "each axis"),
    "print of another type": ([Op("print", void, (N,), Message((Slot(f32),)))], "needs f32"),
    "unknown reduction": ([Op("subgroup_reduce", i32, (N,), "sub")], "attribute"),
    "unknown fence": ([Op("fence", void, (), "system")], "attribute"),
    "load before lowering": ([Op("load", i32, (N, FLAG), INTS)], "does not belong in symbolic IR"),
}
LOCAL = Address(Buffer("local", 16, "local", f32), i32, None)
LOWERED = {
    "read after lowering": ([Op("read", i32, (N,), Access(WINDOW))], "does not belong in lowered IR"),
    "a back end's operation": ([Op("has_iteration", u1)], "does not belong in lowered IR"),
    "a back end's value": ([Op("xor", u1, (FLAG, coarsen.ARGUMENTS_ALIGNED))], "not defined before it"),
    "unknown atomic": ([Op("atomic", i32, (N, FLAG, N), INTS._replace(operator="nand"))], "attribute"),
    "cas with one operand": ([Op("atomic", i32, (N, FLAG, N), INTS._replace(operator="cas"))], "needs 4"),
    "atomic xor of floats": ([Op("atomic", f32, (N, FLAG, X), FLOATS._replace(operator="xor"))], "of floats"),
    "guard that is no u1": ([Op("load", i32, (N, N), INTS)], "needs u1"),
    "store of another type": ([Op("store", void, (N, FLAG, X), INTS)], "needs i32"),
    "local buffer of another type": ([Op("load", i32, (N, FLAG), LOCAL)], "holds only f32"),
    "two parallel loops": ([loop("parallel"), loop("parallel")], "second parallel loop"),
}


def test_every_operation_has_a_rule():
    assert set(RULES) == {*OPERATIONS, "has_iteration", "block_any"}


@pytest.mark.parametrize("fault", [*SYMBOLIC, *LOWERED])
def test_malformed_ir_is_refused(fault):
    body, complaint = (SYMBOLIC | LOWERED)[fault]
    with pytest.raises(InvalidIRError, match=r"^after the pass") as error:
        verify(body, "the pass", "symbolic" if fault in SYMBOLIC else "lowered")
    assert complaint in str(error.value).splitlines()[0]


def test_each_task_is_checked_apart_from_the_others():
    verify([Task("serial", [SUM, use(SUM)])], "split")
    with pytest.raises(InvalidIRError, match="not defined before it"):
        verify([Task("serial", [SUM]), Task("serial", [use(SUM)])], "split")


def test_the_environment_turns_it_on(monkeypatch):
    broken = Stage("coarsen", lambda program, _: with_body(program, [Op("add", i32, (N,))]))
    compilation = Compilation(Program("test", [], [Task("kernel", [])]), Capabilities("cpu", False), Options())
    monkeypatch.setenv("LANEWISE_VERIFY", "0")
    assert len(list(run_stages([broken], compilation))) == 1
    monkeypatch.setenv("LANEWISE_VERIFY", "1")
    with pytest.raises(InvalidIRError, match="after coarsen"):
        list(run_stages([broken], compilation))
