"""usage: rl-estimator train --model_dir=DIR [--config=PRESET|FILE] [--env=ID] [--set=section.key=VALUE]...

Trains an agent. In a folder that holds a run, it resumes, and needs no other flag.
Later sources win: the algorithm's defaults, --config, the named flags, --set.
"""

import os
from typing import Any, Dict, List

from absl import flags as absl_flags

from rl_estimator.cli.common import command_line, required

_KEY_BY_FLAG = {"env": "env.id", "algo": "agent.algo", "seed": "seed", "env_steps": "train.env_steps"}


def define_flags(flags: Any) -> None:
    for name, text in {
        "model_dir": "The run's folder.",
        "config": "A preset's name, such as dqn_cartpole, or a YAML file.",
        "env": "A registered environment's id, or module:callable.",
        "algo": "dqn, ddpg, td3, sac or reinforce. By default dqn for discrete actions, td3 for continuous ones.",
        "seed": "The run's seed.",
        "env_steps": "The run's total of environment steps.",
        "seeds": "Several seeds, such as 1,2,3, trained side by side in seed_N subfolders.",
    }.items():
        absl_flags.DEFINE_string(name, None, text, flag_values=flags)
    absl_flags.DEFINE_multi_string(
        "set", [], "section.key=VALUE, for any key of docs/config.md.", flag_values=flags
    )


def run(flags: Any, arguments: List[str]) -> None:
    from rl_estimator.config.loading import load_config, parse_assignments
    from rl_estimator.storage.run_folder import RunFolder

    model_dir = required(flags, "model_dir")
    named = {key: flags[name].value for name, key in _KEY_BY_FLAG.items() if flags[name].value is not None}
    config = load_config(flags.config, {**named, **parse_assignments(flags.set)})
    RunFolder(model_dir).require_ours_or_empty()

    from rl_estimator.experiment import Experiment

    _print_summary(Experiment(config, model_dir).train(), model_dir)


def _print_summary(result: Dict[str, Any], model_dir: str) -> None:
    print(
        f"Trained for {result['env_steps']:,} steps and {result['updates']:,} updates, in {result['wall_seconds']:.1f} s."
    )
    best = result["best"]
    if best:
        print(
            f"Best checkpoint: step {best['env_steps']:,}, return {best['return_mean']:.4g} over {best['episodes']} episodes."
        )
    export_dir = os.path.join("exports", os.path.basename(os.path.abspath(model_dir)))
    print("Next:")
    print(" ", command_line("evaluate", f"--model_dir={model_dir}"))
    print(" ", command_line("export", f"--model_dir={model_dir}", f"--export_dir={export_dir}"))
