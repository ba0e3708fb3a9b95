"""Gives a new run the weights and statistics of another."""

import logging
from typing import Any, Optional

import numpy as np

from rl_estimator.agent.transfer import OldRun, transferred
from rl_estimator.arrays import Arrays
from rl_estimator.compat import tf
from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.networks.weights import assign_values
from rl_estimator.plans.run_spec import RunSpec
from rl_estimator.plans.warm_start import source_of
from rl_estimator.replay.store import Store
from rl_estimator.specs import EnvSpec
from rl_estimator.storage.checkpoints import Checkpoints

_STRETCHES, _STRETCH_ROWS = 64, 64

logger = logging.getLogger(__name__)


class WarmStartHook(tf.train.SessionRunHook):  # type: ignore[name-defined]
    """Made once the graph is built, with warm-up or the log in `store`. A chief hook, so it comes first."""

    def __init__(self, run: RunSpec, old: OldRun, store: Store) -> None:
        if run.has_own_model_fn:
            raise UserError("train.warm_start_from needs our model_fn. Use tf.estimator.WarmStartSettings.")
        self._values = transferred(old, run.config, run.spec, run.torso(), _stretches(store))

    def after_create_session(self, session: Any, coord: Any) -> None:
        variables = {v.op.name: v for v in session.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)}
        assign_values(session, [variables[name] for name in self._values], list(self._values.values()))
        self._values = {}


def read_old_run(config: Config) -> OldRun:
    """The best checkpoint of `train.warm_start_from`."""
    with source_of(config) as folder, Checkpoints(folder.path).borrow("best") as checkpoint:
        reader = tf.train.load_checkpoint(checkpoint.weights)
        weights = {
            name: reader.get_tensor(name)
            for name in reader.get_variable_to_shape_map()
            if name.startswith(("online/", "target/", "statistics/"))
        }
        best = checkpoint.manifest()["best"]
        reward_per_step = best["return_mean"] / best["length_mean"] if best else None
        old = OldRun(
            folder.config(), EnvSpec.from_json(folder.identity()["spaces"]), weights, reward_per_step
        )
    logger.info("Starting from %s, as it was at step %s.", folder.path, f"{checkpoint.env_steps:,}")
    if config.agent.algo != old.config.agent.algo:
        logger.warning(
            "That run learned by %s, and this one goes on by %s.", old.config.agent.algo, config.agent.algo
        )
    return old


def _stretches(store: Store) -> Optional[Arrays]:
    """All the rows, or of many a sample in which steps still follow each other."""
    slots = store.slots_since(store.oldest)
    if len(slots) > _STRETCHES * _STRETCH_ROWS:
        starts = np.linspace(0, len(slots) - _STRETCH_ROWS, _STRETCHES).astype(np.int64)
        slots = slots[(starts[:, None] + np.arange(_STRETCH_ROWS)).ravel()]
    return {name: column[slots] for name, column in store.columns.items()} if len(slots) else None
