"""Tasks so small that the right values are known, through the real Estimator."""

import pytest

import rl_estimator as rle
from tests.envs.fakes import Counter, Fixed, spaces
from tests.support import tiny

QUICK = {
    "agent": {"learning_rate": 0.02, "discount": 0.9, "n_step": 1, "target_every_updates": 10},
    "train": {"env_steps": 1000, "updates": 40, "batch_size": 16, "xla": False},
}


@pytest.mark.parametrize("ends, value", [(None, 10), (5, 3.57)])
def test_a_time_out_bootstraps_and_a_termination_on_the_same_step_does_not(tmp_path, ends, value):
    config = rle.load_config(tiny(overrides=QUICK), {"agent.final_learning_rate_fraction": 0.02})
    one_action = spaces.Discrete(1)
    run = rle.Experiment(config, tmp_path, env_fn=lambda: Fixed(actions=one_action, limit=5, ends=ends))
    run.train()
    assert run.policy().predict([0.0])["q_values"][0] == pytest.approx(value, abs=0.4)


class Cue(Counter):
    """The first observation says which action pays at step 3."""

    observation_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.cue, self.count = seed % 2, 0
        return self.cue, {}

    def step(self, action):
        self.count += 1
        return 2, self.count == 4 and action == self.cue, self.count == 4, False, {}


def train_on_cues(folder, core):
    memory = {"network.core": core, "replay.sequence_length": 8, "agent.n_step": 3, "train.updates": 16}
    run = rle.Experiment(rle.load_config(tiny(overrides=QUICK), memory), folder, env_fn=Cue)
    run.train()
    return run


@pytest.mark.long
def test_a_cue_is_remembered_within_its_episode_and_no_longer(tmp_path):
    run = train_on_cues(tmp_path, "gru")
    after_others = run.evaluate(episodes=20)
    assert after_others["return_mean"] == 1
    side_by_side = rle.Experiment({"eval.num_envs": 20}, tmp_path, env_fn=Cue).evaluate(episodes=20)
    for name in ("return_mean", "predicted_value", "loss"):
        assert side_by_side[name] == pytest.approx(after_others[name], rel=1e-3, abs=1e-6)


@pytest.mark.long
def test_without_memory_the_cue_is_a_coin_toss(tmp_path):
    assert train_on_cues(tmp_path, "none").evaluate(episodes=100)["return_mean"] == pytest.approx(
        0.5, abs=0.15
    )
