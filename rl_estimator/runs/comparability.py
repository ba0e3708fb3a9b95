"""Whether runs are one experiment, so that their scores may be averaged or ranked together."""

from pathlib import Path
from typing import Any, Dict, List, Optional

from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.specs import EnvSpec
from rl_estimator.storage.checkpoints import Checkpoints, early_end
from rl_estimator.storage.files import checksum, json_checksum
from rl_estimator.storage.run_folder import RunFolder

# The other keys say where, for how long and how visibly a run trains. A log is compared by its steps.
_OF_LEARNING = (
    *("env.", "data.", "agent.", "network.", "exploration.", "replay."),
    *("train.warmup_steps", "train.collect_steps", "train.updates", "train.batch_size"),
    *(
        "train.warm_start_from",
        "train.baseline",
        "train.learn_from_baseline",
        "eval.env_kwargs",
        "eval.max_episode_steps",
    ),
)
_EXCEPTIONS = (
    *("env.workers", "env.restarts", "env.timeout_seconds", "env.info_metrics"),
    *("data.files", "data.updates"),
)


def affects_learning(key: str) -> bool:
    return key.startswith(_OF_LEARNING) and key not in _EXCEPTIONS


def task_difference(one: Dict[str, Any], other: Dict[str, Any]) -> Optional[str]:
    """What differs between two runs' identities, as run.json has them."""
    if one.get("log", {}).get("digest") != other.get("log", {}).get("digest"):
        return "the steps in the logs"
    if EnvSpec.from_json(one["spaces"]) != EnvSpec.from_json(other["spaces"]):
        return "the spaces"
    return "the time limit" if one["time_limit"] != other["time_limit"] else None


def difference(one: RunFolder, other: RunFolder) -> Optional[str]:
    """Of two seeds. What warm-up chose for each is a part of its luck."""
    identities = one.identity(), other.identity()
    left_to_warmup = {key for identity in identities for key in identity.get("undecided", {})}
    ours, theirs = one.config().flat(), other.config().flat()
    keys = [key for key in ours if affects_learning(key) and key not in left_to_warmup]
    return task_difference(*identities) or ", ".join(key for key in keys if ours[key] != theirs[key]) or None


def require_one_experiment(runs: List[RunFolder]) -> None:
    for other in runs[1:]:
        found = difference(runs[0], other)
        if found:
            raise UserError(
                f"{runs[0].path} and {other.path.name} differ in {found}, so the seeds are not averaged. "
                "Train each experiment in a --model_dir of its own."
            )


def unfinished(runs: Dict[int, RunFolder]) -> Dict[int, str]:
    """By seed, why it cannot be averaged with those that have reached the total."""
    total = max(run.config().train.env_steps for run in runs.values())
    steps = {seed: max(Checkpoints(run.path).steps()) for seed, run in runs.items()}
    if max(steps.values()) < total:
        return {}
    return {
        seed: f"It is at step {steps[seed]:,}, and others at {total:,}. Let it finish, or resume it."
        for seed, run in runs.items()
        if steps[seed] < total and not early_end(run.config().train, Checkpoints(run.path).newest_manifest())
    }


def source_checksums(config: Config) -> Dict[str, int]:
    """By setting, of what a new run reads only as it starts. What is missing is left to that run to name."""
    found = {}
    files = [Path(name).expanduser() for name in config.replay.prefill]
    files = [file for path in files for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
    if files:
        found["replay.prefill"] = json_checksum([checksum(file) for file in files])
    source = config.train.warm_start_from
    manifest = source and Checkpoints(RunFolder(source).path).newest_manifest()
    if manifest:
        found["train.warm_start_from"] = json_checksum(manifest["best"] or manifest)
    return found


def require_same_sources(then: Dict[str, int], config: Config) -> None:
    for key, now in source_checksums(config).items():
        if then.get(key, now) != now:
            raise changed_task(f"what {key} holds")


def changed_task(what: str) -> UserError:
    return UserError(
        f"New runs would differ from this folder's in {what}, and could not be compared with them. "
        "Bring back what its first runs had, or give a new --model_dir."
    )
