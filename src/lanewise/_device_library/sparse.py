"""The sparse runtime: block allocation, list generation and garbage collection. `_layout.tree.Pool` has the tables.

Nothing here waits for another thread without a limit, since lanes that run in lockstep would hang.
"""

from .._frontend import language as ti
from .._frontend.intrinsics.sparse import Cells, block_of, list_length
from .._frontend.tracer import tracer
from .intrinsics import at, coordinates_of, reloaded, report_exhaustion

#: In a slot: a thread is fetching its block.
BUSY = -1


@ti.func
def take_block(node: ti.template()):
    """A zeroed block, or 0 if there is none."""
    pool = ti.static(node.pool)
    block = 0
    free, top = at(pool.free_count), at(pool.top)
    available = free + pool.capacity - top
    if reloaded(at(pool.taken)) < available:  # so that the count cannot run away
        number = ti.atomic_add(at(pool.taken), 1)
        if number < free:
            block = at(pool.free, number)
        elif number < available:
            block = top + number - free + 1
    return block


@ti.func
def link_block(node: ti.template(), slot, coordinates):
    """Put a new block in a busy slot, unless another thread is quicker. Gives the slot's block, or 0."""
    pool = ti.static(node.pool)
    own = take_block(node)
    block = ti.atomic_cas(at(pool.slots, slot), BUSY, own)
    if block == 0 and own != 0:  # another thread found none, and gave the slot up
        block = ti.atomic_cas(at(pool.slots, slot), 0, own)
        block = ti.select(block == 0, BUSY, ti.max(block, 0))
    if block == BUSY:
        block = own
        if own != 0:
            put(at(pool.used, own), 1)
            put(coordinates_of(node, own), coordinates)
    if block == 0:
        report_exhaustion(node)
    return block


@ti.func
def fill_slot(node: ti.template(), slot, coordinates):
    """The block that the slot refers to from now on, or 0."""
    pool = ti.static(node.pool)
    block = ti.atomic_cas(at(pool.slots, slot), 0, BUSY)
    links = block == 0
    while True:  # at most twice, for one copy of `link_block`: a GPU's driver repeats this function at each access
        # The thread that made the slot busy goes first. After the wait, lanes in lockstep with it would hold it up.
        if links:
            block = link_block(node, slot, coordinates)
        looks = 0
        while block == BUSY and looks < ti.static(tracer().capabilities.patience):
            block = reloaded(at(pool.slots, slot))
            looks += 1
        links = block <= 0 and looks > 0  # one of the two threads' blocks is then stranded
        if not links:
            break
    return block


@ti.func
def fill_list(node: ti.template(), slot, coordinates):
    """As `fill_slot`, and a list gets the earlier chunks that it lacks too, since a struct-for walks over chunks."""
    axis = ti.static(list(node.extents).index(*node.sizes))
    first_cell = ti.Vector(coordinates)
    first_cell[axis] &= -node.chunk
    own, current = 0, slot
    while True:
        block = fill_slot(node, current, first_cell)
        own = ti.select(current == slot, block, own)
        if block == 0 or first_cell[axis] == 0:
            break
        first_cell[axis] -= node.chunk
        current -= 1
        if reloaded(at(node.pool.slots, current)) != 0:  # whoever took that chunk also allocates the earlier ones
            break
    return own


@ti.func
def put(target: ti.template(), value: ti.template()):
    target = value  # noqa: F841


@ti.func
def find_entry(node: ti.template(), inserts: ti.template(), coordinates):
    """The hash table's entry for a cell, or -1. Threads claim a key word by word, and share what they agree on."""
    table, rank = ti.static(node.table, len(node.shape))
    mixed = ti.u32(0)
    for axis in ti.static(range(rank)):
        mixed = (mixed + ti.cast(coordinates[axis], ti.u32)) * ti.u32(0x9E3779B1)
        mixed ^= mixed >> 15
    found = -1
    for probe in range(table.entries):
        entry = ti.cast((mixed + ti.cast(probe, ti.u32)) & ti.u32(table.entries - 1), ti.i32)
        matches, is_free = True, False
        for axis in ti.static(range(rank)):
            if matches:
                wanted = coordinates[axis] + 1
                word = reloaded(at(table.keys, entry * rank + axis))
                if ti.static(inserts):
                    if word == 0:
                        word = ti.atomic_cas(at(table.keys, entry * rank + axis), 0, wanted)
                        word = ti.select(word == 0, wanted, word)
                matches, is_free = word == wanted, word == 0
        if matches:
            found = entry
        if matches or is_free:
            break
    if ti.static(inserts):
        if found < 0:
            report_exhaustion(node)
    return found


@ti.func
def blocks_handed_out(pool: ti.template()):
    return ti.min(at(pool.top) + ti.max(at(pool.taken) - at(pool.free_count), 0), pool.capacity)


