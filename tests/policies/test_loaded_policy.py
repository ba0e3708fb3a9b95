"""`load_policy`, and the policy object over each kind of folder."""

import json
import shutil

import numpy as np
import pytest

import rl_estimator as rle
from tests.policies.serving.clients import serving
from tests.policies.worlds import Cue, Menu


@pytest.fixture(scope="module", params=["run", "saved_model", "onnx"])
def source(request):
    return request.param


@pytest.fixture(scope="module")
def remembering(shipped, source):
    return rle.load_policy(shipped("cue").folder / source)


def test_interleaved_episodes_keep_their_own_cues(remembering):
    envs = [Cue() for _ in range(6)]
    observations = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
    assert set(observations) == {1, 2}
    states, together = [remembering.initial_state() for _ in envs], remembering.initial_state(6)
    for _ in range(4):
        actions, together = remembering.act(observations, together)
        rewards = []
        for index, env in enumerate(envs):
            action, states[index] = remembering.act(observations[index], states[index])
            assert type(action) is int and action == actions[index]
            observations[index], reward, *_ = env.step(action)
            rewards.append(reward)
        np.testing.assert_allclose(states, together, atol=1e-5)
    assert rewards == [1] * 6


# The state holds the LSTM's 2 x 16 numbers, a count of the earlier steps and the last action.
@pytest.mark.parametrize(
    "observation, state, message",
    [
        (1, None, r"state is missing.*float32 \[34\].*policy.initial_state\(\)"),
        (1, np.zeros(31), r"state has shape \[31\].*\[34\].*policy.initial_state\(\)"),
        (1, [np.zeros(16), np.zeros(15)], r"state has shape \[2\].*\[34\]"),
        ([1, 2], np.zeros(34), r"state has shape \[34\].*\[2, 34\].*policy.initial_state\(2\)"),
        (1, np.full(34, np.nan), r"state\[0\] is nan"),
        (3, np.zeros(34), "outside its range 0 to 2"),
        (0.5, np.zeros(34), "0.5"),
    ],
)
def test_bad_input_names_the_remedy(remembering, observation, state, message):
    with pytest.raises(rle.UserError, match=message):
        remembering.act(observation, state)


def test_the_same_loop_works_without_memory(shipped, source):
    policy = rle.load_policy(shipped("td3-none").folder / source)
    action, state = policy.act([0.5, -1], policy.initial_state())
    assert (action.shape, action.dtype, state.shape) == ((2,), np.float32, (0,))
    actions, states = policy.act([[0, 0], [0.5, -1], [1, 1]])
    assert states.shape == policy.initial_state(3).shape
    np.testing.assert_allclose(actions[1], action, atol=1e-5)
    with pytest.raises(rle.UserError, match="Did you mean value"):
        policy.predict([0, 0], outputs=["values"])


@pytest.mark.parametrize("method", ["act", "predict"])
@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"action_mask": [0, 0, 0, 1]}, "trained without masks"),
        ({"action_mask": "junk"}, "trained without masks"),
        ({"observation": {"observation": [0, 0], "action_mask": [0, 1]}}, "trained without masks"),
        ({"state": [0, 0, 0, 1]}, "no memory"),
        ({"state": "junk"}, "no memory"),
    ],
)
def test_what_a_policy_cannot_use_is_refused(shipped, source, method, arguments, message):
    policy = rle.load_policy(shipped("td3-none").folder / source)
    with pytest.raises(rle.UserError, match=message):
        getattr(policy, method)(**{"observation": [0, 0], **arguments})


def test_so_it_is_on_the_other_ways_to_a_policy(shipped):
    plain = shipped("td3-none")
    with pytest.raises(rle.UserError, match="Leave out torso_fn"):
        rle.load_policy(plain.onnx, torso_fn=list)
    with pytest.raises(rle.UserError, match="list of names"):
        rle.load_policy(plain.onnx).predict([0, 0], outputs=[])
    for name, message in (("action_mask", "without masks"), ("state", "no memory")):
        with pytest.raises(rle.UserError, match=message):
            rle.Experiment(None, plain.run).input_fn({"observation": [[0, 0]], name: [[0, 1]]})
    with serving(plain.onnx) as client:
        for body in (
            {"instances": [[0, 0]], "action_mask": [[False, True]]},
            {"instances": [{"observation": [0, 0], "action_mask": [False, True]}]},
        ):
            status, reply = client.call(":predict", body)
            assert status == 400 and "action_mask" in reply["error"]


def test_an_export_has_the_current_format_and_the_first_still_opens(shipped, tmp_path):
    folder = shutil.copytree(shipped("td3-none").onnx / "1", tmp_path / "1")
    policy = rle.load_policy(folder)
    assert policy.description["format_version"] == 3
    (folder / "policy.json").write_text(json.dumps({**policy.description, "format_version": 1}))
    np.testing.assert_equal(rle.load_policy(folder).act([0, 1]), policy.act([0, 1]))


def test_a_dict_goes_in_as_the_environment_gives_it(shipped):
    policy = rle.load_policy(shipped("menu").onnx / "1" / "model.onnx")
    observation, state = Menu().reset(seed=0)[0], policy.initial_state()
    assert observation["action_mask"][policy.act(observation, state)[0] + 1]
    assert [policy.act(observation, state, action_mask=mask)[0] for mask in np.eye(3)] == [-1, 0, 1]
    with pytest.raises(rle.UserError, match="allows no action"):
        policy.act(observation, state, action_mask=[0, 0, 0])
    del observation["dish"]
    with pytest.raises(rle.UserError, match="no part 'dish'"):
        policy.act(observation, state)


def test_a_wrong_path_or_checkpoint_is_named(shipped, tmp_path):
    with pytest.raises(rle.UserError, match="misspelt holds neither an export nor a run"):
        rle.load_policy(tmp_path / "misspelt")
    with pytest.raises(rle.UserError, match="holds one checkpoint"):
        rle.load_policy(shipped("dqn-none").onnx, checkpoint=160)


@pytest.mark.parametrize(
    "file",
    [
        "onnx/1/model.onnx",
        "onnx/1/policy.json",
        "saved_model/1/saved_model.pb",
        "saved_model/1/variables/variables.index",
        "saved_model/1/variables/variables.data-00000-of-00001",
    ],
)
def test_a_cut_file_is_reported(shipped, tmp_path, file):
    format = file.split("/")[0]
    shutil.copytree(shipped("dqn-none").folder / format, tmp_path / format)
    whole = (tmp_path / file).read_bytes()
    (tmp_path / file).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(rle.UserError, match="Export (it|the policy) again"):
        rle.load_policy(tmp_path / format)


@pytest.mark.parametrize(
    "change, message", [({"format_version": 4}, "Upgrade rl_estimator"), ({"spaces": {}}, "is damaged")]
)
def test_a_description_that_is_not_understood_is_refused(shipped, tmp_path, change, message):
    description = json.loads((shipped("dqn-none").onnx / "1" / "policy.json").read_text())
    (tmp_path / "policy.json").write_text(json.dumps({**description, **change}))
    with pytest.raises(rle.UserError, match=message):
        rle.load_policy(tmp_path)
