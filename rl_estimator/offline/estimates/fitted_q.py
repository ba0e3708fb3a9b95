"""Fitted Q evaluation (Le et al., 2019), as a head that learns a frozen policy's value for every horizon.

It is trained as a short run on logs, in a temporary folder.
The policy's actions have been written into the log. An observation ends with the logged action and
the policy's. Each action is its choices, dimension by dimension, and then its continuous values.
"""

import contextlib
import dataclasses
import io
import math
import tempfile
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

import numpy as np

from rl_estimator.config.resolving import resolve
from rl_estimator.config.schema import Config
from rl_estimator.model.heads.base import Head, Loss, NoiseShapes, Rows
from rl_estimator.model.networks.layers import Named
from rl_estimator.model.networks.weights import Weights
from rl_estimator.model.ops import factors, losses
from rl_estimator.model.sessions import make_estimator
from rl_estimator.offline.estimates.coverage import Comparison
from rl_estimator.offline.estimates.least_squares import Pair
from rl_estimator.offline.log import Log
from rl_estimator.policies.export import checkpoint_policy
from rl_estimator.run_spec import LogRecord, RunSpec
from rl_estimator.run_state import resumed
from rl_estimator.specs import Actions, DiscreteActions, EnvSpec, Input
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.run_folder import RunFolder
from rl_estimator.system.compat import Tensor, Tensors, tf
from rl_estimator.system.interrupts import Interrupts
from rl_estimator.trainer import Trainer

