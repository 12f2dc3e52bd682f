"""Refuses what the device lacks, with the user's line, before any code is printed."""

from __future__ import annotations

from ..._errors import TaichiCompilationError, TaichiSyntaxError, TaichiTypeError, located
from ..._ir.analysis import called_functions, walk, walk_calls
from ..._ir.dtypes import DType, void
from ..._ir.nodes import Op, Task
from ..._ir.target import Capabilities


def refuse_unsupported(task: Task, capabilities: Capabilities) -> None:
    """Takes a lowered task."""
    name = capabilities.name
    shared = set()
    for op in walk_calls(task.body):
        for value in (op, *op.args):
            if value.dtype not in capabilities.dtypes and value.dtype is not void:
                raise located(_missing_type(value.dtype, name), op.where)
        kind = "device_fence" if op.kind == "fence" and op.scope == "device" else op.kind
        if kind in capabilities.missing_operations:
            raise _refusal(op, f"This {name} device has no {kind.replace('_', ' ')} operation.")
        if kind == "atomic" and (op.address.operator, op.dtype) in capabilities.missing_atomics:
            raise _refusal(
                op, f"This {name} device has no atomic {op.address.operator} on {op.dtype}. Use a 32-bit type."
            )
        if (
            kind in ("load", "store", "atomic")
            and op.address.buffer.space == "shared"
            and op.address.buffer not in shared
        ):
            shared.add(op.address.buffer)
            if (size := sum(buffer.size for buffer in shared)) > capabilities.shared_memory:
                limit = capabilities.shared_memory
                raise _refusal(op, f"The shared arrays take {size:,} bytes, and this {name} device has {limit:,}.")
        if kind == "parallel" and task.simt and (op.loop.block_dim or 0) > capabilities.max_block_dim:
            limit = capabilities.max_block_dim
            raise _refusal(op, f"block_dim is {op.loop.block_dim}, and this {name} device allows at most {limit}.")
    if not capabilities.recursion:
        for function in called_functions(task.body):
            if function in called_functions(function.body):
                call = next(op for op in walk(function.body) if op.kind == "call")
                raise _refusal(call, f"{function.name} is recursive, which {name} does not allow. Use a loop.")


def _missing_type(dtype: DType, device: str) -> TaichiCompilationError:
    cause = " Indices are i64 in a field or loop of more than 2^31 cells." if dtype.name == "i64" else ""
    return TaichiTypeError(f"This {device} device has no {dtype}. Use a 32-bit type, or another arch.{cause}")


def _refusal(op: Op, text: str) -> TaichiCompilationError:
    return located(TaichiSyntaxError(text), op.where)
