"""Runs random sequences of launches and host accesses with `replay` on and off, and reports each that differs.

python scripts/check_replay.py                     # seeds 0 to 1,000 on the CPU
python scripts/check_replay.py 0 500 --arch cuda --jobs 12
"""

import argparse
import functools
import multiprocessing
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tqdm import tqdm

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path[:0] = [str(TESTS), str(TESTS / "properties")]

from launch_sequences import check  # noqa: E402

import lanewise as ti  # noqa: E402


def outcome(arch: str, seed: int) -> tuple[int, int] | str:
    try:
        return check(seed, functools.partial(ti.init, arch, enable_fallback=False, offline_cache=False))
    except Exception:
        return f"Seed {seed} failed.\n{traceback.format_exc()}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("last", type=int, nargs="?", default=1000)
    parser.add_argument("--arch", default="cpu")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    seeds, failed, batches, fusions = range(args.first, args.last), 0, 0, 0
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        for found in tqdm(pool.map(functools.partial(outcome, args.arch), seeds), total=len(seeds), disable=None):
            if isinstance(found, str):
                failed += 1
                tqdm.write(found)
            else:
                batches, fusions = batches + found[0], fusions + found[1]
    print(f"{len(seeds)} programs, {batches} batches replayed, {fusions} fusions, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
