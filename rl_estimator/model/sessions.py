"""The Estimator that we make ourselves, and how its sessions use the machine."""

import contextlib
import functools
import os
from pathlib import Path
from typing import Any, Iterator

from rl_estimator.config.schema import Config
from rl_estimator.system import randomness
from rl_estimator.system.compat import IS_TF1, tf
from rl_estimator.system.process_setup import without_lines

# Without LLVM's loop unrolling a round compiles three to five times sooner, and runs as fast.
_QUICK_COMPILING = "xla_llvm_disable_expensive_passes"
_CHATTER = (b"before absl::InitializeLog", b"Compiled cluster using XLA", b"SetPriority unimplemented")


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


def session_config(threads: int, device: str = "cpu") -> Any:
    """Fixed thread counts make runs repeat. Grappler costs these graphs more start-up than it saves."""
    config = tf.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=1, allow_soft_placement=True
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.gpu_options.allow_growth = True
    if device == "cpu":
        config.device_count.update({"GPU": 0, "XLA_GPU": 0})
    elif not IS_TF1:  # Its ten bits would make the policy that learns another than the one exported.
        tf.config.experimental.enable_tensor_float_32_execution(False)
    if IS_TF1:
        start_xla(config)
    return config


def start_xla(config: Any) -> None:
    """XLA reads its flags from the environment once: 1.15 in a process's first session, 2.15 as it first
    compiles, when it also prints three lines. This spends that moment on a trivial graph."""
    _start_xla_once(b"" if config is None else config.SerializeToString(deterministic=True))


@functools.lru_cache(maxsize=None)
def _start_xla_once(config: bytes) -> None:
    with _quick_compiling(), without_lines(*_CHATTER), tf.Graph().as_default():
        with contextlib.suppress(tf.errors.OpError), tf.Session(
            config=tf.ConfigProto.FromString(config)
        ) as session:
            if not IS_TF1:
                number = tf.placeholder(tf.float32, [])
                session.run(tf.xla.experimental.compile(lambda x: [x + x], [number]), {number: 1.0})


@contextlib.contextmanager
def _quick_compiling() -> Iterator[None]:
    flags = os.environ.get("XLA_FLAGS")
    if _QUICK_COMPILING not in (flags or ""):
        os.environ["XLA_FLAGS"] = f"{flags or ''} --{_QUICK_COMPILING}=true".strip()
    try:
        yield
    finally:
        del os.environ["XLA_FLAGS"]
        os.environ.update({} if flags is None else {"XLA_FLAGS": flags})
