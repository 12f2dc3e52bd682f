"""Time `total += x[i]` at each stage of its optimisation: plain atomics, thread-local sums, and subgroup sums."""

import argparse
import statistics

from measure import milliseconds

import lanewise as ti

STAGES = {
    "plain atomics": {"make_thread_local": False},
    "thread-local": {"subgroup_reduction": False},
    "thread-local and subgroup": {},
}
RUNS = 5


def measure(count: int) -> tuple[float, float]:
    """Milliseconds, and the sum's relative error."""
    x, total = ti.field(ti.f32, count), ti.field(ti.f32, ())
    x.fill(0.1)

    @ti.kernel
    def add_up():
        for i in x:
            total[None] += x[i]

    add_up()
    error = abs(total[None] / (count * x[0]) - 1)
    repeats = max(1, min(50, int(50 / milliseconds(add_up, ti.sync))))
    return statistics.median(milliseconds(add_up, ti.sync, repeats) for _ in range(RUNS)), error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="cpu", choices=["cpu", "cuda", "metal", "vulkan"])
    parser.add_argument("--power", type=int, default=24, help="sum 2^POWER numbers (default: 24; try 28 on a GPU)")
    arguments = parser.parse_args()
    print("| Stage | ms | Speed-up | Relative error |\n|---|---:|---:|---:|")
    first = None
    for name, options in STAGES.items():
        ti.init(arch=getattr(ti, arguments.arch), enable_fallback=False, **options)
        time, error = measure(1 << arguments.power)
        first = first or time
        print(f"| {name} | {time:.3g} | {first / time:.1f}x | {error:.0e} |", flush=True)


if __name__ == "__main__":
    main()
