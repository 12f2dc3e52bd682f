"""Makes a failing program smaller, for as long as the oracle accepts it and it fails in the same way."""

import time
from dataclasses import replace

from .memory import Undefined
from .oracle import evaluate
from .tree import FLOATS, Node, arrays_in, const, path_shape, walk

#: The statements and expressions whose first operands are places, and how many.
_PLACES = {"store": 1, "update": 1, "fetch": 1, "append": 1, "length": 1, "peek": 1, "swap": 2, "ticket": 2}


def _with(items, k, *new):
    return (*items[:k], *new, *items[k + 1 :])


def _fewer_statements(block):
    for k, node in reversed(list(enumerate(block))):
        yield _with(block, k)
        if node.kind == "if":
            yield from (_with(block, k, *inner) for inner in node.blocks if inner)
        elif node.blocks:
            names = node.attr.names if node.kind == "for" else [node.attr]
            declared = [Node("declare", args=(const(0),), attr=name) for name in names]
            yield _with(block, k, *declared, *node.blocks[0])
    for k, node in enumerate(block):
        yield from (_with(block, k, new) for new in _fewer_within(node))


def _fewer_within(node):
    for k, block in enumerate(node.blocks):
        yield from (node._replace(blocks=_with(node.blocks, k, new)) for new in _fewer_statements(block))
    for k, arg in enumerate(node.args):
        yield from (node._replace(args=_with(node.args, k, new)) for new in _fewer_within(arg))


def _simpler_values(node):
    if node.kind == "const":
        if node.dtype not in ("bool", *FLOATS) and abs(node.attr) > 1:
            yield from (const(value, node.dtype) for value in dict.fromkeys([1, int(node.attr / 2)]))
        return
    if node.dtype == "bool":
        yield Node("const", "bool", attr=True)
    elif node.kind != "name":
        yield const(1, node.dtype)
    if node.kind not in ("fetch", "peek"):
        near = [inner for arg in node.args for inner in (arg, *arg.args)]
        yield from dict.fromkeys(inner for inner in near if inner.dtype == node.dtype)


def _simpler(node):
    if node.kind == "for":
        if node.attr.config and not node.attr.is_ordered:
            yield node._replace(attr=node.attr._replace(config=""))
        if node.attr.is_grouped:
            yield node._replace(attr=node.attr._replace(is_grouped=False))
    # Where the value changes, a flag or a ticket is no longer the pattern that it stands for.
    for k, arg in enumerate(node.args if node.attr != "unless set" else ()):
        whole = () if k < _PLACES.get(node.kind, 0) else _simpler_values(arg)
        yield from (node._replace(args=_with(node.args, k, new)) for new in (*whole, *_simpler(arg)))
    for k, block in enumerate(node.blocks):
        for n, inner in enumerate(block):
            yield from (node._replace(blocks=_with(node.blocks, k, _with(block, n, new))) for new in _simpler(inner))


def _statements(program):
    return (replace(program, body=body) for body in _fewer_statements(program.body))


def _expressions(program):
    return (replace(program, body=new.blocks[0]) for new in _simpler(Node("kernel", blocks=(program.body,))))


def _surroundings(program):
    used = set(arrays_in(program.body))
    used |= {array.base for array in program.arrays if array.name in used}
    names = {"p", *(node.attr for node in walk(program.body) if node.kind == "name")}
    parameters = tuple(parameter for parameter in program.parameters if parameter.name in names)
    yield replace(program, arrays=tuple(array for array in program.arrays if array.name in used), parameters=parameters)
    yield from (replace(program, **change) for change in ({"parameters": parameters}, {"calls": 1}, {"options": ()}))
    for k, array in enumerate(program.arrays):
        if array.name not in used and all(other.base != array.name for other in program.arrays):
            yield replace(program, arrays=_with(program.arrays, k))


def _sizes(program):
    for k, (name, dtype, values) in enumerate(program.parameters):
        if dtype not in FLOATS:
            halved = program.parameters[k]._replace(name=name, values=tuple(int(value / 2) for value in values))
            yield replace(program, parameters=_with(program.parameters, k, halved))
    for k, array in enumerate(program.arrays):
        changes = [{"fill": None}, {"layout": ""}]
        for axis, extent in enumerate(array.shape[: -1 if array.is_vector else None]):
            if not array.path and not array.base and extent > 1:
                changes.append({"shape": _with(array.shape, axis, (extent + 1) // 2)})
        yield from (replace(program, arrays=_with(program.arrays, k, replace(array, **one))) for one in changes)
    for level in dict.fromkeys(level for array in program.arrays for level in array.path):
        smaller = level._replace(sizes=tuple(max(size // 2, min(size, 2)) for size in level.sizes))
        paths = [tuple(smaller if one == level else one for one in array.path) for array in program.arrays]
        arrays = (
            replace(a, path=path, shape=path_shape(path)) if path else a for a, path in zip(program.arrays, paths)
        )
        yield replace(program, arrays=tuple(arrays))


def _is_defined(program):
    try:
        evaluate(program)
    except (Undefined, NameError, SyntaxError):  # a declaration may be gone, or the loop around a `break`
        return False
    return True


def shrink(program, failure, run, seconds):
    """Gives the smallest program found in that time, and its failure. `run` gives a program's failure, or None."""
    deadline, tried, before = time.monotonic() + seconds, {program}, None
    while program != before:
        before = program
        for candidates in (_statements, _surroundings, _expressions, _surroundings, _sizes):
            # After a success the search goes on from the same place, since what came before it has just failed.
            position, options = 0, list(candidates(program))
            while position < len(options) and time.monotonic() < deadline:
                candidate = options[position]
                found = candidate not in tried and _is_defined(candidate) and run(candidate)
                tried.add(candidate)
                if found and found.kind == failure.kind:
                    program, failure, options = candidate, found, list(candidates(candidate))
                else:
                    position += 1
    return program, failure
