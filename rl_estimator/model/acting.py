"""Acting inside a live session, through placeholders of its own, so that no batch is consumed."""

import math
from typing import Any, Callable, Dict, List, Optional, Set

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.envs.players import Decisions
from rl_estimator.errors import UserError
from rl_estimator.model import named_tensors
from rl_estimator.model.agent import Agent
from rl_estimator.model.network import Network
from rl_estimator.model.networks.weights import assign_values
from rl_estimator.model.ops.losses import masked, weighted_mean
from rl_estimator.model.sessions import session_config
from rl_estimator.native.runner import Compiled, Runner
from rl_estimator.specs import ACTION_MASK, EnvSpec
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.items import Items, open_shape
from rl_estimator.system.compat import Tensor, Tensors, tf
from rl_estimator.system.private_api import fast_callable

Run = Callable[[List[np.ndarray]], List[np.ndarray]]


_GROWTH = 1.03  # In each round.
_SCALE_RANGE = (1e-6, 10.0)


class ParameterNoise:
    """With a core only the head is perturbed, so that the states stored in replay stay the learner's."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        initial = agent.config.exploration.initial_parameter_scale
        self.scale = tf.Variable(initial, trainable=False, name="parameter_noise_scale", use_resource=True)

    def copy(self, scope: str) -> Network:
        return self._agent.copy(scope, share_trunk=self._agent.config.has_memory)

    def perturb(self, copy: Network, seed: Tensor) -> Any:
        """The op that sets a copy to the online weights plus noise. `seed` is an int64 scalar."""
        assignments = []
        for index, (variable, source) in enumerate(copy.weights.paired_with(self._agent.online.weights)):
            value = source.variable
            if source.perturbable:
                value = value + self.scale * tf.random.stateless_normal(
                    variable.shape, tf.stack([seed, index])
                )
            assignments.append(variable.assign(value, read_value=False))
        return tf.group(assignments)

    def adapt(self, probe: Network, batch: Tensors, seed: Tensor) -> Tensors:
        """Measures how far fresh noise moves a batch's actions, and nudges the scale towards the goal."""
        agent = self._agent
        mask = batch.get(ACTION_MASK)
        if mask is not None:
            steps = int(batch["reward"].shape[1])
            mask = agent.encoder.action_mask(tf.reshape(mask[:, -steps:], [-1, int(mask.shape[2])]))
        with tf.control_dependencies([self.perturb(probe, seed)]):
            features = agent.features(agent.online, batch)[0]
            clean = agent.online.head.act(features, mask)["action"]
            noisy_features = (
                features if probe.trunk is agent.online.trunk else agent.features(probe, batch)[0]
            )
            noisy = probe.head.act(noisy_features, mask)["action"]
        valid = tf.reshape(tf.cast(batch["valid"], tf.float32), [-1]) if "valid" in batch else None
        if clean.dtype.is_integer:
            differs = tf.cast(tf.not_equal(clean, noisy), tf.float32)
            distance = weighted_mean(
                differs if len(differs.shape) == 1 else tf.reduce_mean(differs, 1), valid
            )
        else:
            distance = tf.sqrt(weighted_mean(tf.reduce_mean(tf.square(clean - noisy), axis=1), valid))
        too_far = distance > agent.config.exploration.parameter_distance
        with tf.control_dependencies([distance]):
            scale = tf.clip_by_value(self.scale * tf.where(too_far, 1 / _GROWTH, _GROWTH), *_SCALE_RANGE)
        with tf.control_dependencies([self.scale.assign(scale, read_value=False)]):
            return {"parameter_scale": tf.identity(scale), "parameter_distance": distance}


def input_placeholders(
    spec: EnvSpec, state_size: int, takes_labels: bool = False, items: Optional[Items] = None
) -> Tensors:
    """The export's inputs. Without `takes_labels`, a table's labels come as their codes."""
    inputs = {
        field.name: tf.placeholder(
            tf.string if field.labels and takes_labels else field.dtype,
            [None, *open_shape(field, items)],
            field.name,
        )
        for field in spec.inputs
    }
    if state_size:
        inputs["state"] = tf.placeholder(tf.float32, [None, state_size], "state")
    return inputs


def export_inputs(features: Tensors, spec: EnvSpec, state_size: int, items: Optional[Items]) -> Tensors:
    """The features that acting needs, in the export's types. A tf.Example gives only float32 and int64."""
    wanted = {field.name: (field.dtype, open_shape(field, items)) for field in spec.inputs}
    wanted.update({"state": ("float32", (state_size,))} if state_size else {})
    inputs = {}
    for name, (dtype, shape) in wanted.items():
        if name not in features:
            raise UserError(f"The features lack {name}. Experiment.input_fn makes all that PREDICT needs.")
        tensor = features[name] if features[name].dtype == tf.string else tf.cast(features[name], dtype)
        is_shaped = tensor.shape.ndims is not None and tensor.shape.as_list()[1:] == list(shape)
        if None in shape:  # Also where the features fix the rows, so that the outputs have one form.
            inputs[name] = tensor if is_shaped else tf.placeholder_with_default(tensor, [None, *shape])
        else:
            inputs[name] = tensor if is_shaped else tf.reshape(tensor, [-1, *shape])
    return inputs


