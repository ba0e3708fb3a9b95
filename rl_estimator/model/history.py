"""The earlier steps that a policy sees: frames of the observation, and the actions that were taken.

Replay cuts them from its rows. In acting they travel in the state, after a core's part: a count of the
episode's steps, each input's earlier frames, and the recorded actions. All run from the oldest on.
"""

from typing import List, Tuple

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.memory.windows import EARLIER_ACTIONS, EARLIER_STEPS
from rl_estimator.model.networks.encoder import for_state
from rl_estimator.specs import EnvSpec, Input
from rl_estimator.specs.recorded import RecordedActions
from rl_estimator.system.compat import Tensor, Tensors, tf


def _size(field: Input) -> int:
    return int(np.prod(field.shape, dtype=np.int64))


class History:
    def __init__(self, config: Config, spec: EnvSpec) -> None:
        self._spec = spec
        self._frames = config.frames
        self.steps = config.history_steps
        self._recorded = RecordedActions(spec.actions)
        self.names = [EARLIER_ACTIONS, EARLIER_STEPS] if self.steps else []  # Of its features in a batch.
        self._step_width = sum(spec.actions.choice_counts) + spec.actions.dimensions + 1
        self.width = self.steps * self._step_width  # Of the encoded actions.
        frames = [(self._frames - 1) * _size(field) for field in spec.observations]
        self._parts = [size for size in (1, *frames, self.steps * self._recorded.width) if size]
        self.state_size = sum(self._parts) if len(self._parts) > 1 else 0

    def of_batch(self, raw: Tensors) -> Tensor:
        """The encoded actions of replay's rows."""
        return self._encoded(self._columns(raw[EARLIER_ACTIONS]), tf.cast(raw[EARLIER_STEPS], tf.float32))

    def advance(self, raw: Tensors, state: Tensor) -> Tuple[Tensors, Tensor, List[Tensor]]:
        """For acting: the stacked observations, the encoded actions or None, and parts of the next state.

        Those still lack the `record` of this step's action. At an episode's start the first frame repeats.
        """
        count, *remembered = tf.split(state, self._parts, axis=1)
        begun = tf.minimum(count, 1) if self.steps > 1 else count
        stacks, kept = dict(raw), [tf.minimum(count + 1, max(self.steps, 1))]
        for field, earlier in zip(self._spec.observations, remembered) if self._frames > 1 else ():
            dtype = tf.float64 if field.dtype == "float64" else tf.float32
            frame = tf.reshape(tf.cast(for_state(field, raw[field.name]), dtype), [-1, _size(field)])
            flag = tf.cast(begun, dtype)
            earlier = flag * tf.cast(earlier, dtype) + (1 - flag) * tf.tile(frame, [1, self._frames - 1])
            frames = tf.concat([earlier, frame], axis=1)
            stacks[field.name] = tf.reshape(frames, [-1, self._frames, *field.shape])
            kept.append(tf.cast(frames[:, _size(field) :], tf.float32))
        if not self.steps:
            return stacks, None, kept
        recorded, records = self._recorded, remembered[-1]
        if self.steps > 1:
            kept.append(records[:, recorded.width :])
        centred = tf.reshape(records, [-1, recorded.width]) - np.float32(recorded.offset)
        columns = tf.matmul(centred, np.float32(np.linalg.inv(recorded.matrix)))
        return stacks, self._encoded(columns, count), kept

    def record(self, action: Tensor) -> Tensor:
        """The last part of the next state, from the agent's action."""
        recorded = self._recorded
        return tf.matmul(self._columns(action), np.float32(recorded.matrix)) + np.float32(recorded.offset)

    def _columns(self, actions: Tensor) -> Tensor:
        recorded = self._recorded
        if recorded.combinations is not None and recorded.width > 1:
            actions = tf.gather(recorded.combinations, actions)
        return tf.reshape(tf.cast(actions, tf.float32), [-1, recorded.width])

    def _encoded(self, columns: Tensor, count: Tensor) -> Tensor:
        """For each step: its choices one-hot, its continuous values and a 1. Before the episode, zeros."""
        sizes, parts = self._spec.actions.choice_counts, []
        for index, size in enumerate(sizes):
            parts.append(tf.one_hot(tf.cast(columns[:, index] + 0.5, tf.int32), size))
        if self._spec.actions.dimensions:
            parts.append(columns[:, len(sizes) :] if sizes else columns)
        steps = tf.concat([*parts, tf.ones_like(columns[:, :1])], axis=1)
        steps_back = np.repeat(np.arange(self.steps, dtype=np.float32)[::-1], self._step_width)
        is_taken = tf.reshape(count, [-1, 1]) > steps_back
        return tf.reshape(steps, [-1, self.width]) * tf.cast(is_taken, tf.float32)
