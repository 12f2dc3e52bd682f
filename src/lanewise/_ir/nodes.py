"""The IR's data. It is scalar, typed and structured; `operations` says what each kind of `Op` means.

A value is visible to what follows it in its region, nested regions included. Values leave a region only
through a `Variable` or through memory. Constants, parameters and loop indices sit in no region.
"""

from __future__ import annotations

import functools
import zlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .dtypes import DType, Number, i32, u32

if TYPE_CHECKING:
    from .._layout.tree import Node, Tree


class Location(NamedTuple):
    """A span of the user's source, with the calls that led there."""

    file: str
    line: int
    start: int
    end: int
    text: str
    function: str
    caller: Location | None

    def __str__(self) -> str:
        lead = "".join(c if c == "\t" else " " for c in self.text[: self.start])
        caret = lead + "^" * max(1, self.end - self.start)
        here = f'File "{self.file}", line {self.line}, in {self.function}:\n{self.text}\n{caret}'
        return f"{self.caller}\n{here}" if self.caller else here


class Op:
    """An operation, and the value that it gives. An integer value lies within `low..high`, both included.

    `attr` holds what is known of it at compile time. Its type depends on the kind, so it is read through a typed view.
    """

    __slots__ = ("args", "attr", "dtype", "high", "kind", "low", "regions", "where")

    # The views of `attr`. Each is another name for that slot, so it costs nothing and checks nothing at run time.
    # `operations` says which one belongs to each kind.
    access: Access
    address: Address
    function: Function
    integer: int
    loop: Loop
    message: Message
    must_round: bool | None
    node: Node
    number: Number
    operator: str
    param_name: str
    position: int
    scope: Literal["block", "device"]
    variable: Variable

    def __init__(
        self,
        kind: str,
        dtype: DType,
        args: tuple[Op, ...] = (),
        attr: object = None,
        regions: tuple[Region, ...] = (),
        where: Location | None = None,
    ) -> None:
        self.kind = kind
        self.dtype = dtype
        self.args = args
        self.attr = attr
        self.regions = regions
        self.where = where
        self.low = dtype.low
        self.high = dtype.high

    def __repr__(self) -> str:
        return f"<{self.kind} {self.dtype}>"

    def within(self, low: int, high: int) -> Op:
        """Record that the value always lies in this range. For the result of arithmetic, see `Builder.assume`."""
        if self.kind != "const" and max(self.low, low) <= min(self.high, high):
            self.low, self.high = max(self.low, low), min(self.high, high)
        return self


for _view in Op.__annotations__:
    setattr(Op, _view, vars(Op)["attr"])

Region = list[Op]


def parallel_loop(body: Region) -> Op | None:
    return next((op for op in body if op.kind == "parallel"), None)


@dataclass(eq=False)
class Buffer:
    """A stretch of memory. Its address is never part of the generated code.

    `device` buffers are bound when a program is loaded, start as zeros and have slack at both ends. `argument`
    buffers are bound at each launch and have no slack or promised alignment. A `local` buffer belongs to one
    thread and a `shared` one to one block; these two hold only `dtype`, and start with no defined value.
    """

    name: str
    size: int
    space: Literal["device", "argument", "local", "shared"] = "device"
    dtype: DType | None = None
    #: A pool is filled from its start, and most of it may never be touched.
    is_pool: bool = False
    #: It holds the tables of pools, and each is filled from its own start.
    is_tables: bool = False
    #: For an argument: the other arguments' and the fields' buffers that may hold some of the same bytes.
    overlaps: frozenset[Buffer] = frozenset()
    #: The first of those that is the very same array.
    same_as: Buffer | None = None


class Place:
    """Something that `read`, `write` and `update` address with `rank` coordinates."""

    name: str
    dtype: DType
    rank: int
    is_sparse = False
    #: For a quantised field: see `_layout.packing`.
    packing: Any = None


class Variable(Place):
    """A mutable scalar. Each read has a `set` before it, in its own region or one around it.

    One that is first set outside a parallel loop is memory within that loop: all iterations share it.
    """

    rank = 0

    def __init__(self, name: str, dtype: DType) -> None:
        self.name = name
        self.dtype = dtype


class Span(Place):
    """A place that lies within `length` elements of one buffer, from element `start`."""

    start: int
    length: int


