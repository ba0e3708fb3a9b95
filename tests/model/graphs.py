"""An Agent, or the `model_fn` in TRAIN, in a graph of its own and fed by hand."""

import numpy as np

from rl_estimator.config.resolving import resolve
from rl_estimator.memory.windows import make_windows
from rl_estimator.model import named_tensors
from rl_estimator.model.acting import GraphActor, input_placeholders
from rl_estimator.model.agent import Agent
from rl_estimator.model.network import core_state_size
from rl_estimator.run_spec import RunSpec
from rl_estimator.specs import BoxActions, DiscreteActions, EnvSpec, Input
from rl_estimator.system.compat import tf
from rl_estimator.trainer import model_fn
from tests.model.ops.tensors import new_session
from tests.model.tasks import variable_values
from tests.support import tiny

VECTOR = Input("observation", "box", (3,), "float32")


def plan(algo, settings, observation=VECTOR, masked=False):
    """A resolved config and its spaces. Without `settings`, it has no history and normalises nothing."""
    discrete = algo in ("dqn", "reinforce")
    actions = DiscreteActions((2,), (0,)) if discrete else BoxActions((-1.0, -1.0), (1.0, 1.0), (2,))
    masks = [Input("action_mask", "mask", (2,), "bool")] if masked else []
    spec = EnvSpec((observation, *masks), actions)
    plain = {"agent.normalize_rewards": False, "network.normalize_observations": False, "network.history": 0}
    return resolve(tiny(None, algo, {**plain, **settings}).choices(), spec), spec


def random_batch(config, spec, *shape):
    """Shaped as replay's, after `shape`. Sequences have episode starts, short windows and padding."""
    random, batch = np.random.default_rng(0), {}
    for name, field in make_windows(config, spec, core_state_size(config), 100, 1).fields().items():
        size = (*shape, *field.shape)
        if name == "action":
            values = random.integers(2, size=size) if field.dtype == np.int32 else random.uniform(-1, 1, size)
        elif name == "steps_ahead":
            values = random.integers(1, config.agent.n_step + 1, size)
        elif name in ("is_first", "valid"):
            values = random.random(size) < (0.15 if name == "is_first" else 0.8)
        elif name == "discount":
            values = random.choice([0, 0.5, 0.9], size)
        elif name == "state":
            values = random.normal(0, 0.5, size)
            if config.network.core == "gtrxl":
                values[..., : config.network.memory_length] = 1
        else:
            values = random.normal(0, 2, size)
        batch[name] = values.astype(field.dtype)
    if config.on_policy:
        batch["return"] = random.normal(0, 2, batch["reward"].shape).astype(np.float32)
    return batch


def constants(arrays):
    return {name: tf.constant(array) for name, array in arrays.items()}


def random_agent(config, spec):
    """An Agent in the default graph, whose target differs from its online network; and its session."""
    agent, session, random = Agent(config, spec), new_session(), np.random.default_rng(1)
    for variable in tf.global_variables():
        shape = variable.shape.as_list()
        variable.load(random.normal(0, shape[0] ** -0.5 if shape else 1, shape), session)
    return agent, session


def stepper(agent, session, network):
    inputs = input_placeholders(agent.spec, agent.state_size)
    outputs = agent.act(inputs, network)
    return lambda **arrays: session.run(outputs, {inputs[name]: array for name, array in arrays.items()})


class Rounds:
    """Runs rounds on features shaped like `example`: [updates, B, T, ...]."""

    def __init__(self, config, spec, example, torso_fn=None):
        with tf.Graph().as_default() as graph:
            tf.set_random_seed(0)
            tf.train.create_global_step()
            self._features = {
                name: tf.placeholder(x.dtype, [None, *x.shape[1:]] if name.startswith("fresh") else x.shape)
                for name, x in example.items()
            }
            self._features["env_steps"] = tf.constant(0, tf.int64)
            built = model_fn(
                RunSpec(config, spec, None, torso_fn=torso_fn), self._features, tf.estimator.ModeKeys.TRAIN
            )
            self.session = new_session()
            self.session.run(tf.global_variables_initializer())
            built.scaffold.init_fn(self.session)
        self._train_op = built.train_op
        self._round = named_tensors.lookup(graph, "round")
        self.compiled = bool(self._round["compiled"])
        self.actor = GraphActor(self.session)

    def run(self, features, learning_rate=0.01):
        """The round's metrics, and `priorities` if it has any."""
        feeds = {
            "learning_rate:0": learning_rate,
            **{self._features[name]: x for name, x in features.items()},
        }
        fetches = {name: self._round[name] for name in ("metrics", "priorities") if name in self._round}
        found = self.session.run([self._train_op, fetches], feeds)[1]
        means = found.pop("metrics")
        return {**{name: means[place] for name, place in self._round["places"].items()}, **found}

    def load(self, variable, value):
        with self.session.graph.as_default():
            variable.load(value, self.session)

    def values(self):
        return variable_values(self.session)


def updates(features, start, count=1):
    return {name: x[start : start + count] for name, x in features.items()}
