"""The settings that a new run takes from the run that it starts from."""

import contextlib
from typing import Iterator

from rl_estimator.config.loading import chosen_settings, load_config
from rl_estimator.config.resolving import resolve
from rl_estimator.config.schema import Config, is_fixed
from rl_estimator.config.situation import Settings
from rl_estimator.errors import UserError
from rl_estimator.specs import EnvSpec
from rl_estimator.storage.run_folder import RunFolder

_SECTIONS = ("agent.", "network.", "exploration.", "replay.")
_OF_THE_OLD_BUDGET_AND_DATA = (
    "agent.schedule_steps",
    "exploration.decay_steps",
    "replay.capacity",
    "replay.prefill",
)
_OF_VALUES = ("agent.normalize_rewards", "agent.reward_scale", "agent.twin_critics")
_GENTLE_EXPLORATION = {"exploration.initial_epsilon": 0.1, "exploration.noise_scale": 0.2}


@contextlib.contextmanager
def source_of(config: Config) -> Iterator[RunFolder]:
    """The old run. An error in reading it names the setting."""
    try:
        folder = RunFolder(config.train.warm_start_from or "")
        if folder.identity()["needs"].get("model_fn"):
            raise UserError("That run has a model_fn of your own. Use tf.estimator.WarmStartSettings.")
        yield folder
    except UserError as error:
        raise UserError(f"train.warm_start_from: {error}") from None


def resolve_new(requested: Config, spec: EnvSpec) -> Config:
    """As `resolve`, with the user's choices laid over those of `train.warm_start_from` if that is set."""
    if requested.train.warm_start_from is None:
        return resolve(requested, spec)
    with source_of(requested) as folder:
        old = folder.config()
    own = chosen_settings(requested)
    algo = own.get("agent.algo") or old.agent.algo
    if algo == "bc" and not own.get("agent.algo") and not requested.learns_from_logs:
        algo = "iql"  # It has the same actor, and can improve on it.
    carried = _for_same_algorithm(old) if algo == old.agent.algo else _for_another_algorithm(old)
    try:
        return resolve(load_config({**carried, **own, "agent.algo": algo}), spec)
    except UserError as error:
        raise UserError(
            f"{error}\nThis run starts from one of {old.agent.algo} (train.warm_start_from), and takes the "
            "settings that you did not give from there. It needs an algorithm with the same kind of policy."
        ) from None


def _for_same_algorithm(old: Config) -> Settings:
    """Exploration begins where the old run's schedule ends."""
    carried = {
        key: value
        for key, value in old.flat().items()
        if key.startswith(_SECTIONS) and key not in _OF_THE_OLD_BUDGET_AND_DATA
    }
    if old.exploration.kind == "epsilon_greedy":
        carried["exploration.initial_epsilon"] = old.exploration.final_epsilon
    if old.exploration.final_noise_scale is not None:
        carried["exploration.noise_scale"] = old.exploration.final_noise_scale
    return carried


def _for_another_algorithm(old: Config) -> Settings:
    """Only what gives the weights their shapes and their meaning."""
    carried = {
        key: value
        for key, value in old.flat().items()
        if key == "agent.discount" or (key.startswith(("agent.", "network.")) and is_fixed(key))
    }
    if old.agent.algo == "bc":  # It had no values.
        carried = {key: value for key, value in carried.items() if key not in _OF_VALUES}
    return {**carried, **_GENTLE_EXPLORATION}
