import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.system.compat import tf
from tests.policies.worlds import Short, spaces
from tests.support import tiny

keras = tf.keras
SPACES = {
    "ids": spaces.Box(0, 3, (2,), np.int32),
    "grid": spaces.Box(0, 3, (5, 5), np.uint8),
    "category": spaces.MultiDiscrete([4, 4]),
}


class FirstId(Short):
    """Name the first id. The text beside it has to be left out."""

    action_space = spaces.Discrete(4)

    def __init__(self, kind):
        self.observation_space = spaces.Dict(ids=SPACES[kind], mission=spaces.Text(9))

    def observe(self):
        space = self.observation_space["ids"]
        return {"ids": self.np_random.integers(4, size=space.shape, dtype=space.dtype), "mission": "go"}

    def pay(self, action):
        return action == self.seen["ids"].flat[0]


def embedding():
    return keras.Sequential([keras.layers.Flatten(), keras.layers.Embedding(4, 4)])


def experiment(kind, folder, **settings):
    settings = {"env.kwargs.kind": kind, "env.omit": ["mission"], **settings}
    return rle.Experiment(tiny(None, None, settings), folder, env_fn=FirstId, torso_fn=embedding)


@pytest.mark.parametrize("kind", SPACES)
def test_embedding_scaled_ids_is_refused_with_the_setting_that_helps(kind, tmp_path):
    with pytest.raises(rle.UserError, match=r'env.unscaled=\["ids"\]'):
        experiment(kind, tmp_path).train()


@pytest.mark.parametrize(
    "kind", ["grid", *(pytest.param(k, marks=pytest.mark.long) for k in ("ids", "category"))]
)
def test_unscaled_ids_are_embedded_and_learned(kind, tmp_path):
    learns = {
        "train.env_steps": 800,
        "train.updates": 16,
        "train.batch_size": 32,
        "agent.learning_rate": 0.01,
    }
    short_sighted = {"agent.discount": 0, "agent.n_step": 1, "network.hidden": [16]}
    run = experiment(kind, tmp_path / "run", **{"env.unscaled": ["ids"], **learns, **short_sighted})
    run.train()
    policy, env = rle.load_policy(run.export(tmp_path / "export")), FirstId(kind)
    seen = [env.reset(seed=seed)[0] for seed in range(20)]
    assert [policy.act(observation)[0] for observation in seen] == [x["ids"].flat[0] for x in seen]