def with_codes(inputs: Tensors, spec: EnvSpec) -> Tensors:
    """A word that the log did not have is "other". Where a run has no such code, it is an error."""
    coded = dict(inputs)
    for field in (field for field in spec.inputs if inputs[field.name].dtype == tf.string):
        known = field.spellings
        # `unique` numbers texts as it meets them, so it is a hash table that needs no initialiser.
        places = tf.unique(tf.concat([list(known), inputs[field.name]], axis=0))[1][len(known) :]
        problem = f"{field.name} holds a word that the log did not have."
        checks = [] if field.other else [tf.Assert(tf.reduce_all(places < len(known)), [problem])]
        with tf.control_dependencies(checks):
            codes = np.array([*known.values(), len(field.labels)], np.int64)
            coded[field.name] = tf.gather(codes, tf.minimum(places, len(known)))
    return coded


def build_own_acting(spec: EnvSpec, act: Callable[[Tensors], Any]) -> None:
    """As `build_acting`, for a user's `model_fn`. `act` gives greedy actions in the agent's units."""
    with tf.name_scope("acting"):
        inputs = input_placeholders(spec, 0)
        actions = tf.cast(act(dict(inputs)), spec.actions.agent_dtype)
    shape = tf.TensorShape([None, *spec.actions.agent_shape])
    if not actions.shape.is_compatible_with(shape):
        raise UserError(f"act gives shape {actions.shape}. It must be {shape}: one action for each row.")
    named_tensors.publish("acting", {"inputs": inputs, "greedy": [actions], "core_size": 0})


def build_acting(agent: Agent, explores: bool) -> Optional[ParameterNoise]:
    """Adds what GraphActor runs to the default graph."""
    kind = agent.config.exploration.kind if explores else None
    noise = ParameterNoise(agent) if kind == "parameter_noise" else None
    copies = [noise.copy(f"perturbed_{env}") for env in range(agent.config.env.num_envs)] if noise else []

    def decisions(outputs: Tensors) -> List[Any]:
        return [outputs[name] for name in ("action", "next_state") if name in outputs]

    with tf.name_scope("acting"):
        inputs = input_placeholders(agent.spec, agent.state_size)
        seed = tf.placeholder(tf.int64, [], "seed")
        greedy = agent.act(inputs)
        acting = {
            "inputs": inputs,
            "seed": seed,
            "greedy": decisions(greedy),
            "core_size": agent.core_state_size,
            "history": agent.history.steps,
        }
        if "q_values" in greedy:
            mask = agent.encoder.action_mask(inputs.get(ACTION_MASK))
            acting["value"] = [tf.reduce_max(masked(greedy["q_values"], mask), axis=1)]
        elif "value" in greedy:
            acting["value"] = [greedy["value"]]
        if kind in ("noisy_net", "policy"):
            acting["sample"] = decisions(agent.act(inputs, seed=tf.stack([seed, 0])))
        for env, copy in enumerate(copies):
            acting[f"perturbed_{env}"] = decisions(agent.act(inputs, copy))
            with tf.control_dependencies([noise and noise.perturb(copy, seed)]):
                acting[f"perturb_{env}"] = [tf.identity(seed)]
    shared = [*agent.encoder.variables, *agent.online.weights.variables, *([noise.scale] if noise else [])]
    named_tensors.publish("acting", {**acting, "weights": [variable.handle for variable in shared]})
    return noise


def _feeds(acting: Dict[str, Any]) -> List[Tensor]:
    """The state comes last."""
    return [acting["inputs"][name] for name in sorted(acting["inputs"], key="state".__eq__)]


