"""A loop whose index the CPU's lanes share gives what a plain one does."""

import numpy as np
import pytest

import lanewise as ti
from lanewise.spatial._tracing import RangeInStep


def walk(space: ti.template(), begin, end, values: ti.template(), visits: ti.template()):
    total, last, count = 0, -1, 0
    if begin % 7 != 3:
        for k in space(begin, end):
            count += 1
            value = values[k & 63]
            if (value + begin) % 5 == 0:
                continue
            if (value + end) % 23 == 0:
                break
            visits[k & 63] += 1
            for other in space(k, k + (k < end - 1) * (begin & 1)):
                total += other & 15
            total, last = (3 * total + value) % 10007, k
    return total, last, count


@pytest.mark.parametrize("lanes", [1, 8, 32])
def test_ranges_that_overlap_lie_apart_or_are_empty(lanes):
    ti.init(arch=ti.cpu, cpu_lanes=lanes)
    rng, inlined = np.random.default_rng(0), ti.func(walk)
    begins = np.concatenate([np.arange(150) // 3, rng.integers(-900, 900, 149), [-(2**31), 2**31 - 2000] * 2])
    ranges = np.int32(np.stack([begins, begins + rng.integers(-3, 20, len(begins)) * (begins > -(2**31))], axis=1))
    values, visits, out = np.int32(rng.integers(0, 99, 64)), np.zeros(64, np.int32), np.zeros((303, 3), np.int32)

    @ti.kernel
    def run(
        ranges: ti.types.ndarray(), values: ti.types.ndarray(), visits: ti.types.ndarray(), out: ti.types.ndarray()
    ):
        for i in range(ranges.shape[0]):
            out[i, 0], out[i, 1], out[i, 2] = inlined(RangeInStep, ranges[i, 0], ranges[i, 1], values, visits)

    run(ranges, values, visits, out)
    wanted = [0] * 64
    np.testing.assert_array_equal(out, [walk(range, *one, values.tolist(), wanted) for one in ranges.tolist()])
    assert visits.tolist() == wanted
    assert ("reduce.smin" in ti.inspect(run, ranges, values, visits, out).source) == (lanes > 1)
