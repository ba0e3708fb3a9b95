"""usage: rl-estimator report DIR... --out=FILE.html

Compares runs in one page that needs no other file. Each DIR is a run, the parent of several seeds or a
study, and may still be training.
"""

from typing import Any, List

from rl_estimator.errors import UserError

TAKES_ARGUMENTS = True


def define_flags(flags: Any) -> None:
    flags.add_text("out", "The page's .html file; or a .png, for the learning curve alone.")


def run(flags: Any, arguments: List[str]) -> None:
    out = flags.required("out")
    if not arguments:
        raise UserError("Name at least one run's folder, as in: report runs/a runs/b --out=report.html")

    from rl_estimator.runs.reports.report import write_report

    print(write_report(arguments, out))
