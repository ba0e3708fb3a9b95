"""Where a run stands: all that a checkpoint holds beside the weights, and how it is read back."""

import contextlib
import dataclasses
import logging
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.envs.info_metrics import PREFIX, EpisodeInfo
from rl_estimator.envs.rollouts import Outcome
from rl_estimator.memory.episodic import EpisodicContents
from rl_estimator.run_spec import RunSpec
from rl_estimator.storage.checkpoints import OBSERVATIONS, STATE, Checkpoint, Checkpoints, early_end
from rl_estimator.storage.files import load_state, save_state, writing_to
from rl_estimator.storage.run_folder import RunFolder
from rl_estimator.storage.table import parts_in
from rl_estimator.system.compat import tf

State = Dict[str, Any]
Evaluation = Dict[str, Any]

ACTIVITIES = ("acting", "environment", "sampling", "learning", "evaluating", "saving")

logger = logging.getLogger(__name__)


def _no_seconds() -> Dict[str, float]:
    return dict.fromkeys(ACTIVITIES, 0.0)


@dataclass
class Counters:
    """Its fields are plain data, which a checkpoint holds."""

    env_steps: int = 0
    updates: int = 0
    episodes: int = 0
    restarts: int = 0  # Of simulators that failed.
    wall_seconds: float = 0.0
    random_returns: List[float] = field(default_factory=list)  # Of episodes of random actions.
    info_given: List[str] = field(default_factory=list)  # Of env.info_metrics, by some episode so far.
    info_smallest: Dict[str, float] = field(default_factory=dict)  # Their lowest values above 0.
    # Since the last line of metrics:
    sums: Dict[str, List[float]] = field(default_factory=dict)
    seconds: Dict[str, float] = field(default_factory=_no_seconds)

    def __post_init__(self) -> None:
        self.round_is_next = False
        self.round_began = 0.0  # On `time.perf_counter`, once its batches were drawn.
        self.start_clock()

    def start_clock(self) -> None:
        self._started = time.perf_counter() - self.wall_seconds

    def read_clock(self) -> float:
        now = time.perf_counter()
        self.wall_seconds = now - self._started
        return now

    @contextlib.contextmanager
    def sampling(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.round_began = time.perf_counter()
        self.seconds["sampling"] += self.round_began - started

    def add(self, name: str, value: float) -> None:
        entry = self.sums.setdefault(name, [0.0, 0])
        entry[0] += value
        entry[1] += 1

    def add_episode(self, total_reward: float, length: int, info: EpisodeInfo) -> None:
        self.episodes += 1
        self.add("return_mean", total_reward)
        self.add("length_mean", length)
        for name, value in info.items():
            if value is not None and name.startswith(PREFIX) and name not in self.info_given:
                self.info_given.append(name)
            if name in self.info_given:
                self.add(name, value or 0.0)
                if 0 < (value or 0) < self.info_smallest.get(name, np.inf):
                    self.info_smallest[name] = value or 0

    def take_sums(self) -> Tuple[Dict[str, float], Dict[str, float]]:
        """The means and the seconds since the last call."""
        means, seconds = {name: total / count for name, (total, count) in self.sums.items()}, self.seconds
        self.sums, self.seconds = {}, _no_seconds()
        return means, seconds

    def position(self) -> Dict[str, Any]:
        return {
            "env_steps": self.env_steps,
            "updates": self.updates,
            "wall_seconds": round(self.wall_seconds, 3),
        }

    def random_baseline(self) -> Dict[str, Any]:
        returns = self.random_returns
        if not returns:
            return {}
        return {
            "random_return": float(np.mean(returns)),
            "random_return_std": float(np.std(returns)),
            "random_return_max": max(returns),
            "random_episodes": len(returns),
        }


@dataclass
class Scores:
    """Of the evaluations in training."""

    latest: Optional[Evaluation] = None
    best: Optional[Evaluation] = None
    evaluations_without_gain: int = 0
    peak_returns: List[float] = field(default_factory=list)  # By episode, of the highest score so far.
    constant: Optional[Dict[str, Any]] = None  # The best constant action. None until they have been played.
    # For the report: `env_steps` of the best, or else the latest, and traces of `policy` and `baseline`.
    episode: Optional[Dict[str, Any]] = None
    steps_taken_back: int = 0  # See guidance.py.


@dataclass
class Logged:
    """Where the last line of metrics was written, and how much of the file a checkpoint vouches for."""

    logged_at: int = 0
    logged_seconds: float = 0
    size: int = 0


class RunState:
    """That of a run which has not begun, until `resumed` fills it."""

    def __init__(self, folder: RunFolder, replay: EpisodicContents, keep: int) -> None:
        self.folder = folder
        self.replay = replay
        self.keep = keep  # Recent checkpoints.
        self.counters, self.scores, self.logged = Counters(), Scores(), Logged()
        self.source: Optional[State] = None
        self.weights: Optional[str] = None  # The newest checkpoint's. Warm-up has none to save.
        self.milestones: List[Tuple[int, float]] = []  # The steps and seconds of checkpoints kept for good.
        self.saved_at = (0, 0, 0)  # Steps, updates and bytes of metrics.
        self.earlier_settings: Optional[Dict[str, Any]] = None  # Of the checkpoint that was resumed.
        self.checkpoints = Checkpoints(folder.path)
        self.baseline: List[Outcome] = []  # Its selection episodes. A rule is code, so they are not saved.

    def early_end(self, config: Config) -> Optional[str]:
        return early_end(config.train, vars(self.scores))

    def is_finished(self, config: Config) -> bool:
        """A run can be stopped after its last step, and before its last round or evaluation."""
        reached = [self.counters.env_steps, self.logged.logged_at]
        if config.eval.every_steps:
            reached.append(self.scores.latest["env_steps"] if self.scores.latest else 0)
        return self.weights is not None and min(reached) >= config.train.env_steps

    def write_settings(self, run: RunSpec) -> None:
        with writing_to(self.folder.path):
            self.folder.write(run.config, run.identity())

    def commit(self, run: RunSpec, env_steps: int, write_weights: Optional[Callable[[Path], None]]) -> None:
        """Makes a checkpoint of all this, under the name of that step."""
        latest = self.scores.latest
        with writing_to(self.folder.path, also=(tf.errors.OpError,)):
            replay = self.replay.save(self.checkpoints.parts_folder) if run.saves_replay else None
            state = {
                "collect": self.source,
                "metrics": vars(self.logged),
                "evaluate": vars(self.scores),
                "counters": dataclasses.asdict(self.counters),
                "replay": replay,
                **({"multipliers": self.replay.multipliers.state()} if self.replay.multipliers else {}),
            }

            def write(folder: Path) -> None:
                if write_weights:
                    write_weights(folder)
                save_state(folder / STATE, state)
                save_state(folder / OBSERVATIONS, self.replay.recent_observations())

            facts = {
                "updates": self.counters.updates,
                "evaluation": latest if latest and latest["env_steps"] == env_steps else None,
                "best": self.scores.best,
                "evaluations_without_gain": self.scores.evaluations_without_gain,
                "milestones": self.milestones,
                "has_long_horizon": self.replay.horizon.is_long(env_steps),
                "parts": parts_in(replay),
                "identity": run.identity(),
                "metrics_size": self.logged.size,
                "config": run.config.model_dump(),
                "path": run.path,
            }
            made = self.checkpoints.commit(env_steps, write, facts, self.keep, bool(write_weights))
        self.weights = made.weights if made.has_weights else None
        self.saved_at = (env_steps, self.counters.updates, self.logged.size)


def resumed(folder: RunFolder, run: RunSpec, keep: Optional[int]) -> Tuple[RunSpec, RunState]:
    """From the newest whole checkpoint, if there is one. The caller holds the folder's lock."""
    kept = keep or sys.maxsize
    log = run.read_log()  # Before any checkpoint, so that a fault in it is not taken for damage there.
    with writing_to(folder.path):
        found = Checkpoints(folder.path).resume(lambda saved: _load(saved, folder, run, log, kept), kept)
    if found is None:
        run = run.before_warmup()
        return run, RunState(folder, run.new_replay(log), kept)
    run, state = found
    if state.source and state.replay.is_empty and 0 < state.counters.env_steps < run.config.train.env_steps:
        logger.warning(
            "Replay is not restored (checkpoint.save_replay). The run warms up again, and is not exact."
        )
        del state.source["random_until"]
    return run, state


def newest_replay(folder: RunFolder, run: RunSpec) -> EpisodicContents:
    """Changes nothing in the folder."""
    found, log = Checkpoints(folder.path).all(), run.read_log()
    return _load(found[-1], folder, run, log, 1)[1].replay if found else run.new_replay(log)


def _load(
    checkpoint: Checkpoint, folder: RunFolder, run: RunSpec, log: Any, keep: int
) -> Tuple[RunSpec, RunState]:
    saved, manifest = load_state(checkpoint.path / STATE), checkpoint.manifest()
    settings = manifest["config"]
    if "tally" in saved:
        saved = _from_version_1(saved, settings)
    if not saved["collect"]["is_settled"]:  # config.yaml can be ahead of the checkpoint.
        run = run.before_warmup()
    run = run._replace(path=manifest.get("path"))
    state = RunState(folder, run.new_replay(log), keep)
    if saved["replay"] and run.saves_replay:
        state.replay.load(state.checkpoints.parts_folder, saved["replay"])
    if state.replay.multipliers:
        state.replay.multipliers.restore(saved["multipliers"])
    state.counters = Counters(**saved["counters"])
    state.scores, state.logged = Scores(**saved["evaluate"]), Logged(**saved["metrics"])
    state.source, state.earlier_settings = saved["collect"], settings
    state.weights = checkpoint.weights if checkpoint.has_weights else None
    state.milestones = manifest.get("milestones", [])
    state.saved_at = (checkpoint.env_steps, state.counters.updates, state.logged.size)
    if settings["eval"].get("env_kwargs", {}) != run.config.eval.env_kwargs:  # Other data, other scores.
        state.counters.random_returns, state.scores.evaluations_without_gain = [], 0
        state.scores.constant = None
    return run, state


def _from_version_1(state: State, settings: Dict[str, Any]) -> State:
    tally, replay = state["tally"], state["experience"]
    if replay and "priorities" in replay["sampler"]:
        replay["sampler"]["priorities"]["exponent"] = settings["replay"]["priority_exponent"]

    def taken(*names: str) -> State:
        return {name: tally[name] for name in names}

    return {
        "counters": taken("env_steps", "updates", "episodes", "wall_seconds", "sums", "seconds"),
        "replay": replay,
        "collect": {
            **taken("random_until", "next_round_at"),
            "is_settled": True,
            "collector": state["collector"],
        },
        "metrics": {**taken("logged_at", "logged_seconds"), "size": state["metrics_size"]},
        "evaluate": {"latest": tally["evaluation"], "best": tally["best"]},
    }
