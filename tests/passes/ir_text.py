"""Reads IR in the printer's syntax, and runs one stage on it.

The text starts with declarations of what it names:

    param @n: i32 0..100                    with a range, if it has one
    field x, y: f32[8, 64]                  `f32x3` has three components, and `[]` is one cell
    field x.grad: f32[8, 64]                the derivative of x, as `x.dual` would be
    field s: f32 in root.pointer(i, (4)).dense(i, (8))
    packed q: i32 in bits 3..8 of w         a signed `quant.int` in the words of the field w
    array a: f32[@n]                        an argument
    shared tile: f32[64]                    or `local`, or `buffer` for plain device memory

A `read` or `write` of a field takes the cell's coordinates and then the component. A `load` or `store` takes an index
and a guard, which is 1 for "always". Values may have any names. What the printer leaves out can be added:

    set $total 0:i64                        a constant's type, if the operation leaves it open (else i32 or f32)
    function f(%a: f32)                     the type of a function's parameter (else i32)
    parallel %i in 0, 64 [block_dim=32]     the fields of a `Loop`

Nothing is folded, but integers get the ranges that the builder would give them. Each operation has its line.
"""

import re
from textwrap import dedent

from lanewise._hardware.processors import Processor
from lanewise._hardware.profiles import PROFILES
from lanewise._ir.analysis import uses_simt
from lanewise._ir.bounds import cannot_wrap, range_of
from lanewise._ir.dtypes import ALL, f32, i32, void
from lanewise._ir.nodes import (
    Access,
    Address,
    Array,
    Buffer,
    Function,
    Location,
    Loop,
    Message,
    Op,
    Program,
    Slot,
    Task,
    Variable,
    Window,
)
from lanewise._ir.printer import format_program
from lanewise._ir.target import Capabilities, Options
from lanewise._ir.verifier import verify
from lanewise._ir.verifier_rules import RULES
from lanewise._layout.packing import Member, Packing, QuantType
from lanewise._layout.storage import freeze
from lanewise._layout.tree import AXIS_NAMES, Leaf, Node, Tree
from lanewise._passes.pipeline import cpu_stages, cuda_stages, webgpu_stages
from lanewise._passes.stages import Compilation

#: None of these needs a device, or depends on the host.
TARGETS = {
    "cpu": (cpu_stages(Processor("x86_64-unknown-linux-gnu", "haswell", "+avx2")), Capabilities("cpu", is_gpu=False)),
    "cuda": (cuda_stages(has_wide_adds=True), Capabilities("cuda", is_gpu=True, fuses_nested_loops=True)),
    **{name: (webgpu_stages(profile), profile.capabilities) for name, profile in PROFILES.items()},
}
#: These make a task the target's own, and change no operation. The later stages cannot run without them.
_BOOKKEEPING = ("choices", "lanes", "blocks")

_DTYPES = {dtype.name: dtype for dtype in (*ALL, void)}
_DECLARATION = re.compile(r"(param|field|packed|array|buffer|shared|local) (.+): ([iuf]\d+)(?:x(\d+))? ?(.*)")
_OPERATION = re.compile(r"(?:(%\w+): (\w+) = )?(\w+) ?(.*?)(?: \[([\w=, ]+)\])?")
_NODE = r"root(?:\.\w+\(\w*, \([\d, ]*\)\))*"
_OPERAND = r"[%@][\w.]+|-?(?:\d[\d.]*(?:e[-+]\d+)?|inf|nan)(?::\w+)?"
#: The attribute ends where the operands start. That of `pick` looks like one of them.
_ATTRIBUTE_AND_OPERANDS = re.compile(rf"(.*?) ?((?:(?<!\S)(?:{_OPERAND})(?:, |$))*)")


# Running a stage