@dataclass(eq=False)
class Window(Span):
    """`length` elements of a buffer from element `start`: a local or shared array, or a table of the runtime."""

    name: str
    dtype: DType
    buffer: Buffer
    start: int
    length: int
    #: The `Address.owner` by which a task may reach the same elements, if that is not this window.
    owner: object = None
    rank = 1


@dataclass(eq=False)
class Array(Place):
    """An array argument. The axes of its vector or matrix elements count among its axes."""

    name: str
    dtype: DType
    buffer: Buffer
    extents: tuple[Op, ...]
    #: In elements. None stands for row-major order without gaps.
    strides: tuple[Op, ...] | None
    index_type: DType
    #: Whether coordinates outside the array go to its nearest edge.
    clamp: bool = False
    #: A bound on its scalars, if the kernel is compiled for one.
    most_elements: int = 0

    def __post_init__(self) -> None:
        self.rank = len(self.extents)


class NodeBase:
    """What the verifier and the printer know of a tree's node. `_layout.tree.Node` is the only subclass."""

    kind: str
    shape: tuple[int, ...]

    @property
    def name(self) -> str:
        raise NotImplementedError


class Access(NamedTuple):
    """The attribute of `read`, `write` and `update`."""

    place: Place
    #: Empty unless the access is atomic.
    operator: str = ""


class Address(NamedTuple):
    """The attribute of `load`, `store` and `atomic`, whose index counts `dtype`s from the buffer's start.

    Accesses with different owners touch different bytes, unless their buffers overlap.
    """

    buffer: Buffer
    dtype: DType
    owner: object
    #: Empty unless the access is atomic.
    operator: str = ""


@dataclass(eq=False)
class Loop:
    """The attribute of `for`, `parallel` and `cells`."""

    indices: tuple[Op, ...]
    #: The node whose active cells a `cells` loop visits.
    node: Node | None = None
    block_dim: int | None = None
    #: The most CPU threads that may run the loop.
    threads: int | None = None
    #: Whether a `cells` loop visits its cells one after the other, in row-major order.
    in_order: bool = False
    #: Whether the user wants it parallel even where an iteration reads what another one writes.
    is_declared_parallel: bool = False
    #: Whether an iteration may wait for another, so that each needs a thread of control of its own.
    waits: bool = False
    #: A hint that lanes do well to run a `for` together, since their ranges overlap. The CPU then keeps its lanes,
    #: and they share the index.
    in_step: bool = False
    #: Whether one CPU thread runs it. Unlike with `threads`, it keeps its vector lanes.
    has_one_thread: bool = False

    @property
    def most_threads(self) -> int | None:
        return 1 if self.has_one_thread else self.threads

    @property
    def visited(self) -> Node:
        """`node`, for a loop that is known to be a `cells` loop."""
        assert self.node is not None
        return self.node


@dataclass(eq=False)
class Function:
    """A body that is called, perhaps by itself. It ends in its only `return`.

    It may use the program's buffers and parameters, but no variable or value of its caller.
    """

    name: str
    params: list[Op]
    results: list[DType]
    body: Region = field(default_factory=list)
    #: Whether its results depend on its arguments alone, and it touches no memory. Any lane may run it.
    is_pure: bool = False
    #: Whether it comes from the library, so that its arithmetic stands as written and a failed check does not stop it.
    is_library: bool = False


class Slot(NamedTuple):
    """The place of a run-time value in a message."""

    dtype: DType
    format: str = ""


@dataclass(frozen=True)
class Message:
    """Text that the host prints, raises or warns of. Generated code holds only its number."""

    parts: tuple[str | Slot, ...]
    error: type[Exception] | None = None
    #: The file and the line of a warning. Only one that is printed has slots.
    line: tuple[str, int] | None = None
    #: If there are any, the first value picks the one that is shown, and that takes the other values.
    alternatives: tuple[Message, ...] = ()

    @functools.cached_property
    def number(self) -> int:
        """Never zero, and the same in every process, so that cached code stays valid."""
        return zlib.crc32(repr(self).encode(errors="replace")) | 1


class Choice(NamedTuple):
    """How a loop runs, where only a timing can tell what is best. A zero leaves it to the stages."""

    #: So many iterations, at the most, run in the order of the memory that they gather from.
    sorted: int = 0
    #: A lane whose iteration has ended takes another. It takes about so many in all.
    refills: int = 0
    lanes: int = 0
    #: A GPU's thread runs so many iterations in lockstep, along each of the last two axes.
    jam: tuple[int, ...] = ()
    block_size: int = 0


