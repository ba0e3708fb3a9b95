"""Changes to an old actor that need to see it act: new bounds for its actions, and room for new choices."""

from typing import Any, Optional, Tuple

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.model.agent import Agent
from rl_estimator.model.networks.layers import Mlp
from rl_estimator.model.networks.weights import Weights, assign_values
from rl_estimator.model.sessions import session_config
from rl_estimator.model.transfer.matching import ActionMatch
from rl_estimator.specs import Input
from rl_estimator.specs.arrays import Arrays
from rl_estimator.system import randomness
from rl_estimator.system.compat import tf

_STREAMS, _STEPS = 64, 32  # Of made-up observations.
_FITTING_STEPS, _BATCH_SIZE, _LEARNING_RATE = 2000, 128, 1e-3
_EDGE = 0.999  # tanh reaches no bound.
_EXACT, _LARGEST_ERROR = 1e-4, 0.2  # As a root mean square, on the ±1 scale of the narrower bounds.
_WIDEST_LOGITS = 3.0


def features_on(agent: Agent, session: Any, rows: Optional[Arrays]) -> np.ndarray:
    """What the head is given, for the rows and for observations that are drawn from the statistics."""
    inputs, random = agent.placeholders(), randomness.generator(agent.config.seed, "warm start")
    features = agent.observe(inputs)[0]
    states = [agent.act(inputs)["next_state"]] if agent.state_size else []
    count = _STREAMS * _STEPS
    made_up = {field.name: _drawn(field, agent, session, random, count) for field in agent.spec.observations}
    found = []
    for source in [made_up] if rows is None else [made_up, rows]:
        length = len(source[agent.spec.observations[0].name])
        steps = -(-length // _STREAMS)
        state = np.zeros((_STREAMS, agent.state_size), np.float32)
        for places in np.arange(_STREAMS * steps).reshape(_STREAMS, steps).T % length:
            feeds = {inputs[field.name]: source[field.name][places] for field in agent.spec.observations}
            if states:
                feeds[inputs["state"]] = (
                    state * (source["age"][places, None] > 0) if "age" in source else state
                )
            seen, next_states = session.run([features, states], feeds)
            state = next_states[0] if states else state
            found.append(seen)
    return np.concatenate(found)


def _drawn(field: Input, agent: Agent, session: Any, random: np.random.Generator, count: int) -> np.ndarray:
    shape = (count, *field.shape)
    if field.name in agent.encoder.normalizers:
        normalizer = agent.encoder.normalizers[field.name]
        mean, variance = session.run([normalizer.mean, normalizer.variance])
        return random.normal(mean, np.sqrt(variance), shape)
    if field.sizes:
        return (field.start + random.integers(field.sizes, size=(count, len(field.sizes)))).reshape(shape)
    if field.kind == "image":
        return np.broadcast_to(np.zeros((), field.dtype), shape)
    return random.integers(2, size=shape)


def refitted(
    weights: Arrays, name: str, config: Config, features: np.ndarray, actions: ActionMatch, utilities: int
) -> Arrays:
    """The network `name`, fitted to give its old actions under the new bounds, and its other outputs too."""
    is_squashed = name == "actor"  # A `policy` is clipped instead.
    means = slice(utilities, utilities + actions.new.dimensions)
    with tf.Graph().as_default(), tf.Session(config=session_config(1)) as session:
        network, variables = _loaded(weights, name, config, features, session)
        all_outputs = network(tf.constant(features))
        old = session.run(all_outputs)
        old_actions = np.tanh(old[:, means]) if is_squashed else np.clip(old[:, means], -1, 1)
        wanted = np.clip(old_actions * actions.scale + actions.offset, -_EDGE, _EDGE).astype(np.float32)

        # The best straight line comes first, since small steps would be slow to move the outputs that far.
        kernel, bias = (np.array(weights[f"online/{name}/output/{key}"]) for key in ("kernel", "bias"))
        for column, raw in enumerate((np.arctanh(wanted) if is_squashed else wanted).T, utilities):
            before = old[:, column].astype(np.float64)
            slope = np.mean((before - before.mean()) * raw) / max(before.var(), 1e-12)
            kernel[:, column] *= slope
            bias[column] = slope * (bias[column] - before.mean()) + raw.mean()
        assign_values(
            session, [variables[f"online/{name}/output/{k}"] for k in ("kernel", "bias")], [kernel, bias]
        )

        unit = np.where(actions.scale > 0, np.minimum(actions.scale, 1), 1).astype(np.float32)
        others = np.ones(old.shape[1], np.float32)
        others[means] = 0

        def errors(outputs: Any, wanted: Any) -> Any:
            return ((tf.tanh(outputs[:, means]) if is_squashed else outputs[:, means]) - wanted) / unit

        error = tf.sqrt(tf.reduce_max(tf.reduce_mean(tf.square(errors(all_outputs, wanted)), axis=0)))
        if session.run(error) > _EXACT:
            batch, rate = tf.placeholder(tf.int32, [_BATCH_SIZE]), tf.placeholder(tf.float32, [])
            outputs = network(tf.gather(features, batch))
            moved = others * (outputs - tf.gather(old, batch)) / np.maximum(old.std(axis=0), 1)
            loss = tf.nn.l2_loss(errors(outputs, tf.gather(wanted, batch))) + tf.nn.l2_loss(moved)
            optimizer = tf.train.AdamOptimizer(rate)
            step = optimizer.minimize(loss, var_list=network.variables)
            session.run(tf.variables_initializer(optimizer.variables()))
            random = randomness.generator(config.seed, "refitting")
            for own_rate in np.linspace(_LEARNING_RATE, 0, _FITTING_STEPS):
                session.run(step, {batch: random.integers(len(features), size=_BATCH_SIZE), rate: own_rate})
        if not session.run(error) <= _LARGEST_ERROR:
            raise UserError(
                "The old policy's actions could not be kept under the new bounds. Give the actions their old "
                "bounds, or leave out train.warm_start_from."
            )
        return session.run(variables)


def softened(weights: Arrays, name: str, config: Config, features: np.ndarray, utilities: int) -> Arrays:
    """A last layer whose logits keep their order, and lie so close that every choice is tried."""
    with tf.Graph().as_default(), tf.Session(config=session_config(1)) as session:
        network, _ = _loaded(weights, name, config, features, session)
        logits = session.run(network(tf.constant(features)))[:, :utilities]
    factor = _WIDEST_LOGITS / max(np.ptp(logits, axis=1).mean(), _WIDEST_LOGITS)
    layer = {key: np.array(x) for key, x in weights.items() if key.startswith(f"online/{name}/output/")}
    for x in layer.values():
        x[..., :utilities] *= factor
    return layer


def _loaded(
    weights: Arrays, name: str, config: Config, features: np.ndarray, session: Any
) -> Tuple[Mlp, Any]:
    outputs = len(weights[f"online/{name}/output/bias"])
    network = Mlp(Weights("online", config.seed).within(name), config.network, features.shape[1], outputs)
    variables = {variable.op.name: variable for variable in network.variables}
    assign_values(session, network.variables, [weights[key] for key in variables])
    return network, variables
