"""An action of several parts, from training through episode files and exports to the server."""

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs.tasks import ToolAndForce
from rl_estimator.offline.episode_files import read_episodes
from rl_estimator.specs import EnvSpec
from tests.policies.serving.clients import serving
from tests.policies.worlds import Short, spaces
from tests.support import tiny

ACTIONS = {
    "mixed": spaces.Dict(
        {
            "力": spaces.Box(0, 9, (2,)),
            "grip": spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiBinary(2)]),
        }
    ),
    "few": spaces.Tuple([spaces.Discrete(3), spaces.MultiDiscrete([2, 4])]),
    "wide": spaces.MultiDiscrete([[10, 10, 10], [10, 10, 3]]),
    "numbers": spaces.Dict(a=spaces.Box(0, 1, ()), b=spaces.Box(-5, 5, (2,), np.int32)),
}
OUTPUTS = {
    "mixed": {"action__": (2,), "action_grip_0": (), "action_grip_1": (2,), "probabilities": (7,)},
    "few": {"action_0": (), "action_1": (2,), "q_values": (24,)},
    "wide": {"action": (2, 3), "q_values": (53,)},
    "numbers": {"action_a": (), "action_b": (2,)},
}


class Parts(Short):
    observation_space = spaces.Dict({"温度": spaces.Box(-9, 9, (2,)), "湿度": spaces.Box(-9, 9, (1,))})

    def __init__(self, actions):
        self.action_space = ACTIONS[actions]

    def observe(self):
        return {
            key: np.float32(self.np_random.normal(size=x.shape)) for key, x in self.observation_space.items()
        }

    def pay(self, action):
        assert self.action_space.contains(action), action
        return self.seen["湿度"][0] * spaces.flatten(self.action_space, action)[0]


@pytest.mark.long
@pytest.mark.parametrize(
    "name, core",
    [
        ("mixed", "none"),
        ("wide", "none"),
        ("few", "none"),
        ("numbers", "lstm"),
        ("mixed", "gtrxl"),
        ("wide", "gru"),
    ],
)
def test_every_way_to_run_the_policy_gives_the_same_parts(name, core, tmp_path):
    settings = {"env.kwargs.actions": name, "network.core": core}
    run = rle.Experiment(tiny(None, None, settings), tmp_path / "run", env_fn=Parts)
    run.train()
    run.evaluate(episodes=1, record=tmp_path / "played.npz")
    spec = EnvSpec.from_json(run.policy().description["spaces"])
    (episode,) = read_episodes([tmp_path / "played.npz"], spec)
    played = [spec.actions.by_part(action) for action in episode.actions]

    def check(predict, state):
        for step, parts in enumerate(played):
            inputs = {key: column[step][None] for key, column in episode.observations.items()}
            outputs = predict({**inputs, **({"state": state} if state.size else {})})
            state = outputs.get("next_state", state)
            assert {key: outputs[key].shape[1:] for key in OUTPUTS[name]} == OUTPUTS[name]
            for key, value in parts.items():
                np.testing.assert_allclose(outputs[key][0], value, atol=1e-4)

    for format in ("saved_model", "onnx"):
        policy = rle.load_policy(run.export(tmp_path / format, format=format))
        check(policy.predict_inputs, policy.initial_state(1))
        with serving(tmp_path / format) as client:
            check(client.predict, policy.initial_state(1))
        action, _ = policy.act(Parts(name).reset(seed=0)[0], policy.initial_state())
        assert ACTIONS[name].contains(action)

    again = tiny(None, None, {**settings, "replay.prefill": [tmp_path / "played.npz"]})
    assert rle.Experiment(again, tmp_path / "prefilled", env_fn=Parts).train()["updates"]


@pytest.mark.long
def test_a_mixed_task_is_solved_and_its_export_plays_the_same(tmp_path):
    run = rle.Experiment({"train.env_steps": 20_000}, tmp_path / "run", env_fn=ToolAndForce)
    random_return = run.train()["random_return"]
    returns = []
    for policy in (run.policy(), rle.load_policy(run.export(tmp_path / "export"))):
        env, total = ToolAndForce(), 0
        for seed in range(20):
            observation, _ = env.reset(seed=seed)
            for _ in range(20):
                observation, reward, *_ = env.step(policy.act(observation)[0])
                total += reward / 20
        returns.append(total)
    assert returns[0] > 200 - 0.1 * (200 - random_return)
    assert returns[1] == pytest.approx(returns[0], abs=1e-3)
