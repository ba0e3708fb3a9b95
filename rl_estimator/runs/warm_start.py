"""The settings and the spaces that a new run takes from the run that it starts from."""

import contextlib
import dataclasses
import logging
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.algorithms import ALGORITHMS
from rl_estimator.algorithms.defaults import DISCOUNTS
from rl_estimator.algorithms.record import Settings
from rl_estimator.config.loading import load_config
from rl_estimator.config.resolving import laid_over, resolve
from rl_estimator.config.schema import BASE, Config, is_fixed
from rl_estimator.errors import UserError
from rl_estimator.model.heads import head_class
from rl_estimator.model.transfer.matching import element_order, match_actions, match_inputs
from rl_estimator.model.transfer.old_run import OldRun
from rl_estimator.offline.log import Log
from rl_estimator.offline.log_files import read_log
from rl_estimator.offline.logged_spaces import box_space, discrete_space
from rl_estimator.specs import Actions, EnvSpec, Input, NestedActions
from rl_estimator.specs.inputs import MOST_ONE_HOT
from rl_estimator.specs.labels import plain
from rl_estimator.storage.checkpoints import Checkpoints, Which
from rl_estimator.storage.run_folder import RunFolder
from rl_estimator.system.compat import tf

_SECTIONS = ("agent.", "network.", "exploration.", "replay.")
_SHAPING_THE_SPACES = ("env.frame_stack", "env.omit", "env.unscaled", "replay.hindsight")
_OF_THE_OLD_BUDGET_AND_DATA = (
    "agent.schedule_steps",
    "exploration.decay_steps",
    "replay.capacity",
    "replay.prefill",
    "replay.recency",
)
_OF_VALUES = ("agent.normalize_rewards", "agent.reward_scale", "agent.twin_critics")
_GENTLE_EXPLORATION = {"exploration.initial_epsilon": 0.1, "exploration.noise_scale": 0.2}

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def _source_at(path: Optional[str]) -> Iterator[RunFolder]:
    """The old run. An error in reading it names the setting."""
    try:
        folder = RunFolder(path or "")
        if folder.identity()["needs"].get("model_fn"):
            raise UserError("That run has a model_fn of your own. Use tf.estimator.WarmStartSettings.")
        yield folder
    except UserError as error:
        raise UserError(f"train.warm_start_from: {error}") from None


def old_task(requested: Config) -> Tuple[Config, EnvSpec]:
    with _source_at(requested.train.warm_start_from) as folder:
        return folder.config(), EnvSpec.from_json(folder.identity()["spaces"])


def read_old_run(config: Config, new_spec: EnvSpec, origin: Optional[Dict[str, Any]]) -> OldRun:
    """The best checkpoint of `train.warm_start_from`; or the one that a stopped warm-up was playing."""
    which: Which = "best"
    path = config.train.warm_start_from
    if origin and origin["env_steps"] in Checkpoints(Path(origin["folder"])).steps():
        path, which = origin["folder"], origin["env_steps"]
    elif origin:
        logger.warning("The resume is not exact: the checkpoint that warm-up was playing is gone.")
    with _source_at(path) as folder, Checkpoints(folder.path).borrow(which) as checkpoint:
        reader = tf.train.load_checkpoint(checkpoint.weights)
        weights = {
            name: reader.get_tensor(name)
            for name in reader.get_variable_to_shape_map()
            if name.startswith(("online/", "target/", "statistics/"))
        }
        best = checkpoint.manifest()["best"]
        reward_per_step = best["return_mean"] / best["length_mean"] if best else None
        spec = EnvSpec.from_json(folder.identity()["spaces"])
        origin = {"folder": str(folder.path), "env_steps": checkpoint.env_steps}
        has_long_horizon = checkpoint.manifest().get("has_long_horizon", False)
        old = OldRun(folder.config(), spec, weights, reward_per_step, origin, has_long_horizon)
    logger.info("Starting from %s, as it was at step %s.", folder.path, f"{checkpoint.env_steps:,}")
    if config.agent.algo != old.config.agent.algo:
        logger.warning(
            "That run learned by %s, and this one goes on by %s.", old.config.agent.algo, config.agent.algo
        )
    match_inputs(spec, new_spec, logger.warning)
    match_actions(spec.actions, new_spec.actions, logger.warning)
    return old


