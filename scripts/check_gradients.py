"""Compares the gradients of generated simulations with finite differences. Each seed gives eight programs.

python scripts/check_gradients.py                     # seeds 0 to 250 on the CPU
python scripts/check_gradients.py 0 100 --arch cuda --jobs 12
"""

import argparse
import functools
import multiprocessing
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tqdm import tqdm

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "autodiff"))

from stepping_programs import check

import lanewise as ti

PROGRAMS = 8


def failure(arch: str, seed: int) -> str | None:
    ti.init(arch, default_fp=ti.f64, enable_fallback=False, offline_cache=False)
    try:
        with tempfile.TemporaryDirectory() as folder:
            return check(seed, PROGRAMS, Path(folder))
    except Exception:
        return f"Seed {seed} failed.\n{traceback.format_exc()}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("last", type=int, nargs="?", default=250)
    parser.add_argument("--arch", default="cpu")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    seeds, failed = range(args.first, args.last), 0
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        for found in filter(
            None, tqdm(pool.map(functools.partial(failure, args.arch), seeds), total=len(seeds), disable=None)
        ):
            failed += 1
            tqdm.write(found)
    print(f"{len(seeds) * PROGRAMS} programs, {failed} of their {len(seeds)} seeds failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
