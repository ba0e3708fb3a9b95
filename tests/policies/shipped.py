"""Tiny runs, each trained and exported once, and ways to replay their episodes.

xdist gives the tests of one file to several workers, so the runs are shared on disk, under a lock.
"""

import fcntl
import shutil

import numpy as np

import rl_estimator as rle
from rl_estimator.envs.batches import select
from rl_estimator.envs.factory import make_env
from rl_estimator.model.acting import GraphActor
from rl_estimator.storage.files import load_state, save_state
from rl_estimator.system.compat import tf
from tests.support import tiny

WORLDS = "tests.policies.worlds:"
CORES = ("none", "lstm", "gru", "gtrxl")
LEARNS = {"agent.learning_rate": 0.02, "agent.discount": 0.5, "agent.n_step": 1, "network.hidden": [16]}
REPLAYS = {"train.updates": 16, "train.batch_size": 16}
ON_POLICY = {
    "agent.learning_rate": 0.01,
    "agent.discount": 0.1,
    "agent.entropy_bonus": 0.2,
    "train.env_steps": 960,
}
REMEMBERS = {
    **REPLAYS,
    "agent.learning_rate": 0.01,
    "agent.target_every_updates": 16,
    "network.core_size": 16,
    "train.env_steps": 800,
}

# By name: the environment, the algorithm and further settings.
RUNS = {
    f"{algo}-{core}": (
        WORLDS + ("Largest" if algo in ("dqn", "reinforce") else "Steering"),
        algo,
        {"network.core": core, **(ON_POLICY if algo == "reinforce" else REPLAYS)},
    )
    for algo in ("dqn", "td3", "sac", "reinforce")
    for core in CORES
}
RUNS.update(
    {
        "menu": (WORLDS + "Menu", "dqn", {"env.frame_stack": 2}),
        "cue": (WORLDS + "Cue", "dqn", {**REMEMBERS, "network.core": "lstm"}),
        "token": (
            "rl_estimator.envs.tasks:RepeatToken",
            "dqn",
            {
                **REMEMBERS,
                "network.core": "gtrxl",
                "env.kwargs": {"delay": 2, "length": 12},
            },
        ),
        "menu-gru": (WORLDS + "Menu", "reinforce", {"env.frame_stack": 2, "network.core": "gru"}),
        "planes": (WORLDS + "Planes", "dqn", {**REPLAYS, "agent.learning_rate": 0.003}),
        "taxi": ("Taxi-v3", "dqn", {"env.max_episode_steps": 12}),
        "blackjack": ("Blackjack-v1", "dqn", {"train.env_steps": 640, **REPLAYS, "train.batch_size": 64}),
        "rainbow": (
            WORLDS + "Largest",
            "dqn",
            {**REPLAYS, "agent.distribution": "c51", "agent.dueling": True, "exploration.kind": "noisy_net"},
        ),
        "quantile": (
            WORLDS + "Largest",
            "dqn",
            {**REPLAYS, "agent.distribution": "quantile", "exploration.kind": "parameter_noise"},
        ),
        "residual": (
            WORLDS + "Steering",
            "sac",
            {"network.residual": True, "network.hidden": [8, 8], "agent.value_rescaling": True},
        ),
        "keras": (WORLDS + "Largest", "dqn", {**REPLAYS, "network.torso": WORLDS + "normalized_torso"}),
        "half": (WORLDS + "TypedSteering", "td3", {**REPLAYS, "env.kwargs": {"dtype": "float16"}}),
        "unsigned": (WORLDS + "TypedSteering", "td3", {**REPLAYS, "env.kwargs": {"dtype": "uint16"}}),
        "ppo-gru": (WORLDS + "Menu", "ppo", {"network.core": "gru"}),
        "ppo-steering": (WORLDS + "Steering", "ppo", {}),
        "one-output": (WORLDS + "Steering", "reinforce", {"agent.baseline": "none"}),
    }
)
QUICK = ("dqn-none", "td3-none", "reinforce-none", "menu", "cue", "one-output")


class Shipped:
    def __init__(self, root, name):
        self.folder = root / name
        self.run, self.saved_model, self.onnx = (self.folder / x for x in ("run", "saved_model", "onnx"))
        with open(root / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (self.folder / "live.npz").exists():
                shutil.rmtree(self.folder, ignore_errors=True)
                self._build(*RUNS[name])
        self.live = load_state(self.folder / "live.npz")

    def _build(self, env, algo, settings):
        run = rle.Experiment(tiny(env, algo, {**LEARNS, "train.xla": "false", **settings}), self.run)
        player = LivePlayer(run.config)
        run.train(hooks=[player])
        run.export(self.saved_model)
        run.export(self.onnx, format="onnx")
        save_state(self.folder / "live.npz", player.episodes)


class LivePlayer(tf.train.SessionRunHook):
    """Plays whole greedy episodes with training's own actor, in training's session, as that ends."""

    def __init__(self, config):
        self.config = config

    def end(self, session):
        actor, env = GraphActor(session), make_env(self.config.env, None)
        self.episodes = []
        while sum(map(len, self.episodes)) < 24:
            seen, states = env.reset(len(self.episodes)), np.zeros((1, actor.state_size), np.float32)
            steps, ended = [], False
            while not ended:
                actions, states = actor.greedy(seen, states)
                action = np.array(env.spec.actions.to_env(actions[0]))
                steps.append({"inputs": select(seen, (0, ...)), "action": action, "next_state": states[0]})
                seen, _, terminated, truncated, *_ = env.step(actions[0])
                ended = terminated or truncated
            self.episodes.append(steps)
        env.close()


def replay(predict, state_size, episodes):
    """Every output at every step, by name. `predict` takes batches, and gets its own state back."""
    answers = []
    for steps in episodes:
        state = {"state": np.zeros((1, state_size), np.float32)} if state_size else {}
        for step in steps:
            answers.append(predict({**{name: x[None] for name, x in step["inputs"].items()}, **state}))
            state = {"state": answers[-1]["next_state"]} if state_size else {}
    return {name: np.concatenate([answer[name] for answer in answers]) for name in answers[0]}


def replay_policy(path, episodes):
    policy = rle.load_policy(path)
    return replay(policy.predict_inputs, policy.state_size, episodes)


def column(episodes, name):
    return np.array([step[name] for steps in episodes for step in steps])


def assert_same(found, expected):
    """Integers exactly, and floats within 1e-4. Only a run folder also gives every layer."""
    assert set(found) == set(expected) & {"action", "next_state", "q_values", "value", "probabilities"}
    for name in found:
        assert found[name].shape == expected[name].shape, name
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=1e-4, err_msg=name)
