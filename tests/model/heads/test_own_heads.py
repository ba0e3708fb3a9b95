"""Heads from outside the package."""

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.system.compat import tf
from tests.runs.walks import AfterRound, everything, experiment, metrics
from tests.support import checkpoint_values


class Imitator(rle.Head):
    """A critic, an actor that follows the logged actions, and a number that its own objective pulls up."""

    action_kinds = ("continuous",)
    defaults = {"agent.target_rate": 0.25, "agent.n_step": 2}

    def __init__(self, weights, config, actions, features, pull=1.0, period=2):
        super().__init__(weights, config, actions, features)
        self.critic, self.actor = self.mlp("critic", features, 1), self.mlp("actor", features, 1)
        self.level, self.pull, self.period = self.variable("level", 0.0), pull, period

    def act(self, features, action_mask, seed=None, named=None):
        return {"action": tf.tanh(self.actor(features)), "level": self.level + tf.zeros_like(features[:, 0])}

    def loss(self, rows, target):
        value = self.critic(rows.features)[:, 0]
        error = rows.reward + rows.discount * target.critic(rows.target_next_features)[:, 0] - value
        return rle.Loss(tf.square(error), tf.abs(error), value)

    def objectives(self):
        def imitation(rows, target):
            wanted = rows.action + 0.1 * rows.noise["blur"]
            return tf.reduce_sum(tf.square(tf.tanh(self.actor(rows.features)) - wanted), axis=1)

        def rising(rows, target):
            return -self.pull * self.level + tf.zeros_like(rows.reward)

        return [
            rle.Objective("critic", self.loss),
            rle.Objective("actor", imitation, self.actor.variables),
            rle.Objective("level", rising, [self.level], self.period, learning_rate=0.5, optimizer="sgd"),
        ]

    def noise_shapes(self):
        return {"blur": (None, 1)}


def imitator(folder, overrides=None, algo=f"{__name__}:Imitator"):
    settings = {"agent.learning_rate_schedule": "constant", "agent.head_kwargs": {"pull": 3}}
    return experiment(folder, {**settings, **(overrides or {})}, algo, continuous=True)


@pytest.mark.long
@pytest.mark.parametrize("more", [{"train.xla": True}, {"network.core": "gru"}], ids=str)
def test_each_objective_has_its_variables_optimiser_rate_and_period(tmp_path, more):
    run = imitator(tmp_path / "run", {**more, "replay.prioritized": False})
    run.train()
    assert (run.config.agent.target_rate, run.config.agent.n_step) == (0.25, 3)  # The user's 3 wins.
    assert checkpoint_values(tmp_path / "run")["online/level"] == pytest.approx(8 / 2 * 0.5 * 3)
    assert {"actor_loss", "level_loss"} <= set(metrics(tmp_path / "run", "train")[-1])
    trained, exported = run.policy("latest"), rle.load_policy(run.export(tmp_path / "out", "latest"))
    for name, value in exported.predict([0.5, 0.1], exported.initial_state()).items():
        assert np.array_equal(value, trained.predict([0.5, 0.1], trained.initial_state())[name])


@pytest.mark.long
def test_it_resumes_exactly(tmp_path):
    imitator(tmp_path / "straight").train()
    imitator(tmp_path / "stopped").train(hooks=[AfterRound(2)])
    imitator(tmp_path / "stopped").train()
    assert everything(tmp_path / "stopped") == everything(tmp_path / "straight")


@pytest.mark.parametrize(
    "algo, overrides, message",
    [
        (f"{__name__}:Imitator", {"agent.head_kwargs": {"pul": 1}}, "head_kwargs does not fit.*'pul'"),
        (
            f"{__name__}:Imitator",
            {"agent.head_kwargs": {"period": 0}},
            "level needs .* a period of at least 1",
        ),
        (f"{__name__}:imitator", {}, "is not a head"),
        (f"{__name__}:Nothing", {}, "agent.algo"),
    ],
)
def test_mistakes_are_named(tmp_path, algo, overrides, message):
    with pytest.raises(rle.UserError, match=message):
        imitator(tmp_path, overrides, algo).train()
