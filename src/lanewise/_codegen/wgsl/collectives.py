"""Operations that combine the threads of a subgroup or a block."""

from __future__ import annotations

from ..._hardware.profiles import Profile
from ..._ir.dtypes import DType, u1, u64
from ..._ir.nodes import Op
from ..._ir.operations import identity
from .arithmetic import combined
from .values import converted, from_bits, literal, narrowed, register, to_bits, type_name, word

#: Vulkan's drivers have no smaller subgroups.
_LEAST_SUBGROUP = 4

# Each lane points at the nearest lane below it that is here, and each round doubles the distance. Fixed distances
# would read lanes that control flow has left behind.
_SCAN = """fn {name}(x: {T}) -> {T} {{
  var total = x;
  var source = last_lane(ballot(true) & ((1lu << lane_id) - 1lu));
  for (var reach = 1u; reach < subgroup_size; reach *= 2u) {{
    let lane = select(lane_id, u32(source), source >= 0i);
    let other = shuffle_{T}(total, lane);
    total = select(total, {combined}, source >= 0i);
    source = shuffle_i32(source, lane);
  }}
  return total;
}}"""

# The first barrier frees the partial results for another use, and brings together lanes that a loop has parted.
_BLOCK_BY_SUBGROUPS = """fn {name}(x: {T}) -> {T} {{
  workgroupBarrier();
  var total = {subgroup_total};
  if lane_id == 0u {{ {partials}[subgroup_id] = {bits}; }}
  workgroupBarrier();
  if thread_id == 0u {{
    for (var position = 1u; position < subgroup_count; position++) {{
      let other = {other};
      total = {combined};
    }}
  }}
  return total;
}}"""

_BLOCK_BY_TREE = """fn {name}(x: {T}) -> {T} {{
  var total = x;
  for (var reach = 1u; reach < BLOCK_SIZE; reach *= 2u) {{
    if thread_id % (2u * reach) == reach {{ {partials}[thread_id / 2u] = {bits}; }}
    workgroupBarrier();
    if thread_id % (2u * reach) == 0u && thread_id + reach < BLOCK_SIZE {{
      let position = (thread_id + reach) / 2u;
      let other = {other};
      total = {combined};
    }}
    workgroupBarrier();
  }}
  return total;
}}"""


class Collectives:
    """Prints the collective operations of one shader, and adds the functions that they need to `functions`."""

    def __init__(self, profile: Profile, block_dim: int, functions: dict[str, str]) -> None:
        self._has_subgroups = profile.has_subgroups
        self._functions = functions
        sharers = (profile.subgroup_size or _LEAST_SUBGROUP) if profile.has_subgroups else 2
        self._partial_count = -(-block_dim // sharers)
        #: The arrays of workgroup memory in which partial results meet: name, element type and length.
        self.arrays: dict[str, tuple[DType, int]] = {}

    def expression(self, op: Op, args: list[str]) -> str:
        if op.kind == "block_any":
            return f"block_any({args[0]})"
        if op.kind == "block_reduce":
            return f"{self._block_reduction(op.operator, op.dtype)}({args[0]})"
        if op.kind == "ballot":
            return f"ballot({args[0]})" if self._has_subgroups else converted(u1, u64, args[0])
        if not self._has_subgroups:
            return args[0]
        if op.kind == "shuffle":
            return f"shuffle_{type_name(op.dtype)}({args[0]}, bitcast<u32>({args[1]}) & (subgroup_size - 1u))"
        if op.kind == "subgroup_scan":
            return self._scan(op.operator, op.dtype, args[0])
        return self._reduction(op.operator, op.dtype, args[0])

    def _reduction(self, operator: str, dtype: DType, x: str) -> str:
        if dtype.bits in (1, 64):
            return f"shuffle_{type_name(dtype)}({self._scan(operator, dtype, x)}, u32(last_lane(ballot(true))))"
        if dtype.is_float and operator in ("min", "max"):
            x = f"select({x}, {literal(dtype, identity(operator, dtype))}, is_nan_{register(dtype)}({x}))"
        return narrowed(dtype, f"subgroup{operator.title()}({x})")

    def _scan(self, operator: str, dtype: DType, x: str) -> str:
        if operator in ("add", "mul") and dtype.bits not in (1, 64):
            return narrowed(dtype, f"subgroupInclusive{operator.title()}({x})")
        name = f"scan_{operator}_{dtype}"
        self._functions[name] = _SCAN.format(
            name=name, T=type_name(dtype), combined=combined(operator, dtype, "other", "total")
        )
        return f"{name}({x})"

    def _block_reduction(self, operator: str, dtype: DType) -> str:
        name, partials = f"block_{operator}_{dtype}", f"partials_{word(dtype)}"
        self.arrays[partials] = word(dtype), self._partial_count
        self._functions[name] = (_BLOCK_BY_SUBGROUPS if self._has_subgroups else _BLOCK_BY_TREE).format(
            name=name,
            T=type_name(dtype),
            partials=partials,
            subgroup_total=self._reduction(operator, dtype, "x"),
            bits=to_bits(dtype, "total"),
            other=from_bits(dtype, f"{partials}[position]"),
            combined=combined(operator, dtype, "total", "other"),
        )
        return name
