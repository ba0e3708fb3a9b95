"""The defaults that wait for what warm-up shows."""

from typing import NamedTuple, Optional

from rl_estimator.config.loading import chosen_settings
from rl_estimator.config.schema import Config
from rl_estimator.config.situation import Settings

KEYS = ("agent.discount", "exploration.hold_steps", "exploration.warmup_hold_steps", "train.warmup_steps")

_HORIZONS_AN_EPISODE = 5
_SHORTEST_HORIZON, _USUAL_HORIZON, _LONGEST_HORIZON = 12.5, 100, 200
_GOAL_HORIZONS_AN_EPISODE, _LONGEST_GOAL_HORIZON = 2.5, 50
_LONGEST_HOLD = 32
_SHARE_SPENT_SEARCHING = 0.1


class Findings(NamedTuple):
    episode_steps: Optional[int]  # The time limit, or else the length that every episode had.
    ends_early: bool  # Some episode terminated before that.
    pays_at_the_end: bool  # Last steps earn far more, or less, than the others.
    pays_often: bool  # Most steps earn something else than the commonest reward.
    shows_nothing: bool  # No episode ended early, and every reward follows from its action alone.


def left_to_warmup(requested: Config, resolved: Config) -> Settings:
    """The keys that warm-up may still change in a new run, with their values until then."""
    if resolved.defaults_version == 1 or resolved.learns_whole_episodes or resolved.learns_from_logs:
        return {}
    chosen, values = chosen_settings(requested), resolved.flat()
    keys = KEYS[:1] if resolved.learns_rollouts else KEYS  # Its first rollout stands in for warm-up.
    return {key: values[key] for key in keys if key not in chosen}


def choices(config: Config, found: Findings) -> Settings:
    """Each is taken only if its key was left to warm-up."""
    settings: Settings = {}
    if found.episode_steps is not None:
        # Where rewards come all the time, a long horizon mostly adds noise.
        pays_soon = found.pays_often and not (found.pays_at_the_end or found.shows_nothing)
        shortest = _SHORTEST_HORIZON if pays_soon and not found.ends_early else _USUAL_HORIZON
        longest = _USUAL_HORIZON if pays_soon else _LONGEST_HORIZON
        horizon = min(max(found.episode_steps / _HORIZONS_AN_EPISODE, shortest), longest)
        settings["agent.discount"] = round(1 - 1 / horizon, 3)
    if found.shows_nothing:  # The reward lies further away than single random steps lead.
        searching = int(_SHARE_SPENT_SEARCHING * (config.agent.schedule_steps or 0))
        settings["train.warmup_steps"] = max(config.train.warmup_steps, searching)
        settings["exploration.warmup_hold_steps"] = _LONGEST_HOLD
        settings["exploration.hold_steps"] = _LONGEST_HOLD // 2
    return settings


def goal_choices(episode_steps: int) -> Settings:
    """With hindsight, rewards are always near, and a long horizon only blurs how near."""
    horizon = min(max(episode_steps / _GOAL_HORIZONS_AN_EPISODE, _SHORTEST_HORIZON), _LONGEST_GOAL_HORIZON)
    return {"agent.discount": round(1 - 1 / horizon, 3)}
