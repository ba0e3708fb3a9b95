"""The defaults of release 0.1.0. Stored runs rely on them, so they never change: add a version instead."""

from rl_estimator.config.situation import Layer

_DDPG = {
    "agent.target_rate": 0.01,
    "agent.target_every_updates": 1,
    "train.collect_steps": 32,
    "train.updates": 32,
    "train.batch_size": 128,
}
_TD3 = {
    "agent.twin_critics": True,
    "agent.actor_every_updates": 2,
    "agent.target_every_updates": 2,
    "agent.target_rate": 0.02,
    "agent.target_noise": 0.2,
}
_REINFORCE = {
    "agent.learning_rate": 5e-3,
    "agent.n_step": 1,
    "replay.burn_in": 0,
    "replay.sequence_length": 64,
    "train.warmup_steps": 0,
    "train.collect_steps": 1000,
    "train.updates": 1,
}
_IMAGES = {
    "agent.learning_rate": 5e-4,
    "train.batch_size": 32,
    "train.collect_steps": 64,
    "train.updates": 16,
}

LAYERS = [
    Layer("DDPG, TD3 or SAC", lambda run: run.algo in ("ddpg", "td3", "sac"), _DDPG),
    Layer("TD3", lambda run: run.algo == "td3", _TD3),
    Layer("SAC", lambda run: run.algo == "sac", {"agent.twin_critics": True, "agent.n_step": 1}),
    Layer("REINFORCE", lambda run: run.algo == "reinforce", _REINFORCE),
    # Without these, DQN stalls on Acrobot and hovers on LunarLander on many seeds.
    Layer(
        "DQN, without a core or images",
        lambda run: run.algo == "dqn" and run.is_dense,
        {"agent.dueling": True, "network.layer_norm": True},
    ),
    Layer("Images", lambda run: run.images, {"network.hidden": [128]}),
    Layer("Images and replay", lambda run: run.images and run.replays, _IMAGES),
    Layer("A core", lambda run: run.core, {"network.hidden": [64]}),
    Layer(
        "A core and replay",
        lambda run: run.core and run.replays,
        {"train.batch_size": 16, "train.collect_steps": 128, "train.updates": 16},
    ),
    # A stored GTrXL state holds old weights' encodings. Burning in for its attention span renews them all.
    Layer(
        "GTrXL and replay",
        lambda run: run.plain.network.core == "gtrxl" and run.replays,
        {"replay.burn_in": 8},
    ),
    # One noise scale suits every layer only if the layers are normalised.
    Layer(
        "Parameter noise",
        lambda run: run.plain.exploration.kind == "parameter_noise",
        {"network.layer_norm": True},
    ),
]
