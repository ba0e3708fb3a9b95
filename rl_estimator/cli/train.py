"""usage: rl-estimator train --model_dir=DIR [--config=PRESET|FILE] [--env=ID] [--data=LOG]...
    [--baseline=module:callable|PATH] [--set=section.key=VALUE]... [--json]

Trains an agent, in an environment or from logs.
In a folder that holds a run, it resumes, and needs no other flag.
Later sources win: the algorithm's defaults, --config, the named flags, --set.
"""

import json
import os
from typing import Any, Dict, List, Optional

from rl_estimator.cli.main import command_line
from rl_estimator.errors import UserError, number
from rl_estimator.runs.estimate_sentences import describe_estimate
from rl_estimator.runs.gain_sentences import could_be_settled, describe_gain

_KEY_BY_FLAG = {
    "env": "env.id",
    "algo": "agent.algo",
    "seed": "seed",
    "env_steps": "train.env_steps",
    "data": "data.files",
    "baseline": "train.baseline",
}
_MORE_EPISODES = 9  # So many times the episodes give a third of the interval.


def define_flags(flags: Any) -> None:
    define_run_flags(flags)
    flags.add_text("seeds", "Several seeds, such as 1,2,3, trained side by side in seed_N subfolders.")
    flags.add_switch("json", "Print the result as one JSON object.")


def define_run_flags(flags: Any) -> None:
    """Those that `check` and `tune` take too."""
    flags.add_text("model_dir", "The run's folder.")
    flags.add_text("config", "A preset's name, such as dqn_cartpole, or a YAML file.")
    flags.add_text("env", "A registered environment's id, or module:callable.")
    flags.add_text(
        "algo", "Such as dqn, sac, td3, ppo or module:Class. Unset: dqn for discrete actions, or else sac."
    )
    flags.add_text("seed", "The run's seed.")
    flags.add_text("env_steps", "The run's total of environment steps.")
    flags.add_repeated(
        "data", "A log to learn from: CSV, Parquet, Minari, D4RL or an episode file. May be repeated."
    )
    flags.add_text("baseline", "The policy in use today: a rule as module:callable, a run or an export.")
    flags.add_repeated("set", "section.key=VALUE, for any key of docs/reference/config.md. May be repeated.")


def overrides_of(flags: Any) -> Dict[str, Any]:
    from rl_estimator.config.loading import parse_assignments

    named = {key: flags[name].value for name, key in _KEY_BY_FLAG.items() if flags[name].value is not None}
    return {**named, **parse_assignments(flags.set or [])}


def run(flags: Any, arguments: List[str]) -> None:
    from rl_estimator.config.loading import load_config
    from rl_estimator.runs.seeds_folder import SeedsFolder
    from rl_estimator.storage.run_folder import RunFolder

    model_dir = flags.required("model_dir")
    if "," in (flags.seed or ""):
        raise UserError(f"--seed takes one number. For several, write --seeds={flags.seed}.")
    overrides = overrides_of(flags)
    config = load_config(flags.config, overrides)
    if flags.seeds is not None or SeedsFolder(model_dir).exists():
        if "seed" in overrides:
            raise UserError("This folder is for several seeds. Name them with --seeds, and leave out --seed.")
        seeds = None if flags.seeds is None else _parse_seeds(flags.seeds)
        _train_seeds(config, model_dir, seeds, flags.json)
        return
    RunFolder(model_dir).require_ours_or_empty()

    from rl_estimator.runs.experiment import Experiment

    experiment = Experiment(config, model_dir)
    result = experiment.train()
    if flags.json:
        print(json.dumps(result))
    else:
        _print_summary(result, experiment.config, model_dir)


def _parse_seeds(text: str) -> List[int]:
    items = [item.strip() for item in text.split(",")]
    if not all(item.isdecimal() for item in items) or len(set(map(int, items))) < len(items):
        raise UserError(f"--seeds is {text!r}. List different whole numbers, such as --seeds=1,2,3.")
    return [int(item) for item in items]


