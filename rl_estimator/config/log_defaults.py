"""The defaults of the algorithms for logs, and of any run on logs."""

from rl_estimator.config.algorithms import FOR_LOGS
from rl_estimator.config.situation import Layer, Rule, Settings, Situation

_LONGEST_ROUND = 100
_LONG_EPISODE_STEPS = 350  # On shorter episodes the far view does more harm than good.

_COMMON = {
    "network.layer_norm": True,
    "agent.n_step": 1,
    "agent.learning_rate": 2e-3,
    "agent.final_learning_rate_fraction": 0.02,
    "train.collect_steps": 32,
    "train.updates": 32,
    "train.batch_size": 128,
}
_CRITICS = {"agent.twin_critics": True, "agent.target_rate": 0.02, "agent.target_every_updates": 2}
_TD3 = {"agent.actor_every_updates": 2, "agent.target_noise": 0.1, "agent.saturation_penalty": 0.01}
_CQL = {"agent.dueling": True, "agent.target_every_updates": 50}


def far_sight(algo: str, mean_episode_steps: float, ends_early: bool) -> Settings:
    """A short view trades a distant failure for early reward, and no environment is there to correct it.

    Summing several rewards carries that failure back in fewer updates, and through fewer fitted values.
    """
    is_needed = algo == "iql" and ends_early and mean_episode_steps > _LONG_EPISODE_STEPS
    return {"agent.discount": 0.998, "agent.n_step": 10} if is_needed else {}


def _round(run: Situation) -> int:
    return max(size for size in range(1, _LONGEST_ROUND + 1) if run.plain.data.updates % size == 0)


LAYERS = [
    Layer("BC, CQL, TD3+BC or IQL", lambda run: run.algo in FOR_LOGS, _COMMON),
    Layer(
        "The same, with a core or images",
        lambda run: run.algo in FOR_LOGS and not run.is_dense,
        {"agent.learning_rate": 5e-4, "train.batch_size": 32},
    ),
    Layer("BC", lambda run: run.algo == "bc", {"agent.normalize_rewards": False}),
    Layer("CQL", lambda run: run.algo == "cql", _CQL),
    Layer("TD3+BC or IQL", lambda run: run.algo in ("td3_bc", "iql"), _CRITICS),
    Layer("TD3+BC", lambda run: run.algo == "td3_bc", _TD3),
    Layer(
        "BC, CQL or IQL, on several action dimensions with over 64 combinations",
        lambda run: run.algo in FOR_LOGS and run.combinations > 64,
        {"agent.factored": True},
    ),
    Layer(
        "On logs",
        lambda run: run.plain.learns_from_logs,
        {"train.updates": Rule("the largest divisor of `data.updates` up to 100", _round)},
    ),
]
