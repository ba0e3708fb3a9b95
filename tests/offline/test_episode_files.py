import json
import re

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs.batches import Episode
from rl_estimator.offline.episode_files import read_episodes, write_episodes
from rl_estimator.offline.log_files import read_log
from rl_estimator.specs import BoxActions, DiscreteActions, EnvSpec, Input
from tests.cli.environments import NameTheBit
from tests.manual.pages import DOCS, blocks
from tests.support import saved_store, tiny

SPEC = EnvSpec((Input("observation", "box", (3,), "float32"),), DiscreteActions((2,), (0,)))


def by_hand(path, **changes):
    """Two episodes, of two steps and of one. A change to None leaves an array out."""
    arrays = {
        "format_version": 1,
        "episode_lengths": [2, 1],
        "terminated": [True, False],
        "observation": np.arange(15).reshape(5, 3) / 2,
        "action": [1, 0, 1],
        "reward": [1, 2, 4],
        **changes,
    }
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def test_a_file_from_plain_numpy_is_split_into_its_episodes(tmp_path):
    first, second = read_episodes([by_hand(tmp_path / "a.npz")], SPEC)
    assert first.observations["observation"][:, 0].tolist() == [0, 1.5, 3]
    assert second.observations["observation"][:, 0].tolist() == [4.5, 6]
    assert (first.actions.tolist(), first.rewards.tolist(), first.terminated) == ([1, 0], [1, 2], True)
    assert (second.actions.tolist(), second.rewards.tolist(), second.terminated) == ([1], [4], False)
    assert read_log([tmp_path / "a.npz"] * 2, rle.load_config()).file_rows == 6


@pytest.mark.parametrize(
    "actions, in_agent, in_file",
    [
        (BoxActions((0.0, -4.0), (10.0, 4.0), (2,)), [[-1, 0.5], [0, 1]], [[0, 2], [5, 4]]),
        (DiscreteActions((3,), (-1,)), [0, 2], [-1, 1]),
        (DiscreteActions((2, 3), (0, 0), (2,)), [1, 5], [[0, 1], [1, 2]]),
    ],
)
def test_files_hold_the_environments_own_units_and_types(tmp_path, actions, in_agent, in_file):
    picture = Input("observation_view", "image", (2, 2, 1), "uint8", ("view",), scale=255.0)
    spec = EnvSpec((picture,), actions)
    observations = {picture.name: np.arange(12, dtype="uint8").reshape(3, 2, 2, 1)}
    episode = Episode(observations, np.array(in_agent, actions.agent_dtype), np.array([0.1, 2]), True)
    write_episodes(tmp_path / "a.npz", [episode], spec)
    with np.load(tmp_path / "a.npz") as arrays:
        assert arrays["format_version"] == 2
        assert arrays["action"].tolist() == in_file and arrays[picture.name].dtype == np.uint8
    np.testing.assert_equal(read_episodes([tmp_path / "a.npz"], spec), [episode])


OTHER_SPACES = json.dumps(EnvSpec(SPEC.inputs, DiscreteActions((3,), (0,))).to_json())


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"reward": [1, np.nan, 4]}, "reward[1] is nan"),
        ({"observation": np.full((5, 3), np.inf)}, "observation[0, 0] is inf"),
        ({"observation": np.zeros((5, 4))}, "observation has shape [5, 4]"),
        ({"observation": np.zeros((3, 3))}, "observation has 3 rows, and episode_lengths calls for 5"),
        ({"observation_speed": np.zeros(5)}, "observation_speed, which this environment lacks"),
        ({"action": [1, 0, 2]}, "action holds 2"),
        ({"action": [1, 0, 0.5]}, "action[2] is 0.5"),
        ({"action": [1, 0]}, "action has 2 rows"),
        ({"terminated": None}, "no terminated"),
        ({"terminated": [0, 1, 0]}, "terminated has 3 rows"),
        ({"episode_lengths": [3, 0]}, "episode_lengths must"),
        ({"format_version": 3}, "format version 3"),
        ({"spaces": OTHER_SPACES}, "Its action is"),
        ({"spaces": "[]"}, "spaces is not"),
        ({"reward": np.array([1, 2, {}], object)}, "reward cannot be read"),
    ],
)
def test_a_bad_file_is_refused_with_the_field_and_the_cause(tmp_path, changes, message):
    with pytest.raises(rle.UserError, match=re.escape(message)) as refusal:
        read_episodes([by_hand(tmp_path / "a.npz", **changes)], SPEC)
    assert "a.npz" in str(refusal.value)