def before_the_look(requested: Config, old: Config) -> Config:
    """With those of the old run's settings that must be known before the task is looked at."""
    own, before = requested.choices(), old.flat()
    carried = {key: before[key] for key in _SHAPING_THE_SPACES if key not in own and before[key] != BASE[key]}
    improved_by = None if requested.learns_from_logs else _improved_by(old)
    return load_config(
        requested, {**carried, "agent.algo": requested.agent.algo or improved_by or old.agent.algo}
    )


def resolve_after(requested: Config, spec: EnvSpec, old: Config, old_spec: EnvSpec) -> Config:
    """As `resolve`, with the choices from `before_the_look` laid over the old run's settings."""
    with _source_at(requested.train.warm_start_from):
        match_inputs(old_spec, spec)
        actions = match_actions(old_spec.actions, spec.actions)
    algo = requested.agent.algo or ""
    _require_same_policy(old, algo, spec.actions, requested.learns_from_logs)
    carried = _carried_settings(old, algo, actions.has_new_choices or actions.has_new_range)
    if requested.learns_from_logs:  # It plays no episodes to judge a second discount by.
        del carried["agent.long_discount"]
    try:
        return resolve(laid_over(carried, requested.choices()), spec)
    except UserError as error:
        raise UserError(
            f"{error}\nThis run starts from one of {old.agent.algo} (train.warm_start_from), and takes the "
            "settings that you did not give from there."
        ) from None


def _improved_by(config: Config) -> Optional[str]:
    algorithm = ALGORITHMS.get(config.agent.algo or "")
    return algorithm.improved_by if algorithm else None


def _carried_settings(old: Config, algo: str, has_new_actions: bool) -> Settings:
    """What lies under the user's choices. New actions are explored as in a cold run."""
    if algo == old.agent.algo:
        carried, exploration = _for_same_algorithm(old), _where_exploration_ended(old)
    else:
        carried, exploration = _for_another_algorithm(old), _GENTLE_EXPLORATION
    if has_new_actions:
        carried = {key: value for key, value in carried.items() if key not in _GENTLE_EXPLORATION}
        exploration = {}
    return {**carried, **exploration}


def _require_same_policy(old: Config, algo: str, actions: Actions, on_logs: bool) -> None:
    """Of a user's head only the weights can tell."""
    if algo not in ALGORITHMS or old.agent.algo not in ALGORITHMS:
        return
    kind = head_class(old.agent.algo).policy_kind
    if head_class(algo).policy_kind != kind:
        fitting = [
            name
            for name, known in ALGORITHMS.items()
            if head_class(name).policy_kind == kind
            and actions.kind in known.actions
            and (on_logs or not known.improved_by)
        ]
        raise UserError(
            f"This run starts from one of {old.agent.algo}, and {algo} has another kind of policy. "
            f"Go on with --algo={' or '.join(fitting)}, or leave out train.warm_start_from."
        )


def _for_same_algorithm(old: Config) -> Settings:
    return {
        key: value
        for key, value in old.flat().items()
        if key.startswith(_SECTIONS) and key not in _OF_THE_OLD_BUDGET_AND_DATA
    }


def _where_exploration_ended(old: Config) -> Settings:
    settings = {}
    if old.exploration.kind == "epsilon_greedy":
        settings["exploration.initial_epsilon"] = old.exploration.final_epsilon
    if old.exploration.final_noise_scale is not None:
        settings["exploration.noise_scale"] = old.exploration.final_noise_scale
    return settings


def _for_another_algorithm(old: Config) -> Settings:
    """Only what gives the weights their shapes and their meaning."""
    carried = {
        key: value
        for key, value in old.flat().items()
        if key in DISCOUNTS or (key.startswith(("agent.", "network.")) and is_fixed(key))
    }
    if _improved_by(old):  # It had no values.
        carried = {key: value for key, value in carried.items() if key not in _OF_VALUES}
    return carried


