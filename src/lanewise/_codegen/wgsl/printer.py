"""Prints one task as a WGSL module. No name of the user's appears in it."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..._errors import TaichiCompilationError, located
from ..._hardware.profiles import SPLIT_OPERATORS, Profile
from ..._ir.analysis import called_functions, resources, walk, walk_calls
from ..._ir.dtypes import DType, u32
from ..._ir.nodes import Buffer, Function, Op, Region, Variable
from ..._ir.operations import THREAD_QUERIES
from ..._ir.target import Options
from ..._passes.gpu.bindings import find_uses, owner_in, vectors_of
from ..._passes.gpu.webgpu import WebGpuTask
from .access import Accessor
from .arithmetic import combined, expression
from .collectives import Collectives
from .helpers import called_by
from .linking import Binding, Shader, relocatable
from .values import converted, from_bits, literal, to_bits, type_name, word
from .views import choose_view, choose_views

#: wgpu's parser stops at 127.
_MAX_DEPTH = 120
_COLLECTIVES = frozenset({"ballot", "shuffle", "subgroup_reduce", "subgroup_scan", "block_reduce", "block_any"})
#: Variables that say where a thread is, with the built-in value and the value on a device that has no subgroups.
_POSITIONS = {
    "thread_id": ("local_invocation_index", None),
    "block_id": ("workgroup_id", None),
    "grid_size": ("num_workgroups", None),
    "lane_id": ("subgroup_invocation_id", "0u"),
    "subgroup_size": ("subgroup_size", "1u"),
    "subgroup_id": ("subgroup_id", "thread_id"),
    "subgroup_count": ("num_subgroups", "BLOCK_SIZE"),
}


_FORMATS = {"i32": "i", "u32": "I", "f32": "f", "i64": "q", "u64": "Q", "f64": "d"}


class PrintedTask(NamedTuple):
    shader: Shader
    buffers: list[Buffer]
    params: list[Op]
    #: Of the parameters, for the `struct` module.
    layout: str


def print_task(task: WebGpuTask, profile: Profile, options: Options) -> PrintedTask:
    return _Printer(task, profile, options).module()


class _Printer:
    def __init__(self, task: WebGpuTask, profile: Profile, options: Options) -> None:
        self._task, self._profile, self._options = task, profile, options
        buffers, params = resources(task.body)
        self._numbers = {buffer: number for number, buffer in enumerate(buffers)}
        # The widest come first, so that there are no gaps.
        self._params = sorted(params, key=lambda param: -param.dtype.size)
        self._fast_math = options.fast_math
        self._lines: list[str] = []
        self._depth = 1
        self._names: dict[Op, str] = {param: f"args.p{number}" for number, param in enumerate(self._params)}
        self._variables: dict[Variable, str] = {}
        self._locals: dict[Buffer, str] = {}
        self._functions: dict[str, str] = {}
        self._used = {arg for op in walk_calls(task.body) for arg in op.args}
        self._callees = {function: f"function{number}" for number, function in enumerate(called_functions(task.body))}
        self._collectives = Collectives(profile, task.block_size, self._functions)
        all_uses = find_uses(task.body, task.wide)
        self._views = choose_views(all_uses, self._numbers, profile)
        written = {buffer for (buffer, _), uses in all_uses.items() if any(use.writes for use in uses)}
        self._bound = {view: (self._numbers[buffer], buffer in written) for (buffer, _), view in self._views.items()}
        self._written = [view for view, (_, is_written) in self._bound.items() if is_written]
        for number, (key, uses) in enumerate(all_uses.items()):
            if key[0].space == "shared":
                self._views[key] = choose_view(f"shared{number}", uses, profile, has_float_atomics=False)

    # Statements

    def _region(self, region: Region) -> None:
        for op in region:
            kind = op.kind
            args = [self._value(arg) for arg in op.args]
            if kind in _COLLECTIVES:
                self._define(op, self._collectives.expression(op, args))
            elif kind in THREAD_QUERIES:
                self._define(op, f"i32({'BLOCK_SIZE' if kind == 'block_size' else kind})")
            elif op in self._task.wide:
                self._access_vector(op, args[1])
            elif kind in ("load", "store", "atomic"):
                self._access(op, args)
            elif statement := getattr(self, f"_print_{kind}", None):
                statement(op, *args)
            else:
                self._define(op, expression(op, args, self._fast_math, self._profile))

    def _value(self, op: Op) -> str:
        return literal(op.dtype, op.number) if op.kind == "const" else self._names[op]

    def _name(self, op: Op) -> str:
        name = self._names[op] = f"v{len(self._names)}"
        return name

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def _define(self, op: Op, value: str) -> None:
        self._line(f"let {self._name(op)} = {value};")

    @contextmanager
    def _block(self, head: str, op: Op) -> Iterator[None]:
        if self._depth > _MAX_DEPTH:
            message = f"Branches and loops nest over {_MAX_DEPTH} deep, which {self._profile.name} does not allow"
            raise located(TaichiCompilationError(message), op.where)
        self._line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self._line("}")

    def _variable(self, variable: Variable) -> str:
        return self._variables.setdefault(variable, f"x{len(self._variables)}")

    def _print_get(self, op: Op) -> None:
        self._define(op, self._variable(op.variable))

    def _print_set(self, op: Op, value: str) -> None:
        self._line(f"{self._variable(op.variable)} = {value};")

    def _print_if(self, op: Op, condition: str) -> None:
        with self._block(f"if {condition}", op):
            self._region(op.regions[0])
        if op.regions[1]:
            self._lines.pop()
            with self._block("} else", op):
                self._region(op.regions[1])

    def _print_for(self, op: Op, begin: str, end: str) -> None:
        index = self._name(op.loop.indices[0])
        if op.args[0].high < 0 and any(inner.kind == "load" and inner.dtype.bits == 64 for inner in walk([op])):
            begin = f"{begin} ^ {op.args[0].dtype}(args.zero)"  # NVIDIA's compiler has lost updates in unrolling this
        with self._block(f"for (var {index} = {begin}; {index} < {end}; {index}++)", op):
            self._region(op.regions[0])

    def _print_loop(self, op: Op) -> None:
        with self._block("loop", op):
            self._region(op.regions[0])

    def _print_break(self, op: Op) -> None:
        # A driver may move code that always ends in `break` to after its loop, where the lanes have reconverged.
        self._line("if args.zero == 0u { break; }" if self._task.simt else "break;")

    def _print_continue(self, op: Op) -> None:
        self._line("continue;")

    def _print_barrier(self, op: Op) -> None:
        if self._task.simt and self._written:
            self._line("storageBarrier();")
        self._line("workgroupBarrier();")

    _print_fence = _print_barrier

    def _print_subgroup_barrier(self, op: Op) -> None:
        # A subgroup of lavapipe is one vector, so it needs no barrier, and one in a branch spoils its results.
        if self._profile.has_subgroups and not self._profile.is_software:
            self._line("subgroupBarrier();")

    def _print_has_iteration(self, op: Op) -> None:
        self._define(op, "has_iteration")

    def _print_call(self, op: Op, *args: str) -> None:
        call = f"{self._callees[op.function]}({', '.join(args)})"
        if op.function.results:
            self._define(op, call)
        else:
            self._line(f"{call};")
            self._names[op] = ""

    def _print_pick(self, op: Op, call: str) -> None:
        self._define(op, f"{call}.r{op.position}")

    # The grid-stride loop

    def _print_parallel(self, op: Op, *bounds: str) -> None:
        """A thread's position is a mixed-radix number, a digit for each axis. Each iteration adds the grid's size.

        So there is no division in the loop, and no count of iterations that could need 64 bits.
        """
        indices = op.loop.indices
        for axis, (index, begin, end) in enumerate(zip(indices, bounds[::2], bounds[1::2])):
            # Through variables, since WGSL refuses constant bounds whose difference wraps or is a zero divisor.
            self._line(f"var begin{axis} = {begin};")
            first, last = to_bits(index.dtype, f"begin{axis}"), to_bits(index.dtype, f"max(begin{axis}, {end})")
            self._line(f"let extent{axis} = {last} - {first};")
        digits = [word(index.dtype) for index in indices]
        self._line(
            f"let is_empty = {' | '.join(f'(extent{axis} == {literal(t, 0)})' for axis, t in enumerate(digits))};"
        )
        places = {"at": "block_id * BLOCK_SIZE + thread_id"}
        if self._task.has_idle_threads:
            places["block_at"] = "block_id * BLOCK_SIZE"
        for name, number in {**places, "step": "grid_size * BLOCK_SIZE"}.items():
            self._split_into_digits(name, number, digits)
        if self._task.simt:  # each iteration runs another logical block, also for the functions that it calls
            total = " * ".join(f"u32(extent{axis})" for axis in range(len(digits)))
            self._line("let real_grid = grid_size; var next_block = block_id;")
            self._line(f"grid_size = ({total} + (BLOCK_SIZE - 1u)) / BLOCK_SIZE;")
        with self._block(f"while !is_empty & ({list(places)[-1]}0 < extent0)", op):
            if self._task.simt:
                self._line("block_id = next_block; next_block += real_grid;")
            if self._task.has_idle_threads:
                self._line("let has_iteration = at0 < extent0;")
            for axis, index in enumerate(indices):
                self._define(index, f"begin{axis} + bitcast<{index.dtype}>(at{axis})")
            for name in places:
                self._advance(name, digits)
            self._region(op.regions[0])
            if self._task.in_step:
                self._print_barrier(op)  # the next iteration uses the same shared memory

    def _split_into_digits(self, name: str, number: str, digits: list[DType]) -> None:
        rest = f"({number})"
        for axis in range(len(digits) - 1, 0, -1):
            # No grid has 2^31 threads, so the division can be a 32-bit one. An empty axis must not be a divisor.
            base = f"max(u32(min(extent{axis}, {literal(digits[axis], 1 << 31)})), 1u)"
            self._line(f"var {name}{axis} = {digits[axis]}({rest} % {base});")
            self._line(f"let {name}_rest{axis} = {rest} / {base};")
            rest = f"{name}_rest{axis}"
        self._line(f"var {name}0 = min({digits[0]}({rest}), extent0);")

    def _advance(self, name: str, digits: list[DType]) -> None:
        """No sum may wrap, however near an extent is to the end of its type."""
        for axis in range(len(digits) - 1, -1, -1):
            step = f"step{axis}" + (f" + {digits[axis]}({name}_carry{axis + 1})" if axis + 1 < len(digits) else "")
            digit, room = f"{name}{axis}", f"(extent{axis} - {name}{axis})"
            if axis:
                self._line(f"let {name}_carry{axis} = {step} >= {room};")
                self._line(f"{digit} = select({digit} + {step}, {step} - {room}, {name}_carry{axis});")
            else:
                self._line(f"{digit} += min({step}, {room});")

    # Memory

    def _access(self, op: Op, args: list[str]) -> None:
        address, (_, guard, *operands) = op.address, args
        index = self._index(op)
        if address.buffer.space == "local":
            self._access_local(op, index, guard, operands)
            return
        accessor = Accessor(self._views[owner_in(address.buffer, address.owner)], address.dtype, self._functions)
        zero = literal(address.dtype, address.dtype(0))
        if op.kind == "load":
            # wgpu keeps every access within its array, so a load needs no branch.
            self._define(
                op, accessor.load(index) if guard == "true" else f"select({zero}, {accessor.load(index)}, {guard})"
            )
        elif op.kind == "store":
            self._guarded(guard, accessor.store(index, operands[0]))
        elif accessor.is_split and (op in self._used or address.operator not in SPLIT_OPERATORS):
            message = f"{self._profile.name} has no {address.dtype} atomic {address.operator} that gives the old value"
            raise located(TaichiCompilationError(message), op.where)
        elif op not in self._used:
            self._guarded(guard, accessor.update(address.operator, index, operands))
        elif guard == "true":
            self._define(op, accessor.atomic(address.operator, index, operands))
        else:
            self._line(f"var {self._name(op)} = {zero};")
            self._guarded(guard, f"{self._names[op]} = {accessor.atomic(address.operator, index, operands)};")

    def _access_vector(self, op: Op, guard: str) -> None:
        run = self._task.wide[op]
        if op is not run.anchor:
            return
        view, whole = self._views[vectors_of(run)], f"vector{len(self._names)}"
        vector = f"{view.name}[{self._index(op)} / {view.width}u]"
        if op.kind == "store":
            words = ", ".join(to_bits(op.address.dtype, self._value(member.args[2])) for member in run.members)
            self._guarded(guard, f"{vector} = {view.element_type}({words});")
            return
        self._line(
            f"let {whole} = {vector if guard == 'true' else f'select({view.element_type}(), {vector}, {guard})'};"
        )
        for position, member in enumerate(run.members):
            self._define(member, from_bits(member.dtype, f"{whole}[{position}]"))

    def _index(self, op: Op) -> str:
        index, buffer, size = op.args[0], op.address.buffer, op.address.dtype.size
        text = index.integer if index.kind == "const" else converted(index.dtype, u32, self._value(index))
        if buffer in self._numbers:
            return relocatable(self._numbers[buffer], size, text)
        if index.kind == "const":  # WGSL refuses a constant index past the end of an array of fixed size
            return literal(u32, min(u32(index.integer), max(0, buffer.size // size - 1)))
        return str(text)

    def _guarded(self, guard: str, statement: str) -> None:
        self._line(statement if guard == "true" else f"if {guard} {{ {statement} }}")

    def _access_local(self, op: Op, index: str, guard: str, operands: list[str]) -> None:
        dtype, operator = op.address.dtype, op.address.operator
        element = f"{self._locals.setdefault(op.address.buffer, f'local{len(self._locals)}')}[{index}]"
        if op.kind != "store":
            self._define(op, element if guard == "true" else f"select({literal(dtype, dtype(0))}, {element}, {guard})")
        if op.kind == "store" or operator == "exchange":
            self._guarded(guard, f"{element} = {operands[0]};")
        elif operator == "cas":
            self._guarded(f"{guard} & ({element} == {operands[0]})", f"{element} = {operands[1]};")
        elif operands:
            self._guarded(guard, f"{element} = {combined(operator, dtype, element, operands[0])};")

    # The module

    def _body(self, region: Region) -> list[str]:
        self._lines, self._variables, self._locals = [], {}, {}
        self._region(region)
        body = [f"  var {name} = {type_name(variable.dtype)}();" for variable, name in self._variables.items()]
        for buffer, name in self._locals.items():
            assert buffer.dtype
            body.append(f"  var {name}: array<{type_name(buffer.dtype)}, {max(1, buffer.size // buffer.dtype.size)}>;")
        return body + self._lines

    def _function(self, function: Function, name: str) -> str:
        params = ", ".join(f"{self._name(param)}: {type_name(param.dtype)}" for param in function.params)
        # The elementary functions depend on the order of their operations.
        self._fast_math = self._options.fast_math and not (function.is_library and self._profile.forces_fast_math)
        body = self._body(function.body[:-1])
        self._fast_math = self._options.fast_math
        if not function.results:
            return "\n".join([f"fn {name}({params}) {{", *body, "}"])
        members = ", ".join(f"r{number}: {type_name(dtype)}" for number, dtype in enumerate(function.results))
        results, values = f"Results_{name}", ", ".join(map(self._value, function.body[-1].args))
        head = [f"struct {results} {{ {members} }}", f"fn {name}({params}) -> {results} {{"]
        return "\n".join([*head, *body, f"  return {results}({values});", "}"])

    def module(self) -> PrintedTask:
        for function, name in self._callees.items():
            self._functions[name] = self._function(function, name)
        body = self._body(self._task.body)
        functions = called_by("\n".join(body), self._functions, self._profile.forces_fast_math)
        code = "\n".join(body + functions)
        positions = [name for name in _POSITIONS if name in code]
        members = [f"p{number}: {param.dtype}" for number, param in enumerate(self._params)]
        layout = f"@{''.join(_FORMATS[param.dtype.name] for param in self._params)}4x0q"  # `zero` is the last word
        variables = self._shared_declarations(4 if "block_any" in code else 0)
        shader = Shader(
            head=(
                f"const BLOCK_SIZE = {self._task.block_size}u;",
                f"struct Arguments {{ {', '.join([*members, 'zero: u32'])} }}",
            ),
            views=tuple(Binding(view.name, view.element_type, *facts) for view, facts in self._bound.items()),
            has_immediates=struct.calcsize(layout) <= self._profile.max_immediates,
            variables=(*variables, *(f"var<private> {name}: u32;" for name in positions)),
            functions=(*functions, "\n".join([*self._entry(positions), *body, "}"])),
        )
        return PrintedTask(shader, list(self._numbers), self._params, layout)

    def _shared_declarations(self, size: int) -> list[str]:
        arrays = [(name, dtype.name, dtype, length) for name, (dtype, length) in self._collectives.arrays.items()]
        for (buffer, _), view in self._views.items():
            if buffer.space == "shared":
                arrays.append(
                    (view.name, view.element_type, view.element, max(1, -(-buffer.size // view.element.size)))
                )
        unit = self._profile.shared_unit
        size = sum(-(-part // unit) * unit for part in (size, *(dtype.size * length for _, _, dtype, length in arrays)))
        if size > self._profile.shared_memory:
            loop = self._task.loop
            message = (
                f"The loop needs {size} bytes of shared memory, its barriers and reductions included, "
                f"but {self._profile.name} has {self._profile.shared_memory}"
            )
            raise located(TaichiCompilationError(message), loop.where if loop else None)
        return [f"var<workgroup> {name}: array<{element}, {length}>;" for name, element, _, length in arrays]

    def _entry(self, positions: list[str]) -> list[str]:
        parameters, copies = [], []
        for name in positions:
            builtin, value = _POSITIONS[name]
            if value is None or self._profile.has_subgroups:
                is_vector = name in ("block_id", "grid_size")
                parameters.append(f"@builtin({builtin}) own_{name}: {'vec3<u32>' if is_vector else 'u32'}")
                value = f"own_{name}{'.x' * is_vector}"
            copies.append(f"  {name} = {value};")
        if self._task.needs_trial and self._written:  # see `WatchedGpu.can_run`
            if "grid_size" not in positions:
                parameters.append("@builtin(num_workgroups) own_grid_size: vec3<u32>")
            view = self._written[0]
            mark = f"{view.name}[0] = {view.element_type}(1)"
            if view.is_atomic:
                mark = f"atomicStore(&{view.name}[0], {view.element}(1))"
            copies.insert(0, f"  if own_grid_size.y > 1u {{ {mark}; return; }}")
        return ["@compute @workgroup_size(BLOCK_SIZE)", f"fn main({', '.join(parameters)}) {{", *copies]
