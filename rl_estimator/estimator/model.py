"""The one `model_fn`, for every algorithm and mode."""

import contextlib
import logging
import os
from pathlib import Path
from typing import Any, Iterator, Optional, Sequence

from rl_estimator import randomness
from rl_estimator.agent.agent import Agent
from rl_estimator.agent.learner import Learner, xla_pays
from rl_estimator.compat import Tensor, Tensors, forget_graph, keep_freed_memory, session_config, tf
from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError, suggest
from rl_estimator.estimator import endpoints
from rl_estimator.estimator.graph_actor import build_acting
from rl_estimator.networks.keras_torso import TorsoFn
from rl_estimator.specs import DiscreteActions, EnvSpec

FRESH = "fresh_"  # Prefixes the observations collected since the round before.
_AGREEMENT_TOLERANCE = 0.1  # For continuous actions, on the ±1 scale.
_RESERVED = ("action", "next_state", "q_values", "value", "probabilities")

logger = logging.getLogger(__name__)


def make_model_fn(
    settings: Config, spec: EnvSpec, torso_fn: Optional[TorsoFn] = None, export_layers: Sequence[str] = ()
) -> Any:
    """Everything comes by closure: the Estimator would deep-copy `params`."""

    def model_fn(features: Tensors, mode: str) -> Any:
        agent = Agent(settings, spec, torso_fn, learns=mode != tf.estimator.ModeKeys.PREDICT)
        if mode == tf.estimator.ModeKeys.TRAIN:
            return _train(agent, dict(features))
        if mode == tf.estimator.ModeKeys.EVAL:
            return _evaluate(agent, dict(features))
        return _predict(agent, dict(features), export_layers)

    return model_fn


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
def make_estimator(model_fn: Any, config: Config, model_dir: Path) -> Any:
    """It restores but never saves: the stock saver can destroy the newest checkpoint."""
    run_config = tf.estimator.RunConfig(
        model_dir=str(model_dir),
        tf_random_seed=randomness.derive_seed(config.seed, "graph"),
        save_summary_steps=0,
        save_checkpoints_steps=None,
        save_checkpoints_secs=None,
        log_step_count_steps=None,
        session_config=session_config(config.train.threads),
    )
    return tf.estimator.Estimator(model_fn, config=run_config)


def _scaffold(init_fn: Any) -> Any:
    forget_graph(tf.get_default_graph())
    # The default checks that every variable is set, which slows start-up. Restoring or `init_fn` sets all.
    ready = tf.zeros([0], tf.string)
    return tf.train.Scaffold(
        init_fn=lambda scaffold, session: init_fn(session),
        saver=tf.train.Saver(max_to_keep=None, save_relative_paths=True),
        ready_op=ready,
        ready_for_local_init_op=ready,
    )


def _refuse_random_weights(session: Any) -> None:
    raise UserError("There is no checkpoint to restore. Train first, or pass checkpoint_path.")


def _noise(agent: Agent, rewards: Tensor, number: Tensor) -> Tensors:
    """Normal numbers for the updates of rewards shaped [updates, B, T], fixed by the seed and `number`."""
    count, batch_size, steps = rewards.shape.as_list()
    size = agent.noise_size(batch_size or tf.shape(rewards)[1], steps)
    if isinstance(size, int) and not size:
        return {}
    seed = tf.stack([tf.constant(randomness.derive_seed(agent.config.seed, "learning"), tf.int64), number])
    return {"noise": tf.random.stateless_normal([count, size], seed)}


