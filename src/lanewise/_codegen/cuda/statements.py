"""Prints the operations that have no regions: values, variables, memory, calls and collectives."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._analysis.runs import Run
from ..._ir.analysis import resources, used_values, walk
from ..._ir.bounds import cannot_wrap, split_constant
from ..._ir.dtypes import i32, i64, u1
from ..._ir.nodes import Buffer, Function, Op, Region, Variable
from ..._ir.operations import identity
from ..._passes.gpu.wide import width_of
from . import spelling

_THREAD_QUERIES = {
    "lane_id": "lane_id()",
    "subgroup_size": "32",
    "thread_id": "threadIdx.x",
    "block_id": "blockIdx.x",
    "grid_size": "gridDim.x",
}


class View(NamedTuple):
    """A pointer to a buffer. What a task never writes goes through a pointer of its own.

    NVRTC then knows that no store changes it, keeps it in registers, and reads it through the read-only cache.
    """

    buffer: Buffer
    read_only: bool


@dataclass
class Unit:
    """What the functions of one translation unit share."""

    #: The accesses that are made together, as one vector.
    wide: Mapping[Op, Run]
    fast_math: bool
    #: Where each shared buffer starts, in bytes.
    shared_offsets: dict[Buffer, int] = field(default_factory=dict)
    _names: dict[object, str] = field(default_factory=dict)

    def name(self, thing: object, prefix: str) -> str:
        """Names are numbered, so nothing that the user wrote reaches the source."""
        return self._names.get(thing) or self._names.setdefault(thing, f"{prefix}{len(self._names)}")


def inherited(function: Function) -> list[View | Op]:
    """The views and launch parameters that a function's callers hand on to it."""
    buffers, params = resources(function.body)
    return [*(View(buffer, False) for buffer in buffers), *params]