def _train_seeds(config: Any, model_dir: str, seeds: Optional[List[int]], as_json: bool) -> None:
    from rl_estimator.runs.seeds import train_seeds

    endings = train_seeds(config, model_dir, seeds)
    results: Dict[int, Any] = {seed: ending.result for seed, ending in endings.items() if not ending.failure}
    if as_json:
        print(json.dumps({"seeds": results}))
    else:
        for seed, result in results.items():
            print(f"Seed {seed}: {_extent(result)}. {_best(result)} {_gain(result)}".strip())
    failed = [f"\n  seed {seed}: {ending.failure}" for seed, ending in endings.items() if ending.failure]
    if failed:
        raise UserError(
            f"{len(failed)} of {len(endings)} seeds failed. The same command resumes them.{''.join(failed)}"
        )
    if not as_json:
        print("Next:")
        print(" ", _evaluation(config, model_dir))
        print(" ", command_line("report", model_dir, "--out=report.html"))


def _print_summary(result: Dict[str, Any], config: Any, model_dir: str) -> None:
    print(f"Trained for {_extent(result)}, in {result['wall_seconds']:.1f} s.")
    if result["best"]:
        print(_best(result))
    if result["best"] and config.train.limits:
        from rl_estimator.envs.limits import against_limits

        best = result["best"]
        measured = against_limits(best, config.train.limits)
        print(f"It meets the limits on {best['limit_episodes']:,} other episodes: {measured}.")
    if result["random_return"] is not None:
        print(f"Random actions return {number(result['random_return'])}.")
    if "gain_mean" in result:
        print(_gain(result))
    if "estimated_return" in result:
        print(*describe_estimate(result), sep="\n")
    elif "log_rows" in result and not config.env.id:
        print("No rows were kept from training, so only a later log can show what the policy gains.")
    loses = "gain_mean" in result and result["gain_ci95"][1] < 0 and not result.get("baseline_breaks")
    loses = loses or (result.get("estimated_gain_ci95") or [0, 0])[1] < 0
    if result["learned"] is False or loses or (config.train.limits and not result["best"]):
        return
    export_dir = os.path.join("exports", os.path.basename(os.path.abspath(model_dir)))
    if (result.get("estimated_gain_ci95") or [1])[0] <= 0:
        print(
            "It may earn less than today's decisions do. Try it on a small share of them before you switch."
        )
    print("Next:")
    if config.env.id or "log_rows" not in result:
        more = [f"--episodes={_MORE_EPISODES * result['gain_episodes']}"] if could_be_settled(result) else []
        print(" ", _evaluation(config, model_dir, *more))
    print(" ", command_line("export", f"--model_dir={model_dir}", f"--export_dir={export_dir}"))
    if config.data.observation and "log_rows" in result and not config.env.id:
        print(
            " ",
            command_line(
                "predict", f"--export_dir={export_dir}", "--data=NEW_ROWS.csv", "--out=decisions.csv"
            ),
        )


def _evaluation(config: Any, model_dir: str, *more: str) -> str:
    logs = [] if config.env.id else [f"--data={path}" for path in config.data.files]
    return command_line("evaluate", f"--model_dir={model_dir}", *logs, *(["--estimate"] if logs else more))


def _extent(result: Dict[str, Any]) -> str:
    updates = f"{result['updates']:,} updates"
    return updates if "log_rows" in result else f"{result['env_steps']:,} steps and {updates}"


def _best(result: Dict[str, Any]) -> str:
    best = result["best"]
    if not best:
        return ""
    return (
        f"Best checkpoint: step {best['env_steps']:,}, "
        f"return {number(best['return_mean'])} over {best['episodes']} episodes."
    )


def _gain(result: Dict[str, Any]) -> str:
    if "gain_mean" not in result:
        return ""
    own = result["baseline_return_mean"] + result["gain_mean"]
    return describe_gain({**result, "episodes": result["gain_episodes"], "return_mean": own})