_HORIZONS_SHOWN = 8
_ROUND, _BATCH = 100, 256
_PASSES = 50  # Over the log. Many more would fit its noise, and hide that from the interval.
_UPDATES_A_STEP_AHEAD = 60  # A value travels back one step in about ten updates.
_FEWEST_UPDATES, _MOST_UPDATES_FOR_PASSES, _MOST_UPDATES = 500, 6000, 30_000
_ROWS_AT_ONCE = 4096
_ACTIONS = "both_actions"
_SETTINGS = {
    "agent.algo": f"{__name__}:FrozenPolicyCritic",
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


def span_of(steps: np.ndarray, discount: float) -> np.ndarray:
    """So many steps, discounted."""
    return steps if discount == 1 else (1 - discount**steps) / (1 - discount)


def horizons_shown(longest: int) -> np.ndarray:
    return np.unique(np.geomspace(1, longest, _HORIZONS_SHOWN).round())


class _Inputs(NamedTuple):
    state: Tensor
    logged: Tensor
    own: Tensor


class FrozenPolicyCritic(Head):
    """A step is learned from under a horizon that is drawn anew each time, since it holds under any."""

    def __init__(
        self,
        weights: Weights,
        config: Config,
        actions: Actions,
        features: int,
        choices: List[int],
        continuous_size: int,
        horizon: int,
        mean_reward: float,
    ) -> None:
        super().__init__(weights, config, actions, features)
        self._choices, self._continuous_size, self._horizon = choices, continuous_size, horizon
        self._usual_rate = mean_reward
        width = len(choices) + continuous_size
        self._widths = [features - 2 * width, width, width]
        self._network = self.mlp("critic", self._widths[0] + sum(choices) + width + 2, 2, output_gain=0.1)

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        seen = self._split(features)
        horizons = horizons_shown(self._horizon)
        ones = tf.ones_like(features[:, :1])

        def values(action: Tensor) -> Tensor:
            return tf.concat([self._value(seen.state, action, ones * steps) for steps in horizons], axis=1)

        return {
            "action": tf.zeros_like(features[:, 0], tf.int32),
            "logged": values(seen.logged),
            "own": values(seen.own),
        }

    def loss(self, rows: Rows, target: Any) -> Loss:
        now, following = self._split(rows.features), self._split(rows.target_next_features)
        uniform = 0.5 + 0.5 * tf.math.erf(rows.noise["horizon"] / math.sqrt(2))
        steps_left = tf.maximum(tf.math.ceil(uniform * self._horizon), 1.0)
        discount = rows.discount[:, None] * tf.minimum(steps_left - 1, 1.0)
        wanted = rows.reward[:, None] + discount * target._value(
            following.state, following.own, steps_left - 1
        )
        value = self._value(now.state, now.logged, steps_left)[:, 0]
        errors = tf.stop_gradient(wanted[:, 0]) - value
        return Loss(losses.squared(errors), tf.abs(errors), value)

    def noise_shapes(self) -> NoiseShapes:
        return {"horizon": (None, 1)}

    def _split(self, features: Tensor) -> _Inputs:
        return _Inputs(*tf.split(features, self._widths, axis=1))

    def _value(self, state: Tensor, action: Tensor, steps_left: Tensor) -> Tensor:
        """A rate for each step that is left, and a lump. Both count for nothing once no step is left."""
        span = self._span(steps_left)
        times = [
            2 * span / self._span(tf.constant(float(self._horizon))) - 1,
            2 / tf.maximum(steps_left, 1.0),
        ]
        rate, lump = tf.split(self._network(tf.concat([state, *self._encoded(action), *times], 1)), 2, 1)
        return span * (self._usual_rate + rate) + tf.minimum(steps_left, 1.0) * lump

    def _span(self, steps: Tensor) -> Tensor:
        """So many steps, discounted."""
        discount = self.agent.discount
        if discount in (0, 1):
            return steps if discount else tf.minimum(steps, 1.0)
        return (1 - tf.exp(steps * math.log(discount))) / (1 - discount)

    def _encoded(self, action: Tensor) -> List[Tensor]:
        """Choices are often amounts, so they come by rank as well."""
        if not self._choices:
            return [action]
        choices, continuous = action[:, : len(self._choices)], action[:, len(self._choices) :]
        ranks = 2 * choices / np.float32(self._choices) - 1
        one_hot = factors.one_hot(tf.cast(choices, tf.int32), self._choices)
        return [one_hot, ranks, continuous] if self._continuous_size else [one_hot, ranks]


class Critic(NamedTuple):
    """For each row."""

    by_horizon: Pair  # In units of its own.
    values: Pair  # Up to its episode's horizon, in units of reward.


def fit_critic(log: Log, actions: Comparison, config: Config, seed: int) -> Critic:
    rewards = log.rewards[log.is_step()].astype(np.float64)
    # Where episodes can end, the rewards' level counts as much as their differences.
    unit = float(np.sqrt(np.mean(rewards**2)) if log.terminated.any() else rewards.std()) or 1.0
    both_actions = np.hstack([actions.logged, actions.own])
    fitted_log = _with_actions(log, both_actions)._replace(rewards=log.rewards / np.float32(unit))
    settings = {**_settings(log, config, float(rewards.mean()) / unit), "seed": seed}
    source = LogRecord("", False, fitted_log)
    run = RunSpec(resolve(settings, fitted_log.spec), fitted_log.spec, None, log=source)
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stderr(io.StringIO()):
        folder = Path(name).resolve()
        with contextlib.closing(Trainer(*resumed(RunFolder(folder), run, keep=1), Interrupts())) as trainer:
            make_estimator(trainer.model_fn, run.config, folder).train(trainer.input_fn)
        critic = checkpoint_policy(run, Checkpoints(folder).all()[-1])
    found = [
        critic.predict_inputs(
            {name: x[start : start + _ROWS_AT_ONCE] for name, x in fitted_log.observations.items()}
        )
        for start in range(0, len(both_actions), _ROWS_AT_ONCE)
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
            "continuous_size": actions.dimensions,
            "horizon": horizon,
            "mean_reward": mean_reward,
        },
        "data.updates": int(updates) // _ROUND * _ROUND,
        "network.image_channels": config.network.image_channels,
    }


def _with_actions(log: Log, both_actions: np.ndarray) -> Log:
    """For the built-in torso, which keeps the order of its inputs."""
    inputs = [
        dataclasses.replace(field, kind="categorical" if field.sizes else "box")
        if field.kind == "unscaled"
        else field
        for field in log.spec.without_labels().observations
    ]
    spec = EnvSpec(
        (*inputs, Input(_ACTIONS, "unscaled", both_actions.shape[1:], "float32")), DiscreteActions((1,), (0,))
    )
    observations = {**{field.name: log.observations[field.name] for field in inputs}, _ACTIONS: both_actions}
    return log._replace(spec=spec, observations=observations, actions=np.zeros(len(both_actions), np.int32))
