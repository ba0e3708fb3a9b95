"""Gives a new run the weights and statistics of another, matched by name."""

import logging
from typing import Any, Dict, Iterable, List, Set

import numpy as np

from rl_estimator.compat import tf
from rl_estimator.config.schema import Config, is_fixed
from rl_estimator.errors import UserError
from rl_estimator.inference import named_tensors
from rl_estimator.networks.weights import assign_values
from rl_estimator.plans.run_spec import RunSpec
from rl_estimator.plans.warm_start import source_of
from rl_estimator.specs import EnvSpec
from rl_estimator.storage.checkpoints import Checkpoints

_ONLINE, _TARGET = "online/", "target/"
_STATISTICS, _REWARD_STATISTICS = "statistics/", "statistics/reward/"
_SHAPING_INPUTS = ("env.frame_stack", "env.omit", "env.unscaled")
_MOST_SHOWN = 8

Shapes = Dict[str, List[int]]

logger = logging.getLogger(__name__)


class WarmStartHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """Made once the graph is built, when it reads the old run. As a chief hook, it precedes the first action.

    The policy must fit whole. Other parts that the old run lacks, such as a critic, start anew.
    """

    def __init__(self, run: RunSpec) -> None:
        if run.has_own_model_fn:
            raise UserError("train.warm_start_from needs our model_fn. Use tf.estimator.WarmStartSettings.")
        self._variables = {v.op.name: v for v in tf.trainable_variables()}
        shapes = {name: variable.shape.as_list() for name, variable in self._variables.items()}
        with source_of(run.config) as folder, Checkpoints(folder.path).borrow("best") as checkpoint:
            reader = tf.train.load_checkpoint(checkpoint.weights)
            stored = reader.get_variable_to_shape_map()
            old_spec = EnvSpec.from_json(folder.identity()["spaces"])
            differences = _differences(stored, shapes, _read_by_policy(shapes))
            if differences:
                raise UserError(_refusal(differences, folder.config(), old_spec, run))
            sources = {name: name if name in stored else _online_twin(name) for name in shapes}
            self._values: Dict[str, np.ndarray] = {
                name: reader.get_tensor(source) for name, source in sources.items() if source in stored
            }
        logger.info("Starting from %s, as it was at step %s.", folder.path, f"{checkpoint.env_steps:,}")
        fresh = sorted({_part(name) for name in shapes if name not in self._values} - {""})
        if fresh:
            logger.info("That run lacks these parts, which start anew: %s.", ", ".join(fresh))
        if old_spec != run.spec:
            logger.warning(
                "The weights fit, but the spaces differ, so the old policy may not act as it did.%s",
                _both_spaces(old_spec, run.spec),
            )

    def after_create_session(self, session: Any, coord: Any) -> None:
        assign_values(session, [self._variables[name] for name in self._values], list(self._values.values()))
        self._values = {}


def _online_twin(name: str) -> str:
    return _ONLINE + name[len(_TARGET) :] if name.startswith(_TARGET) else name


def _part(name: str) -> str:
    """Such as `online/actor`. A target's weights belong to none, since they follow the online ones."""
    return "" if name.startswith(_TARGET) else "/".join(name.split("/")[:2])


def _read_by_policy(names: Iterable[str]) -> Set[str]:
    waiting = [tensor.op for tensor in named_tensors.lookup(tf.get_default_graph(), "acting")["greedy"]]
    seen = set()
    while waiting:
        op = waiting.pop()
        if op.name not in seen:
            seen.add(op.name)
            waiting += [tensor.op for tensor in op.inputs]
    return seen.intersection(names)


def _differences(old: Shapes, new: Shapes, policy: Set[str]) -> List[str]:
    parts = {_part(name) for name in policy}

    def must_agree(name: str) -> bool:
        if name.startswith(_STATISTICS):
            return not name.startswith(_REWARD_STATISTICS)
        return name.startswith(_ONLINE) and (_part(name) in parts or (name in old and name in new))

    return [
        f"\n  {name}: {old.get(name, 'absent')} in the old run, {new.get(name, 'absent')} in the new"
        for name in sorted({*old, *new})
        if must_agree(name) and old.get(name) != new.get(name)
    ]


def _refusal(differences: List[str], old: Config, old_spec: EnvSpec, run: RunSpec) -> str:
    more = len(differences) - _MOST_SHOWN
    text = "The old weights do not fit the new network." + "".join(differences[:_MOST_SHOWN])
    text += f"\n  and {more} more" if more > 0 else ""
    before, now = old.flat(), run.config.flat()
    settings = [
        f"\n  {key}: {before[key]!r} in the old run, {now[key]!r} in the new"
        for key in now
        if before[key] != now[key]
        and (
            key in _SHAPING_INPUTS
            or (key.startswith(("agent.", "network.", "exploration.")) and is_fixed(key))
        )
    ]
    if settings:
        text += f"\nThese settings differ. Give them their old values:{''.join(settings)}"
    if old_spec != run.spec:
        text += f"\nThe spaces differ. Give the environment the old ones:{_both_spaces(old_spec, run.spec)}"
    elif not settings:
        text += "\nGive the new run the torso and the head that the old one had."
    return text


def _both_spaces(old: EnvSpec, new: EnvSpec) -> str:
    return f"\n  old: {old}\n  new: {new}"
