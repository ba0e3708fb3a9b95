"""usage: rl-estimator evaluate --model_dir=DIR [--checkpoint=best|latest|all|ENV_STEPS] [--episodes=N] [--json]

Plays greedy episodes, from seeds that neither training nor the choice of the best checkpoint used.
"""

import json
from typing import Any, Dict, Iterator, List

from absl import flags as absl_flags

from rl_estimator.cli.common import required
from rl_estimator.errors import UserError


def define_flags(flags: Any) -> None:
    absl_flags.DEFINE_string(
        "model_dir", None, "The run's folder, or the parent of several seeds.", flag_values=flags
    )
    absl_flags.DEFINE_string("checkpoint", "best", "best, latest, all, or a step count.", flag_values=flags)
    absl_flags.DEFINE_integer("episodes", 100, "How many to play.", lower_bound=1, flag_values=flags)
    absl_flags.DEFINE_integer("seed", 0, "Chooses the list of episodes.", lower_bound=0, flag_values=flags)
    absl_flags.DEFINE_boolean("json", False, "Print one JSON object for each checkpoint.", flag_values=flags)
    absl_flags.DEFINE_boolean(
        "watch", False, "Score each new checkpoint until the run is over.", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "video", None, "Film the first episode into this .gif or .mp4.", flag_values=flags
    )
    absl_flags.DEFINE_string("record", None, "Save the episodes in this .npz file.", flag_values=flags)
    absl_flags.DEFINE_multi_string(
        "data", None, "Score on this file's episodes, and play none.", flag_values=flags
    )


def run(flags: Any, arguments: List[str]) -> None:
    for result in _results(flags, required(flags, "model_dir")):
        print(json.dumps(result) if flags.json else _sentence(result), flush=True)


def _results(flags: Any, model_dir: str) -> Iterator[Dict[str, Any]]:
    from rl_estimator.storage.watching import each_checkpoint, follow

    several = flags.watch or flags.checkpoint.lower() == "all"
    if several and (flags.video or flags.record):
        raise UserError("--video and --record take one checkpoint. Leave out --watch and --checkpoint=all.")

    def evaluate(checkpoint: Any) -> Dict[str, Any]:
        from rl_estimator.experiment import Experiment

        run = Experiment(None, model_dir)
        return run.evaluate(flags.episodes, checkpoint, flags.seed, flags.video, flags.record, flags.data)

    if several:
        yield from (follow if flags.watch else each_checkpoint)(model_dir, evaluate)
    else:
        yield evaluate(flags.checkpoint)


def _sentence(result: Dict[str, Any]) -> str:
    low, high = result["return_ci95"]
    logged = "action_agreement" in result
    parts = [
        f"step {result['env_steps']:,}: {'logged return' if logged else 'return'} {result['return_mean']:.5g} "
        f"(95% interval {low:.5g} to {high:.5g}) over {result['episodes']} episodes",
        f"length {result['length_mean']:.1f}",
        f"loss {result['loss']:.3g}",
    ]
    if "success_rate" in result:
        parts.append(f"success {result['success_rate']:.0%}")
    if result["episodes_cut"]:
        parts.append(f"{result['episodes_cut']} cut at eval.max_episode_steps")
    if logged:
        parts += [f"value error {result['value_error']:.3g}", f"agreement {result['action_agreement']:.0%}"]
    return ", ".join(parts)
