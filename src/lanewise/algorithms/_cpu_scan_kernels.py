"""The scan of integers on the CPU, which reads memory once: a tile is totalled, and scanned while it is in the cache.

It looks back over earlier tiles as the scan on CUDA does. But the system may preempt a thread for a long time, so a
tile whose total is late is totalled again by whoever needs it, and no thread waits for another.
"""

from .._frontend import language as ti
from .._frontend.scalars import binary
from ..simt import _lanes, grid, subgroup
from ._generic import Count, Elements, atomic_load, element, generic_kernel, put
from ._scan_kernels import NOTHING_YET, OWN_TOTAL, WHOLE_PREFIX, scan_row, term_at

TILE_BYTES = 64 << 10
#: Looking this often takes about as long as totalling a tile.
PATIENCE = 4000


@ti.func
def _total(x: ti.template(), first, length: ti.template(), op: ti.template(), neutral):
    """Several streams keep more loads in flight than one does."""
    total, lanes = neutral, subgroup.group_size()
    for row in range(length // 4 // lanes):
        for stream in ti.static(range(4)):
            i = first + stream * (length // 4) + row * lanes + subgroup.invocation_id()
            total = binary(op, total, element(x, i))
    return _lanes.reduce(op, total)


@ti.func
def _meaning(meanings: ti.template(), tile, patience):
    meaning = NOTHING_YET
    grid.memfence()
    if subgroup.invocation_id() == 0:
        for _ in range(patience):
            meaning = atomic_load(meanings[tile])
            if meaning != NOTHING_YET:
                break
    grid.memfence()
    return subgroup.broadcast_first(meaning)


@ti.func
def _publish(meanings: ti.template(), values: ti.template(), tile, meaning, value):
    if subgroup.invocation_id() == 0:
        ti.atomic_exchange(values[2 * tile + meaning - OWN_TOTAL], value)
        grid.memfence()
        ti.atomic_exchange(meanings[tile], meaning)
    grid.memfence()


@ti.func
def _look_back(
    x: ti.template(),
    meanings: ti.template(),
    values: ti.template(),
    tile,
    length: ti.template(),
    op: ti.template(),
    neutral,
):
    prefix, other = neutral, tile - 1
    while other >= 0:
        meaning, value = _meaning(meanings, other, PATIENCE), neutral
        if meaning == NOTHING_YET:
            value = _total(x, other * length, length, op, neutral)
            # A tile is overwritten only once its total is out. If it is still not, what was read here was intact.
            meaning = _meaning(meanings, other, 1)
        if meaning != NOTHING_YET:
            value = values[2 * other + meaning - OWN_TOTAL]
        prefix = binary(op, prefix, value)
        other = -1 if meaning == WHOLE_PREFIX else other - 1
    return prefix


@generic_kernel
def scan_in_cache(
    x: Elements,
    out: Elements,
    meanings: Elements,
    values: Elements,
    count: Count,
    op: ti.template(),
    exclusive: ti.template(),
    length: ti.template(),
    lanes: ti.template(),
):
    """`meanings` has a place for each tile and one more, and `values` has two for each tile."""
    tiles = (count + (length - 1)) // length
    for cleared in range(tiles + 1):
        meanings[cleared] = NOTHING_YET
    ti.loop_config(block_dim=lanes)
    for _ in range(tiles * lanes):
        lane, neutral = subgroup.invocation_id(), _lanes.neutral(op, ti.dtype_of(values[0]))
        # Tiles are handed out in order, so that the earlier ones are done or in hand.
        ticket = 0
        if lane == 0:
            ticket = ti.atomic_add(meanings[tiles], 1)
        tile = ti.cast(subgroup.broadcast_first(ticket), ti.dtype_of(count))
        first, total = tile * length, neutral
        if tile < tiles - 1:
            total = _total(x, first, length, op, neutral)
            _publish(meanings, values, tile, OWN_TOTAL, total)
        carry = _look_back(x, meanings, values, tile, length, op, neutral)
        if tile < tiles - 1:
            _publish(meanings, values, tile, WHOLE_PREFIX, binary(op, carry, total))
        rows = ti.min(count - first, length) // lanes
        for row in range(rows):
            i = first + row * lanes + lane
            put(out, i, scan_row(element(x, i), carry, op, exclusive))
        if tile == tiles - 1:
            i = first + rows * lanes + lane
            scanned = scan_row(term_at(x, i, count, neutral), carry, op, exclusive)
            if i < count:
                put(out, i, scanned)
