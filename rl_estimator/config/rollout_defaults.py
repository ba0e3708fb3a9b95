"""The defaults of PPO, and of any head that learns from rollouts."""

from rl_estimator.config.situation import Layer, Rule, Settings, Situation

_EPOCHS = 10

_DENSE = {
    "agent.n_step": 1,
    "agent.learning_rate": 1e-3,
    "replay.burn_in": 0,
    "replay.capacity": 10_000,
    "train.warmup_steps": 0,
    "train.collect_steps": 1024,
    "train.batch_size": 128,
}
_CORE = {"replay.sequence_length": 16, "train.batch_size": 16}


def _updates(run: Situation) -> int:
    settings: Settings = {**_DENSE, **(_CORE if run.core else {})}
    settings.update((key, value) for key, value in run.plain.flat().items() if run.sets(key))
    steps_a_batch = settings["train.batch_size"] * (settings["replay.sequence_length"] if run.core else 1)
    return _EPOCHS * -(-settings["train.collect_steps"] // steps_a_batch)


def _learns_rollouts(run: Situation) -> bool:
    return run.sampling == "rollouts"


LAYERS = [
    Layer(
        "PPO", _learns_rollouts, {**_DENSE, "train.updates": Rule("ten passes over the rollout", _updates)}
    ),
    Layer("PPO with a core", lambda run: _learns_rollouts(run) and run.core, _CORE),
]
