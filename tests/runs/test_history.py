"""`network.history` in whole runs, on a task whose actions take effect late."""

import shutil

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.system.compat import tf
from tests.envs.fakes import gym, spaces
from tests.runs.walks import checkpoints, everything
from tests.support import checkpoint_values, saved_store, tiny_settings

long = pytest.mark.long


class Pipe(gym.Env):
    """A bit comes out `delay` steps after it went in. Putting in its opposite pays, before it is seen."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)
    steps_to_a_crash = -1

    def __init__(self, delay=2):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = [0] * self.delay
        return np.float32([0.5]), {}

    def step(self, action):
        Pipe.steps_to_a_crash -= 1
        if not Pipe.steps_to_a_crash:
            raise ZeroDivisionError
        self.bits.append(action)
        out = self.bits[-1 - self.delay]
        return np.float32([out]), float(action != out), False, len(self.bits) == 30 + self.delay, {}


def settings(algo="dqn", **more):
    own = {"train.env_steps": 620, "agent.schedule_steps": 2000, "checkpoint.every_steps": 200}
    own.update({"exploration.decay_steps": 100, "train.warmup_steps": 0 if algo == "ppo" else 500})
    return tiny_settings(f"{__name__}:Pipe", algo, {**own, **more})


def trained(folder, algo="dqn", **more):
    run = rle.Experiment(settings(algo, **more), folder)
    run.train()
    return run


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    quick = {"train.updates": 50, "train.batch_size": 32, "network.hidden": [32], "agent.learning_rate": 0.01}
    quick.update({"agent.discount": 0.5, "agent.n_step": 1, "train.env_steps": 700})
    return trained(tmp_path_factory.mktemp("learned"), **quick)


@pytest.fixture(scope="module")
def exported(learned, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    learned.export(folder)
    return folder


def play(policy, overridden=(), records=True):
    """The rewards of the steps that were the policy's own."""
    env, state, rewards = Pipe(), policy.initial_state(), []
    observation, _ = env.reset()
    for step in range(30):
        action, state = policy.act(observation, state)
        if step in overridden:
            action = 1 - action
            state = policy.record_action(state, action) if records else state
        observation, reward, *_ = env.step(action)
        rewards += [reward] * (step not in overridden)
    return rewards


def test_warmup_finds_the_delay_and_the_export_plays_the_task(learned, exported):
    assert learned.config.network.history == 4
    assert play(rle.load_policy(exported)) == [1] * 30


def test_an_overridden_action_is_recorded(exported):
    policy, overridden = rle.load_policy(exported), (3, 10, 11, 20)
    assert min(play(policy, overridden)) == 1 and min(play(policy, overridden, records=False)) == 0
    states = policy.act([[0.5], [0.5]], policy.initial_state(2))[1]
    assert policy.record_action(states, [0, 1])[:, -1].tolist() == [0, 1]
    for action, problem in (([0, 2], "outside its range"), ([0], "1 rows")):
        with pytest.raises(rle.UserError, match=problem):
            policy.record_action(states, action)


def test_a_call_without_the_state_is_refused(learned, exported):
    policy, one = rle.load_policy(exported), {"observation": [[0.5]]}
    for call in (
        lambda: policy.act([0.5]),
        lambda: policy.predict([0.5]),
        lambda: policy.predict_inputs(one),
        lambda: learned.input_fn(one)("infer"),
    ):
        with pytest.raises(rle.UserError, match="state"):
            call()


def test_auto_gives_way_to_what_is_there_already(learned, exported, tmp_path):
    def planned(torso_fn=None, **more):
        return rle.Experiment(settings(**more), tmp_path, torso_fn=torso_fn).config.network.history

    core = {"network.core": "gru"}
    assert (planned(), planned(**core), planned(tf.keras.Sequential, **core)) == ("auto", 1, 0)
    assert planned(**{"train.warm_start_from": learned.model_dir, "network.history": "auto"}) == 4
    assert planned(**{"checkpoint.export_best_to": exported, "eval.every_steps": 600}) == 4
    assert rle.Experiment({"network.history": "auto"}, learned.model_dir).config.network.history == 4
    with pytest.raises(rle.UserError, match="network.history: 4 in the run"):
        rle.Experiment({"network.history": 2}, learned.model_dir)


