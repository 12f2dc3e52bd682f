"""What the passes need to know about the machine and the user's options."""

from dataclasses import dataclass

from .dtypes import ALL, DType, f32, i32


@dataclass(frozen=True)
class Capabilities:
    """What a back end can do. Anything else is replaced from the library, or refused before code is printed."""

    name: str
    is_gpu: bool
    dtypes: frozenset[DType] = frozenset(ALL)
    #: Transcendental operations, as (kind, f32 or f64), that take the library's version.
    portable: frozenset[tuple[str, DType]] = frozenset()
    #: Atomics, as (operator, dtype), that the back end cannot make even with a compare-and-swap loop.
    missing_atomics: frozenset[tuple[str, DType]] = frozenset()
    #: Whether an f64 atomic add is a compare-and-swap loop, whose time grows with the square of the contenders.
    swaps_to_add_f64: bool = False
    #: Kinds of operation, and `device_fence`, that the back end lacks.
    missing_operations: frozenset[str] = frozenset()
    recursion: bool = True
    #: None where only the device knows.
    subgroup_size: int | None = 32
    max_block_dim: int = 1024
    shared_memory: int = 48 << 10
    #: The largest buffer that a kernel can address.
    max_buffer_size: int = 1 << 46
    #: The reads that a thread of a struct-for may have in flight at once, by taking several cells.
    reads_ahead: int = 0
    #: How often a thread spins on what another is about to write, before it does that work itself. This outlasts
    #: the time for which a system may preempt a thread.
    patience: int = 1 << 22
    #: Whether an iteration can have a thread of control to itself, which runs while others wait for it.
    threads_can_wait: bool = True
    #: Whether a load at any index is harmless.
    has_safe_loads: bool = False
    #: Beyond `SLACK`, half of a field's size can be read before and after it, up to this many bytes.
    most_slack: int = 0
    #: Whether `fma` is sure to round once, and a division to round correctly.
    has_exact_fma: bool = True
    #: Whether products and sums are joined in the IR. Otherwise that is left to the driver.
    has_muladd: bool = True
    #: The most buffers that a task can use without joining some.
    max_bindings: int = 1 << 10
    #: Whether loops with loops inside may be fused. A CPU chooses its lanes for each, and a watchdog limits their time.
    fuses_nested_loops: bool = False
    #: The kinds of operation that all threads of a block must come to together.
    barriers: frozenset[str] = frozenset({"barrier", "block_reduce"})


@dataclass(frozen=True)
class Options:
    """The options of `ti.init` that change generated code or its launch."""

    default_fp: DType = f32
    default_ip: DType = i32
    debug: bool = False
    #: Whether accesses are kept in range. Under `debug` they are checked instead.
    guards: bool = True
    fast_math: bool = True
    #: Whether launches are replayed and loops fused.
    replay: bool = True
    #: Whether other ways to run a loop are offered, for the runtime to time.
    autotune: bool = True
    deterministic: bool = False
    check_finite: bool = False
    checks_races: bool = False
    #: Whether tasks count their work, and are described for the profiler.
    kernel_profiler: bool = False
    make_thread_local: bool = True
    subgroup_reduction: bool = True
    ad_stack_size: int = 0
    cpu_lanes: int | None = None
    cpu_max_num_threads: int | None = None
    default_cpu_block_dim: int = 32
    #: 0 leaves these two to the back end.
    default_gpu_block_dim: int = 0
    saturating_grid_dim: int = 0
