"""A user's Keras model as the torso."""

import contextlib
import itertools
import logging
import random
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional, Set, Tuple

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.model.networks.layers import Named
from rl_estimator.model.networks.torsos import SideEffects, flatten, join
from rl_estimator.model.networks.weights import Weight, Weights
from rl_estimator.model.sessions import session_config
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.inputs import dotted
from rl_estimator.system import randomness
from rl_estimator.system.compat import Tensor, Tensors, tf

TorsoFn = Callable[..., Any]

_RANDOM_OPS = ("Random", "TruncatedNormal", "Multinomial")
_SLOW_OR_MISSING_IN_XLA = ("Conv", "Depthwise", "PyFunc", "EagerPyFunc")
# Ops that rearrange values, and leave them as they are.
_MOVES = {
    "Cast",
    "ConcatV2",
    "ExpandDims",
    "Identity",
    "Pack",
    "Reshape",
    "Slice",
    "Squeeze",
    "StridedSlice",
    "Transpose",
    "Unpack",
}

logger = logging.getLogger(__name__)


def require_factory(torso_fn: Any) -> None:
    if isinstance(torso_fn, tf.keras.layers.Layer) or not callable(torso_fn):
        raise UserError(
            f"The torso is a {type(torso_fn).__name__} object. Give a function that builds and returns a new "
            "tf.keras.Model each time: a model belongs to one graph, and each mode and copy needs its own."
        )


class KerasTorso:
    def __init__(
        self, weights: Weights, config: Config, spec: EnvSpec, torso_fn: TorsoFn, example: Tensors
    ) -> None:
        graph = tf.get_default_graph()
        self._seeds = randomness.generator(config.seed, "keras")
        # Keras puts pretrained weights into the default session, so one is lent to it and then read.
        with tf.Session(config=session_config(config.train.threads)) as session, tf.name_scope(
            f"{weights.scope}/"
        ):
            with self._seeded():
                self._model = torso_fn(**config.network.torso_kwargs)
            self._require_new_model(graph)
            self._arrange = self._arrangement(example)
            self.width = self._measure(example)
            variables = self._model.weights
            is_set = session.run([tf.is_variable_initialized(variable) for variable in variables])
            preset = list(itertools.compress(variables, is_set))
            values = dict(zip(map(id, preset), session.run(preset) if preset else []))
        self._register(weights, values)
        for layer in _layers(self._model):
            if "BatchNormalization" in type(layer).__name__ and not layer.trainable:
                _keep_to_stored_statistics(layer)
        ops_before = len(graph.get_operations())
        self(example, SideEffects(training=True))
        ops = graph.get_operations()[ops_before:]
        self.fault = scaled_ids(ops, example, config, spec)
        kinds = {op.type for op in ops}
        self.is_stateful = any(kind.startswith(_RANDOM_OPS) for kind in kinds)
        self.suits_xla = not self.is_stateful and not any(
            kind.startswith(_SLOW_OR_MISSING_IN_XLA) for kind in kinds
        )

    def __call__(
        self, encoded: Tensors, effects: Optional[SideEffects] = None, named: Named = None
    ) -> Tensor:
        model, inputs = self._model, self._arrange(encoded)
        earlier = {id(item) for item in (*model.updates, *model.losses)} if effects else set()
        with self._seeded(), _reading_layers(model, named):
            output = model(inputs, training=effects is not None and effects.training)
        if not tf.is_tensor(output) or len(output.shape) < 2 or not output.shape[1:].is_fully_defined():
            raise UserError(
                f"The torso must return one tensor of known width, [batch, ...], not {output!r:.120}."
            )
        if effects is not None:
            # Keras keeps the updates and penalties of every call, and makes weight penalties anew when asked.
            effects.updates += [update for update in model.updates if id(update) not in earlier]
            effects.penalties += [penalty for penalty in model.losses if id(penalty) not in earlier]
        return flatten(tf.cast(output, tf.float32))

    @contextlib.contextmanager
    def _seeded(self) -> Iterator[None]:
        """Keras takes the seeds of initialisers and of noise from Python's and NumPy's global generators."""
        python_state, numpy_state = random.getstate(), np.random.get_state()
        seed = int(self._seeds.integers(2**31))
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)

    def _measure(self, example: Tensors) -> int:
        try:
            return int(self(example).shape[1])
        except UserError:
            raise
        except ValueError as error:
            shapes = tf.nest.map_structure(lambda x: str(x.shape.as_list()[1:]), self._arrange(example))
            raise UserError(
                f"The torso failed on its input, whose shape after the batch is {shapes}. Build it for that "
                f"shape. Keras said: {error}"
            ) from error

    def _require_new_model(self, graph: Any) -> None:
        model = self._model
        if not isinstance(model, tf.keras.Model):
            raise UserError(
                f"The torso's function returned a {type(model).__name__}. Return a tf.keras.Model."
            )
        if getattr(model, "_serves_as_torso", False) or (
            model.built and any(getattr(variable, "graph", None) is not graph for variable in model.weights)
        ):
            raise UserError("The torso's function returned a model made earlier. Build a new one inside it.")
        model._serves_as_torso = True

    def _arrangement(self, example: Tensors) -> Callable[[Tensors], Any]:
        """One part goes in as it is. Several go in joined, if the model has one input, and else by name."""
        names: List[str] = list(getattr(self._model, "input_names", None) or []) if self._model.built else []
        if len(example) == 1:
            return lambda encoded: next(iter(encoded.values()))
        if isinstance(self._model, tf.keras.Sequential) or (len(names) == 1 and names[0] not in example):
            return lambda encoded: join(list(encoded.values()))
        if not names:
            return dict
        if not set(names) <= set(example):
            raise UserError(
                f"The torso's inputs are {names}. Name them after the observation's: {list(example)}."
            )
        structure = self._model.input
        return lambda encoded: tf.nest.pack_sequence_as(structure, [encoded[name] for name in names])

    def _register(self, weights: Weights, values: Dict[int, Any]) -> None:
        trainable = set(map(id, self._model.trainable_weights))
        norms = [layer for layer in _layers(self._model) if "Normalization" in type(layer).__name__]
        in_norms = {id(variable) for layer in norms for variable in layer.weights}
        for key, variable in {id(variable): variable for variable in self._model.weights}.items():
            if key in trainable and variable.constraint is not None:
                raise UserError(
                    f"The torso's {variable.name} has a constraint, which training would not apply. "
                    "Use a regulariser instead."
                )
            initial_value = (lambda value=values[key]: value) if key in values else None
            name = f"torso/{len(weights.entries)}"  # Keras's own names differ from one copy to the next.
            perturbable = key in trainable and key not in in_norms
            weights.add(Weight(name, variable, key in trainable, perturbable, initial_value))


