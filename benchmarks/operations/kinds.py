"""The runs that get killed. Between them they hold every kind of state that a checkpoint has."""

from typing import Any, Dict, NamedTuple, Tuple

TEACHER, LOG, TABLE = "teacher", "teacher.npz", "offers.csv"  # In the folder where the runs take place.
_APPLIED, _TASKS = "rl_estimator.envs.applied", "benchmarks.rules.tasks"

PATHS = {
    "C": {"train.native": True},
    "TensorFlow": {"train.native": False, "train.xla": False},
    "XLA": {"train.native": False, "train.xla": True},
}
_BOTH = ("C", "TensorFlow")

# Replay wraps round, and no period is a multiple of another.
COMMON = {
    "network.hidden": [16, 16],
    "train.updates": 4,
    "train.batch_size": 16,
    "train.log_every_steps": 110,
    "checkpoint.every_steps": 190,
    "checkpoint.keep": 2,
}
IN_AN_ENVIRONMENT = {
    "replay.capacity": 1500,
    "train.env_steps": 3000,
    "train.collect_steps": 64,
    "eval.every_steps": 700,
    "eval.episodes": 1,
}
_WARMUP = {"train.warmup_steps": 500}
_CORE = {"network.core_size": 16, "replay.sequence_length": 3}


class Kind(NamedTuple):
    about: str
    paths: Tuple[str, ...]
    settings: Dict[str, Any]
    # Settings that the run must turn on by itself, and metrics that it must write, to be what `about` says.
    shows: Tuple[str, ...] = ()


KINDS = {
    "horizon": Kind(
        "DQN with priorities, a trial of a longer horizon, and a change to one-step returns",
        _BOTH,
        {
            **_WARMUP,
            "env.id": f"{_TASKS}:Advertising",
            "env.kwargs": {"weeks": 40},
            "replay.prioritized": True,
            "agent.one_step_from": 0.5,
        },
        ("agent.long_discount",),
    ),
    "fine_control": Kind(
        "TD3 on three environments, with narrowing noise and recency",
        _BOTH,
        {
            **_WARMUP,
            "env.id": "Pendulum-v1",
            "env.num_envs": 3,
            "agent.algo": "td3",
            "exploration.kind": "ornstein_uhlenbeck",
            "exploration.narrowing": 0.02,
        },
        ("replay.recency",),
    ),
    "controller": Kind(
        "SAC from a rule that keeps state, under limits, with a history that warm-up chose",
        _BOTH,
        {
            **_WARMUP,
            "env.id": f"{_TASKS}:Reactor",
            "env.max_episode_steps": 50,
            "env.info_metrics": {"trip": "sum", "travel": "mean"},
            "train.baseline": f"{_TASKS}:PiController",
            "train.limits": {"trip": 0.1, "travel": 0.5},
            "eval.limit_episodes": 32,
        },
        ("network.history", "baseline_weight", "multiplier/travel", "exploration.narrowing"),
    ),
    "items": Kind(
        "Items and a rule, on one instance that is evaluated on other data, with a patience",
        _BOTH,
        {
            **_WARMUP,
            "env.id": f"{_APPLIED}:Inventory",
            "env.single_instance": True,
            "env.info_metrics": {"fill_rate": "last"},
            "eval.env_kwargs": {"period": "validation"},
            "train.baseline": f"{_APPLIED}:base_stock",
            "train.patience_evaluations": 3,
        },
        ("network.items", "baseline_weight"),
    ),
    "ppo": Kind(
        "PPO with a GRU on two environments, a horizon from a probe, and the novelty bonus",
        _BOTH,
        {
            **_CORE,
            "env.id": "Pendulum-v1",
            "env.num_envs": 2,
            "env.max_episode_steps": 50,
            "agent.algo": "ppo",
            "agent.novelty_bonus": True,
            "network.core": "gru",
            "train.batch_size": 4,
        },
        ("agent.long_discount", "network.history"),
    ),
    "table": Kind(
        "FQI on a table with missing values and allowed actions",
        _BOTH,
        {
            "data.files": [TABLE],
            "data.observation": ["town", "age"],
            "data.action": ["offer"],
            "data.allowed": ["may_0", "may_1", "may_2"],
            "data.updates": 600,
            "train.log_every_steps": 22,
            "checkpoint.every_steps": 38,
        },
        ("agent.value_summary",),
    ),
    "log": Kind(
        "IQL on a log, of which a part is held out",
        _BOTH,
        {
            "data.files": [LOG],
            "data.holdout": 0.2,
            "data.updates": 600,
            "agent.algo": "iql",
            "train.log_every_steps": 22,
            "checkpoint.every_steps": 38,
        },
    ),
    "parameter_noise": Kind(
        "DDPG with parameter noise",
        ("C",),
        {**_WARMUP, "env.id": "Pendulum-v1", "agent.algo": "ddpg", "exploration.kind": "parameter_noise"},
    ),
    "recurrent": Kind(
        "DQN with an LSTM, from a warm start",
        ("TensorFlow",),
        {**_WARMUP, "env.id": "CartPole-v1", "train.warm_start_from": TEACHER},
        ("network.history",),
    ),
    "reinforce": Kind(
        "REINFORCE", ("TensorFlow",), {"env.id": "CartPole-v1", "agent.algo": "reinforce", "train.updates": 1}
    ),
    "searching": Kind(
        "SAC after a warm-up that shows nothing, with held actions",
        ("C",),
        {"env.id": "MountainCarContinuous-v0", "env.max_episode_steps": 100},
        ("exploration.hold_steps",),
    ),
    "hindsight": Kind(
        "Hindsight replay with priorities",
        ("XLA",),
        {**_WARMUP, "env.id": f"{_APPLIED}:BitFlip", "env.kwargs": {"bits": 5}, "replay.prioritized": True},
    ),
    "overlap": Kind(
        "Mixed actions, collected while the round learns",
        ("C",),
        {**_WARMUP, "env.id": "rl_estimator.envs.tasks:ToolAndForce", "train.overlap": True},
    ),
}
# The run that a warm start begins with, and that plays the log.
OF_THE_TEACHER = {
    **COMMON,
    **IN_AN_ENVIRONMENT,
    **_CORE,
    **_WARMUP,
    "env.id": "CartPole-v1",
    "network.core": "lstm",
    "replay.burn_in": 1,
    "train.env_steps": 700,
}