class StatementPrinter:
    def __init__(self, unit: Unit, body: Region, read_only: Container[object], block_size: str) -> None:
        self.unit = unit
        self.lines: list[str] = []
        self.depth = 1
        self.used = used_values(body)
        self.read_only = read_only
        self.block_size = block_size
        self.thread_queries = dict(_THREAD_QUERIES, block_size=block_size)

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    def name(self, thing: Op | Variable | View) -> str:
        if isinstance(thing, View):
            return self.unit.name(thing, "input" if thing.read_only else "buffer")
        if isinstance(thing, Variable):
            return self.unit.name(thing, "var")
        if thing.kind == "const":
            return spelling.literal(thing.dtype, thing.number)
        return self.unit.name(thing, "param" if thing.kind == "param" else "v")

    def _type(self, op: Op) -> str:
        return f"{self.unit.name(op.function, 'function')}_results" if op.kind == "call" else op.dtype.name

    def define(self, op: Op, text: str) -> None:
        if op in self.used:
            self.line(f"const {self._type(op)} {self.name(op)} = {text};")
        else:
            self.line(f"(void)({text});")

    def declare_storage(self, body: Region) -> None:
        variables = dict.fromkeys(op.variable for op in walk(body) if op.kind in ("get", "set"))
        for variable in variables:
            self.line(f"{variable.dtype} {self.name(variable)};")
        buffers = dict.fromkeys(op.address.buffer for op in walk(body) if op.kind in ("load", "store", "atomic"))
        for buffer in buffers:
            if buffer.space == "local":
                assert buffer.dtype is not None
                self.line(f"{buffer.dtype} {self.unit.name(buffer, 'local')}[{buffer.size // buffer.dtype.size or 1}];")

    def statement(self, op: Op, lanes: str) -> None:
        """`lanes` is the mask of the active lanes."""
        kind, args = op.kind, [self.name(arg) for arg in op.args]
        match kind:
            case "get":
                self.define(op, self.name(op.variable))
            case "set":
                self.line(f"{self.name(op.variable)} = {args[0]};")
            case "load" | "store" | "atomic":
                self._access(op, args[2:])
            case "call":
                arguments = ", ".join([lanes, *args, *map(self.name, inherited(op.function))])
                self.define(op, f"{self.unit.name(op.function, 'function')}({arguments})")
            case "pick":
                self.define(op, f"{args[0]}.at{op.position}")
            case "return":
                self.line(f"return {{{', '.join(args)}}};")
            case "ballot":
                self.define(op, lanes if args[0] == "true" else f"__ballot_sync({lanes}, {args[0]})")
            case "shuffle":
                self.define(op, f"shuffle({lanes}, {args[0]}, {args[1]})")
            case "subgroup_reduce":
                self.define(op, f"warp_reduce({op.operator.title()}(), {lanes}, {args[0]})")
            case "subgroup_scan":
                self.define(op, f"warp_scan<{op.operator.title()}>({lanes}, {args[0]})")
            case "block_reduce":
                neutral = spelling.literal(op.dtype, identity(op.operator, op.dtype))
                self.define(op, f"block_reduce<{op.operator.title()}>({self.block_size}, {args[0]}, {neutral})")
            case "subgroup_barrier":
                self.line(f"__syncwarp({lanes});")
            case "barrier":
                self.line("__syncthreads();")
            case "has_iteration":
                self.define(op, "is_live")
            case "block_any":
                self.define(op, f"__syncthreads_or({args[0]})")
            case "fence":
                self.line("__threadfence();" if op.scope == "device" else "__threadfence_block();")
            case "pause":
                pass  # the hardware runs a warp's other lanes while one waits
            case _ if op in self.used:
                self.define(op, self.thread_queries.get(kind) or spelling.expression(op, args, self.unit.fast_math))

    # Memory

    def _pointer(self, op: Op, read_only: bool, back: int = 0) -> str:
        """The address of the element that lies `back` before the one that the operation names."""
        buffer, dtype = op.address.buffer, op.address.dtype
        if buffer.space == "local":
            start = self.unit.name(buffer, "local")
        elif buffer.space == "shared":
            start = f"(shared_memory + {self.unit.shared_offsets[buffer]})"
        else:
            start = self.name(View(buffer, read_only))
        # Any byte but 0 is true, which C++ does not promise of a bool.
        element = "u8" if dtype is u1 and op.kind == "load" and buffer.space != "local" else dtype.name
        index = op.args[0]
        base, offset = split_constant(index)
        # Adding the constant to the pointer folds it into the instruction. The sum in 32 bits might have wrapped,
        # but then not to an index within the buffer.
        fits = offset >= 0 or (buffer.space != "argument" and buffer.size // dtype.size - offset <= i32.high)
        if base is not None and offset and (fits or index.dtype is i64 or cannot_wrap(index)):
            index, back = base, back - offset
        return f"({element}*){start} + {self.name(index)}" + (f" + {-back}" if back else "")

    def _is_read_only(self, op: Op) -> bool:
        return op.address.owner in self.read_only

    def _guarded(self, op: Op, text: str, otherwise: str | None = None) -> str:
        guard = self.name(op.args[1])
        if guard == "true":
            return text
        return f"{guard} ? {text} : {otherwise}" if otherwise else f"if ({guard}) {text}"

    def _access(self, op: Op, operands: list[str]) -> None:
        address = op.address
        pointer = self._pointer(op, self._is_read_only(op))
        if op.kind == "store":
            self.line(self._guarded(op, f"*({pointer}) = {operands[0]};"))
            return
        if op.kind == "load":
            text = f"*({pointer})"
        else:
            text = spelling.atomic(address.operator, address.dtype, pointer, operands, address.buffer.space == "local")
        if op in self.used:
            self.define(op, self._guarded(op, text, spelling.literal(address.dtype, 0)))
        elif op.kind == "atomic":
            self.line(self._guarded(op, f"{text};"))

    def wide_access(self, piece: Run) -> None:
        anchor = piece.anchor
        pointer = self._pointer(anchor, all(map(self._is_read_only, piece.members)), piece.shift)
        wide = f"Wide<{anchor.address.dtype}, {width_of(piece)}>"
        if anchor.kind == "load":
            whole = self.unit.name(piece, "wide")
            self.line(f"const {wide} {whole} = {self._guarded(anchor, f'*({wide}*)({pointer})', f'{wide}()')};")
            for position, member in enumerate(piece.members):
                self.define(member, f"{whole}.at[{position}]")
            return
        values = ", ".join(self.name(member.args[2]) for member in piece.members)
        if anchor.kind == "store":
            self.line(self._guarded(anchor, f"*({wide}*)({pointer}) = {wide}{{{{{values}}}}};"))
        else:
            self.line(self._guarded(anchor, f"wide_add({pointer}, {values});"))