def _layers(model: Any) -> Iterator[Any]:
    return (module for module in model.submodules if isinstance(module, tf.keras.layers.Layer))


def _readable_layers(model: Any) -> List[Any]:
    """What lies inside an RNN or a wrapper runs in a loop, or on other rows than the batch's."""
    containers = (tf.keras.layers.RNN, tf.keras.layers.Wrapper)
    inner = {id(part) for layer in _layers(model) if isinstance(layer, containers) for part in _layers(layer)}
    return [layer for layer in _layers(model) if id(layer) not in inner]


@contextlib.contextmanager
def _reading_layers(model: Any, named: Named) -> Iterator[None]:
    """Collects layers' outputs as they are called. Keras itself keeps none for a call on plain tensors."""
    calls = [] if named is None else [(layer, layer.call) for layer in _readable_layers(model)]
    outputs: List[Tuple[str, Any]] = []
    for layer, call in calls:
        layer.call = _recording(call, layer.name, outputs.append)
    yield
    for layer, call in calls:
        layer.call = call
    graph = tf.get_default_graph()
    for name, output in outputs:
        # What was made in a loop or a branch cannot be read from outside it.
        if (
            named is not None
            and tf.is_tensor(output)
            and output.graph is graph
            and graph.is_fetchable(output)
        ):
            named[name] = output


def _recording(call: Any, name: str, record: Callable[[Any], None]) -> Any:
    def recorded(*arguments: Any, **options: Any) -> Any:
        output = call(*arguments, **options)
        record((name, output))
        return output

    return recorded


def _keep_to_stored_statistics(layer: Any) -> None:
    """TensorFlow 1's frozen BatchNormalization would learn from other features than it acts on."""
    call = layer.call
    layer.call = lambda inputs, training=None, **kwargs: call(inputs, training=False, **kwargs)


def scaled_ids(ops: Iterable[Any], encoded: Tensors, config: Config, spec: EnvSpec) -> Optional[str]:
    """A torso that looks up scaled ids would learn nothing. `ops` are those of one call on `encoded`."""
    standardised = config.normalized_inputs(spec)
    for lookup in (op for op in ops if op.type == "ResourceGather"):
        names = _sources(lookup.inputs[1], {tensor.name: name for name, tensor in encoded.items()})
        parts = [field for field in spec.observations if field.name in names]
        if parts and all(f in standardised or f.kind == "categorical" or f.scale != 1 for f in parts):
            keys = ", ".join(f'"{dotted(field.path)}"' for field in parts)
            return (
                f"The torso embeds {' and '.join(field.name for field in parts)}, whose values are scaled or "
                f"one-hot coded before it sees them. Pass the ids as they are with "
                f"--set='env.unscaled=[{keys}]'."
            )
    return None


def _sources(tensor: Any, names: Any) -> Set[str]:
    if tensor.name in names:
        return {names[tensor.name]}
    moved = tensor.op.inputs if tensor.op.type in _MOVES else []
    return {name for source in moved for name in _sources(source, names)}
