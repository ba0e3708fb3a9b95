"""Feeds one reader damaged inputs, under a cap on memory. Anything but a result or a UserError is a fault.

Each input comes from its seed alone: `--first_seed=N --minutes=0` repeats one.
"""

import argparse
import collections
import itertools
import random
import resource
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from typing import Counter

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from rl_estimator import UserError  # noqa: E402
from tests.fuzzing.readers import READERS  # noqa: E402


def fuzz(name: str, first_seed: int, seconds: float, folder: Path) -> Counter[str]:
    """Prints the first fault from each line of code."""
    counts: Counter[str] = collections.Counter(accepted=0, refused=0, faults=0)
    places, slowest, end = set(), (0.0, first_seed), time.monotonic() + seconds
    for seed in itertools.count(first_seed):
        start = time.process_time()
        try:
            READERS[name](random.Random(seed), folder)
            counts["accepted"] += 1
        except UserError:
            counts["refused"] += 1
        except Exception as error:
            counts["faults"] += 1
            place = tuple(traceback.extract_tb(error.__traceback__)[-1])
            if place not in places:
                places.add(place)
                print(f"Seed {seed}:\n{traceback.format_exc(-6):.3000}", flush=True)
        slowest = max(slowest, (time.process_time() - start, seed))
        if time.monotonic() >= end:
            break
    print(f"The slowest input took {slowest[0]:.2f} s of processor time (seed {slowest[1]}).")
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader", choices=list(READERS))
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--first_seed", type=int, default=0)
    parser.add_argument("--memory_mb", type=int, default=1024, help="the cap on the address space")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (options.memory_mb << 20, options.memory_mb << 20))
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        counts = fuzz(options.reader, options.first_seed, 60 * options.minutes, Path(folder))
    print(f"{options.reader}:", ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()))
    sys.exit(bool(counts["faults"]))


if __name__ == "__main__":
    main()
