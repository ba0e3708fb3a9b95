"""A trained policy, the same over a checkpoint, a SavedModel or an ONNX file."""

import logging
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.errors import UserError, suggest
from rl_estimator.policies.description import history_steps, items_of
from rl_estimator.specs import ACTION_MASK, EnvSpec, Input
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.labels import OTHER, codes_of
from rl_estimator.specs.recorded import RecordedActions

# Takes checked batches by input name and the names of the wanted outputs; gives those outputs by name.
Predictor = Callable[[Arrays, Sequence[str]], Arrays]
MASK_KEYS = (ACTION_MASK, "action_masks")

logger = logging.getLogger(__name__)


def _shape(value: Any) -> Tuple[int, ...]:
    try:
        return np.shape(value)
    except ValueError:  # Ragged. Converting it gives the error that names the input.
        return (len(value),)


class Policy:
    """Acts greedily, on one observation or a batch. It keeps no state: the caller carries that.

    Get one from `load_policy` or `Experiment.policy`. `description` is the content of its policy.json.
    """

    def __init__(self, predictor: Predictor, description: Dict[str, Any]) -> None:
        self.description = description
        self._spec = EnvSpec.from_json(description["spaces"])
        self._items = items_of(description)
        self._predictor = with_labels(predictor, self._spec, holds_text(description["inputs"]))
        self._state = Input("state", "box", (description["state_size"],), "float32")
        self._inputs = [*self._spec.inputs, *([self._state] if self.state_size else [])]
        self._action_names = [part.name for part in self._spec.actions.parts]
        self._unwarned = {field.name: field for field in self._spec.inputs if field.fill}

    @property
    def spec(self) -> EnvSpec:
        return self._spec

    @property
    def state_size(self) -> int:
        """How many numbers a state has: 0 without a core, a history or stacked frames."""
        return self._state.shape[0]

    @property
    def labels(self) -> Dict[str, Sequence[str]]:
        """For each input that is a table's column of text, the values that it tells apart."""
        return {field.name: field.labels for field in self._spec.inputs if field.labels}

    @property
    def input_shapes(self) -> Dict[str, List[int]]:
        """Of one observation, with as many items as training had."""
        return {field.name: list(field.shape) for field in self._inputs}

    @property
    def output_names(self) -> List[str]:
        """All that `predict` can give. A run folder's policy also has every layer."""
        return list(self.description["outputs"])

    def initial_state(self, batch_size: Optional[int] = None) -> np.ndarray:
        """The state that starts an episode: zeros, and empty for a policy without memory."""
        return np.zeros(
            (self.state_size,) if batch_size is None else (batch_size, self.state_size), np.float32
        )

    def act(self, observation: Any, state: Any = None, action_mask: Any = None) -> Tuple[Any, np.ndarray]:
        """The action for `env.step`, and the state for the next call. A Dict or Tuple action comes as one."""
        names = self._action_names + ["next_state"] * bool(self.state_size)
        outputs = self.predict(observation, state, action_mask, names)
        values = [
            outputs[name].item() if outputs[name].ndim == 0 else outputs[name] for name in self._action_names
        ]
        next_state = outputs["next_state"] if self.state_size else self._empty_state(outputs[names[0]])
        return self._spec.actions.assemble(values), next_state

    def record_action(self, state: Any, action: Any) -> np.ndarray:
        """The `state` that `act` returned, with the action that was applied in place of the policy's own.

        `action` has the form that `act` gives, for one observation or a batch. A policy that sees no earlier
        actions gets its state back as it is.
        """
        batched = len(_shape(state)) == 2
        state = self._checked_state(state, len(state) if batched else None) if self.state_size else state
        if not history_steps(self.description):
            return state
        actions, states = self._spec.actions, np.atleast_2d(state)
        encoded = []
        for part, value in zip(actions.parts, actions.split(action)):
            if part.space.shape == (1,) and _shape(value) == state.shape[:-1]:
                value = np.expand_dims(value, -1)
            encoded.append(part.space.encode(value if batched else [value], part.name))
            if len(encoded[-1]) != len(states):
                raise UserError(f"{part.name} has {len(encoded[-1])} rows, and state has {len(states)}.")
        return RecordedActions(actions).written_into(states, actions.join(encoded)).reshape(state.shape)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        action_mask: Any = None,
        outputs: Optional[Sequence[str]] = None,
    ) -> Arrays:
        """The named `outputs`, or all of `output_names`, for one observation or a batch."""
        self._refuse_unused(observation, state, action_mask)
        action_mask = self._spec.mask_in(observation) if action_mask is None else action_mask
        first, observation = self._spec.observations[0], self._spec.arranged(observation)
        shape = _shape(first.pick(observation))
        batched = len(shape) == len(first.shape) + 1
        spec = self._spec_for(lambda field: field.pick(observation))
        inputs = spec.flatten(observation, action_mask, batched)
        if self.state_size:
            inputs["state"] = self._checked_state(state, shape[0] if batched else None)
        if batched:
            return self._run(spec, inputs, outputs)
        results = self._run(spec, {name: array[None] for name, array in inputs.items()}, outputs)
        return {name: array[0] for name, array in results.items()}

    def predict_inputs(self, inputs: Dict[str, Any], outputs: Optional[Sequence[str]] = None) -> Arrays:
        """As `predict`, for batches keyed by the export's input names."""
        names = [field.name for field in self._inputs]
        for name in inputs:
            if name not in names:
                raise UserError(f"{name!r:.80} is not an input.{suggest(str(name)[:80], names)}")
        for name in names:
            if name not in inputs:
                raise UserError(f"The input {name} is missing. This policy takes: {', '.join(names)}.")
        spec = self._spec_for(lambda field: inputs[field.name])
        fields = [*spec.inputs, *self._inputs[len(spec.inputs) :]]
        checked = {field.name: field.convert(inputs[field.name], batched=True) for field in fields}
        return self._run(spec, checked, outputs)

    def predict_encoded(self, inputs: Arrays, outputs: Sequence[str]) -> Arrays:
        """For batches as the readers of logs give them, which are checked and hold codes for labels."""
        return self._predictor(inputs, outputs)

    def _spec_for(self, value_of: Callable[[Input], Any]) -> EnvSpec:
        """The spaces with as many items as this call has."""
        return self._items.fitted_to(_shape(value_of(self._items.fields[0]))) if self._items else self._spec

    def _refuse_unused(self, observation: Any, state: Any, action_mask: Any) -> None:
        if self._spec.mask is None and (action_mask is not None or self._holds_a_mask(observation)):
            raise UserError(
                "This policy was trained without masks, so it cannot keep to action_mask. Leave the mask "
                "out, or train in an environment that gives it."
            )
        if not self.state_size and state is not None and 0 not in _shape(state):
            raise UserError(
                f"This policy has no memory, and state is {state!r:.80}. Leave it out, or pass what "
                "initial_state() or act() returned. A mask goes in action_mask=."
            )

    def _holds_a_mask(self, observation: Any) -> bool:
        """Other than one that training saw too, as a feature or among the parts that it left out."""
        if not hasattr(observation, "keys"):
            return False
        omitted = self.description.get("config", {}).get("env", {}).get("omit", [])
        known = {*omitted, *self._spec.columns, *(key for x in self._spec.inputs for key in x.path[:1])}
        return any(key in observation and key not in known for key in MASK_KEYS)

    def _run(self, spec: EnvSpec, inputs: Arrays, outputs: Optional[Sequence[str]]) -> Arrays:
        sizes = {name: len(array) for name, array in inputs.items()}
        if len(set(sizes.values())) > 1 or not all(sizes.values()):
            raise UserError(f"The inputs must have one batch size of at least 1, and have {sizes}.")
        mask = spec.mask
        if mask is not None and not spec.actions.allows_any(inputs[mask.name]).all():
            raise UserError("action_mask allows no action. Each row must allow at least one.")
        if outputs is not None and (isinstance(outputs, str) or not len(outputs)):
            raise UserError(f"outputs is {outputs!r}. Give a list of names, or None for all.")
        for name in outputs or ():
            if name not in self.description["outputs"]:
                raise UserError(
                    f"{name!r} is not an output of this policy.{suggest(name, self.output_names)}"
                )
        if self._unwarned:
            self._warn_of_the_unknown(inputs)
        return self._predictor(inputs, outputs or self.output_names)

    def _warn_of_the_unknown(self, inputs: Arrays) -> None:
        """Once for each input, if it holds what the log taught nothing about."""
        for name, field in list(self._unwarned.items()):
            if field.labels:
                is_unknown = inputs[name] == len(field.labels)
                what = "a category that was rare in the log, or is new. It is taken as the usual mixture"
            else:
                is_unknown = np.delete(np.isnan(inputs[name]).any(axis=0), np.array(field.gaps, int))
                what = "a missing number where the log had hardly any. The log's median stands in"
            if is_unknown.any() and self._unwarned.pop(name, None):
                logger.warning("%s holds %s. This is said only once.", name, what)

    def _checked_state(self, state: Any, batch_size: Optional[int]) -> np.ndarray:
        wanted = self.initial_state(batch_size).shape
        if state is None or _shape(state) != wanted:
            found = "is missing" if state is None else f"has shape {list(_shape(state))}"
            raise UserError(
                f"This policy has memory, and state {found}. It must be float32 {list(wanted)}: start each "
                f"episode with policy.initial_state({batch_size or ''}), then pass on what act() returns."
            )
        return self._state.convert(state, batched=batch_size is not None)

    def _empty_state(self, action: np.ndarray) -> np.ndarray:
        is_batch = action.ndim > len(self._spec.actions.parts[0].space.shape)
        return self.initial_state(len(action) if is_batch else None)


def with_labels(predictor: Predictor, spec: EnvSpec, takes_text: bool) -> Predictor:
    """It takes the codes that `spec` converts labels to, and gives actions as `str`."""
    texts = {
        field.name: np.array([*(label.encode() for label in field.labels), OTHER], object)
        for field in spec.inputs
        if field.labels and takes_text
    }
    spaces = {part.name: part.space for part in spec.actions.parts if part.space.dtype == "string"}

    def predict(inputs: Arrays, names: Sequence[str]) -> Arrays:
        outputs = predictor({**inputs, **{name: text[inputs[name]] for name, text in texts.items()}}, names)
        return {name: _labels_of(x, spaces[name]) if name in spaces else x for name, x in outputs.items()}

    return predict if texts or spaces else predictor


def holds_text(signature: Dict[str, Any]) -> bool:
    return any(tensor["dtype"] == "string" for tensor in signature.values())


def _labels_of(values: np.ndarray, space: Any) -> np.ndarray:
    columns = [
        np.array(labels)[codes_of(column, labels, "action") if column.dtype == object else column]
        for column, labels in zip(values.reshape(len(values), -1).T, space.labels)
    ]
    return np.stack(columns, axis=1).reshape(values.shape)