@ti.func
def push(values: ti.template(), count: ti.template(), value):
    put(at(values, ti.atomic_add(at(count), 1)), value)


@ti.func
def list_blocks(node: ti.template()):
    pool = ti.static(node.pool)
    work = 0
    if at(pool.listed) != at(pool.taken):
        work = blocks_handed_out(pool)
        put(at(pool.listed), at(pool.taken))
        put(at(pool.live_count), 0)
    put(at(pool.work), work)
    for block in range(1, at(pool.work) + 1):
        if at(pool.used, block):
            push(pool.live, pool.live_count, block)


@ti.func
def measure_chunks(node: ti.template()):
    pool, axis = ti.static(node.pool, list(node.extents).index(next(iter(node.sizes))))
    put(at(pool.fullest), 0)
    for entry in range(at(pool.live_count)):
        first = ti.Vector(coordinates_of(node, at(pool.live, entry)))
        ti.atomic_max(at(pool.fullest), ti.min(list_length(node, first) - ti.cast(first[axis], ti.i32), node.chunk))


@ti.func
def list_cells(node: ti.template()):
    cells, rank = ti.static(node.list, len(node.shape))
    put(at(cells.work), at(cells.stale))
    if at(cells.stale):
        put(at(cells.stale), 0)
        put(at(cells.count), 0)
    for I in ti.grouped(Cells(node)):
        entry = ti.atomic_add(at(cells.count), 1)
        for axis in ti.static(range(rank)):
            put(at(cells.coordinates, entry * rank + axis), I[axis])


@ti.func
def collect_garbage(node: ti.template()):
    """A block is live if the walk from the root to its coordinates still ends at it. The others become free."""
    pool = ti.static(node.pool)
    put(at(pool.top), blocks_handed_out(pool))
    for counter in ti.static(pool.taken, pool.listed, pool.live_count, pool.free_count, pool.dead_count):
        put(at(counter), 0)
    for block in range(1, at(pool.top) + 1):
        is_live = False
        if at(pool.used, block):
            is_live = block_of(node, coordinates_of(node, block)) == block
            if not is_live:
                put(at(pool.used, block), 0)
                push(pool.dead, pool.dead_count, block)
        if is_live:
            push(pool.live, pool.live_count, block)
        else:
            push(pool.free, pool.free_count, block)

    Index = ti.static(ti.i32 if pool.words.length < 2**31 else ti.i64)
    words = ti.static(pool.block_size // 4)
    for entry, word in ti.ndrange(at(pool.dead_count), words):
        put(at(pool.words, ti.cast(at(pool.dead, entry), Index) * Index(words) + word), 0)

    if ti.static(node.table):  # a key is never removed, so the table is made again
        for word in range(node.table.keys.length):
            put(at(node.table.keys, word), 0)
            if word < node.table.entries:
                put(at(node.table.slots, word), 0)
        for entry in range(at(pool.live_count)):
            block = at(pool.live, entry)
            put(at(node.table.slots, find_entry(node, True, ti.Vector(coordinates_of(node, block)))), block)


@ti.func
def make_room(node: ti.template()):
    pool = ti.static(node.pool)
    if at(pool.taken) >= at(pool.free_count) + pool.capacity - at(pool.top):
        collect_garbage(node)


@ti.func
def comes_before(node: ti.template(), first, second):
    """Whether one block's coordinates come before another's in row-major order."""
    is_before = False
    own, other = coordinates_of(node, first), coordinates_of(node, second)
    for axis in ti.static(range(len(node.shape) - 1, -1, -1)):
        is_before = ti.select(own[axis] == other[axis], is_before, own[axis] < other[axis])
    return is_before


@ti.func
def sift_down(node: ti.template(), block, start, end):
    live = ti.static(node.pool.live)
    hole = start
    while 2 * hole + 1 < end:
        child = 2 * hole + 1
        if child + 1 < end and comes_before(node, at(live, child), at(live, child + 1)):
            child += 1
        if not comes_before(node, block, at(live, child)):
            break
        put(at(live, hole), at(live, child))
        hole = child
    put(at(live, hole), block)


@ti.func
def sort_blocks(node: ti.template()):
    """A heapsort of the pool's list, by one thread. The list stays sorted until it is made again."""
    live = ti.static(node.pool.live)
    count = at(node.pool.live_count)
    is_sorted = True
    for entry in range(1, count):
        is_sorted &= comes_before(node, at(live, entry - 1), at(live, entry))
    if not is_sorted:
        for parent in reversed(range(count // 2)):
            sift_down(node, at(live, parent), parent, count)
        for end in reversed(range(1, count)):
            last = at(live, end)
            put(at(live, end), at(live, 0))
            sift_down(node, last, 0, end)
