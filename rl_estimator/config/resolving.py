"""From the user's choices to a run's settings, once: for a new run, or for one that has begun."""

import logging
from typing import Any, Dict, List, Optional, Set

from rl_estimator.algorithms import OPTIONAL_SETTINGS, algorithm_named, usual_algorithm
from rl_estimator.algorithms.defaults import DISCOUNTS, FAR_EXPLORATION, defaults_for, history_before_warmup
from rl_estimator.algorithms.record import Findings, Settings, Situation
from rl_estimator.config import items
from rl_estimator.config.loading import make_config
from rl_estimator.config.migrations import FIRST_DEFAULTS_ARE_GONE
from rl_estimator.config.refusals import require_sound
from rl_estimator.config.schema import BASE, KEYS, Config, is_fixed
from rl_estimator.errors import UserError
from rl_estimator.specs import EnvSpec

# Left unset, they get a value that then stays, also when the run grows.
FILLED_IN = ("agent.algo", "agent.schedule_steps", "exploration.decay_steps", "eval.min_steps")
_USUAL_EVAL_STEPS = 3000
_LEFT_TO_BASELINE = (
    *("train.baseline_weight", "train.baseline_spread", "agent.target_noise", "agent.target_entropy"),
    *("exploration.initial_epsilon", "exploration.noise_scale", "exploration.final_noise_scale"),
)
_SETTINGS_BY_EXPLORATION = {
    "epsilon_greedy": ("initial_epsilon", "final_epsilon"),
    "gaussian": ("noise_scale", "final_noise_scale"),
    "ornstein_uhlenbeck": ("noise_scale", "final_noise_scale", "mean_reversion"),
    "parameter_noise": ("parameter_distance", "initial_parameter_scale"),
    "noisy_net": ("noisy_scale",),
    "policy": (),
}

PresetRecord = Optional[Dict[str, Any]]

logger = logging.getLogger(__name__)


