"""The defaults that a run's `defaults_version` and its situation imply."""

from typing import List

from rl_estimator.config import defaults_1, defaults_2, log_defaults, rollout_defaults
from rl_estimator.config.algorithms import ACTION_NOISE, ALGORITHMS, algorithm, explorations, usual_algorithm
from rl_estimator.config.situation import Layer, Rule, Settings, Situation

LAYERS_BY_VERSION = [
    [*defaults_1.LAYERS, *rollout_defaults.LAYERS],
    [*defaults_2.LAYERS, *log_defaults.LAYERS],
]

_TD3_ONLY = (
    "agent.twin_critics",
    "agent.actor_every_updates",
    "agent.target_noise",
    "agent.target_noise_clip",
    "agent.saturation_penalty",
    "exploration.noise_scale",
    "exploration.final_noise_scale",
    "exploration.mean_reversion",
    "exploration.parameter_distance",
    "exploration.initial_parameter_scale",
)


def algorithm_for(run: Situation) -> str:
    """For a run that names none."""
    assert run.spec is not None
    if run.spec.actions.kind != "continuous" or run.plain.learns_from_logs:
        return usual_algorithm(run.spec.actions, run.plain.learns_from_logs)
    means_td3 = run.sets(*_TD3_ONLY) or run.plain.exploration.kind in ACTION_NOISE
    return "td3" if means_td3 or run.plain.defaults_version == 1 else "sac"


def defaults_for(run: Situation) -> Settings:
    layers: List[Layer] = sum(LAYERS_BY_VERSION[: run.plain.defaults_version], [])
    settings = _of_algorithm(run)
    for layer in layers:
        if layer.applies(run):
            settings.update(
                {k: v.value(run) if isinstance(v, Rule) else v for k, v in layer.settings.items()}
            )
    return {**settings, **(algorithm(run.algo).defaults if run.algo and run.spec else {})}


def _of_algorithm(run: Situation) -> Settings:
    """A user's head is asked only once there is an environment, so that reading settings imports nothing."""
    if run.algo not in ALGORITHMS and not (run.algo and run.spec):
        return {}
    entry = algorithm(run.algo)
    kinds = explorations(run.algo, run.spec.actions) if run.spec else ()
    return {"exploration.kind": (*kinds, *entry.exploration)[0], "replay.sampling": entry.sampling}