def _train(agent: Agent, features: Tensors) -> Any:
    config = agent.config
    if agent.online.trunk.torso.is_stateful:
        logger.warning(
            "The torso draws random numbers (dropout?), so a resumed run will not be bit for bit the same."
        )
    if agent.spec.has_images:
        keep_freed_memory()
    parameter_noise = build_acting(agent, explores=True)
    probe = parameter_noise and parameter_noise.copy("probe")
    learner = Learner(agent)
    # global_step is a reference variable, whose reads race with its increment.
    counter = tf.Variable(0, trainable=False, dtype=tf.int64, name="updates", use_resource=True)
    learning_rate = features.pop("learning_rate")
    normalizers = agent.encoder.normalizers
    statistics = [layer.update(features.pop(FRESH + name)) for name, layer in normalizers.items()]
    if agent.rewards.normalizer:
        steps = features.pop(FRESH + "reward"), features.pop(FRESH + "discount")
        statistics.append(agent.rewards.normalizer.update(*steps))
    with tf.control_dependencies(statistics):
        updates_done = counter.read_value()
        features = agent.rewards.for_networks(features)
    batches = {**_noise(agent, features["reward"], updates_done), **features}
    compiled = config.train.xla == "true" or (config.train.xla == "auto" and xla_pays(agent))
    metrics, priorities = learner.round(batches, learning_rate, updates_done, compiled)
    with tf.control_dependencies([metrics["loss"]]):
        updates = updates_done + int(features["reward"].shape[0])
        metrics.update(agent.rewards.reported(metrics))
        metrics.update(agent.online.head.gauges())
        if parameter_noise and probe:
            seed = updates * 2**31 + randomness.derive_seed(config.seed, "probe")
            metrics.update(parameter_noise.adapt(probe, {name: x[-1] for name, x in features.items()}, seed))
    fetches = [tf.stack(list(metrics.values())), *([] if priorities is None else [priorities])]
    train_op = tf.group(
        counter.assign(updates, read_value=False), tf.train.get_global_step().assign(updates), fetches
    )
    positions = {name: index for index, name in enumerate(metrics)}
    endpoints.publish("round", {"fetches": fetches, "metrics": positions, "compiled": compiled})
    scaffold = _scaffold(agent.initialize)
    tf.add_to_collection(tf.GraphKeys.SAVERS, scaffold.saver)
    # The Estimator's own guard would raise on NaN before our hook could name the step and the remedy.
    return tf.estimator.EstimatorSpec(
        tf.estimator.ModeKeys.TRAIN, loss=tf.zeros([]), train_op=train_op, scaffold=scaffold
    )


def _evaluate(agent: Agent, features: Tensors) -> Any:
    build_acting(agent, explores=False)
    metrics = {}
    if "episode_return" in features:
        metrics["return_mean"] = tf.metrics.mean(features.pop("episode_return"))
    noise = _noise(agent, features["reward"][None], tf.constant(-1, tf.int64))
    batch = {**{name: x[0] for name, x in noise.items()}, **agent.rewards.for_networks(features)}
    assessed = agent.assess(batch, training=False)
    rows, by_row = assessed.rows, assessed.by_row
    greedy = agent.online.head.act(rows.features, rows.action_mask)["action"]
    if isinstance(agent.spec.actions, DiscreteActions):
        agrees = tf.equal(greedy, rows.action)
    else:
        distance = tf.abs(tf.clip_by_value(greedy, -1.0, 1.0) - tf.clip_by_value(rows.action, -1.0, 1.0))
        agrees = tf.reduce_all(distance <= _AGREEMENT_TOLERANCE, axis=1)
    value = agent.rewards.value(by_row.value)
    real_return = tf.reshape(features["return"], [-1]) / agent.config.agent.reward_scale
    by_name = {
        # The Estimator's `loss` weighs batches alike; this weighs steps alike.
        "loss_per_step": by_row.loss + sum(assessed.effects.penalties),
        "td_error": agent.rewards.error(by_row.error),
        "mean_value": value,
        "value_error": tf.abs(value - real_return),
        "action_agreement": tf.cast(agrees, tf.float32),
    }
    metrics.update({name: tf.metrics.mean(values, rows.valid) for name, values in by_name.items()})
    return tf.estimator.EstimatorSpec(
        tf.estimator.ModeKeys.EVAL,
        loss=assessed.loss(),
        eval_metric_ops=metrics,
        scaffold=_scaffold(_refuse_random_weights),
    )


def _predict(agent: Agent, features: Tensors, export_layers: Sequence[str]) -> Any:
    for name in [field.name for field in agent.spec.inputs] + ["state"] * bool(agent.state_size):
        if name not in features:
            raise UserError(f"The features lack {name}. Experiment.input_fn makes all that PREDICT needs.")
    named: Tensors = {}
    outputs = agent.act(features, named=named)
    outputs["action"] = agent.env_action(outputs["action"])
    layers = {f"layer_{name}" if name in _RESERVED else name: tensor for name, tensor in named.items()}
    for name in export_layers:
        if name not in layers:
            raise UserError(f"The network has no layer {name}.{suggest(name, layers)}")
    exported = {**outputs, **{name: layers[name] for name in export_layers}}
    # ONNX takes its outputs' names from the tensors.
    exported = {name: tf.identity(tensor, f"outputs/{name}") for name, tensor in exported.items()}
    return tf.estimator.EstimatorSpec(
        tf.estimator.ModeKeys.PREDICT,
        predictions={**outputs, **layers},
        export_outputs={"serving_default": tf.estimator.export.PredictOutput(exported)},
        scaffold=_scaffold(_refuse_random_weights),
    )
