"""The stages of each target, in order. There is no other list of passes, and each is linear in the kernel's size."""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import partial

from .._hardware.processors import Processor
from .._hardware.profiles import Profile
from .._ir.analysis import walk_calls
from .._ir.nodes import Program, Region, Task
from .autodiff import differentiate
from .checks.finite import check_finite
from .checks.races import check_races
from .cpu import schedule as cpu
from .deterministic.choice import make_deterministic
from .fusion.schedule import fuse
from .gpu import schedule as gpu
from .gpu.cuda import CudaModel
from .gpu.model import GpuModel
from .gpu.webgpu import WebGpuModel
from .lower.divergent_barriers import refuse_divergent_barriers
from .lower.guard_removal import remove_guards
from .lower.lowering import lower
from .lower.support import refuse_unsupported
from .packed.unpack import has_packed_fields, unpack
from .parallel.dependences import has_contention, resolve_dependences
from .parallel.ordering import order_accesses
from .parallel.ownership import drop_needless_atomics
from .parallel.reductions import privatise_reductions
from .parallel.split import split
from .profiling.meter import add_meter
from .scalar.contract import contract
from .scalar.prune import prune
from .scalar.simplify import simplify
from .sparse.topology import add_upkeep
from .stages import Compilation, Stage, each_task, with_body
from .tuned.offers import apply_choices
from .tuned.sort import sort_iterations


def _traced(program: Program, compilation: Compilation) -> Program:
    return program


def _simplified(program: Program, body: Region) -> Program:
    if program.mode is None:
        return with_body(program, simplify(body))
    # Differentiation needs the branches as they were written.
    return with_body(program, simplify(body, if_convert=False, differentiable=program.derivatives | program.duals))


def _simplify(program: Program, compilation: Compilation) -> Program:
    return _simplified(program, program.ops)


def _dependences(program: Program, compilation: Compilation) -> Program:
    if program.is_trusted or not has_contention(program.ops):
        return program
    return _simplified(program, resolve_dependences(compilation))


def _prune(program: Program, compilation: Compilation) -> Program:
    return with_body(program, prune(program.ops))


def _differentiate(program: Program, compilation: Compilation) -> Program:
    if program.mode is None:
        return program
    program, compilation.footprint = differentiate(program, compilation.options.ad_stack_size)
    return with_body(program, prune(simplify(program.ops)))


def _races(program: Program, compilation: Compilation) -> Program:
    is_wanted = compilation.options.checks_races and not (program.is_trusted or program.mode)
    return with_body(program, check_races(program.ops)) if is_wanted else program


def _finite(task: Task, compilation: Compilation) -> Task:
    is_wanted = compilation.options.check_finite and not compilation.traced.is_trusted
    return replace(task, body=prune(check_finite(task.body))) if is_wanted else task


def _unpack(program: Program, compilation: Compilation) -> Program:
    if not has_packed_fields(program.ops):
        return program
    # Simplifying once more turns the branches whose writes were joined into selects.
    return with_body(program, prune(simplify(unpack(prune(simplify(program.ops))))))


def _ownership(program: Program, compilation: Compilation) -> Program:
    before = program.ops
    body = drop_needless_atomics(before)
    return program if body is before else with_body(program, prune(simplify(body)))


def _split(program: Program, compilation: Compilation) -> Program:
    return replace(program, tasks=split(program.ops, program.result_size))


def _ordering(task: Task, compilation: Compilation) -> Task:
    return task if compilation.traced.is_trusted else order_accesses(task, compilation.capabilities)


def _reductions(program: Program, compilation: Compilation) -> Program:
    capabilities, options = compilation.capabilities, compilation.options
    if not options.make_thread_local:
        return program
    tasks = [new for task in program.tasks for new in privatise_reductions(task, capabilities, options)]
    return replace(program, tasks=tasks)


