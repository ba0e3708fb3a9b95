"""The algorithms that are made for logs: behaviour cloning, CQL, TD3+BC and IQL."""

from typing import Iterator

from rl_estimator.algorithms.actor_critics import DDPG
from rl_estimator.algorithms.defaults import FACTORED, TEMPORAL_DIFFERENCE_SETTINGS
from rl_estimator.algorithms.q_learning import DQN
from rl_estimator.algorithms.record import ANY_ACTIONS, Algorithm, Layer, Settings, Situation, always
from rl_estimator.specs import Actions

_LONG_EPISODE_STEPS = 350  # On shorter episodes the far view does more harm than good.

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


def _fails_far_ahead(run: Situation) -> bool:
    """A short view trades a distant failure for early reward, and no environment is there to correct it.

    Summing several rewards carries that failure back in fewer updates, and through fewer fitted values.
    """
    found = run.findings
    return found is not None and found.ends_early and found.mean_episode_steps > _LONG_EPISODE_STEPS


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
            "Logged episodes that average over 350 steps, some of which end early, and no discount of yours",
            _fails_far_ahead,
            {"agent.discount": 0.998, "agent.n_step": 10},
        ),
    ],
    is_for_logs=True,
)
