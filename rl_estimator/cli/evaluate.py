"""usage: rl-estimator evaluate --model_dir=DIR [--checkpoint=best|latest|all|ENV_STEPS] [--episodes=N]
    [--set=env.kwargs.NAME=VALUE]... [--env=ID] [--baseline=random|module:callable|PATH]
    [--data=LOG]... [--estimate]

Plays greedy episodes, from seeds that neither training nor the choice of the best checkpoint used.
On the parent of several seeds, it scores each and then all together.
"""

import contextlib
import json
import sys
from typing import Any, Dict, Iterator, List

from rl_estimator.errors import UserError, number, with_interval
from rl_estimator.runs.gain_sentences import could_be_settled, describe_gain

_STANDINGS = {
    "met": "These episodes show that train.limits are met.",
    "broken": "These episodes show that train.limits are broken.",
    "unclear": "These episodes cannot tell whether train.limits are met. More --episodes may.",
}


def define_flags(flags: Any) -> None:
    flags.add_text("model_dir", "The run's folder, or the parent of several seeds.")
    flags.add_text("checkpoint", "best, latest, all, or a step count.", "best")
    flags.add_integer("episodes", "How many to play.", 100, lower_bound=1)
    flags.add_integer("seed", "Chooses the list of episodes.", 0, lower_bound=0)
    flags.add_switch("json", "Print one JSON object for each checkpoint.")
    flags.add_switch("watch", "Score each new checkpoint until the run is over.")
    flags.add_text("video", "Film the first episode into this .gif or .mp4.")
    flags.add_text("record", "Save the episodes in this .npz file.")
    flags.add_repeated("data", "Score on this file's episodes, and play none. May be repeated.")
    flags.add_switch(
        "estimate", "With --data: estimate what the policy would earn there, beside what the log did."
    )
    flags.add_text(
        "baseline",
        "Compare with random, module:callable, a run, an export or none. Unset: train.baseline.",
    )
    flags.add_text(
        "env", "Score on this environment, which must have the same spaces. The run is not changed."
    )
    flags.add_repeated(
        "set", "env.kwargs.NAME=VALUE, or another key of the environment. With --data, data.KEY=VALUE."
    )


def run(flags: Any, arguments: List[str]) -> None:
    from rl_estimator.runs.seeds_folder import SeedsFolder

    model_dir = flags.required("model_dir")
    if flags.data and flags["episodes"].present:
        raise UserError("With --data, all of the log's episodes are scored. Leave out --episodes.")
    if flags.watch and flags["checkpoint"].present and flags.checkpoint.lower() != "all":
        raise UserError("--watch scores every checkpoint. Leave out --checkpoint.")
    results = _results_of_seeds if SeedsFolder(model_dir).exists() else _results
    for result in results(flags, model_dir):
        print(json.dumps(result) if flags.json else _sentences(result), flush=True)


def _results(flags: Any, model_dir: Any) -> Iterator[Dict[str, Any]]:
    from rl_estimator.config.loading import parse_assignments
    from rl_estimator.runs.watching import each_checkpoint, follow
    from rl_estimator.storage.run_folder import RunFolder

    several = flags.watch or flags.checkpoint.lower() == "all"
    if several and (flags.video or flags.record):
        raise UserError("--video and --record take one checkpoint. Leave out --watch and --checkpoint=all.")
    if flags.record and not flags.record.endswith(".npz"):
        raise UserError(f"--record is {flags.record}. End its name in .npz.")
    overrides = {**({} if flags.env is None else {"env.id": flags.env}), **parse_assignments(flags.set or [])}
    options = {
        name: flags[name].value for name in ("seed", "video", "record", "data", "baseline", "estimate")
    }

    def evaluate(checkpoint: Any) -> Dict[str, Any]:
        RunFolder(model_dir).identity()  # A wrong path need not wait for TensorFlow.
        from rl_estimator.runs.experiment import Experiment

        with contextlib.redirect_stdout(sys.stderr):  # What an environment prints is no result.
            run = Experiment(None, model_dir)
            return run.evaluate(flags.episodes, checkpoint, overrides=overrides, **options)

    if flags.watch:
        yield from follow(model_dir, evaluate)
    elif several:
        yield from each_checkpoint(model_dir, evaluate)
    else:
        yield evaluate(flags.checkpoint)


