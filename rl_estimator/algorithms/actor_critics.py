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
    Situation,
    Space,
    always,
    between,
    halved_and_doubled,
    ramp,
)

_SETTINGS = (
    *TEMPORAL_DIFFERENCE_SETTINGS,
    "agent.actor_learning_rate",
    "agent.twin_critics",
    "agent.actor_every_updates",
    "exploration.narrowing",
)
_OWN_NOISE = ("exploration.kind", "exploration.noise_scale", "exploration.final_noise_scale")
_OWN_ENTROPY = ("agent.target_entropy", "agent.initial_temperature")


def _room_to_grow(run: Situation) -> float:
    """A larger network pays as far as there is both more to learn, and more to learn it from."""
    return ramp(run.continuous_dimensions, 1, 3) * ramp(run.budget, 50_000, 100_000)


def _may_forget(run: Situation) -> bool:
    """The wild steps of a run's start would set the scale, and drown the differences between good actions."""
    needs_old_steps = run.on_logs or run.has_goals or run.settings["replay.prefill"]
    return run.continuous_dimensions > 0 and not (needs_old_steps or run.settings["replay.prioritized"])


_WIDTH = between(64, 128, _room_to_grow, multiple=16)
_DENSE = [
    Layer(
        "No core or images",
        lambda run: run.is_dense,
        {
            "network.layer_norm": True,
            "train.collect_steps": 32,
            "train.batch_size": 128,
        },
    ),
    Layer(
        "No core or images, as the budget grows from 50,000 to 100,000 steps and the action from 1 to 3 "
        "dimensions",
        lambda run: run.is_dense,
        {
            "network.hidden": Rule(f"two layers, {_WIDTH.description}", lambda run: [_WIDTH.value(run)] * 2),
            "agent.learning_rate": between(2e-3, 1.5e-3, _room_to_grow),
            "agent.final_learning_rate_fraction": between(0.1, 0.3, _room_to_grow),
            "train.updates": between(32, 48, _room_to_grow, multiple=2),
            "train.warmup_steps": between(1000, 8000, _room_to_grow, multiple=100),
        },
    ),
    Layer(
        "Continuous action dimensions, and no noise, entropy or temperature of yours",
        lambda run: (
            run.continuous_dimensions > 0 and not run.on_logs and not run.sets(*_OWN_NOISE, *_OWN_ENTROPY)
        ),
        {"exploration.narrowing": 0.02},
    ),
    Layer(
        "Continuous action dimensions, and no logs, goals, priorities or prefill",
        _may_forget,
        {"replay.recency": 3.0},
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
# Longer returns count the cost of that noise, and so drive the actor to a bound where nothing is at stake.
_ONE_STEP = Layer(
    "No core or images, and no logs", lambda run: run.is_dense and not run.on_logs, {"agent.n_step": 1}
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
        _ONE_STEP,
        *_DENSE,
    ],
    search_space=lambda settings: {
        **_search_space(settings),
        "exploration.noise_scale": Range(0.05, 0.8, log=True),
    },
    left_to_warmup=("agent.n_step",),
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
        _ONE_STEP,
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
