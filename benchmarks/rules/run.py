"""Holds the defaults' exports against hand-written rules, on the same episodes.

python -m benchmarks.rules.run  # every row; writes benchmarks/results/rules/ROW.json, and fails on a miss
python -m benchmarks.rules.run reactor --tune --set=agent.n_step=1  # other seeds and episodes; writes nothing
"""

import functools
import json
import sys
import tempfile
from typing import Any, Callable, Collection, Dict, List, Optional

import numpy as np

from rl_estimator.system.process_setup import set_up_process

set_up_process()

import rl_estimator as rle  # noqa: E402
from benchmarks.row_commands import for_each_row, parse_options  # noqa: E402
from benchmarks.rules import tables  # noqa: E402
from benchmarks.rules.rows import HELD_OUT, ROWS, TUNED_ON  # noqa: E402
from benchmarks.scored_run import (  # noqa: E402
    FIRST_TUNING_SEED,
    TUNING_EPISODES_SEED,
    progress_line,
    train_and_score,
)
from benchmarks.suite.tasks import EPISODES_SEED, SEEDS  # noqa: E402
from rl_estimator.config.loading import parse_assignments  # noqa: E402
from rl_estimator.envs.rollouts import confidence_interval  # noqa: E402
from rl_estimator.errors import number  # noqa: E402
from rl_estimator.runs.baselines import PolicyRule  # noqa: E402
from rl_estimator.system.randomness import derive_seed  # noqa: E402

FORMAT_VERSION = 1


def totals_of(
    act: Callable[[Any], Any], env: Any, seeds: List[int], keys: Collection[str] = ()
) -> np.ndarray:
    """A row of the episodes' returns, and then one for the sums of each of these keys of `info`."""
    totals = np.zeros((1 + len(keys), len(seeds)))
    for episode, seed in enumerate(seeds):
        if hasattr(act, "reset"):
            act.reset()
        (observation, _), is_over = env.reset(seed=seed), False
        while not is_over:
            observation, reward, terminated, truncated, info = env.step(act(observation))
            totals[:, episode] += [reward, *(info[key] for key in keys)]
            is_over = terminated or truncated
    return totals


def as_rule(policy: rle.Policy) -> Callable[[Any], Any]:
    """A policy without state is asked once for each array, which saves minutes where those are few."""
    rule, answers = PolicyRule(policy), {}

    def remembering(observation: Any) -> Any:
        if not isinstance(observation, np.ndarray):
            return rule(observation)
        key = observation.tobytes()
        if key not in answers:
            answers[key] = rule(observation)
        return answers[key]

    return rule if policy.state_size else remembering


def score_row(name: str, runs: int, tune: bool, overrides: Dict[str, Any]) -> Optional[str]:
    """Writes the row's result file after each seed, unless it tunes. Returns what it falls short of."""
    row = ROWS[name]
    env = row.env(**{**row.kwargs, **row.scored_on})
    count, first = (row.episodes // 4, TUNING_EPISODES_SEED) if tune else (row.episodes, EPISODES_SEED)
    episodes = [derive_seed(first, "evaluation episode", episode) for episode in range(count)]
    env.action_space.seed(first)

    def at_random(observation: Any) -> Any:
        mask = observation.get("action_mask") if isinstance(observation, dict) else None
        return env.action_space.sample(mask)

    def score_export(run: rle.Experiment) -> Dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            ours, *sums = totals_of(as_rule(rle.load_policy(run.export(folder))), env, episodes, row.limits)
        return {"exported": ours.mean(), "gain_ci95": confidence_interval(ours - by_rule), **means(sums)}

    def means(sums: List[np.ndarray]) -> Dict[str, Any]:
        return {"info": {key: own.mean() for key, own in zip(row.limits, sums)}} if sums else {}

    by_rule, *rule_sums = totals_of(row.rule, env, episodes, row.limits)
    (by_chance,) = totals_of(at_random, env, episodes)
    result = {
        "format_version": FORMAT_VERSION,
        "random": by_chance.mean(),
        "rule": by_rule.mean(),
        **means(rule_sums),
        "runs": [],
    }
    first_seed = FIRST_TUNING_SEED if tune else row.first_seed
    for seed in range(first_seed, first_seed + runs):
        config = rle.load_config(row.settings(), {**overrides, "seed": seed})
        try:
            run = train_and_score(config, tune, measure=score_export)
        except rle.UserError as error:  # The other rows go on.
            return f"{name}: {error}"
        result["runs"].append(run)
        print(
            f"{progress_line(name, run)} | over the rule: {tables.gain(run)}", run.get("info", ""), flush=True
        )
        if not tune:
            tables.RESULTS.mkdir(parents=True, exist_ok=True)
            (tables.RESULTS / f"{name}.json").write_text(json.dumps(result) + "\n")
    reached = f"{name}: median {number(tables.median(result))}, aim {number(tables.aim(row, result))}"
    print(reached, flush=True)
    return reached if name not in HELD_OUT and not tune and tables.is_missed(row, result) else None


def main() -> None:
    options = parse_options(__doc__, ROWS)
    for name in options.rows:
        if options.tune and name in HELD_OUT:
            sys.exit(f"{name} is held out, and nothing may be tuned on it")
    work = functools.partial(
        score_row, runs=options.count or SEEDS, tune=options.tune, overrides=parse_assignments(options.set)
    )
    names = options.rows or list(TUNED_ON if options.tune else ROWS)
    sys.exit("\n".join(filter(None, for_each_row(work, names, options.jobs))) or None)


if __name__ == "__main__":
    main()
