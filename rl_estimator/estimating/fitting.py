"""Trains the critic of a frozen policy, as a short run on logs in a temporary folder."""

import contextlib
import dataclasses
import io
import tempfile
from pathlib import Path
from typing import Any, Dict, NamedTuple

import numpy as np

from rl_estimator.config.loading import load_config
from rl_estimator.config.resolving import resolve
from rl_estimator.config.schema import Config
from rl_estimator.data.log import Log
from rl_estimator.estimating.coverage import Comparison
from rl_estimator.estimating.critic import FrozenPolicyCritic, horizons_shown
from rl_estimator.estimating.features import Pair
from rl_estimator.estimating.returns import span_of
from rl_estimator.estimator.parts import EstimatorParts
from rl_estimator.estimator.run_config import make_estimator
from rl_estimator.exporting.export import checkpoint_policy
from rl_estimator.plans.logs import LogSource
from rl_estimator.plans.planning import Planner
from rl_estimator.plans.run_spec import RunSpec
from rl_estimator.specs import DiscreteActions, EnvSpec, Input
from rl_estimator.storage.checkpoints import Checkpoints

_ROUND, _BATCH = 100, 256
_PASSES = 50  # Over the log. Many more would fit its noise, and hide that from the interval.
_UPDATES_A_STEP_AHEAD = 60  # A value travels back one step in about ten updates.
_FEWEST_UPDATES, _MOST_UPDATES_FOR_PASSES, _MOST_UPDATES = 500, 6000, 30_000
_ROWS_AT_ONCE = 4096
_CUES = "cues"
_SETTINGS = {
    "agent.algo": f"{FrozenPolicyCritic.__module__}:{FrozenPolicyCritic.__name__}",
    "agent.n_step": 1,
    "agent.normalize_rewards": False,
    "agent.learning_rate": 3e-3,
    "agent.final_learning_rate_fraction": 0.0,
    "agent.max_gradient_norm": None,
    "agent.target_rate": 0.1,
    "agent.target_every_updates": 1,
    "network.hidden": [64, 64],
    "network.layer_norm": True,
    "train.batch_size": _BATCH,
    "train.updates": _ROUND,
    "eval.every_steps": 0,
    "checkpoint.every_steps": 0,
    "data.files": ["in memory"],
}


class _Planned(Planner):
    def __init__(self, run: RunSpec, folder: Path) -> None:
        super().__init__(None, folder, None, None)
        self._run = run

    def plan(self) -> RunSpec:
        return self._run


class _Parts(EstimatorParts):
    def __init__(self, run: RunSpec, folder: Path) -> None:
        self._follow(_Planned(run, folder))


class Critic(NamedTuple):
    """For each row."""

    by_horizon: Pair  # In units of its own.
    values: Pair  # Up to its episode's horizon, in units of reward.


def fit_critic(log: Log, actions: Comparison, config: Config, seed: int) -> Critic:
    rewards = log.rewards[log.is_step()].astype(np.float64)
    # Where episodes can end, the rewards' level counts as much as their differences.
    unit = float(np.sqrt(np.mean(rewards**2)) if log.terminated.any() else rewards.std()) or 1.0
    cues = np.hstack([actions.logged, actions.own])
    fitted_log = _with_cues(log, cues)._replace(rewards=log.rewards / np.float32(unit))
    settings = {**_settings(log, config, float(rewards.mean()) / unit), "seed": seed}
    source = LogSource("", False, fitted_log)
    run = RunSpec(resolve(load_config(settings), fitted_log.spec), fitted_log.spec, None, log=source)
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stderr(io.StringIO()):
        folder = Path(name).resolve()
        parts = _Parts(run, folder)
        with contextlib.closing(parts):
            make_estimator(parts.model_fn, run.config, folder).train(parts.train_input_fn)
        critic = checkpoint_policy(run, Checkpoints(folder).all()[-1])
    found = [
        critic.predict_inputs(
            {name: x[start : start + _ROWS_AT_ONCE] for name, x in fitted_log.observations.items()}
        )
        for start in range(0, len(cues), _ROWS_AT_ONCE)
    ]
    by_horizon = Pair(*(np.concatenate([part[name] for part in found]) for name in Pair._fields))
    shares = horizon_shares(log.steps_left(), config.agent.discount)
    return Critic(by_horizon, Pair(*(unit * np.sum(shares * each, axis=1) for each in by_horizon)))


def horizon_shares(steps_left: np.ndarray, discount: float) -> np.ndarray:
    """For each row, the mixture of the horizons shown that has as many discounted steps as are left."""
    horizons = np.append(0, horizons_shown(int(steps_left.max())))
    spans = [span_of(steps, discount) + 1e-9 * steps for steps in (steps_left, horizons)]  # They must rise.
    places = np.interp(*spans, np.arange(len(horizons)))
    return np.maximum(0, 1 - np.abs(places[:, None] - np.arange(1, len(horizons))))


def _settings(log: Log, config: Config, mean_reward: float) -> Dict[str, Any]:
    horizon, discount, actions = int(log.horizons().max()), config.agent.discount, log.spec.actions
    steps_ahead = min(horizon, 1 / max(1 - discount, 1e-9))
    for_passes = min(_PASSES * log.steps / _BATCH, _MOST_UPDATES_FOR_PASSES)
    updates = np.clip(max(for_passes, _UPDATES_A_STEP_AHEAD * steps_ahead), _FEWEST_UPDATES, _MOST_UPDATES)
    return {
        **_SETTINGS,
        "agent.discount": discount,
        "agent.head_kwargs": {
            "choices": actions.choice_counts,
            "numbers": actions.dimensions,
            "horizon": horizon,
            "mean_reward": mean_reward,
        },
        "data.updates": int(updates) // _ROUND * _ROUND,
        "network.image_channels": config.network.image_channels,
    }


def _with_cues(log: Log, cues: np.ndarray) -> Log:
    """For the built-in torso, which keeps the order of its inputs."""
    inputs = [
        dataclasses.replace(field, kind="categorical" if field.sizes else "box")
        if field.kind == "unscaled"
        else field
        for field in log.spec.without_words().observations
    ]
    spec = EnvSpec(
        (*inputs, Input(_CUES, "unscaled", cues.shape[1:], "float32")), DiscreteActions((1,), (0,))
    )
    observations = {**{field.name: log.observations[field.name] for field in inputs}, _CUES: cues}
    return log._replace(spec=spec, observations=observations, actions=np.zeros(len(cues), np.int32))
