"""The algorithms that are made for logs: behaviour cloning, CQL, TD3+BC, IQL and fitted Q iteration."""

from typing import Iterator

from rl_estimator.algorithms.actor_critics import DDPG
from rl_estimator.algorithms.defaults import FACTORED, TEMPORAL_DIFFERENCE_SETTINGS, discount_for
from rl_estimator.algorithms.q_learning import DQN
from rl_estimator.algorithms.record import (
    ANY_ACTIONS,
    Algorithm,
    Layer,
    Rule,
    Settings,
    Situation,
    always,
    between,
    ramp,
)
from rl_estimator.specs import Actions

_VIEWS = (100, 500)  # The shortest and the longest horizon, in steps.

_COMMON = [
    always(
        {
            "network.layer_norm": True,
            "agent.n_step": 1,
            "agent.learning_rate": 2e-3,
            "agent.final_learning_rate_fraction": 0.02,
            "train.collect_steps": 32,
            "train.updates": 32,
            "train.batch_size": 128,
        }
    ),
    Layer(
        "A core or images",
        lambda run: not run.is_dense,
        {"agent.learning_rate": 5e-4, "train.batch_size": 32},
    ),
]
_CRITICS = {"agent.twin_critics": True, "agent.target_rate": 0.02, "agent.target_every_updates": 2}


def _needs_a_log(settings: Settings, actions: Actions) -> Iterator[str]:
    if not settings["data.files"]:
        yield "bc copies the actions of a log. Give one with --data, or choose another --algo."


def _fqi_refusals(settings: Settings, actions: Actions) -> Iterator[str]:
    summary = settings["agent.value_summary"]
    if not settings["data.files"]:
        yield (
            "fqi learns from a log alone. Give one with --data. For a policy that can go on in an "
            "environment, train on the log with --algo=cql."
        )
    if summary and not (len(summary) == 4 and summary[0] < summary[1] < summary[2] and summary[3] > 0):
        yield "agent.value_summary is [lowest, mean, highest, deviation]. Leave it out, and the log gives it."
    if settings["agent.normalize_rewards"] or settings["agent.value_rescaling"]:
        yield "fqi scales rewards itself. Leave out agent.normalize_rewards and agent.value_rescaling."
    if settings["agent.n_step"] != 1:
        yield "fqi learns from single steps. Leave out agent.n_step."


def _ends_early(run: Situation) -> bool:
    return run.findings is not None and run.findings.ends_early


def _farness(run: Situation) -> float:
    """A short view trades a distant failure for early reward, and no environment is there to correct it.

    So the view is as long as a logged episode. Summing several rewards carries a failure back in fewer
    updates, and through fewer fitted values.
    """
    return ramp(run.findings.mean_episode_steps, *_VIEWS) if run.findings else 0.0


def _far_discount(run: Situation) -> float:
    assert run.findings
    horizon = _VIEWS[0] * (_VIEWS[1] / _VIEWS[0]) ** _farness(run)
    return max(round(1 - 1 / horizon, 4), discount_for(run.findings).get("agent.discount", 0))


BC = Algorithm(
    "bc",
    head="rl_estimator.model.heads.imitation:CloningHead",
    actions=ANY_ACTIONS,
    exploration=("policy",),
    settings=("agent.factored", "train.batch_size"),
    defaults=[*_COMMON, always({"agent.normalize_rewards": False}), FACTORED],
    refusals=_needs_a_log,
    improved_by="iql",  # It has the same actor.
    is_for_logs=True,
)

CQL = Algorithm(
    "cql",
    head="rl_estimator.model.heads.q:CqlHead",
    actions=DQN.actions,
    exploration=("epsilon_greedy",),
    settings=(*DQN.settings, "agent.conservatism"),
    defaults=[*_COMMON, always({"agent.dueling": True, "agent.target_every_updates": 50}), FACTORED],
    refusals=DQN.refusals,
    is_for_logs=True,
)

TD3_BC = Algorithm(
    "td3_bc",
    head="rl_estimator.model.heads.deterministic:Td3BcHead",
    actions=DDPG.actions,
    exploration=DDPG.exploration,
    settings=(*DDPG.settings, "agent.departure"),
    defaults=[
        *_COMMON,
        always(
            {
                **_CRITICS,
                "agent.actor_every_updates": 2,
                "agent.target_noise": 0.1,
                "agent.saturation_penalty": 0.01,
            }
        ),
    ],
    is_for_logs=True,
)

IQL = Algorithm(
    "iql",
    head="rl_estimator.model.heads.imitation:IqlHead",
    actions=ANY_ACTIONS,
    exploration=("policy",),
    settings=(
        *TEMPORAL_DIFFERENCE_SETTINGS,
        "agent.factored",
        "agent.actor_learning_rate",
        "agent.twin_critics",
        "agent.advantage_weight",
    ),
    defaults=[
        *_COMMON,
        always(_CRITICS),
        FACTORED,
        Layer(
            "Logged episodes of which some end early, as their mean goes from 100 to 500 steps, and no "
            "discount of yours",
            _ends_early,
            {
                "agent.discount": Rule("from 0.99 to 0.998", _far_discount),
                "agent.n_step": between(1, 10, _farness, multiple=1),
            },
        ),
    ],
    is_for_logs=True,
)

FQI = Algorithm(
    "fqi",
    head="rl_estimator.model.heads.fitted_q:FittedQHead",
    actions=("discrete",),
    exploration=("epsilon_greedy",),
    settings=(
        "agent.linear_penalty",
        "agent.network_penalty",
        "agent.logger_penalty",
        "agent.support",
        "agent.value_summary",
        "agent.planning_discount",
        "train.batch_size",
    ),
    defaults=[
        always(
            {
                "network.hidden": [32, 32],
                "agent.normalize_rewards": False,
                "agent.n_step": 1,
                "agent.learning_rate": 0.01,
                "agent.final_learning_rate_fraction": 0.0,
                "train.batch_size": 256,
            }
        )
    ],
    refusals=_fqi_refusals,
    is_for_logs=True,
    is_cross_validated=True,
)
