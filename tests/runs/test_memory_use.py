import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.errors import UserError
from rl_estimator.memory.episodic import EpisodicContents
from rl_estimator.memory.store import Store
from rl_estimator.system.compat import tf
from tests.runs.walk import gym
from tests.runs.walks import AfterRound, experiment
from tests.support import tiny

FRAME_BYTES = 84 * 84


class Screen(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros((84, 84), np.uint8), {}


def stacked_frames(folder, capacity):
    return rle.Experiment(
        tiny(None, "dqn", {"env.frame_stack": 4, "replay.capacity": capacity}), folder, Screen
    )


@pytest.mark.parametrize("frames", [10_000, pytest.param(100_000, marks=pytest.mark.long)])
def test_stacked_frames_are_held_once_also_while_saving_and_loading(tmp_path, frames):
    run = stacked_frames(tmp_path / "run", frames)
    spec = run._run.spec
    tracemalloc.start()
    try:
        experience = EpisodicContents(run.config, spec, state_size=0)
        rows = {name: np.ones_like(column[:100]) for name, column in experience.store.columns.items()}
        for _ in range(frames // 100):
            experience.store.write(0, rows)
        state = experience.save(tmp_path / "replay")
        experience.close()
        experience = EpisodicContents(run.config, spec, state_size=0)
        experience.load(tmp_path / "replay", state)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert experience.store.columns["observation"][:frames].all()
    assert frames * FRAME_BYTES < peak < frames * FRAME_BYTES + 25e6  # 0.71 GB for 100,000.


def test_a_replay_far_larger_than_memory_is_refused_with_the_estimate(tmp_path):
    with pytest.raises(
        UserError, match=r"1,000,000,000 steps would need about 7,1\d\d\.\d GB.*replay.capacity"
    ):
        stacked_frames(tmp_path, 10**9).train()
    assert [path.name for path in tmp_path.iterdir()] == [".lock"]


@pytest.mark.long
def test_replay_is_freed_as_training_ends_without_a_garbage_collection(stopped):
    def stores():
        return sum(type(item) is Store for item in gc.get_objects())

    during = []
    gc.disable()
    try:
        before = stores()
        experiment(stopped).train(hooks=[AfterRound(1, lambda context: during.append(stores()))])
        assert (during, stores()) == ([before + 1], before)
    finally:
        gc.enable()


@pytest.mark.long
def test_no_graph_outlives_its_call(tmp_path):
    graphs = []

    def torso():
        graphs.append(weakref.ref(tf.get_default_graph()))
        layers = tf.keras.layers
        return tf.keras.Sequential([layers.Dense(4, input_shape=(2,)), layers.Dropout(0.5)])

    run = experiment(tmp_path, {"train.env_steps": 64}, torso_fn=torso)
    run.train()
    run.evaluate(episodes=1)
    gc.collect()
    gc.collect()  # The first frees what holds the keys of Keras's weak dictionaries.
    assert len(graphs) >= 2 and not any(graph() for graph in graphs)
