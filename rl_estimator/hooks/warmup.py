"""Makes the choices that were left to warm-up."""

from typing import Callable

from rl_estimator.config.loading import load_config
from rl_estimator.config.warmup import choices, goal_choices
from rl_estimator.hooks.writing import writing_to
from rl_estimator.memory.episodic import EpisodicContents
from rl_estimator.plans.notes import as_assignments
from rl_estimator.plans.run_spec import RunSpec
from rl_estimator.replay.findings import findings
from rl_estimator.storage.run_folder import RunFolder


def settled(run: RunSpec, replay: EpisodicContents, folder: RunFolder, say: Callable[[str], None]) -> RunSpec:
    if not run.undecided:
        return run
    if replay.relabels:
        found = goal_choices(run.time_limit or int(replay.store.columns["age"].max()))
    else:
        found = choices(run.config, findings(replay.store, run.time_limit))
    changes = {key: value for key, value in found.items() if run.undecided.get(key, value) != value}
    if changes:
        run = run._replace(config=load_config(run.config, changes))
        with writing_to(folder.path):
            folder.write(run.config, run.identity())
        say(f"Chosen from what warm-up showed: {as_assignments(changes)}.")
    return run
