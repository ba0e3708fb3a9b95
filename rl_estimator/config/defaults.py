"""Defaults that follow from other choices. Each layer lies over the schema's, and under the user's."""

from typing import Any, Dict

from rl_estimator.config.algorithms import ALGORITHMS

Settings = Dict[str, Any]

BY_ALGO: Dict[str, Settings] = {
    name: {**algorithm.defaults, "exploration.kind": algorithm.exploration[0]}
    for name, algorithm in ALGORITHMS.items()
}
# Without these, DQN stalls on Acrobot and hovers on LunarLander on many seeds.
WITH_DQN_BUT_NO_CORE_OR_IMAGES: Settings = {"agent.dueling": True, "network.layer_norm": True}
WITH_CORE: Settings = {"network.hidden": [64]}
WITH_CORE_AND_REPLAY: Settings = {"train.batch_size": 16, "train.collect_steps": 128, "train.updates": 16}
# A stored GTrXL state holds old weights' encodings. Burning in for the length of its memory renews them all.
WITH_GTRXL_AND_REPLAY: Settings = {"replay.burn_in": 8}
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
        (algo == "dqn" and core == "none" and not images, WITH_DQN_BUT_NO_CORE_OR_IMAGES),
        (images, WITH_IMAGES),
        (images and replays, WITH_IMAGES_AND_REPLAY),
        (core != "none", WITH_CORE),
        (core != "none" and replays, WITH_CORE_AND_REPLAY),
        (core == "gtrxl" and replays, WITH_GTRXL_AND_REPLAY),
        (exploration == "parameter_noise", WITH_PARAMETER_NOISE),
    ]
    return {key: value for applies, layer in layers if applies for key, value in layer.items()}