def test_a_file_cut_short_anywhere_is_refused(tmp_path):
    whole = by_hand(tmp_path / "a.npz").read_bytes()
    for size in range(0, len(whole), 37):
        (tmp_path / "a.npz").write_bytes(whole[:size])
        with pytest.raises(rle.UserError, match="cut short"):
            read_episodes([tmp_path / "a.npz"], SPEC)


def test_an_action_that_its_mask_forbids_is_refused(tmp_path):
    spec = EnvSpec((*SPEC.inputs, Input("action_mask", "mask", (2,), "bool")), SPEC.actions)
    masks = [[0, 1], [1, 0], [0, 0], [0, 1], [1, 0]]
    assert len(read_episodes([by_hand(tmp_path / "a.npz", action_mask=masks)], spec)) == 2
    with pytest.raises(rle.UserError, match=re.escape("action[2] is forbidden")):
        read_episodes([by_hand(tmp_path / "a.npz", action_mask=masks, action=[1, 0, 0])], spec)


@pytest.mark.parametrize("env, algo, core", [("CartPole-v1", "dqn", "gru"), ("Pendulum-v1", "td3", "none")])
@pytest.mark.long
def test_recorded_episodes_score_as_they_did_when_played(tmp_path, env, algo, core):
    # A file's episodes share batches, and so would get other draws of TD3's target noise.
    no_draws = {"agent.target_noise": 0} if algo == "td3" else {}
    config = tiny(
        env, algo, {"network.core": core, "env.max_episode_steps": 30, "eval.num_envs": 2, **no_draws}
    )
    rle.Experiment(config, tmp_path / "run").train()
    played = rle.Experiment(None, tmp_path / "run").evaluate(3, record=tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as arrays:
        assert arrays["reward"].sum() / 3 == pytest.approx(played["return_mean"])
    unmade = rle.Experiment(None, tmp_path / "run", env_fn=lambda: pytest.fail("An environment was made."))
    logged = unmade.evaluate(data=tmp_path / "a.npz")
    assert logged["action_agreement"] == 1
    for name in ("loss", "value_error", "return_mean", "episodes"):
        assert logged[name] == pytest.approx(played[name], rel=1e-3)


def test_agreement_counts_the_logged_actions_that_the_policy_would_take(command, cartpole_run, tmp_path):
    observations = np.random.default_rng(0).normal(0, 0.1, (5, 4)).astype(np.float32)
    policy = rle.load_policy(cartpole_run)
    actions = [policy.act(observation, policy.initial_state())[0] for observation in observations[:4]]
    actions[2] = 1 - actions[2]
    arrays = {"observation": observations, "action": actions, "reward": [1, 2, 3, 4]}
    path = by_hand(tmp_path / "a.npz", episode_lengths=[4], terminated=[True], **arrays)
    out = command("evaluate", f"--model_dir={cartpole_run}", f"--data={path}").out
    assert "logged return 10 " in out and out.endswith("agreement 75%\n")


@pytest.mark.long
def test_the_documented_example_fills_replay_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks(DOCS / "reference/episodes.md", "python")[0], {})
    logged = len(np.load("random.npz")["reward"])
    for total in (96, 160):
        settings = {"replay.prefill": ["random.npz"], "train.env_steps": total, "network.core": "lstm"}
        run = rle.Experiment(tiny("CartPole-v1", "dqn", settings), "run")
        run.train()
    store = saved_store(run)
    assert np.count_nonzero(store.columns["age"][: store.written[0]]) == logged + 160


def test_a_task_is_learned_from_logged_episodes_alone(tmp_path):
    random = np.random.default_rng(0)
    bits, actions = random.integers(2, size=(20, 9)), random.integers(2, size=(20, 8))
    observations = np.stack([bits, np.tile(np.arange(9), (20, 1)), random.random((20, 1)).repeat(9, 1)], 2)
    path = by_hand(
        tmp_path / "a.npz",
        episode_lengths=[8] * 20,
        terminated=[True] * 20,
        observation=observations.reshape(-1, 3),
        action=actions.ravel(),
        reward=(actions == bits[:, :8]).ravel(),
    )
    settings = {
        "replay.prefill": [str(path)],
        "agent.discount": 0,
        "agent.learning_rate": 0.02,
        "agent.learning_rate_schedule": "constant",
        "train.xla": False,
        **{"train.env_steps": 1, "train.warmup_steps": 1, "train.updates": 200, "train.batch_size": 32},
    }
    run = rle.Experiment(tiny(None, "dqn", settings), tmp_path / "run", env_fn=NameTheBit)
    run.train()
    assert run.evaluate(5)["return_mean"] == 8
