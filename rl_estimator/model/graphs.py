"""What the `model_fn` builds in each mode. docs/guides/estimator.md lists its features."""

import json
import logging
from typing import Any, Sequence

from rl_estimator.config import schedules
from rl_estimator.config.redaction import for_export
from rl_estimator.errors import UserError, suggest
from rl_estimator.memory.base import INDEX
from rl_estimator.memory.episodic import CURRENT_DISCOUNT, FRESH
from rl_estimator.model import named_tensors
from rl_estimator.model.acting import build_acting, export_inputs, with_codes
from rl_estimator.model.agent import Agent
from rl_estimator.model.heads.actions import env_actions, item_actions, split_action
from rl_estimator.model.learner import Learner, Rollout, xla_pays
from rl_estimator.model.ops.distributions import draw_noise
from rl_estimator.model.paths import LEARNING, PathChoice
from rl_estimator.specs import Actions
from rl_estimator.specs.items import items_in
from rl_estimator.system import randomness
from rl_estimator.system.compat import Tensor, Tensors, tf
from rl_estimator.system.private_api import forget_graph
from rl_estimator.system.process_setup import keep_freed_memory

_AGREEMENT_TOLERANCE = 0.1  # For continuous actions, on the ±1 scale.
_RESERVED = ("action", "next_state", "q_values", "value", "probabilities")

logger = logging.getLogger(__name__)


def scaffold(init_fn: Any = None, own: Any = None) -> Any:
    """`own` is the Scaffold of a user's `model_fn`, all of which is kept."""
    forget_graph(tf.get_default_graph())
    # The default checks that every variable is set, which slows start-up. Restoring or `init_fn` sets all.
    ready = tf.zeros([0], tf.string)
    saver = (own and own.saver) or tf.train.Saver(max_to_keep=None, save_relative_paths=True)
    tf.add_to_collection(tf.GraphKeys.SAVERS, saver)
    return tf.train.Scaffold(
        init_fn=init_fn and (lambda scaffold, session: init_fn(session)),
        saver=saver,
        ready_op=ready,
        ready_for_local_init_op=ready,
        copy_from_scaffold=own,
    )


def _refuse_random_weights(session: Any) -> None:
    raise UserError("There is no checkpoint to restore. Train first, or pass checkpoint_path.")


def round_of_updates(agent: Agent, features: Tensors, may_compile: bool, path: PathChoice) -> Any:
    config, head, features = agent.config, agent.online.head, dict(features)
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
    env_steps = tf.cast(features.pop("env_steps"), tf.float64)
    learning_rate = tf.cast(schedules.learning_rate(config.agent, env_steps, tf.minimum, tf.cos), tf.float32)
    learning_rate = tf.identity(learning_rate, "learning_rate")
    features.pop(INDEX, None)
    fresh = {name[len(FRESH) :]: features.pop(name) for name in list(features) if name.startswith(FRESH)}
    discount = features.pop(CURRENT_DISCOUNT, None)
    # A rollout is learned from under the statistics that it was played with.
    before = [] if config.learns_rollouts else agent.encoder.update(fresh)
    narrowing = None
    if config.exploration.narrowing:
        narrowing = tf.cast(schedules.narrowing(config, env_steps, tf.minimum, tf.maximum), tf.float32)
        before += head.narrow_weights(narrowing)
    with tf.control_dependencies([*before, *agent.rewards.update(fresh, discount)]):
        updates_done = counter.read_value()
        features = agent.rewards.for_networks(features)
    rollout = Rollout(agent, features) if config.learns_rollouts else None
    features = rollout.batches if rollout else features
    noise = draw_noise(head.noise_shapes(), features["reward"], config.seed, updates_done)
    if narrowing is not None and head.narrows_its_noise:
        noise = {name: x * narrowing for name, x in noise.items()}
    batches = {**noise, **features}
    native = path.attempt(LEARNING, lambda: learner.native_round(batches, learning_rate, updates_done))
    wants_xla = config.train.xla == "true" or (config.train.xla == "auto" and xla_pays(agent))
    compiled = may_compile and wants_xla and not native
    metrics, priorities = native or learner.round(batches, learning_rate, updates_done, compiled)
    with tf.control_dependencies([metrics["loss"]]):
        updates = updates_done + int(features["reward"].shape[0])
        metrics.update(agent.rewards.reported(metrics))
        metrics.update({**head.gauges(), **(rollout.review() if rollout else {})})
        if discount is not None:
            metrics["discount"] = tf.cast(discount, tf.float32)
        if parameter_noise and probe:
            seed = updates * 2**31 + randomness.derive_seed(config.seed, "probe")
            metrics.update(parameter_noise.adapt(probe, {name: x[-1] for name, x in features.items()}, seed))
    done = named_tensors.publish_round(metrics, priorities, compiled, sets_global_step=True)
    with tf.control_dependencies([done]):
        after = agent.encoder.update(fresh) if rollout else []
    train_op = tf.group(
        counter.assign(updates, read_value=False), tf.train.get_global_step().assign(updates), done, *after
    )
    # A plain WarmStartSettings loads this collection, and no optimiser of ours reads it.
    tf.get_collection_ref(tf.GraphKeys.TRAINABLE_VARIABLES)[:] = agent.learned_variables
    return tf.estimator.EstimatorSpec(
        tf.estimator.ModeKeys.TRAIN,
        loss=metrics["loss"],
        train_op=train_op,
        scaffold=scaffold(agent.initializer()),
    )


