"""Mutates valid kernels, and reports each that gives neither a result nor an error of the language.

python scripts/fuzz.py             # seeds 0 to 5,000
python scripts/fuzz.py 712 713     # one seed again
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from tqdm import tqdm

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "properties"))

from fuzzer import ALLOWED, outcomes
from mutants import mutant


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("last", type=int, nargs="?", default=5000)
    seeds = parser.parse_args()
    tally: Counter[str] = Counter()
    for seed, outcome in tqdm(outcomes(seeds.first, seeds.last), total=seeds.last - seeds.first, disable=None):
        tally[outcome if outcome in ALLOWED else "fault"] += 1
        if outcome not in ALLOWED:
            tqdm.write(f"Seed {seed}:\n{mutant(seed)[1]}\n{outcome}\n")
    print(dict(tally))
    return int("fault" in tally)


if __name__ == "__main__":
    sys.exit(main())