@dataclass(eq=False)
class Task:
    """One dispatch. A task starts when the one before it has ended.

    Without a `parallel` operation, one thread runs the body. With one, which is then at the top level, every thread
    runs the whole body, and the threads share out the iterations. Until a kernel is split, it is one task of the kind
    "kernel", in which each parallel loop ends before the next statement starts.
    """

    kind: str
    body: Region
    #: Whether the user's code has subgroup or block operations, so that iterations map to threads as documented.
    simt: bool = False
    #: The list that this task helps to bring up to date. A host that has launched no task that `dirties` the list
    #: since it last launched all of these may skip them. They check on the device too, so it need not.
    refreshes: object | None = None
    dirties: frozenset[object] = frozenset()
    #: Whether it keeps the runtime's tables in order, so that it must run even after a failed check.
    is_library: bool = False
    #: Keeps its random numbers independent of those of the kernel's other tasks.
    random_stream: int = 0
    #: Its place among the kernel's own tasks, by which `Program.choices` names it.
    number: int | None = None
    choice: Choice = Choice()  # noqa: RUF009

    @property
    def loop(self) -> Op | None:
        return parallel_loop(self.body)

    @property
    def launch_shape(self) -> str:
        """In words, once a target's stages have chosen it."""
        return ""


#: What is compiled in place of a kernel: see `_passes/autodiff`.
#:
#: - `forward`: the kernel with its duals.
#: - `reverse`: its gradient, for the memory as it is. `dry run` fails if the kernel has spoilt that.
#: - `taped`: its gradient under a tape. `recording` is the kernel as it fills the log that this reads.
#: - `ordered`: the kernel with those loops in order whose results could differ from run to run.
Mode = Literal["forward", "reverse", "dry run", "taped", "recording", "ordered"]


@dataclass(eq=False)
class Program:
    """One specialisation of a kernel. The front end makes it, and each stage gives a new one."""

    name: str
    #: What a launch supplies, in order: `param` operations and argument buffers.
    params: list[Op | Buffer]
    tasks: list[Task]
    #: The trees that it uses.
    trees: tuple[Tree, ...] = ()
    #: The bytes at the start of the scratch buffer that hold the results.
    result_size: int = 0
    #: The nodes that its writes do not activate.
    no_activate: tuple[Node, ...] = ()
    #: Whether it is the product's own, which keeps its indices in range and orders its accesses itself.
    is_trusted: bool = False
    #: Whether it only moves bytes, so that it runs even after a check has failed.
    is_transfer: bool = False
    #: Whether it holds the tasks of several launches, which have been through the stages up to `choices`.
    is_joined: bool = False
    mode: Mode | None = None
    #: For each field and array that has one: its gradient, and its dual. With both, forward mode comes first.
    derivatives: dict[Place, Place] = field(default_factory=dict)
    duals: dict[Place, Place] = field(default_factory=dict)
    #: How some of its tasks are to run, by their numbers.
    choices: tuple[tuple[int, Choice], ...] = ()
    #: From lowering on: what it may print, raise or warn of.
    messages: tuple[Message, ...] = ()
    #: Whether a launch supplies a u32 random seed. From lowering on, that is the last parameter.
    is_seeded: bool = False
    #: For the profiler, from the stage `meter` on: where its tasks count their work.
    meter: Buffer | None = None

    @property
    def ops(self) -> Region:
        """The bodies of its tasks, one after another."""
        return [op for task in self.tasks for op in task.body]


#: Bytes that can be read without harm before and after each `device` buffer, at the least.
SLACK = 4096

#: Buffers of the runtime. Scratch holds results and what one task leaves for the next. Status holds the number and
#: the values of the first error, and then the numbers of warnings. Output holds a count of words, then the numbers
#: and values of printed messages.
SCRATCH = Buffer("scratch", 1 << 20)
STATUS = Buffer("status", 1 << 11)
OUTPUT = Buffer("output", 1 << 25)
FAILURE_WORDS = 256
WARNINGS = Window("warnings", u32, STATUS, FAILURE_WORDS, 255)
#: Nothing writes it.
ZERO_WORD = Window("zero", i32, STATUS, STATUS.size // 4 - 1, 1)
#: The words of messages that the output holds. Its last word counts those that are complete, where the host drains it.
OUTPUT_ROOM = OUTPUT.size // 4 - 2