def resolve(chosen: Settings, spec: EnvSpec, findings: Optional[Findings] = None) -> Config:
    """The settings of a new run. Every value counts as chosen, but for those that are left to warm-up."""
    plain = {**BASE, **chosen}
    on_logs = bool(plain["data.files"])
    named = plain["agent.algo"]
    algorithm = algorithm_named(named) if named else usual_algorithm(spec.actions, on_logs)
    run = Situation(plain, chosen, algorithm.sampling, spec, findings)
    chosen = {**chosen, **items.decided(run)}
    run = run._replace(settings={**plain, **chosen})
    settings = {**BASE, **defaults_for(algorithm, run), **chosen, "agent.algo": algorithm.name}
    if on_logs:
        settings["train.env_steps"] = settings["data.updates"]
    total = settings["train.env_steps"]
    settings["agent.schedule_steps"] = settings["agent.schedule_steps"] or total
    settings["exploration.decay_steps"] = settings["exploration.decay_steps"] or max(1, total // 10)
    if settings["eval.min_steps"] is None:
        settings["eval.min_steps"] = 0 if "eval.episodes" in chosen else _USUAL_EVAL_STEPS
    if settings["network.history"] == "auto":
        settings["network.history"] = history_before_warmup(run)
    left = _left_to_warmup(settings, chosen, run)
    left |= set(_LEFT_TO_BASELINE).difference(chosen) if settings["train.baseline"] else set()
    config = make_config(settings, set(KEYS) - left)
    require_sound(config, spec.actions)
    return config


def _left_to_warmup(settings: Settings, chosen: Settings, run: Situation) -> Set[str]:
    history = {"network.history"} if settings["network.history"] == "auto" else set()
    # An older run has chosen already, and a log has been looked at.
    if settings["data.files"] or settings["train.warm_start_from"]:
        return history
    algorithm = algorithm_named(settings["agent.algo"])
    keys = {*DISCOUNTS, *(FAR_EXPLORATION if run.replays else ())}
    keys.update(algorithm.left_to_warmup if run.is_dense else ())
    if run.is_dense and settings["agent.n_step"] > 1 and "agent.n_step" not in chosen:
        keys.add("agent.one_step_from")
    # A discount of the user's stays as it is.
    left = history | keys.difference(chosen, DISCOUNTS if "agent.discount" in chosen else ())
    # It is not worth a probe of its own.
    if left and "agent.novelty_bonus" in algorithm.settings:
        left |= {"agent.novelty_bonus"}.difference(chosen)
    return left


def undecided_in(config: Config) -> Settings:
    """The keys of a resolved Config that warm-up may still change, with their values until then."""
    chosen = config.choices()
    return {key: value for key, value in config.flat().items() if key not in chosen}


def require_todays_defaults(requested: Config) -> None:
    """A stored run's config.yaml may name the first defaults, since it leaves nothing to them."""
    is_complete = {
        *FILLED_IN,
        *FAR_EXPLORATION,
        "agent.discount",
        "replay.sampling",
    } <= requested.choices().keys()
    if requested._origin.asks_for_first_defaults and not is_complete:
        raise UserError(FIRST_DEFAULTS_ARE_GONE)


def resume_with(stored: Settings, chosen: Settings) -> Settings:
    """The settings of a run that has begun, with new choices laid over them."""
    changes = {key: value for key, value in chosen.items() if value is not None or key not in FILLED_IN}
    refused = [
        f"\n  {key}: {stored[key]!r} in the run, {value!r} now"
        for key, value in changes.items()
        if is_fixed(key) and value != stored[key]
    ]
    before = stored["env.info_metrics"]
    now = changes.get("env.info_metrics", before)
    refused += [  # Replay holds a limit's costs as a sum's or as a mean's.
        f"\n  env.info_metrics.{key}: {before[key]!r} in the run, {now.get(key)!r} now"
        for key in stored["train.limits"]
        if now.get(key) != before[key]
    ]
    if refused:
        raise UserError(
            f"This run cannot go on with these changes:{''.join(refused)}\n"
            "Leave them out to resume, or give a new --model_dir."
        )
    return laid_over(stored, changes)


def laid_over(earlier: Settings, chosen: Settings) -> Settings:
    """A discount that the user changes stays as it is, with no trial of another."""
    is_changed = chosen.get("agent.discount", earlier["agent.discount"]) != earlier["agent.discount"]
    return {**earlier, **({"agent.long_discount": None} if is_changed else {}), **chosen}


def preset_record(requested: Config) -> PresetRecord:
    """What a new run stores of the preset that it starts from."""
    origin = requested._origin
    return {"name": origin.preset, "settings": origin.preset_settings} if origin.preset else None


def choices_on_resume(requested: Config, record: PresetRecord, has_first_defaults: bool) -> Settings:
    """A preset means to a run what it meant when the run began, however it has been retuned since."""
    origin, chosen = requested._origin, requested.choices()
    now = origin.preset_settings
    if record and record["name"] == origin.preset:
        then = record["settings"]
        if then != now:
            logger.info(
                "The preset %s has changed since this run began. The run keeps its values.", origin.preset
            )
    elif has_first_defaults or origin.asks_for_first_defaults:  # No record was kept of those presets.
        then = {key: now[key] for key in ("env.id", "agent.algo") if key in now}
    else:
        return chosen
    own = {key: x for key, x in chosen.items() if key in origin.overridden or (key, x) not in now.items()}
    return {**then, **own}


def ignored_settings(chosen: Settings, resolved: Config) -> List[str]:
    """Keys that the user has changed, and that this run never reads."""
    algorithm = algorithm_named(resolved.agent.algo or "")
    by_kind = {
        kind: [f"exploration.{name}" for name in names] for kind, names in _SETTINGS_BY_EXPLORATION.items()
    }
    unread = {*OPTIONAL_SETTINGS, *(key for keys in by_kind.values() for key in keys)}
    unread -= {*algorithm.settings, *by_kind[resolved.exploration.kind]}
    if resolved.agent.optimizer != "adamw":
        unread.add("agent.weight_decay")
    # A run's config.yaml names every key, so a mention alone is no mistake.
    untouched = {**BASE, **defaults_for(algorithm, Situation(BASE, {}, algorithm.sampling))}
    return [
        key for key, value in chosen.items() if key in unread and value not in (BASE[key], untouched[key])
    ]
