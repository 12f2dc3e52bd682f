"""The kernels of scans, reductions and selection.

A subgroup takes a chunk of consecutive elements, a row of one element a lane at a time. A scan totals the chunks,
scans those totals, and goes through the chunks again. That needs no barrier, and gives the same floats on every run.

Some drivers choose a subgroup size for each kernel, so chunks are sized for the `most_lanes` that one might have.
"""

from .._frontend import language as ti
from .._frontend.scalars import binary
from ..simt import _lanes, block, subgroup
from ._generic import Count, Elements, atomic_load, element, generic_kernel, put

CHUNK_ROWS = 64
#: Rows that are loaded before any is used, so that a GPU has several loads in flight.
_BATCH = 8


@ti.func
def _own_chunk(count, most_lanes: ti.template(), block_dim: ti.template()):
    """The subgroup's chunk, the first element of its lane, and the number of rows, which is 0 if it has no chunk."""
    chunk, lanes = ti.cast(block.block_idx(), ti.dtype_of(count)), subgroup.group_size()
    rows = CHUNK_ROWS * most_lanes // lanes
    if ti.static(block_dim > most_lanes):
        chunk = chunk * (block_dim // lanes) + block.thread_idx() // lanes
        rows = ti.select(chunk < _threads(count, most_lanes) // most_lanes, rows, 0)
    return chunk, chunk * (CHUNK_ROWS * most_lanes) + subgroup.invocation_id(), rows


@ti.func
def _threads(count, most_lanes: ti.template()):
    return (count + (most_lanes * CHUNK_ROWS - 1)) // (most_lanes * CHUNK_ROWS) * most_lanes


@ti.func
def term_at(x: ti.template(), i, count, neutral, counts_flags: ti.template() = False):
    term = neutral
    if i < count:
        term = ti.cast(element(x, i) != 0, ti.dtype_of(neutral)) if ti.static(counts_flags) else element(x, i)
    return term


@ti.func
def scan_row(term, carry: ti.template(), op: ti.template(), exclusive: ti.template()):
    """Every lane must be here. Adds the row's total to `carry`."""
    through = _lanes.inclusive(op, term)
    scanned = binary(op, carry, through)
    if ti.static(exclusive and op == "add" and not ti.dtype_of(term).is_float):
        scanned -= term
    elif ti.static(exclusive):
        lane = subgroup.invocation_id()
        scanned = ti.select(lane == 0, carry, _lanes.shuffle(scanned, ti.max(lane - 1, 0)))
    carry = binary(op, carry, _lanes.shuffle(through, subgroup.group_size() - 1))
    return scanned


@generic_kernel
def total_chunks(
    x: Elements,
    totals: Elements,
    count: Count,
    op: ti.template(),
    counts_flags: ti.template(),
    most_lanes: ti.template(),
    block_dim: ti.template(),
):
    ti.loop_config(block_dim=block_dim)
    for _ in range(_threads(count, most_lanes)):
        chunk, first, rows = _own_chunk(count, most_lanes, block_dim)
        neutral = _lanes.neutral(op, ti.dtype_of(totals[0]))
        total = neutral
        for row in range(rows):
            total = binary(op, total, term_at(x, first + row * subgroup.group_size(), count, neutral, counts_flags))
        total = _lanes.reduce(op, total)
        if rows > 0 and subgroup.invocation_id() == 0:
            totals[chunk] = total


@generic_kernel
def scan_chunks(
    x: Elements,
    out: Elements,
    starts: Elements,
    count: Count,
    op: ti.template(),
    exclusive: ti.template(),
    most_lanes: ti.template(),
    block_dim: ti.template(),
):
    batch = ti.static(_BATCH if block_dim > most_lanes else 1)
    ti.loop_config(block_dim=block_dim)
    for _ in range(_threads(count, most_lanes)):
        chunk, first, rows = _own_chunk(count, most_lanes, block_dim)
        lanes = subgroup.group_size()
        neutral = _lanes.neutral(op, ti.dtype_of(starts[0]))
        carry = starts[chunk] if chunk > 0 and rows > 0 else neutral
        for step in range(rows // batch):
            places = [first + (step * batch + row) * lanes for row in range(batch)]
            terms = [term_at(x, i, count, neutral) for i in places]
            for row in ti.static(range(batch)):
                scanned = scan_row(terms[row], carry, op, exclusive)
                if places[row] < count:
                    put(out, places[row], scanned)


@generic_kernel
def copy_selected(
    x: Elements,
    flags: Elements,
    out: Elements,
    ends: Elements,
    count: Count,
    most_lanes: ti.template(),
    block_dim: ti.template(),
):
    ti.loop_config(block_dim=block_dim)
    for _ in range(_threads(count, most_lanes)):
        chunk, first, rows = _own_chunk(count, most_lanes, block_dim)
        start = ends[chunk - 1] if chunk > 0 and rows > 0 else 0
        for row in range(rows):
            i = first + row * subgroup.group_size()
            is_selected = term_at(flags, i, count, 0, True)
            place = scan_row(is_selected, start, "add", True)
            if is_selected:
                put(out, place, element(x, i))


# The scan of 32-bit integers in one pass, after Merrill and Garland's decoupled look-back. A block publishes its tile's
# total, and adds up those of earlier tiles until it meets one that has published the sum of everything through itself.
# A state holds the value and its meaning in one word, so it needs no fence.

_LANES, _WARPS, _ROWS = 32, 8, 16
TILE = _LANES * _WARPS * _ROWS
NOTHING_YET, OWN_TOTAL, WHOLE_PREFIX = range(3)


@ti.func
def _publish(states: ti.template(), tile, meaning, value):
    if subgroup.invocation_id() == 0:
        ti.atomic_exchange(states[tile], ti.cast(meaning, ti.u64) << 32 | ti.cast(ti.cast(value, ti.u32), ti.u64))


@ti.func
def _look_back(states: ti.template(), tile, op: ti.template(), neutral):
    """What the tiles before this one combine to. Each lane looks at one of them."""
    prefix, other = neutral, tile - 1 - subgroup.invocation_id()
    while True:
        meaning, value = WHOLE_PREFIX, neutral
        if other >= 0:
            state = atomic_load(states[other])
            while state >> 32 == NOTHING_YET:
                state = atomic_load(states[other])
            meaning, value = ti.cast(state >> 32, ti.i32), ti.cast(state, ti.dtype_of(neutral))
        whole = _lanes.ballot(meaning == WHOLE_PREFIX)
        prefix = binary(op, prefix, _lanes.reduce(op, ti.select(_lanes.lanes_below(whole) == 0, value, neutral)))
        if whole != 0:
            break
        other -= _LANES
    return prefix


@generic_kernel
def scan_in_one_pass(
    x: Elements, out: Elements, states: Elements, count: Count, op: ti.template(), exclusive: ti.template()
):
    tiles = ti.cast((count + (TILE - 1)) // TILE, ti.i32)
    for cleared in range(tiles + 1):
        states[cleared] = 0
    ti.loop_config(block_dim=_LANES * _WARPS)
    for _ in range(tiles * (_LANES * _WARPS)):
        dtype = ti.static(ti.dtype_of(element(x, 0)))
        neutral, lane, warp = _lanes.neutral(op, dtype), subgroup.invocation_id(), block.thread_idx() // _LANES
        ticket, warp_starts = block.SharedArray(1, ti.i32), block.SharedArray(_WARPS, dtype)
        # Tiles go to blocks in the order in which those start, so a block waits only for ones that are running.
        if block.thread_idx() == 0:
            ticket[0] = ti.cast(ti.atomic_add(states[tiles], 1), ti.i32)
        block.sync()
        tile = ticket[0]
        first = ti.cast(tile, ti.dtype_of(count)) * TILE + warp * (_ROWS * _LANES) + lane
        terms = [term_at(x, first + row * _LANES, count, neutral) for row in range(_ROWS)]
        total = neutral
        scanned = [scan_row(term, total, op, exclusive) for term in terms]
        if lane == 0:
            warp_starts[warp] = total
        block.sync()
        if warp == 0:
            total = neutral
            start = scan_row(warp_starts[lane] if lane < _WARPS else neutral, total, op, True)
            _publish(states, tile, OWN_TOTAL, total)
            prefix = _look_back(states, tile, op, neutral)
            _publish(states, tile, WHOLE_PREFIX, binary(op, prefix, total))
            if lane < _WARPS:
                warp_starts[lane] = binary(op, prefix, start)
        block.sync()
        for row in ti.static(range(_ROWS)):
            if first + row * _LANES < count:
                put(out, first + row * _LANES, binary(op, warp_starts[warp], scanned[row]))