def read_log_after(logs: Sequence[Any], requested: Config, old: Config, spec: EnvSpec) -> Log:
    """A log without an environment, in the old run's spaces, `spec`, grown to hold what the log adds."""
    old_names, names = (list(map(plain, config.data.action)) for config in (old, requested))
    if any(name in old_names and old_names.index(name) != place for place, name in enumerate(names)):
        raise UserError(f"data.action has another order than in the old run. Give it as {old.data.action}.")
    if len(spec.columns) == len(requested.data.observation):
        as_spelled = {plain(name): name for name in spec.columns}
        columns = tuple(as_spelled.get(plain(name), name) for name in requested.data.observation)
        spec = _in_order_of(columns, spec)
    if spec.columns:  # The mask is the new table's, or none.
        spec = dataclasses.replace(spec, inputs=tuple(spec.observations), allowed=())

    def read(spec: Optional[EnvSpec]) -> Log:
        return read_log(logs, requested, spec, is_bounded=False, is_new_run=True)

    try:
        log = read(spec)
    except UserError as refusal:  # Perhaps for a label that the old run lacks.
        try:
            own = read(None).spec
        except UserError:
            raise refusal from None
        spec = _with_members_of(own, spec)
        log = read(spec)
    else:
        if any((log.observations[x.name] == len(x.labels)).any() for x in spec.inputs if x.other):
            with contextlib.suppress(UserError):  # On its own, the table may leave a column's kind open.
                spec = _with_members_of(read(None).spec, spec)
            log = read(spec)
    continuous = spec.actions.continuous(log.actions[log.is_step()])
    if not (np.abs(continuous) > 1.001).any():
        return log
    spec = dataclasses.replace(spec, actions=_widened(spec.actions, continuous))
    del log, continuous
    return read(spec)


def _in_order_of(columns: Tuple[str, ...], old: EnvSpec) -> EnvSpec:
    """What the old log taught of each number moves with its column."""
    spec = dataclasses.replace(old, columns=columns)

    def moved(field: Input, places: List[int]) -> Input:
        return dataclasses.replace(
            field,
            fill=tuple(field.fill[place] for place in places),
            gaps=tuple(index for index, place in enumerate(places) if place in field.gaps),
            log_units=tuple(field.log_units[place] for place in places if field.log_units),
        )

    inputs = [moved(x, element_order(x, old, spec)) if x.takes_missing else x for x in old.inputs]
    return dataclasses.replace(spec, inputs=tuple(inputs))


def _with_members_of(own: EnvSpec, old: EnvSpec) -> EnvSpec:
    """The old spaces, with the categories and choices that only `own` has."""
    labels = {field.name: field.labels for field in own.inputs}

    def grown(field: Input) -> Input:
        joined = _union(field.labels, labels.get(field.name, ())) if field.labels else ()
        if not joined:
            return field
        if not field.is_embedded and len(joined) > MOST_ONE_HOT and field.other:
            joined = joined[:MOST_ONE_HOT]  # One-hot weights cannot become an embedding.
        other = field.other or len(joined) <= MOST_ONE_HOT
        return dataclasses.replace(field, labels=joined, sizes=(len(joined) + other,), other=other)

    own_choices = [
        part.space.values_of(i) for part in own.actions.parts for i in range(len(part.space.sizes))
    ]
    spaces = [part.space for part in old.actions.parts]
    for index, part in enumerate(old.actions.parts):
        if part.space.sizes and len(own_choices) == len(old.actions.choice_counts):
            choices = [_union(part.space.values_of(i), x) for i, x in enumerate(own_choices[part.choices])]
            if tuple(map(len, choices)) != part.space.sizes:
                spaces[index] = discrete_space(choices, part.space.shape)
    return dataclasses.replace(
        old, inputs=tuple(map(grown, old.inputs)), actions=_rebuilt(old.actions, spaces)
    )


def _union(old: Sequence[Any], new: Sequence[Any]) -> Any:
    """Old labels keep their codes. Numbers are sorted, as the readers have them."""
    if not new or isinstance(old[0], str) != isinstance(new[0], str):
        return tuple(old)
    if isinstance(old[0], str):
        known = set(map(plain, old))
        return (*old, *(label for label in new if plain(label) not in known))
    return tuple(np.union1d(old, new).tolist())


def _widened(actions: Actions, continuous: np.ndarray) -> Actions:
    """With bounds that also hold these actions, which are on the ±1 scale of the old bounds."""
    spaces = [part.space for part in actions.parts]
    for index, part in enumerate(actions.parts):
        if not part.space.sizes:
            low, high = np.array(part.space.low), np.array(part.space.high)
            seen = continuous[:, part.continuous]
            ends = np.array([seen.min(axis=0), seen.max(axis=0)], np.float64)
            least, most = low + (ends + 1) / 2 * np.where(high > low, high - low, 1)
            wider = box_space(list(zip(np.minimum(low, least), np.maximum(high, most))), part.space.shape)
            spaces[index] = dataclasses.replace(wider, dtype=part.space.dtype)
    return _rebuilt(actions, spaces)


def _rebuilt(actions: Actions, spaces: List[Any]) -> Actions:
    """The same structure around other parts, which it takes from the front of `spaces`."""
    if isinstance(actions, NestedActions):
        return dataclasses.replace(actions, members=tuple(_rebuilt(own, spaces) for own in actions.members))
    return spaces.pop(0)
