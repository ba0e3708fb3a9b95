"""The defaults that algorithms share. docs/reference/defaults.md has the reasons."""

from typing import Optional, Union

from rl_estimator.algorithms.record import Algorithm, Findings, Layer, Rule, Settings, Situation

OWN_UNITS = ("agent.reward_scale", "agent.value_min", "agent.value_max")
# These two groups are left to warm-up.
DISCOUNTS = ("agent.discount", "agent.long_discount")
FAR_EXPLORATION = ("exploration.hold_steps", "exploration.warmup_hold_steps", "train.warmup_steps")
TEMPORAL_DIFFERENCE_SETTINGS = (
    "agent.n_step",
    "agent.one_step_from",
    "agent.loss",
    "agent.target_rate",
    "agent.target_every_updates",
    "exploration.hold_steps",
    "train.batch_size",
)

_EPOCHS = 10
_LONGEST_ROUND_ON_LOGS = 100
_HORIZONS_AN_EPISODE = 5
_SHORTEST_HORIZON, _USUAL_HORIZON, _LONGEST_HORIZON = 12.5, 100, 200
_EPISODES_A_LONG_HORIZON, _LONGEST_TRIED_HORIZON = 2, 1000
_GOAL_HORIZONS_AN_EPISODE, _LONGEST_GOAL_HORIZON = 2.5, 50
_LONGEST_HOLD = 32
_FAR_N_STEP = 3
_SHARE_SPENT_SEARCHING = 0.1

_ROLLOUTS = {
    "agent.n_step": 1,
    "replay.burn_in": 0,
    "replay.capacity": 10_000,
    "train.warmup_steps": 0,
    "train.collect_steps": 1024,
    "train.batch_size": 128,
}
_ROLLOUTS_WITH_CORE = {"replay.sequence_length": 16, "train.batch_size": 16}


