"""The IR as text, for people."""

from __future__ import annotations

from .analysis import called_functions
from .dtypes import void
from .nodes import Access, Address, Function, Loop, Message, NodeBase, Op, Place, Program, Region, Variable


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[object, str] = {}

    def name(self, thing: Op | Variable) -> str:
        if isinstance(thing, Variable):
            return self._names.setdefault(thing, f"${thing.name}.{len(self._names)}")
        if thing.kind == "const":
            return repr(thing.number)
        if thing.kind == "param":
            return f"@{thing.param_name}"
        return self._names.setdefault(thing, f"%{len(self._names)}")

    def attribute(self, attr: object) -> str:
        if isinstance(attr, Variable):
            return self.name(attr)
        if isinstance(attr, Access | Address):
            target = attr.place if isinstance(attr, Access) else attr.buffer
            return f"{attr.operator} {target.name}" if attr.operator else target.name
        if isinstance(attr, Loop):
            return f"{', '.join(map(self.name, attr.indices))} in {attr.node.name if attr.node else ''}".rstrip()
        if isinstance(attr, Message):
            return repr("".join(part if isinstance(part, str) else "{}" for part in attr.parts))
        if isinstance(attr, Function | NodeBase | Place):
            return attr.name
        return "" if attr is None else str(attr)

    def region(self, region: Region, depth: int) -> None:
        indent = "  " * depth
        for op in region:
            result = f"{self.name(op)}: {op.dtype} = " if op.dtype is not void or op.kind == "call" else ""
            words = [op.kind, self.attribute(op.attr), ", ".join(map(self.name, op.args))]
            self.lines.append(indent + result + " ".join(filter(None, words)))
            for position, inner in enumerate(op.regions):
                if position and inner:
                    self.lines.append(indent + "else")
                self.region(inner, depth + 1)


def format_region(region: Region) -> str:
    printer = _Printer()
    printer.region(region, 0)
    return "\n".join(printer.lines) + "\n"


def format_program(program: Program) -> str:
    printer = _Printer()
    printer.lines.append(f"kernel {program.name}")
    for number, task in enumerate(program.tasks):
        if task.kind != "kernel":
            printer.lines.append(f"task {number}: {', '.join(filter(None, (task.kind, task.launch_shape)))}")
        printer.region(task.body, 1)
    for function in called_functions(program.ops):
        printer.lines.append(f"function {function.name}({', '.join(map(printer.name, function.params))})")
        printer.region(function.body, 1)
    return "\n".join(printer.lines) + "\n"