class GraphActor:
    """An Actor. `session` is a plain tf.Session, as hooks are given."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._tensors = named_tensors.lookup(session.graph, "acting")
        inputs = dict(self._tensors["inputs"])
        state = inputs.pop("state", None)
        self.state_size = 0 if state is None else int(state.shape[1])
        self.core_state_size: int = self._tensors["core_size"]
        self._names = list(inputs)
        self._feeds = _feeds(self._tensors)
        self._deciders: Dict[str, Callable[..., Decisions]] = {}
        self._perturbers: Dict[int, Any] = {}
        self.greedy = self._decider("greedy")

    def sample(self, observations: Arrays, states: np.ndarray, seed: int) -> Decisions:
        return self._decider("sample", seeded=True)(observations, states, np.array(seed, np.int64))

    def perturb(self, env: int, seed: int) -> None:
        if env not in self._perturbers:
            feeds, fetches = [self._tensors["seed"]], self._tensors[f"perturb_{env}"]
            self._perturbers[env] = fast_callable(self._session, feeds, fetches)
        self._perturbers[env]([np.array(seed, np.int64)])

    def perturbed(self, env: int, observations: Arrays, states: np.ndarray) -> Decisions:
        return self._decider(f"perturbed_{env}")(observations, states)

    def value(self, observations: Arrays, states: np.ndarray) -> Optional[np.ndarray]:
        return self._decider("value")(observations, states)[0] if "value" in self._tensors else None

    def get_weights(self) -> List[np.ndarray]:
        """All that another process needs to act as this one does."""
        return self._session.run(self.variables())

    def set_weights(self, values: List[np.ndarray]) -> None:
        assign_values(self._session, self.variables(), values)

    def variables(self) -> List[Any]:
        by_name = {variable.name: variable for variable in self._session.graph.get_collection("variables")}
        return [by_name[handle.name] for handle in self._tensors["weights"]]

    def _callable(self, name: str, feeds: List[Any]) -> Run:
        return fast_callable(self._session, feeds, self._tensors[name])

    def _decider(self, name: str, seeded: bool = False) -> Callable[..., Decisions]:
        """Made once for each way to decide, since what it returns runs in every step."""
        if name in self._deciders:
            return self._deciders[name]
        fetches, names, has_state = self._tensors[name], self._names, bool(self.state_size)
        feeds = [*self._feeds, self._tensors["seed"]] if seeded else self._feeds
        run = self._callable(name, feeds)
        is_continuous = fetches[0].dtype.is_floating and name != "value"

        def decide(observations: Arrays, states: np.ndarray, *seed: np.ndarray) -> Decisions:
            arrays = [*map(observations.__getitem__, names)]
            if has_state:
                arrays.append(states)
            arrays += seed
            outputs = run(arrays)
            if is_continuous and math.isnan(sum(map(sum, outputs[0].tolist()))):
                raise UserError(
                    "The policy's action is NaN. Training has diverged. "
                    "Lower agent.learning_rate or agent.actor_learning_rate."
                )
            return outputs[0], (outputs[-1] if has_state else states)

        self._deciders[name] = decide
        return decide


def compile_acting(graph: Any, config: Config) -> Dict[str, Compiled]:
    """Has each NativeActor of this graph act in C, or raises CannotCompile."""
    tensors, compiled = named_tensors.lookup(graph, "acting"), {}
    rows = {x: (1, *x.shape.as_list()[1:]) for x in _feeds(tensors)}
    for name in (name for name in tensors if name.startswith(("greedy", "sample", "perturbed_"))):
        feeds = {**rows, tensors["seed"]: ()} if name == "sample" else rows
        compiled[name] = Compiled(feeds, tensors[name], session_config(config.train.threads))
    # On the graph, and not in a collection, which would be saved with it.
    graph.compiled_acting = compiled
    return compiled


class NativeActor(GraphActor):
    """Acts in C if `compile_acting` has prepared the graph, and otherwise through the session.

    It reads the weights once for many steps: call `forget_weights` when something else has changed them.
    Rows are worked out one by one, so an action does not depend on the rest of its batch.
    """

    def __init__(self, session: Any) -> None:
        self._fresh: Set[str] = set()  # The ways to decide whose weights are up to date.
        super().__init__(session)

    def forget_weights(self) -> None:
        self._fresh.clear()

    def perturb(self, env: int, seed: int) -> None:
        super().perturb(env, seed)
        self._fresh.discard(f"perturbed_{env}")

    def set_weights(self, values: List[np.ndarray]) -> None:
        super().set_weights(values)
        self.forget_weights()

    def _callable(self, name: str, feeds: List[Any]) -> Run:
        graph, fresh = self._session.graph, self._fresh
        compiled = getattr(graph, "compiled_acting", {}).get(name)
        if compiled is None:
            return super()._callable(name, feeds)
        runner = Runner(compiled, by_row=True)
        read = fast_callable(self._session, [], [*map(graph.as_graph_element, compiled.variables)])
        run_rows, is_seeded = runner.run, name == "sample"

        def run(arrays: List[np.ndarray]) -> List[np.ndarray]:
            if name not in fresh:
                runner.load(read([]) if compiled.variables else [])
                fresh.add(name)
            count = len(arrays[0])
            if is_seeded and count > 1:  # Or all rows would get the same noise.
                arrays[-1] = arrays[-1] + np.arange(count)
            return run_rows(count, arrays)

        return run
