"""The work that is timed, said once and translated into each side's settings."""

from typing import Any, Dict, List, NamedTuple, Optional, Tuple

Settings = Dict[str, Any]

ENDLESS = 10**9  # Timed runs are stopped by the clock.
LEARNING_RATE = 1e-3
DISCOUNT = 0.99
EPSILON = 0.05  # Constant, because the peers skip the network on a random action.
TARGET_RATE = 0.005
NOISE_SCALE = 0.1


class Row(NamedTuple):
    title: str
    algo: str
    env: str
    hidden: List[int]
    batch_size: int
    collect_steps: int
    updates: int
    # warmup_steps is a multiple of log_every_steps, so the first line of metrics marks the first round.
    warmup_steps: int
    log_every_steps: int
    peer: str  # The one that comes closest.
    capacity: int = 100_000
    our_settings: Optional[Settings] = None  # In place of those that match the peer's.

    @property
    def target_every_steps(self) -> int:
        return min(256, self.log_every_steps)


# The network and options that a user gets, on the schedule of the peer's plain DQN.
_DEFAULT_DQN: Settings = {
    "env.id": "CartPole-v1",
    "train.env_steps": ENDLESS,
    "train.batch_size": 32,
    "train.collect_steps": 256,
    "train.updates": 64,
    "train.warmup_steps": 1024,
    "train.log_every_steps": 1024,
    "exploration.decay_steps": 1,
    "eval.every_steps": 0,
}

_SMALL_DQN = Row("DQN CartPole 64x64", "dqn", "CartPole-v1", [64, 64], 32, 256, 64, 1024, 1024, "sb3")
ROWS = {
    "sac_small": Row("SAC Pendulum 64x64", "sac", "Pendulum-v1", [64, 64], 128, 32, 32, 1024, 256, "rltools"),
    "td3_small": Row("TD3 Pendulum 64x64", "td3", "Pendulum-v1", [64, 64], 128, 32, 32, 1024, 256, "rltools"),
    "dqn_default": _SMALL_DQN._replace(title="Our default DQN 64x64", our_settings=_DEFAULT_DQN),
    "sac": Row("SAC Pendulum 256x256", "sac", "Pendulum-v1", [256, 256], 256, 32, 32, 256, 64, "sbx"),
    # Stable-Baselines3's defaults: ten passes over 2,048 steps.
    "ppo": Row("PPO CartPole 64x64", "ppo", "CartPole-v1", [64, 64], 64, 2048, 320, 0, 2048, "sb3"),
    "cnn": Row("DQN Nature CNN 84x84x4", "dqn", "frames", [], 32, 32, 8, 128, 64, "sb3", capacity=10_000),
}

# Whole runs, with evaluation and saving.
BARE_RUNS: Dict[str, Settings] = {
    "discrete": {"env.id": "CartPole-v1", "train.env_steps": 50_000},
    "continuous": {"env.id": "Pendulum-v1", "train.env_steps": 15_000},
    "recurrent": {"env.id": "CartPole-v1", "train.env_steps": 25_000, "network.core": "lstm"},
}

# On two cores, with rounds that take about as long to learn as to collect.
_BALANCED = _SMALL_DQN._replace(batch_size=64, updates=128, log_every_steps=4096, warmup_steps=4096)
OVERLAP_ROWS = {
    "short_rounds": _BALANCED,
    "long_rounds": _BALANCED._replace(
        collect_steps=1024, updates=512, log_every_steps=16384, warmup_steps=16384
    ),
}
OVERLAP = {"in turn": False, "overlapping": True}


