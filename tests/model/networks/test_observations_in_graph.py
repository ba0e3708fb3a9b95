"""From an environment's own values to what the network sees."""

import numpy as np
import pytest

from rl_estimator import load_config
from rl_estimator.memory.windows import make_windows
from rl_estimator.model.networks.encoder import Encoder
from rl_estimator.system.compat import tf
from tests.envs.fakes import Fixed, collect, collector_of, first_of, made, spaces


def encode(spec, config, raw):
    with tf.Graph().as_default(), tf.Session() as session:
        return session.run(Encoder(config, spec)({name: tf.constant(array) for name, array in raw.items()}))


@pytest.mark.parametrize("env_id, width", [("FrozenLake-v1", 16), ("Blackjack-v1", 45)])
def test_integers_become_one_hot_codes(env_id, width):
    env = made(env_id)
    raw = first_of(env, 0)
    codes = encode(env.spec, load_config(), {name: array[None] for name, array in raw.items()})
    assert sum(code.shape[1] for code in codes.values()) == width
    for name, code in codes.items():
        assert code.sum() == code[0, raw[name]] == 1


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_stacks_shift_by_whole_frames_and_bytes_are_scaled_once(order):
    frames = np.random.default_rng(0).integers(256, size=(3, 6, 8, 3), dtype=np.uint8)
    frames[:, 0, 0, 0] = 255

    class Film(Fixed):
        def show(self):
            return frames[self.count].transpose(order)

    def film():
        return Film(spaces.Box(0, 255, frames[0].transpose(order).shape, np.uint8))

    config, spec = load_config({"env.frame_stack": 2}), made(env_fn=film).spec
    windows = make_windows(config, spec, 0, 10, 1)
    windows.store.write(0, collect(collector_of(film()), 2)[0])
    assert windows.store.columns["observation"][0].nbytes == 6 * 8 * 3
    stacks = windows.gather(np.zeros(2, int), np.arange(2))
    raw = np.concatenate([stacks["observation"][:, 0], stacks["next_observation"][1:, 0]])
    seen = encode(spec, config, {"observation": raw})["observation"]
    np.testing.assert_allclose(seen, np.concatenate([frames[[0, 0, 1]], frames], axis=-1) / 255, rtol=1e-6)
    assert seen.max() == 1.0


def test_acting_pads_a_stack_as_replay_does():
    spec = made(env_fn=Fixed).spec
    config = load_config({"env.frame_stack": 2, "network.normalize_observations": False})
    with tf.Graph().as_default(), tf.Session() as session:
        encoder, stacks = Encoder(config, spec), []
        for episode in ([1.0, 2.0, 3.0], [101.0, 102.0]):
            state = tf.zeros([1, encoder.state_size])
            for value in episode:
                stack, state = encoder.stack_frames({"observation": tf.constant([[value]])}, state)
                stacks.append(stack["observation"][0, :, 0])
        assert np.array(session.run(stacks)).tolist() == [[1, 1], [1, 2], [2, 3], [101, 101], [101, 102]]