def _contract(task: Task, compilation: Compilation) -> Task:
    if not (compilation.options.fast_math and compilation.capabilities.has_muladd):
        return task
    return replace(task, body=prune(contract(list(task.body), compilation.capabilities.is_gpu)))


def _random_streams(program: Program, compilation: Compilation) -> Program:
    """Before tasks move and merge, so that fusion changes no random number. Nor does a task that draws none."""
    draws = [any(op.kind == "random" for op in walk_calls(task.body)) for task in program.tasks]
    counts = itertools.accumulate(map(int, draws))
    tasks = [replace(task, random_stream=count) for task, count in zip(program.tasks, counts)]
    return replace(program, tasks=tasks, is_seeded=any(draws))


def _support(task: Task, compilation: Compilation) -> Task:
    refuse_unsupported(task, compilation.capabilities)
    refuse_divergent_barriers(task, compilation.capabilities.subgroup_size)
    return task


def _guards(program: Program, compilation: Compilation) -> Program:
    tasks = [replace(task, body=remove_guards(task.body, not task.choice.refills)) for task in program.tasks]
    return replace(program, tasks=[task for task in tasks if task.body])


#: From the traced kernel to tasks of loads and stores.
COMMON = [
    Stage("trace", _traced),
    Stage("simplify", _simplify),
    Stage("dependences", _dependences),
    Stage("prune", _prune),
    Stage("differentiate", _differentiate),
    Stage("ownership", _ownership),
    Stage("races", _races),
    Stage("unpack", _unpack),
    Stage("split", _split),
    each_task("ordering", _ordering, "symbolic"),
    Stage("random_streams", _random_streams),
    Stage("determinism", make_deterministic),
    Stage("reductions", _reductions),
    each_task("check_finite", _finite, "symbolic"),
    each_task("contract", _contract, "symbolic"),
    Stage("fuse", fuse),
    Stage("choices", apply_choices),
    Stage("topology", add_upkeep),
    Stage("lower", lower, "lowered"),
    each_task("support", _support, "lowered"),
    Stage("guards", _guards, "lowered"),
]


def cpu_stages(processor: Processor) -> list[Stage]:
    return [
        *COMMON,
        each_task("lane_axis", cpu.choose_lane_axis),
        each_task("offer", partial(cpu.offer, processor)),
        Stage("sort", sort_iterations, "target"),
        each_task("lanes", partial(cpu.choose_lanes, processor)),
        each_task("refill", cpu.refill),
        each_task("subgroups", cpu.cut_at_barriers),
        each_task("hoist_loads", cpu.hoist_loads),
        each_task("load_ahead", cpu.load_ahead),
        each_task("hoist_guards", cpu.hoist_guards),
        each_task("schedule", cpu.share_out),
        Stage("meter", add_meter, "target"),
    ]


def _gpu_stages(model: GpuModel, *own: Stage) -> list[Stage]:
    return [
        *COMMON,
        each_task("offer", partial(gpu.offer, model)),
        Stage("sort", sort_iterations, "target"),
        each_task("blocks", partial(gpu.choose_blocks, model)),
        each_task("refill", gpu.refill),
        each_task("jam", gpu.jam),
        each_task("barriers", gpu.reach_barriers),
        each_task("privatise", gpu.privatise),
        each_task("coarsen", partial(gpu.coarsen, model)),
        each_task("tile", gpu.tile),
        each_task("unroll", partial(gpu.unroll, model)),
        each_task("spread", partial(gpu.spread, model)),
        each_task("coalesce", partial(gpu.coalesce, model)),
        *own,
        each_task("vectorise", model.vectorise),
        each_task("schedule", model.schedule),
        Stage("meter", add_meter, "target"),
    ]


def cuda_stages(has_wide_adds: bool) -> list[Stage]:
    return _gpu_stages(CudaModel(has_wide_adds), each_task("hoist_guards", gpu.hoist_guards))


def webgpu_stages(profile: Profile) -> list[Stage]:
    return _gpu_stages(WebGpuModel(profile))
