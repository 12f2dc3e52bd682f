"""The kernels of a radix sort's pass over one 8-bit digit.

A block takes a tile of keys. The first kernel counts each tile's digits, digit-major, so that an exclusive scan of the
counts says where each tile's keys with each digit go. The second moves them there in their order.
"""

from .._frontend import language as ti
from .._ir.dtypes import UNSIGNED
from ..simt import _lanes, block, subgroup
from ._generic import Count, Elements, element, generic_kernel, put, type_of

DIGITS = 256


@ti.func
def _digit(key, shift):
    """Of an unsigned integer that has the key's order. It is made from bits, which no device flushes or reorders."""
    dtype = ti.static(ti.dtype_of(key))
    word = ti.static(ti.u64 if dtype.bits == 64 else ti.u32)
    bits = ti.cast(ti.bit_cast(key, UNSIGNED[dtype.bits]), word)
    sign = ti.cast(1, word) << dtype.bits - 1
    if ti.static(dtype.is_float):
        magnitude = bits & sign - 1
        infinity = ti.cast(ti.bit_cast(ti.cast(float("inf"), dtype), UNSIGNED[dtype.bits]), word)
        ordered = ti.select(bits >= sign, sign - magnitude, sign + magnitude)
        bits = ti.select(magnitude > infinity, sign | sign - 1, ordered)
    elif ti.static(dtype.is_signed):
        bits ^= sign
    return ti.cast(bits >> shift, ti.i32) & DIGITS - 1


@generic_kernel
def count_digits(
    keys: Elements,
    counts: Elements,
    count: Count,
    shift: ti.i32,
    lanes: ti.template(),
    block_dim: ti.template(),
    rows: ti.template(),
    is_staged: ti.template(),
):
    tiles = (count + (block_dim * rows - 1)) // (block_dim * rows)
    ti.loop_config(block_dim=block_dim)
    for _ in range(tiles * block_dim):
        tile, thread = ti.cast(block.block_idx(), ti.dtype_of(count)), block.thread_idx()
        tally = block.SharedArray(DIGITS, ti.i32)
        for step in range(DIGITS // block_dim):
            tally[step * block_dim + thread] = 0
        block.sync()
        batch = ti.static(rows if is_staged else 1)  # these are loaded before any is used
        for step in range(rows // batch):
            places = [(tile * rows + step * batch + row) * block_dim + thread for row in range(batch)]
            own_keys = [element(keys, ti.min(i, count - 1)) for i in places]
            for row in ti.static(range(batch)):
                if places[row] < count:
                    tally[_digit(own_keys[row], shift)] += 1
        block.sync()
        for step in range(DIGITS // block_dim):
            counts[(step * block_dim + thread) * tiles + tile] = tally[step * block_dim + thread]


@ti.func
def _take_place(next_places: ti.template(), group, digit):
    """The lanes that have the same digit get its next places, in their order."""
    peers = _lanes.ballot(True)
    for bit in ti.static(range(8)):
        has_bit = digit >> bit & 1 != 0
        with_bit = _lanes.ballot(has_bit)
        peers &= ti.select(has_bit, with_bit, ~with_bit)
    place = next_places[group, digit] + ti.cast(ti.popcnt(_lanes.lanes_below(peers)), ti.i32)
    subgroup.barrier()
    if peers >> subgroup.invocation_id() == 1:
        next_places[group, digit] = place + 1
    subgroup.barrier()
    return place


@generic_kernel
def scatter(
    keys: Elements,
    sorted_keys: Elements,
    values: Elements,
    sorted_values: Elements,
    starts: Elements,
    count: Count,
    shift: ti.i32,
    has_values: ti.template(),
    lanes: ti.template(),
    block_dim: ti.template(),
    rows: ti.template(),
    is_staged: ti.template(),
):
    length, groups = ti.static(block_dim * rows, block_dim // lanes)
    tiles = (count + (length - 1)) // length
    ti.loop_config(block_dim=block_dim)
    for _ in range(tiles * block_dim):
        tile, thread = ti.cast(block.block_idx(), ti.dtype_of(count)), block.thread_idx()
        # Each subgroup has a stretch of the tile, and its own next place for each digit.
        group = thread // lanes if ti.static(is_staged) else 0
        first = tile * length + group * (rows * lanes) + subgroup.invocation_id()
        next_places = block.SharedArray((groups, DIGITS), ti.i32 if is_staged else ti.dtype_of(count))
        if ti.static(is_staged):
            staged_keys = block.SharedArray(length, type_of(element(keys, 0)))
            staged_values = block.SharedArray(length, type_of(element(values, 0)))
            distances = block.SharedArray(DIGITS, ti.dtype_of(count))
            own_keys = [element(keys, ti.min(first + row * lanes, count - 1)) for row in range(rows)]
            for other in ti.static(range(groups)):
                next_places[other, thread] = 0
            block.sync()
            for row in ti.static(range(rows)):
                if first + row * lanes < count:
                    next_places[group, _digit(own_keys[row], shift)] += 1
            block.sync()
            tallies = [next_places[other, thread] for other in range(groups)]
            start = block.exclusive_add(sum(tallies))
            distances[thread] = starts[thread * tiles + tile] - start
            for other in ti.static(range(groups)):
                next_places[other, thread] = start
                start += tallies[other]
            block.sync()
            own_values = [element(values, ti.min(first + row * lanes, count - 1)) for row in range(rows)]
            for row in ti.static(range(rows)):
                # Keys past the end take a place too, which keeps the warp whole. It is never used.
                place = _take_place(next_places, group, _digit(own_keys[row], shift))
                if first + row * lanes < count:
                    staged_keys[place] = own_keys[row]
                    if ti.static(has_values):
                        staged_values[place] = own_values[row]
            block.sync()
            for row in range(rows):
                staged = row * block_dim + thread
                if tile * length + staged < count:
                    target = distances[_digit(staged_keys[staged], shift)] + staged
                    put(sorted_keys, target, staged_keys[staged])
                    if ti.static(has_values):
                        put(sorted_values, target, staged_values[staged])
        else:
            for step in range(DIGITS // lanes):
                next_places[0, step * lanes + thread] = starts[(step * lanes + thread) * tiles + tile]
            block.sync()
            # The driver may have given this kernel smaller subgroups than the host expected.
            width = ti.min(subgroup.group_size(), lanes)
            for row in range(length // width):
                i = first + row * width
                if i < count and thread < width:
                    key = element(keys, i)
                    target = _take_place(next_places, 0, _digit(key, shift))
                    put(sorted_keys, target, key)
                    if ti.static(has_values):
                        put(sorted_values, target, element(values, i))
