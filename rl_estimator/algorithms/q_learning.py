"""DQN. Its successors up to Rainbow are settings."""

from typing import Iterator

from rl_estimator.algorithms.defaults import FACTORED, OWN_UNITS, TEMPORAL_DIFFERENCE_SETTINGS
from rl_estimator.algorithms.record import (
    DISCRETE,
    Algorithm,
    Layer,
    Range,
    Rule,
    Settings,
    Situation,
    Space,
    between,
    halved_and_doubled,
    ramp,
)
from rl_estimator.specs import Actions
from rl_estimator.specs.actions import MAX_COMBINATIONS


def _has_free_scale(run: Situation) -> bool:
    """C51's atoms, and rewards that are left in the user's units, already fix the values' scale."""
    normalizes = run.chosen.get("agent.normalize_rewards", not run.sets(*OWN_UNITS))
    return normalizes and run.settings["agent.distribution"] != "c51"


def _time_to_spare(run: Situation) -> float:
    return ramp(run.budget, 25_000, 50_000)


def _decay_steps(run: Situation) -> int:
    return max(1, int(run.budget / (5 * 2 ** _time_to_spare(run))))


def _refusals(settings: Settings, actions: Actions) -> Iterator[str]:
    if actions.kind == "multi_discrete" and (
        settings["agent.distribution"] == "c51" or settings["agent.value_rescaling"]
    ):
        yield (
            f"With over {MAX_COMBINATIONS:,} combinations, an action's value is a sum over its dimensions, "
            "which agent.distribution=c51 and agent.value_rescaling cannot form. Leave them out, or use "
            "quantile."
        )


def _search_space(settings: Settings) -> Space:
    return {
        "agent.n_step": [1, 3, 5],
        "agent.target_every_updates": Range(10, 500, log=True),
        "exploration.final_epsilon": Range(0.01, 0.2, log=True),
        "train.updates": halved_and_doubled(settings["train.updates"]),
    }


DQN = Algorithm(
    "dqn",
    head="rl_estimator.model.heads.q:QHead",
    actions=DISCRETE,
    exploration=("epsilon_greedy", "parameter_noise", "noisy_net"),
    settings=(
        *TEMPORAL_DIFFERENCE_SETTINGS,
        "agent.double_q",
        "agent.dueling",
        "agent.factored",
        "agent.distribution",
        "agent.atoms",
        "agent.value_min",
        "agent.value_max",
        "agent.munchausen",
        "agent.munchausen_scale",
        "agent.munchausen_temperature",
    ),
    defaults=[
        Layer(
            "No core or images",
            lambda run: run.is_dense,
            {
                # Without these two, it stalls on Acrobot and hovers on LunarLander on many seeds.
                "agent.dueling": True,
                "network.layer_norm": True,
                "agent.learning_rate": 2e-3,
                "train.updates": 96,
            },
        ),
        Layer(
            "No core or images, normalised rewards, and no C51",
            lambda run: run.is_dense and _has_free_scale(run),
            {"agent.reward_scale": 8.0},
        ),
        Layer(
            "No core or images, as the budget grows from 25,000 to 50,000 steps",
            lambda run: run.is_dense,
            {
                "agent.target_every_updates": between(20, 50, _time_to_spare, multiple=1),
                "exploration.final_epsilon": between(0.1, 0.02, _time_to_spare),
                "exploration.decay_steps": Rule("from a fifth of the budget to a tenth", _decay_steps),
                "eval.every_steps": between(2500, 5000, _time_to_spare, multiple=500),
            },
        ),
        Layer(
            "No core, and one `Discrete` observation",
            lambda run: run.is_dense and run.is_tabular,
            {
                "agent.n_step": 1,
                "agent.target_every_updates": 10,
                "exploration.final_epsilon": 0.1,
                "train.updates": 64,
            },
        ),
        Layer(
            "No core or images, and goals",
            lambda run: run.is_dense and run.has_goals,
            {"network.hidden": [128, 128], "train.updates": 192},
        ),
        # What is left to gain on a good rule is small, and the noise of small batches would drown it.
        Layer(
            "No core, images or items, and a baseline to learn from",
            lambda run: run.is_dense and run.may_follow_baseline and not run.settings["network.items"],
            {"train.batch_size": 128},
        ),
        # Like items differ by little, which the luck of further steps' rewards would drown.
        Layer("A choice among `network.items`", lambda run: run.chooses_an_item, {"agent.n_step": 1}),
        FACTORED,
    ],
    refusals=_refusals,
    search_space=_search_space,
)
