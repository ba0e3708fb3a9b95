"""The command line of a benchmark that is a list of rows, each of which can be scored or tuned on."""

import argparse
import multiprocessing
import os
from typing import Callable, Collection, List, Optional, TypeVar

Outcome = TypeVar("Outcome")


def parse_options(description: Optional[str], rows: Collection[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(rows))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="rows run at once")
    parser.add_argument("--tune", action="store_true", help="use the tuning seeds and episodes")
    parser.add_argument("--set", action="append", default=[], help="with --tune: section.key=VALUE")
    parser.add_argument("--count", type=int, help="with --tune: how many seeds")
    options = parser.parse_args()
    if (options.set or options.count) and not options.tune:
        parser.error("--set and --count go with --tune; a result file is always of the row as it stands")
    for name in options.rows:
        if name not in rows:
            parser.error(f"{name} is not a row; choose from {', '.join(rows)}")
    return options


def for_each_row(work: Callable[[str], Outcome], names: List[str], jobs: int) -> List[Outcome]:
    if min(jobs, len(names)) == 1:
        return [work(name) for name in names]
    with multiprocessing.get_context("spawn").Pool(jobs) as pool:
        return pool.map(work, names, chunksize=1)