def run(stage, text, target="cpu", mode=None, earlier=(), choice=None, **options):
    """The program after any `earlier` stages and that one, and its warnings and offers. `options` go to `Options`."""
    stages, capabilities = TARGETS[target]
    names = [one.name for one in stages]
    position = names.index(stage)
    program = parse(text, is_split=position > names.index("split"), level=stages[position - 1].level)
    if mode == "forward":
        program.derivatives, program.duals = {}, program.derivatives
    program.mode, program.choices = mode, ((0, choice),) if choice else ()
    compilation = Compilation(program, capabilities, Options(**options))
    for one in [*(one for one in stages[:position] if one.name in (*_BOOKKEEPING, *earlier)), stages[position]]:
        program = one.run(program, compilation)
    verify(program.tasks, stage, stages[position].level)
    return program, [
        *(one.text for one in compilation.warnings),
        *(f"{one.name} {one.value}" for one in compilation.offers),
    ]


def after(stage, text, **options):
    """The IR after the stage, to compare with `ir(...)`."""
    return listing(run(stage, text, **options)[0])


def launch_after(stage, text, **options):
    """How the only task is launched, in the printer's words."""
    (line,) = re.findall(r"^task \d+: [^,]+, (.*)", format_program(run(stage, text, **options)[0]), re.MULTILINE)
    return line


# Comparing text


def listing(program):
    """As the printer has it, but with no heading for the kernel, or for a task that is the only one."""
    text = format_program(program).partition("\n")[2]
    if len(program.tasks) == 1:
        body, *functions = re.split(r"^(?=function )", re.sub(r"\Atask .*\n", "", text), flags=re.MULTILINE)
        text = dedent(body) + "".join(functions)
    return ir(text)


def ir(text):
    """Only what the printer would show of the text, with values and variables renumbered in order."""
    values, variables = {}, {}

    def renumbered(match):
        if match[0].startswith("%"):
            return values.setdefault(match[0], f"%{len(values)}")
        namesakes = variables.setdefault(match[1], {})
        return namesakes.setdefault(match[0], f"{match[1]}.{len(namesakes)}" if namesakes else match[1])

    lines = [line for line in dedent(text).splitlines() if line.strip() and not _DECLARATION.fullmatch(line)]
    text = re.sub(r" \[[\w=, ]+\]$|:[iuf]\d+|: [iuf]\d+(?=[,)])", "", "\n".join(lines) + "\n", flags=re.MULTILINE)
    return re.sub(r"%\w+|(\$\w+)(?:\.\d+)?", renumbered, text)


def assert_matches(text, pattern):
    """For long IR. A line of `...` stands for any lines, and `...` within a line for any part of it.

    As in LLVM's FileCheck, a name stands for the same value or variable wherever the pattern has it.
    """
    groups = {}

    def translated(piece):
        if not re.fullmatch(r"[%$][\w.]+", piece):
            return ".*" if piece == "..." else re.escape(piece)
        if piece in groups:
            return f"(?P={groups[piece]})"
        groups[piece] = f"name{len(groups)}"
        return rf"(?P<{groups[piece]}>[%$][\w.]+)"

    expression = ""
    for line in dedent(pattern).strip("\n").splitlines():
        pieces = re.split(r"(\.\.\.|[%$]\w+(?:\.\d+)?)", line)
        expression += r"(?:.*\n)*?" if line.strip() == "..." else "".join(map(translated, pieces)) + "\n"
        assert re.match(expression, text), f"Nothing matches\n{line}\nin\n{text}"
    assert re.fullmatch(expression, text), f"There is more than the pattern in\n{text}"


# Reading text


def parse(text, is_split=False, level="symbolic"):
    """Operations that are under no `task` or `function` line make one task: the whole kernel, unless it `is_split`."""
    program = _Parser().program(dedent(text).strip("\n").splitlines())
    for task in program.tasks if is_split else ():
        kinds = {op.kind for op in task.body}
        if task.kind == "kernel":
            task.kind = "range-for" if "parallel" in kinds else "struct-for" if "cells" in kinds else "serial"
        task.simt = uses_simt(task.body)
    verify(program.tasks, "parsing", level)
    return program


