"""Steps until MountainCar is solved, with and without logged episodes. The results page has the method.

usage: python -m benchmarks.decisions.prefill [--seeds=1,2,3] [--teacher=RUN] [--set=section.key=VALUE]...
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
from pathlib import Path

import rl_estimator as rle
from benchmarks import RESULTS
from rl_estimator.config.loading import parse_assignments
from rl_estimator.storage.metrics_file import MetricsReader
from rl_estimator.system.compat import tf

TEACHER_SEED = 101


class StopAtTarget(tf.train.SessionRunHook):
    def __init__(self, folder, target):
        self._reader, self._target, self._reached = MetricsReader(folder), target, []

    def reached_at(self):
        evaluations = [line for line in self._reader.read_new() if line["kind"] == "eval"]
        self._reached += [line["env_steps"] for line in evaluations if line["return_mean"] >= self._target]
        return min(self._reached, default=None)

    def after_run(self, run_context, run_values):
        if self.reached_at():
            run_context.request_stop()


def steps_to_target(config, folder, target):
    """None if the run ended first."""
    hook = StopAtTarget(folder, target)
    rle.Experiment(config, folder).train([hook])
    return hook.reached_at()


def median(steps):
    """A run that never reached the target counts as slower than all others."""
    middle = statistics.median(math.inf if count is None else count for count in steps)
    return middle if math.isfinite(middle) else None


def compare(flags, scratch):
    overrides = {"eval.every_steps": 2500, **parse_assignments(flags.set)}
    config = rle.load_config(flags.config, overrides)
    if flags.teacher:
        teacher = rle.Experiment(None, flags.teacher)
    else:
        teacher = rle.Experiment(rle.load_config(config, {"seed": TEACHER_SEED}), scratch / "teacher")
        teacher.train()
    seeds = [int(seed) for seed in flags.seeds.split(",")]
    if teacher.config.seed in seeds:
        sys.exit(f"The teacher's seed, {teacher.config.seed}, is among --seeds. Choose others.")
    logged = teacher.evaluate(flags.episodes, record=scratch / "logged.npz")
    if logged["return_mean"] < flags.target:
        sys.exit(f"The teacher returns only {logged['return_mean']:.1f}. Give a better run as --teacher.")
    results = {
        "config": flags.config,
        "overrides": overrides,
        "target": flags.target,
        "total_steps": config.train.env_steps,
        "evaluation": {"every_steps": config.eval.every_steps, "episodes": config.eval.episodes},
        "logged": {
            "teacher_seed": teacher.config.seed,
            "episodes": logged["episodes"],
            "steps": round(logged["episodes"] * logged["length_mean"]),
            "return_mean": logged["return_mean"],
        },
        "seeds": seeds,
    }
    for name, prefill in (("empty", []), ("filled", [str(scratch / "logged.npz")])):
        configs = [rle.load_config(config, {"seed": seed, "replay.prefill": prefill}) for seed in seeds]
        steps = [steps_to_target(one, scratch / f"{name}_{one.seed}", flags.target) for one in configs]
        results[name] = {"steps": steps, "median": median(steps)}
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="dqn_mountaincar")
    parser.add_argument("--set", action="append", default=[], help="Applies to every run.")
    parser.add_argument("--seeds", default="11,12,13,14,15")
    parser.add_argument("--target", type=float, default=-110)
    parser.add_argument("--episodes", type=int, default=50, help="How many of the teacher's to record.")
    parser.add_argument("--teacher", help="A trained run to record, in place of training one.")
    parser.add_argument("--out", type=Path, default=RESULTS / "prefill.json")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        text = json.dumps(compare(flags, Path(scratch)), indent=2)
    flags.out.write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
