"""usage: rl-estimator tune --model_dir=DIR [--trials=N] [--space=FILE] [--config=PRESET|FILE] [--env=ID]...

Searches for better settings than the ones given, tests the winner against them on fresh seeds, and writes
DIR/best.yaml. In a folder that holds a study, it resumes, and needs no other flag. Needs the tune extra.
"""

import contextlib
import json
import os
import sys
from typing import Any, List

from rl_estimator.cli.main import command_line
from rl_estimator.cli.train import define_run_flags, overrides_of
from rl_estimator.errors import UserError

_COUNTS = {
    "trials": "How many settings to try in all, the untuned ones first. Unset: 30.",
    "finalists": "How many of the best trials are run again, to choose the winner. Unset: 3.",
    "reruns": "On how many fresh seeds the winner meets the untuned settings. Unset: 5.",
    "episodes": "On how many episodes each run is scored. Unset: 30.",
    "parallel": "How many runs train at once. Unset: as many as there are cores for.",
}


def define_flags(flags: Any) -> None:
    define_run_flags(flags)
    flags["model_dir"].help = "The study's folder."
    flags["seed"].help = "The study's seed, from which those of its runs follow."
    flags["env_steps"].help = "Each run's total of environment steps."
    flags.add_text(
        "space", "A YAML file of the settings to search, and their values. Unset: the algorithm's own."
    )
    for name, meaning in _COUNTS.items():
        flags.add_integer(name, meaning)
    flags.add_switch("prune", "Stop trials that lag. --noprune lets all finish.", default=None)
    flags.add_switch("json", "Print the result as one JSON object.")


def run(flags: Any, arguments: List[str]) -> None:
    from rl_estimator.config.loading import as_assignments, load_config
    from rl_estimator.runs.tuning.study import tune

    model_dir = flags.required("model_dir")
    if flags.space == "":
        raise UserError("--space is empty. Name a YAML file, or leave it out for the algorithm's own space.")
    config, counts = load_config(flags.config, overrides_of(flags)), {n: flags[n].value for n in _COUNTS}
    with contextlib.redirect_stdout(sys.stderr):  # The environment is made here once, and may print.
        result = tune(config, model_dir, space=flags.space, prune=flags.prune, **counts)
    if flags.json:
        print(json.dumps(result))
        return
    print(*result["verdict"], sep="\n")
    if result["changes"]:
        print(f"It changes {as_assignments(result['changes'])}.")
    best = os.path.join(model_dir, os.path.basename(result["best_config"]))
    print("Next:")
    print(" ", command_line("report", model_dir, "--out=study.html"))
    print(" ", command_line("train", f"--config={best}", f"--model_dir={os.path.normpath(model_dir)}_best"))