def _words(text):
    return re.findall(r"[^,\s]+", text)


class _Parser:
    def __init__(self):
        self._params, self._trees = [], []
        self._places, self._nodes, self._functions = {}, {}, {}
        self._values, self._variables, self._constants = {}, {}, {}

    def program(self, lines):
        name, tasks = "test", []
        for line in lines:
            if found := _DECLARATION.fullmatch(line):
                self._declare(*found.groups())
            elif found := re.fullmatch(r"function (\w+)\((.*)\)", line):
                params = dict(re.findall(r"(%\w+)(?:: (\w+))?", found[2]))
                params = {param: Op("arg", _DTYPES[dtype or "i32"]) for param, dtype in params.items()}
                self._functions[found[1]] = Function(found[1], list(params.values()), []), params
        for tree in self._trees:
            freeze(tree, pool_budget=1 << 20, max_buffer_size=1 << 32)

        #: For each region that is open: the indentation of the line that heads it, its operations, and its owner.
        regions = []
        for number, line in enumerate(lines, 1):
            text, indent = line.strip(), len(line) - len(line.lstrip())
            if not text or _DECLARATION.fullmatch(line):
                continue
            if text.startswith("kernel "):
                name = text.split()[1]
            elif found := re.match(r"task \d+: ([^,]+)", text):
                tasks.append(Task(found[1], []))
                regions = [(-1, tasks[-1].body, None)]
            elif found := re.match(r"function (\w+)", text):
                function, params = self._functions[found[1]]
                self._values |= params
                regions = [(-1, function.body, function)]
            else:
                if not regions:
                    tasks.append(Task("kernel", []))
                    regions = [(-1, tasks[-1].body, None)]
                while regions[-1][0] >= indent:
                    closed = regions.pop()[2]
                if text == "else":
                    regions.append((indent, closed.regions[1], closed))
                    continue
                op = self._operation(text, Location("text", number, indent, len(line), line, name, None))
                regions[-1][1].append(op)
                if op.regions:
                    regions.append((indent, op.regions[0], op))
                elif op.kind == "return":
                    regions[0][2].results = [arg.dtype for arg in op.args]
        derivatives = {
            self._places[one[:-5]]: place for one, place in self._places.items() if one.endswith((".grad", ".dual"))
        }
        return Program(name, self._params, tasks, tuple(self._trees), derivatives=derivatives)

    def _declare(self, what, names, dtype, components, rest):
        dtype, extents = _DTYPES[dtype], _words(rest.strip("[]"))
        for name in _words(names):
            if what == "param":
                self._params.append(self._values.setdefault(name, Op("param", dtype, attr=name[1:])))
                if rest:
                    self._values[name].within(*map(int, rest.split("..")))
            elif what == "field":
                path = rest[3:] if rest.startswith("in ") else f"root.dense({AXIS_NAMES}, ({', '.join(extents)}))"
                self._places[name] = Leaf(name, dtype, int(components or 1), self._new_tree(path))
            elif what == "packed":
                low, high, words = re.fullmatch(r"in bits (\d+)\.\.(\d+) of (\w+)", rest).groups()
                member, words = (
                    Member(QuantType("int", int(high) - int(low), True, dtype), int(low)),
                    self._places[words],
                )
                self._places[name] = Leaf(name, dtype, 1, words.node, Packing(words, member))
                words.node.packed.append(self._places[name])
            elif what == "array":
                self._params.append(buffer := Buffer(name, 0, "argument"))
                self._places[name] = Array(name, dtype, buffer, tuple(map(self._operand, extents)), None, i32)
            else:
                length = int(*extents)
                buffer = Buffer(name, length * dtype.size, "device" if what == "buffer" else what, dtype)
                self._places[name] = Window(name, dtype, buffer, 0, length)

    def _new_tree(self, path):
        self._trees.append(tree := Tree())
        node = tree.root
        for kind, axes, sizes in re.findall(r"(\w+)\((\w*), \(([\d, ]*)\)\)", path):
            node = Node(kind, node, dict(zip(map(AXIS_NAMES.index, axes), map(int, _words(sizes)))), tree)
            self._nodes.setdefault(node.name, node)
        return node

    def _operand(self, word, dtype=None):
        if word[0] in "%@":
            return self._values[word]
        number, _, suffix = word.partition(":")
        dtype = _DTYPES.get(suffix) or dtype or (i32 if number.lstrip("-").isdigit() else f32)
        value = dtype.convert(float(number)) if dtype.is_float else int(number)
        constant = self._constants.setdefault((dtype, repr(value)), Op("const", dtype, attr=value))
        if dtype.is_int:
            constant.low = constant.high = value
        return constant

    def _operation(self, text, where):
        result, dtype, kind, rest, options = _OPERATION.fullmatch(text).groups()
        attribute, operands = rest.split() if kind == "pick" else _ATTRIBUTE_AND_OPERANDS.fullmatch(rest).groups()
        words, rule = _words(operands), RULES[kind]
        # The operation's rule gives the types of the constants, once it has seen those of the other operands.
        args = tuple(map(self._operand, words))
        peer = next((arg.dtype for arg in args if arg.kind != "const"), args[0].dtype if args else None)
        attr = self._loop(attribute, peer, options) if " in" in attribute and rule.regions else None
        attr = attr or self._attribute(kind, attribute, args)
        op = Op(kind, _DTYPES[dtype or "void"], args, attr, tuple([] for _ in range(rule.regions)), where)
        wanted = [peer] * 2 if kind in ("eq", "ne", "lt", "le") else rule.signature(op)[0]
        types = [None if isinstance(one, tuple) else one for one in wanted] + [None] * len(words)
        op.args = tuple(map(self._operand, words, types))

        if op.dtype.is_int and cannot_wrap(op):
            op.within(*range_of(kind, op.args))
        if kind in ("for", "parallel"):
            for index, begin, end in zip(attr.indices, op.args[::2], op.args[1::2]):
                index.within(begin.low, end.high - 1)
        self._values[result] = op
        return op

    def _loop(self, attribute, dtype, options):
        names, node = re.fullmatch(rf"(.*) in ?({_NODE})?", attribute).groups()
        indices = {name: Op("index", dtype or i32) for name in _words(names)}
        self._values |= indices
        options = {key: int(value) if value else True for key, value in re.findall(r"(\w+)=?(\d*)", options or "")}
        loop = Loop(tuple(indices.values()), node and self._nodes[node], **options)
        for index, extent in zip(loop.indices, loop.node.shape if node else ()):
            index.within(0, extent - 1)
        return loop

    def _attribute(self, kind, text, args):
        if kind in ("get", "set"):
            if text not in self._variables:
                variable = self._variables[text] = Variable(text[1:].partition(".")[0], args[0].dtype)
                self._places[variable.name] = variable  # an `update` names it without the `$`
            return self._variables[text]
        if kind in ("read", "write", "update", "offset_of", "load", "store", "atomic"):
            operator, _, name = text.rpartition(" ")
            place = self._places[name]
            if kind not in ("load", "store", "atomic"):
                return Access(place, operator or "")
            return Address(getattr(place, "node", place).buffer, place.dtype, place, operator or "")
        if kind in ("print", "check"):
            first, *rest = text[1:-1].encode().decode("unicode_escape").split("{}")
            parts = [part for arg, piece in zip(args[kind == "check" :], rest) for part in (Slot(arg.dtype), piece)]
            return Message((first, *parts), AssertionError if kind == "check" else None)
        if kind == "call":
            return self._functions[text][0]
        if kind == "pick":
            return int(text)
        return {**self._nodes, "": None, "True": True, "False": False}.get(text, text)