def _results_of_seeds(flags: Any, model_dir: str) -> Iterator[Dict[str, Any]]:
    from rl_estimator.runs import comparability
    from rl_estimator.runs.reports.statistics import across_seeds
    from rl_estimator.runs.seeds_folder import SeedsFolder

    runs = SeedsFolder(model_dir).runs()
    if flags.watch or flags.video or flags.record:
        example = next(iter(runs.values())).path
        raise UserError(f"--watch, --video and --record take one run. Give, say, --model_dir={example}.")
    results, left_out = {}, {}
    for seed, folder in runs.items():
        try:
            for result in _results(flags, folder.path):
                results[seed] = {"seed": seed, **result}
                yield results[seed]
        except UserError as error:
            left_out[seed] = str(error)
    if results and flags.checkpoint.lower() != "all":
        scored = {seed: runs[seed] for seed in results}
        comparability.require_one_experiment(list(scored.values()))
        # At a step count, all are scored equally far into training.
        at_their_ends = not flags.checkpoint.isdecimal()
        left_out.update(comparability.unfinished(scored) if at_their_ends else {})
        yield across_seeds([result for seed, result in results.items() if seed not in left_out])
    if left_out:
        causes = "".join(f"\n  seed {seed}: {cause}" for seed, cause in sorted(left_out.items()))
        raise UserError(f"{len(left_out)} of {len(runs)} seeds are left out.{causes}")


def _sentences(result: Dict[str, Any]) -> str:
    if "action_agreement" in result:
        return describe_logged(result)
    own = [
        f"{name} {_with_interval(result, name)}"
        + (f" (baseline {number(result['baseline_' + name])})" if "baseline_" + name in result else "")
        for name, value in result.items()
        if name.startswith("info/") and not isinstance(value, list)
    ]
    lines = [", ".join([_scores(result), *own])]
    if "limits" in result:
        lines.append(_STANDINGS[result["limits"]])
    if "gain_mean" in result:
        lines.append(describe_gain(result))
    if could_be_settled(result):
        lines.append("Raise --episodes to tell them apart: four times as many halve the interval.")
    return "\n".join(lines)


def _scores(result: Dict[str, Any]) -> str:
    if "seeds" in result:
        return (
            f"seeds {', '.join(map(str, result['seeds']))}: interquartile mean "
            f"{_with_interval(result, 'return_iqm')}, mean {number(result['return_mean'])}"
        )
    score = with_interval(result["return_mean"], result["return_ci95"])
    parts = [
        f"step {result['env_steps']:,}: return {score} over {result['episodes']} episodes",
        "quantiles " + " / ".join(map(number, result["return_quantiles"])) + " at 5% / 50% / 95%",
        f"length {result['length_mean']:.1f}",
        f"loss {result['loss']:.3g}",
    ]
    if "success_rate" in result:
        parts.append(f"success {result['success_rate']:.0%}")
    if result["episodes_cut"]:
        parts.append(f"{result['episodes_cut']} cut at eval.max_episode_steps")
    return ", ".join([f"seed {result['seed']}", *parts] if "seed" in result else parts)


def describe_logged(result: Dict[str, Any]) -> str:
    """Of one run, or of several seeds together."""
    from rl_estimator.runs.estimate_sentences import describe_estimate

    if "seeds" in result:
        head = f"seeds {', '.join(map(str, result['seeds']))}:"
    else:
        head = f"seed {result['seed']}, " if "seed" in result else ""
        head += (
            f"step {result['env_steps']:,}: on {result['episodes']:,} episodes with a logged return "
            f"{number(result['return_mean'])} on average, loss {result['loss']:.3g}, "
            f"value error {result['value_error']:.3g},"
        )
    fit = f"{head} agreement {result['action_agreement']:.0%}"
    if "estimated_return" not in result:
        return f"None of this is what the policy would earn. For an estimate of that, add --estimate.\n{fit}"
    return "\n".join([fit, *describe_estimate(result), *result["warnings"]])


def _with_interval(result: Dict[str, Any], name: str) -> str:
    return with_interval(result[name], result[f"{name}_ci95"])