def scores(agent: Agent, features: Tensors) -> Any:
    build_acting(agent, explores=False)
    shapes = agent.online.head.noise_shapes()
    noise = draw_noise(shapes, features["reward"][None], agent.config.seed, tf.constant(-1, tf.int64))
    batch = {**{name: x[0] for name, x in noise.items()}, **agent.rewards.for_networks(features)}
    assessed = agent.assess(agent.prepared(batch) if agent.config.learns_rollouts else batch, training=False)
    rows, by_row = assessed.rows, assessed.by_row
    greedy = agent.online.head.act(rows.features, rows.action_mask)["action"]
    value = agent.rewards.value(by_row.value)
    real_return = tf.reshape(features["return"], [-1]) / agent.config.agent.reward_scale
    by_name = {
        # The Estimator's `loss` weighs batches alike; this weighs steps alike.
        "loss_per_step": by_row.loss + sum(assessed.effects.penalties),
        "td_error": agent.rewards.error(by_row.error),
        "mean_value": value,
        "value_error": tf.abs(value - real_return),
        "action_agreement": _agreement(agent.spec.actions, greedy, rows.action),
    }
    return tf.estimator.EstimatorSpec(
        tf.estimator.ModeKeys.EVAL,
        loss=assessed.loss(),
        eval_metric_ops={name: tf.metrics.mean(values, rows.valid) for name, values in by_name.items()},
        scaffold=scaffold(_refuse_random_weights),
    )


def _agreement(actions: Actions, greedy: Tensor, taken: Tensor) -> Tensor:
    """1 where all choices are the same, and all continuous values close."""
    (choices, continuous), (taken_choices, taken_continuous) = (
        split_action(actions, x) for x in (greedy, taken)
    )
    agrees = []
    if choices is not None:
        agrees.append(tf.reshape(tf.equal(choices, taken_choices), [-1, len(actions.factors)]))
    if continuous is not None:
        distance = tf.abs(
            tf.clip_by_value(continuous, -1.0, 1.0) - tf.clip_by_value(taken_continuous, -1.0, 1.0)
        )
        agrees.append(distance <= _AGREEMENT_TOLERANCE)
    return tf.cast(tf.reduce_all(tf.concat(agrees, axis=1), axis=1), tf.float32)


def policy(agent: Agent, features: Tensors, export_layers: Sequence[str]) -> Any:
    items = items_in(agent.spec, agent.config.network.items)
    inputs = export_inputs(features, agent.spec, agent.state_size, items)
    named: Tensors = {}
    outputs = agent.act(with_codes(inputs, agent.spec), named=named)
    action = outputs.pop("action")
    outputs = {
        **(item_actions(items, action) if items else env_actions(agent.spec.actions, action)),
        **outputs,
    }
    taken = {*_RESERVED, *outputs}
    layers = {f"layer_{name}" if name in taken else name: tensor for name, tensor in named.items()}
    for name in export_layers:
        if name not in layers:
            raise UserError(f"The network has no layer {name}.{suggest(name, layers)}")
    exported = {**outputs, **{name: layers[name] for name in export_layers}}
    # ONNX takes its outputs' names from the tensors.
    exported = {name: tf.identity(tensor, f"outputs/{name}") for name, tensor in exported.items()}
    named_tensors.publish("policy", {"inputs": inputs, "outputs": exported})
    facts = {"spaces": agent.spec.to_json(), "config": for_export(agent.config)}
    tf.add_to_collection(named_tensors.POLICY_FACTS, json.dumps(facts))
    return tf.estimator.EstimatorSpec(
        tf.estimator.ModeKeys.PREDICT,
        predictions={**outputs, **layers},
        export_outputs={"serving_default": tf.estimator.export.PredictOutput(exported)},
        scaffold=scaffold(_refuse_random_weights),
    )
