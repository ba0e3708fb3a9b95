"""The trainer's replay, filled by hand."""

import numpy as np

from rl_estimator.envs.batches import Episode
from rl_estimator.memory.episodic import EpisodicContents
from rl_estimator.model.network import core_state_size
from tests.model.graphs import plan


def filled_replay(lengths, terminated=True, pay=lambda actions: actions[:, 0], settings=None):
    config, spec = plan("td3", settings or {})
    replay, random = EpisodicContents(config, spec, core_state_size(config)), np.random.default_rng(0)
    episodes = []
    for length in lengths:
        actions = random.uniform(-1, 1, (length, 2)).astype(np.float32)
        observations = {"observation": random.normal(size=(length + 1, 3)).astype(np.float32)}
        episodes.append(Episode(observations, actions, pay(actions), terminated))
    replay.prefill(episodes)
    return replay