@pytest.mark.parametrize(
    "algo, more",
    [
        ("dqn", {"env.num_envs": 3, "replay.prioritized": True, "replay.capacity": 540}),
        pytest.param("sac", {"train.overlap": True}, marks=long),
        pytest.param("ppo", {}, marks=long),
    ],
)
def test_it_resumes_exactly_from_before_and_after_the_choice(tmp_path, monkeypatch, capsys, algo, more):
    """The first crash comes when config.yaml has the choice, and the newest checkpoint has not."""
    opened_early = rle.Experiment(settings(algo, **more), tmp_path / "run")
    monkeypatch.setattr(Pipe, "steps_to_a_crash", 750 if algo == "ppo" else 540)
    with pytest.raises(ZeroDivisionError):
        trained(tmp_path / "run", algo, **more)
    assert "need their state" in capsys.readouterr().err
    assert checkpoints(tmp_path / "run")[-1].name.endswith("warmup") == (algo != "ppo")
    trained(tmp_path / "run", algo, **{**more, "train.env_steps": 580})
    trained(tmp_path / "run", algo, **more), trained(tmp_path / "twin", algo, **more)
    run, twin = everything(tmp_path / "run"), everything(tmp_path / "twin")
    assert (run["variables"], run["collect"]) == (twin["variables"], twin["collect"])
    assert opened_early.config.network.history == 4

    store = saved_store(opened_early)
    for episode in run["collect"]["collector"]["playing"]:  # Its state holds the actions that were explored.
        count = min(episode["age"], 4)
        rows = store.slots(episode["env"], store.written[episode["env"]] - np.arange(count, 0, -1))
        state = np.frombuffer(episode["state"], np.float32)
        assert state[len(state) - count :].tolist() == store.columns["action"][rows].tolist()


@long
def test_a_network_that_was_saved_inside_warmup_is_kept(tmp_path, caplog):
    trained(tmp_path, **{"train.env_steps": 100})
    assert trained(tmp_path).policy().state_size == 0 and "should see 4 earlier steps" in caplog.text


@long
def test_a_folder_that_serves_no_state_keeps_its_signature(tmp_path):
    trained(tmp_path / "old", **{"network.history": 0}).export(tmp_path / "served")
    trained(tmp_path / "new", **{"checkpoint.export_best_to": tmp_path / "served", "eval.every_steps": 600})
    assert (tmp_path / "served" / "2").exists() and rle.load_policy(tmp_path / "served").state_size == 0


@long
def test_a_warm_start_and_onnx_play_as_the_run_does(learned, tmp_path):
    own = {"env.id": f"{__name__}:Pipe", "train.env_steps": 100, "train.warmup_steps": 100}
    run = rle.Experiment({**own, "train.warm_start_from": learned.model_dir}, tmp_path / "run")
    run.train()
    assert play(run.policy(0)) == [1] * 30
    pytest.importorskip("tf2onnx")
    assert min(play(rle.load_policy(learned.export(tmp_path / "onnx", format="onnx")), (3, 10))) == 1


@long
def test_logged_episodes_are_scored_with_their_own_actions(learned, tmp_path):
    other = trained(tmp_path / "other", **{"network.core": "gru"})
    other.evaluate(20, record=tmp_path / "other.npz"), learned.evaluate(20, record=tmp_path / "own.npz")
    assert other.evaluate(data=tmp_path / "other.npz")["action_agreement"] == 1
    assert learned.evaluate(data=tmp_path / "own.npz", estimate=True)["action_agreement"] == 1


@long
def test_a_stock_estimator_leaves_auto_off_and_takes_a_number(tmp_path):
    for history, expected in (("auto", 0), (2, 2)):
        folder = tmp_path / str(history)
        parts = rle.EstimatorParts(settings(**{"network.history": history}), folder)
        tf.estimator.Estimator(parts.model_fn, str(folder)).train(parts.train_input_fn)
        assert rle.Experiment(None, folder).config.network.history == parts.config.network.history == expected
    shutil.rmtree(folder)

    def own_model_fn(features, mode, config):
        spec = tf.estimator.EstimatorSpec(mode, loss=tf.constant(0.0), train_op=tf.no_op())
        return parts.attach(spec, config, act=None)

    with pytest.raises(rle.UserError, match="network.history works only with our model_fn"):
        tf.estimator.Estimator(own_model_fn, str(folder)).train(parts.train_input_fn)


@long
def test_ray_actors_build_the_network_that_warmup_chose(tmp_path):
    pytest.importorskip("ray")
    run = trained(tmp_path, **{"distributed.actors": 1, "train.env_steps": 800})
    assert run.config.network.history == 4 and checkpoint_values(tmp_path)["global_step"] > 0
