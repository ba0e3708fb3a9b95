"""The algorithms that learn from their own fresh steps: REINFORCE and PPO."""

from rl_estimator.algorithms.defaults import FACTORED
from rl_estimator.algorithms.record import ANY_ACTIONS, Algorithm, Range, always, halved_and_doubled

REINFORCE = Algorithm(
    "reinforce",
    head="rl_estimator.model.heads.on_policy:ReinforceHead",
    actions=ANY_ACTIONS,
    exploration=("policy",),
    settings=("agent.factored", "agent.baseline", "agent.entropy_bonus"),
    sampling="episodes",
    defaults=[
        always(
            {
                "agent.learning_rate": 5e-3,
                "agent.n_step": 1,
                "replay.burn_in": 0,
                "replay.sequence_length": 64,
                "train.warmup_steps": 0,
                "train.collect_steps": 1000,
                "train.updates": 1,
            }
        )
    ],
    search_space=lambda settings: {
        "agent.learning_rate": Range(3e-4, 3e-2, log=True),
        "agent.entropy_bonus": [0.0, 0.001, 0.01, 0.1],
        "train.collect_steps": halved_and_doubled(settings["train.collect_steps"]),
    },
)

PPO = Algorithm(
    "ppo",
    head="rl_estimator.model.heads.on_policy:PpoHead",
    actions=ANY_ACTIONS,
    exploration=("policy",),
    settings=(
        "agent.factored",
        "agent.clip_range",
        "agent.gae_lambda",
        "agent.novelty_bonus",
        "agent.entropy_bonus",
        "train.batch_size",
    ),
    sampling="rollouts",
    defaults=[FACTORED],
    search_space=lambda settings: {
        "agent.learning_rate": Range(1e-4, 3e-3, log=True),
        "agent.gae_lambda": [0.8, 0.9, 0.95, 0.98],
        "agent.clip_range": [0.1, 0.2, 0.3],
        "agent.entropy_bonus": [0.0, 0.001, 0.01],
        "train.collect_steps": halved_and_doubled(settings["train.collect_steps"]),
    },
)
