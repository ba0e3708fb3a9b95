"""The actor-critics that learn from replay: DDPG, TD3 and SAC."""

from rl_estimator.algorithms.defaults import FACTORED, TEMPORAL_DIFFERENCE_SETTINGS
from rl_estimator.algorithms.record import (
    ANY_ACTIONS,
    CONTINUOUS,
    Algorithm,
    Layer,
    Range,
    Rule,
    Settings,
    Space,
    always,
    halved_and_doubled,
)

_SETTINGS = (
    *TEMPORAL_DIFFERENCE_SETTINGS,
    "agent.actor_learning_rate",
    "agent.twin_critics",
    "agent.actor_every_updates",
)
_OWN_NOISE = ("exploration.kind", "exploration.noise_scale", "exploration.final_noise_scale")

_DENSE = [
    Layer(
        "No core or images",
        lambda run: run.is_dense,
        {
            "network.layer_norm": True,
            "agent.learning_rate": 2e-3,
            "train.collect_steps": 32,
            "train.updates": 32,
            "train.batch_size": 128,
        },
    ),
    Layer(
        "No core or images, from 100,000 steps and 3 action dimensions on",
        lambda run: run.is_dense and run.budget >= 100_000 and run.continuous_dimensions >= 3,
        {
            "network.hidden": [128, 128],
            "agent.learning_rate": 1.5e-3,
            "agent.final_learning_rate_fraction": 0.3,
            "train.updates": 48,
            "train.warmup_steps": 8000,
            "eval.episodes": 5,
        },
    ),
    Layer(
        "No core or images, and goals",
        lambda run: run.is_dense and run.has_goals,
        {"network.hidden": [128, 128, 128], "replay.hindsight_goals": "episode"},
    ),
]
_WIDE_NOISE = Layer(
    "No core or images, and no kind or scale of noise of yours",
    lambda run: run.is_dense and not run.sets(*_OWN_NOISE),
    {
        "exploration.noise_scale": 0.7,
        "exploration.final_noise_scale": 0.2,
        "exploration.decay_steps": Rule(
            "half the budget, and at most 15,000", lambda run: min((run.budget + 1) // 2, 15_000)
        ),
    },
)


def _search_space(settings: Settings) -> Space:
    return {
        "agent.n_step": [1, 3, 5],
        "agent.target_rate": Range(0.003, 0.05, log=True),
        "train.updates": halved_and_doubled(settings["train.updates"]),
    }


DDPG = Algorithm(
    "ddpg",
    head="rl_estimator.model.heads.deterministic:DeterministicHead",
    actions=CONTINUOUS,
    exploration=("gaussian", "ornstein_uhlenbeck", "parameter_noise"),
    settings=(*_SETTINGS, "agent.target_noise", "agent.target_noise_clip", "agent.saturation_penalty"),
    defaults=[
        always(
            {"agent.target_rate": 0.01, "agent.target_every_updates": 1, "agent.saturation_penalty": 0.01}
        ),
        _WIDE_NOISE,
        *_DENSE,
    ],
    search_space=lambda settings: {
        **_search_space(settings),
        "exploration.noise_scale": Range(0.05, 0.8, log=True),
    },
)

TD3 = DDPG._replace(
    name="td3",
    defaults=[
        always(
            {
                "agent.twin_critics": True,
                "agent.actor_every_updates": 2,
                "agent.target_rate": 0.02,
                "agent.target_every_updates": 2,
                "agent.target_noise": 0.2,
                "agent.saturation_penalty": 0.01,
            }
        ),
        _WIDE_NOISE,
        *_DENSE,
    ],
)

SAC = Algorithm(
    "sac",
    head="rl_estimator.model.heads.sac:SacHead",
    actions=ANY_ACTIONS,
    exploration=("policy",),
    settings=(*_SETTINGS, "agent.factored", "agent.initial_temperature", "agent.target_entropy"),
    defaults=[
        always(
            {
                "agent.n_step": 1,
                "agent.twin_critics": True,
                "agent.actor_every_updates": 2,
                "agent.target_rate": 0.02,
                "agent.target_every_updates": 1,
                "agent.initial_temperature": 0.1,
            }
        ),
        Layer(
            "Continuous action dimensions",
            lambda run: run.continuous_dimensions > 0,
            {"agent.target_entropy": Rule("-0.5 for each", lambda run: -run.continuous_dimensions / 2)},
        ),
        FACTORED,
        *_DENSE,
    ],
    search_space=lambda settings: {
        **_search_space(settings),
        "agent.initial_temperature": Range(0.01, 1.0, log=True),
    },
)
