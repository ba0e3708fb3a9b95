"""usage: rl-estimator report DIR... --out=FILE.html

Compares runs in one page that needs no other file. Each DIR is a run, the parent of several seeds or a
study, and may still be training.
"""

from typing import Any, List

from absl import flags as absl_flags

from rl_estimator.cli.main import required
from rl_estimator.errors import UserError

TAKES_ARGUMENTS = True


def define_flags(flags: Any) -> None:
    absl_flags.DEFINE_string(
        "out", None, "The page's .html file; or a .png, for the learning curve alone.", flag_values=flags
    )


def run(flags: Any, arguments: List[str]) -> None:
    out = required(flags, "out")
    if not arguments:
        raise UserError("Name at least one run's folder, as in: report runs/a runs/b --out=report.html")

    from rl_estimator.runs.reports.report import write_report

    print(write_report(arguments, out))