def _algorithm_settings(row: Row) -> Tuple[Settings, Settings]:
    """Our settings and the peers', side by side."""
    if row.algo == "ppo":  # The peer clips gradients, so we do too.
        epochs = row.updates * row.batch_size // row.collect_steps
        return {"agent.max_gradient_norm": 0.5}, {"n_steps": row.collect_steps, "n_epochs": epochs}
    # Neither warm-up nor the budget may change how these two explore.
    steady = {
        "exploration.hold_steps": 1,
        "exploration.warmup_hold_steps": 1,
        "exploration.decay_steps": ENDLESS // 5,
    }
    if row.algo == "dqn":
        ours = {
            **steady,
            "agent.double_q": False,
            "agent.dueling": False,
            "agent.loss": "huber",
            "agent.target_every_updates": row.target_every_steps * row.updates // row.collect_steps,
            "agent.target_rate": 1.0,
            "exploration.kind": "epsilon_greedy",
            "exploration.initial_epsilon": EPSILON,
            "exploration.final_epsilon": EPSILON,
        }
        return ours, {
            "target_update_interval": row.target_every_steps,
            "tau": 1.0,
            "exploration_initial_eps": EPSILON,
            "exploration_final_eps": EPSILON,
        }
    ours = {"agent.loss": "squared", "agent.twin_critics": True, "agent.target_rate": TARGET_RATE}
    if row.algo == "sac":
        ours.update({"agent.actor_every_updates": 1, "agent.target_every_updates": 1})
        ours.update({"agent.initial_temperature": 1.0, "agent.target_entropy": None})
        return ours, {"tau": TARGET_RATE, "ent_coef": "auto"}
    ours.update(
        {
            **steady,
            "agent.saturation_penalty": 0.0,
            "agent.actor_every_updates": 2,
            "agent.target_every_updates": 2,
            "agent.target_noise": 0.2,
            "agent.target_noise_clip": 0.5,
            "exploration.kind": "gaussian",
            "exploration.noise_scale": NOISE_SCALE,
        }
    )
    return ours, {}  # Only RLtools runs TD3.


def our_row(row: Row) -> Settings:
    """It turns off each default that would add work which the peers lack."""
    frames = row.env == "frames"
    return {
        "agent.normalize_rewards": False,
        "env.id": "benchmarks.speed.frames:make" if frames else row.env,
        "env.num_envs": 1,
        "agent.algo": row.algo,
        "agent.n_step": 1,
        "agent.discount": DISCOUNT,
        "agent.learning_rate": LEARNING_RATE,
        "agent.learning_rate_schedule": "constant",
        "agent.max_gradient_norm": None,
        "network.hidden": row.hidden,
        "network.normalize_observations": False,
        "network.layer_norm": False,
        **({"network.cnn": "nature"} if frames else {}),
        "replay.capacity": row.capacity,
        "replay.prioritized": False,
        "replay.recency": 0,
        "train.env_steps": ENDLESS,
        "train.batch_size": row.batch_size,
        "train.collect_steps": row.collect_steps,
        "train.updates": row.updates,
        "train.warmup_steps": row.warmup_steps,
        "train.log_every_steps": row.log_every_steps,
        "eval.every_steps": 0,
        "checkpoint.every_steps": 0,  # The peers save nothing either.
        **_algorithm_settings(row)[0],
    }


def peer_row(row: Row) -> Settings:
    replay = {
        "n_steps": 1,
        "buffer_size": row.capacity,
        "train_freq": row.collect_steps,
        "gradient_steps": row.updates,
        "learning_starts": row.warmup_steps - 1,  # They start once past this step.
    }
    return {
        "side": row.peer,
        "algo": row.algo,
        "env": row.env,
        "env_steps": ENDLESS,
        "hidden": row.hidden,
        "log_every_steps": row.log_every_steps,
        "options": {
            "gamma": DISCOUNT,
            "learning_rate": LEARNING_RATE,
            "batch_size": row.batch_size,
            **({} if row.algo == "ppo" else replay),
            **_algorithm_settings(row)[1],
        },
    }


def rltools_row(row: Row) -> Settings:
    """Its delays, target rate and noise are by default those of `_algorithm_settings`."""
    options = {"GAMMA": DISCOUNT, "OPTIMIZER_ALPHA": LEARNING_RATE, "N_WARMUP_STEPS": row.warmup_steps}
    options.update(STEP_LIMIT=ENDLESS, REPLAY_BUFFER_CAP=row.capacity)
    for part in ("ACTOR", "CRITIC"):
        options[f"{part}_BATCH_SIZE"] = row.batch_size
        options[f"{part}_HIDDEN_DIM"] = row.hidden[0]
        options[f"{part}_NUM_LAYERS"] = len(row.hidden) + 1
    return {"algo": row.algo, "env": row.env, "log_every_steps": row.log_every_steps, "options": options}
