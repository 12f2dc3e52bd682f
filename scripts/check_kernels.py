"""Generates whole kernels, and reports each whose results or warnings differ from what plain Python says.

python scripts/check_kernels.py --count 50000 --jobs 16
python scripts/check_kernels.py --arch vulkan --count 5000 --without large
python scripts/check_kernels.py --first 712 --count 1      # one seed again, shrunk to a small script
"""

import argparse
import os
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "properties"))

from whole_kernels import FEATURES, Grammar, Worker, device_features, generate, report, shrink
from whole_kernels.printer import script

import lanewise as ti


def parse() -> argparse.Namespace:
    features = "features:\n" + "\n".join(f"  {name:22}{meaning}" for name, meaning in FEATURES.items())
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, epilog=features, formatter_class=formatter)
    add = parser.add_argument
    add("--arch", choices=["cpu", "vulkan", "cuda", "metal"], default="cpu")
    add("--profile", choices=["metal", "minimal"], help="run within these limits, on a Vulkan device")
    add("--first", type=int, default=0, help="the first seed")
    add("--count", type=int, default=1000)
    add("--jobs", type=int, default=os.cpu_count(), help="worker processes")
    add("--time-limit", type=float, default=float("inf"), metavar="SECONDS", help="start no kernel after this long")
    add("--hang", type=float, default=60, metavar="SECONDS", help="the time that one kernel may take")
    add("--shrink", type=int, default=3, metavar="N", help="how many failures of each kind to shrink and print")
    add("--shrink-time", type=float, default=60, metavar="SECONDS", help="for each of those")
    add("--without", nargs="+", default=[], choices=FEATURES, metavar="FEATURE", help="changes what each seed gives")
    add("--always", nargs="+", default=[], choices=FEATURES, metavar="FEATURE", help="take these at every chance")
    add("--show", action="store_true", help="print the programs, and run none")
    return parser.parse_args()


def main() -> int:
    args = parse()
    options = {"device_profile": args.profile} if args.profile else {}
    ti.init(getattr(ti, args.arch), enable_fallback=False, **options)
    grammar = Grammar(device_features() - set(args.without), frozenset(args.always))
    ti.reset()
    seeds = iter(range(args.first, args.first + args.count))
    if args.show:
        print(*(f"# Seed {seed}\n{script(generate(seed, grammar)[0])}" for seed in seeds), sep="\n")
        return 0
    begin, outcomes = time.monotonic(), {}

    def check_some(_: int) -> None:
        with Worker(args.arch, grammar, args.hang, **options) as worker:
            while time.monotonic() - begin < args.time_limit and (seed := next(seeds, None)) is not None:
                outcomes[seed] = failure = worker.run(seed)
                if failure:
                    print(f"Seed {seed}: {failure.kind}", flush=True)

    def shrunk(seed: int) -> str:
        with Worker(args.arch, grammar, min(args.hang, 10), **options) as worker:
            program, failure = shrink(generate(seed, grammar)[0], outcomes[seed], worker.run, args.shrink_time)
        return f"\n# Seed {seed}\n{report(program, failure, args.arch, **options)}"

    failed = defaultdict(list)
    with ThreadPoolExecutor(args.jobs) as threads:
        try:
            list(threads.map(check_some, range(min(args.jobs, args.count))))
        finally:
            args.time_limit = 0  # after an interrupt, the threads stop too
        seconds = time.monotonic() - begin
        for seed in sorted(filter(outcomes.get, outcomes)):
            failed[outcomes[seed].kind].append(seed)
        for text in threads.map(shrunk, [seed for alike in failed.values() for seed in alike[: args.shrink]]):
            print(text, flush=True)
    print(f"{len(outcomes)} kernels on {args.arch} in {seconds:.0f} s: {sum(map(len, failed.values()))} failed")
    for kind, alike in failed.items():
        print(f"{len(alike):6} {kind}: seeds {' '.join(map(str, alike))}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