def _updates_on_a_rollout(run: Situation) -> int:
    settings = {**_ROLLOUTS, **(_ROLLOUTS_WITH_CORE if run.has_core else {}), **run.chosen}
    steps_an_item = settings["replay.sequence_length"] if run.has_core else 1
    return _EPOCHS * -(-settings["train.collect_steps"] // (settings["train.batch_size"] * steps_an_item))


def _updates_on_logs(run: Situation) -> int:
    sizes = range(1, _LONGEST_ROUND_ON_LOGS + 1)
    return max(size for size in sizes if run.settings["data.updates"] % size == 0)


COMMON = [
    Layer(
        "No `agent.reward_scale`, `agent.value_min` or `agent.value_max` of yours",
        lambda run: not run.sets(*OWN_UNITS),
        {"agent.normalize_rewards": True},
    ),
    Layer("Images", lambda run: run.has_images, {"network.hidden": [128]}),
    Layer(
        "Images and replay",
        lambda run: run.has_images and run.replays,
        {"agent.learning_rate": 5e-4, "train.batch_size": 32, "train.collect_steps": 64, "train.updates": 16},
    ),
    Layer("A core", lambda run: run.has_core, {"network.hidden": [64]}),
    Layer(
        "A core and replay",
        lambda run: run.has_core and run.replays,
        {"train.batch_size": 16, "train.collect_steps": 128, "train.updates": 16},
    ),
    # A stored GTrXL state holds old weights' encodings. Burning in for its attention span renews them all.
    Layer(
        "GTrXL and replay",
        lambda run: run.settings["network.core"] == "gtrxl" and run.replays,
        {"replay.burn_in": 8},
    ),
    # One noise scale suits every layer only if the layers are normalised.
    Layer(
        "Parameter noise",
        lambda run: run.settings["exploration.kind"] == "parameter_noise",
        {"network.layer_norm": True},
    ),
    Layer(
        "Rollouts",
        lambda run: run.sampling == "rollouts",
        {**_ROLLOUTS, "train.updates": Rule("ten passes over the rollout", _updates_on_a_rollout)},
    ),
    Layer(
        "Rollouts and a core", lambda run: run.sampling == "rollouts" and run.has_core, _ROLLOUTS_WITH_CORE
    ),
]
ON_LOGS = Layer(
    "Logs",
    lambda run: run.on_logs,
    {"train.updates": Rule("the largest divisor of `data.updates` up to 100", _updates_on_logs)},
)
FACTORED = Layer(
    "Several action dimensions with over 64 combinations",
    lambda run: run.combinations > 64,
    {"agent.factored": True},
)


def defaults_for(algorithm: Optional[Algorithm], run: Situation) -> Settings:
    """`algorithm` is None until it is known."""
    settings = discount_for(run.findings) if run.findings else {}
    for layer in (*COMMON, *(algorithm.defaults if algorithm else ()), ON_LOGS):
        if layer.applies(run):
            for key, value in layer.settings.items():
                settings[key] = value.value(run) if isinstance(value, Rule) else value
    if algorithm is None:
        return settings
    suited = algorithm.explorations(run.spec.actions) if run.spec else ()
    settings["exploration.kind"] = (suited or algorithm.exploration)[0]
    return {**settings, "replay.sampling": algorithm.sampling, **algorithm.head_defaults}


def history_before_warmup(run: Situation) -> Union[int, str]:
    """What `network.history=auto` comes to. It stays `auto` where warm-up is to choose."""
    has_own_head = ":" in (run.settings["agent.algo"] or "")
    # A log's actions follow from earlier ones, so a policy that saw those would learn to repeat itself.
    if run.on_logs or has_own_head or run.settings["network.torso"] or run.settings["network.items"]:
        return 0
    return 1 if run.has_core else 0 if run.has_images else "auto"


def discount_for(found: Findings) -> Settings:
    if found.episode_steps is None:
        return {}
    # Where rewards come all the time, a long horizon mostly adds noise.
    pays_soon = found.pays_often and not (found.pays_at_the_end or found.shows_nothing > 0.5)
    shortest = _SHORTEST_HORIZON if pays_soon and not found.ends_early else _USUAL_HORIZON
    longest = _USUAL_HORIZON if pays_soon else _LONGEST_HORIZON
    return _looking_ahead(min(max(found.episode_steps / _HORIZONS_AN_EPISODE, shortest), longest))


def long_discount_for(found: Findings) -> Settings:
    """One that sees a whole episode, unless `discount_for` does so already."""
    if found.ends_early:  # Near a discount of 1, putting off the end is free, so the policy dawdles.
        return {}
    if found.episode_steps is None or found.episode_steps * (1 - discount_for(found)["agent.discount"]) <= 1:
        return {}
    horizon = min(_EPISODES_A_LONG_HORIZON * found.episode_steps, _LONGEST_TRIED_HORIZON)
    return {"agent.long_discount": round(1 - 1 / horizon, 4)}


def discount_for_goals(episode_steps: int) -> Settings:
    """With hindsight, rewards are always near, and a long horizon only blurs how near."""
    horizon = episode_steps / _GOAL_HORIZONS_AN_EPISODE
    return _looking_ahead(min(max(horizon, _SHORTEST_HORIZON), _LONGEST_GOAL_HORIZON))


def exploration_for(found: Findings, warmup_steps: int, budget: int) -> Settings:
    """The less that warm-up shows, the further the reward lies from where single random steps lead."""
    share = found.shows_nothing
    hold_steps = round((_LONGEST_HOLD / 2) ** share)
    return {
        "train.warmup_steps": max(warmup_steps, int(share * _SHARE_SPENT_SEARCHING * budget)),
        "exploration.warmup_hold_steps": round(_LONGEST_HOLD**share),
        "exploration.hold_steps": hold_steps,
        # A longer return charges an action with the held ones after it, so it serves only to spread values.
        "agent.one_step_from": 0.5 if hold_steps > 1 else None,
        "agent.novelty_bonus": hold_steps > 1,  # For PPO, which cannot learn from held actions.
        # For DDPG and TD3, whose actors lose a far reward again if its value travels a step at a time.
        **({"agent.n_step": _FAR_N_STEP} if hold_steps > 1 else {}),
    }


def _looking_ahead(horizon: float) -> Settings:
    return {"agent.discount": round(1 - 1 / horizon, 3)}
