"""The Estimator that we make ourselves."""

import contextlib
import os
from pathlib import Path
from typing import Any, Iterator

from rl_estimator import randomness
from rl_estimator.compat import tf
from rl_estimator.config.schema import Config
from rl_estimator.session_setup import session_config


@contextlib.contextmanager
def _without_tf_config() -> Iterator[None]:
    """Job schedulers set TF_CONFIG. RunConfig would obey it, and wait for a cluster that we never start."""
    cluster = os.environ.pop("TF_CONFIG", None)
    try:
        yield
    finally:
        if cluster is not None:
            os.environ["TF_CONFIG"] = cluster


@_without_tf_config()
def make_estimator(model_fn: Any, config: Config, model_dir: Path, device: str = "cpu") -> Any:
    """Its runs repeat, and it leaves saving and logging to our hooks' own schedules."""
    run_config = tf.estimator.RunConfig(
        model_dir=str(model_dir),
        tf_random_seed=randomness.derive_seed(config.seed, "graph"),
        save_summary_steps=0,
        save_checkpoints_steps=None,
        save_checkpoints_secs=None,
        keep_checkpoint_max=config.checkpoint.keep,
        log_step_count_steps=None,
        session_config=session_config(config.train.threads, device),
    )
    return tf.estimator.Estimator(model_fn, config=run_config)
