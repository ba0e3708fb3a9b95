"""Defaults that follow from other choices. Each layer lies over the schema's, and under the user's."""

from typing import Any, Dict

Settings = Dict[str, Any]

_ACTOR_CRITIC: Settings = {
    "agent.target_rate": 0.01,
    "agent.target_every_updates": 1,
    "exploration.kind": "gaussian",
    "train.collect_steps": 32,
    "train.updates": 32,
    "train.batch_size": 128,
}

BY_ALGO: Dict[str, Settings] = {
    "dqn": {},
    "ddpg": _ACTOR_CRITIC,
    "td3": {
        **_ACTOR_CRITIC,
        "agent.twin_critics": True,
        "agent.actor_every_updates": 2,
        "agent.target_every_updates": 2,
        "agent.target_rate": 0.02,
        "agent.target_noise": 0.2,
    },
    "sac": {**_ACTOR_CRITIC, "agent.twin_critics": True, "agent.n_step": 1, "exploration.kind": "policy"},
    "reinforce": {
        "agent.learning_rate": 5e-3,
        "agent.n_step": 1,
        "exploration.kind": "policy",
        "replay.burn_in": 0,
        "replay.sequence_length": 64,
        "train.warmup_steps": 0,
        "train.collect_steps": 1000,
        "train.updates": 1,
    },
}

WITH_CORE: Settings = {"network.hidden": [64]}
WITH_CORE_AND_REPLAY: Settings = {"train.batch_size": 16, "train.collect_steps": 128, "train.updates": 16}
WITH_IMAGES: Settings = {"network.hidden": [128]}
WITH_IMAGES_AND_REPLAY: Settings = {
    "agent.learning_rate": 5e-4,
    "train.batch_size": 32,
    "train.collect_steps": 64,
    "train.updates": 16,
}
# One noise scale suits every layer only if the layers are normalised.
WITH_PARAMETER_NOISE: Settings = {"network.layer_norm": True}


def defaults_for(algo: str, core: str, exploration: str, images: bool) -> Settings:
    replays = algo != "reinforce"
    layers = [
        (True, BY_ALGO.get(algo, {})),
        (images, WITH_IMAGES),
        (images and replays, WITH_IMAGES_AND_REPLAY),
        (core != "none", WITH_CORE),
        (core != "none" and replays, WITH_CORE_AND_REPLAY),
        (exploration == "parameter_noise", WITH_PARAMETER_NOISE),
    ]
    return {key: value for applies, layer in layers if applies for key, value in layer.items()}
