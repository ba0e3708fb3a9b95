"""Batches cut from the store: earlier frames and actions, n-step transitions and sequences.

Every batch is one flat dict of arrays shaped [batch, time, ...]. docs/guides/estimator.md lists its keys.
"""

import dataclasses
from typing import Dict, Optional, Tuple

import numpy as np

from rl_estimator.config.schema import AgentConfig, Config
from rl_estimator.envs.goals import DESIRED
from rl_estimator.memory.hindsight import Hindsight, NewGoals
from rl_estimator.memory.multipliers import Multipliers
from rl_estimator.memory.store import BASELINE_ACTION, BASELINE_WEIGHT, COSTS, Store
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.arrays import Arrays
from rl_estimator.storage.table import Field

EARLIER_ACTIONS, EARLIER_STEPS = "earlier_actions", "earlier_steps"


def clipped_rewards(rewards: np.ndarray, agent: AgentConfig) -> np.ndarray:
    return rewards if agent.reward_clip is None else np.clip(rewards, -agent.reward_clip, agent.reward_clip)


def training_rewards(rewards: np.ndarray, agent: AgentConfig) -> np.ndarray:
    rewards = clipped_rewards(rewards, agent)
    return rewards if agent.reward_scale == 1 else rewards * np.float32(agent.reward_scale)


class Transitions:
    """Item i of a stream is the step from its row i, with the rewards of up to n steps."""

    length = 1  # Steps that an item learns from.
    stride = 1  # Rows from one item to the next.
    burn_in = 0
    hindsight: Optional[Hindsight] = None
    multipliers: Optional[Multipliers] = None

    def __init__(self, config: Config, spec: EnvSpec, store: Store) -> None:
        self.store = store
        self._spec = spec
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        """Takes a new discount, length of return and history."""
        self._ahead = np.arange(config.agent.n_step + 1)
        self._frames, self._history, self._rows = config.frames, config.history_steps, config.window_rows
        self.agent = config.agent
        self.look_ahead(config.agent.discount, config.agent.n_step)

    def look_ahead(self, discount: float, n_step: int) -> None:
        """`n_step` is at most `agent.n_step`, which gives batches their shapes."""
        self._n_step = n_step
        self.discount, self._discounts = discount, (discount**self._ahead).astype(np.float32)

    def span(self) -> Tuple[np.ndarray, np.ndarray]:
        """For each stream, the first item whose rows are all kept, and one past the last that is complete."""
        first = self.store.oldest
        if self._rows > 1:
            first = np.where(first > 0, first + (self._rows - 1), 0)
        return first, np.maximum(first, self.store.written - 1)

    def usable(self, streams: np.ndarray, items: np.ndarray) -> np.ndarray:
        """An episode's last row begins no step."""
        return self.store.columns["age"].take(self.store.slots(streams, items + 1)) > 0

    def positions(self, items: np.ndarray) -> np.ndarray:
        """The rows that these items learn from, [batch, time]."""
        return items[:, None] * self.stride + np.arange(self.length)

    def gather(self, streams: np.ndarray, items: np.ndarray, may_relabel: bool = False) -> Arrays:
        streams, positions = streams[:, None], items[:, None]
        new = self._new_goals(streams, positions, positions) if may_relabel else None
        batch, steps_ahead = self._steps(streams, positions, new)
        batch.update(self._observations(streams, positions, "", new))
        batch.update(self._observations(streams, positions + steps_ahead, "next_", new))
        return batch

    def single_steps(self, streams: np.ndarray, ends: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        """The rewards and terminations of the steps into these rows, relabelled as a batch's would be."""
        streams, ends = streams[:, None], ends[:, None]
        new = self._new_goals(streams, ends - 1, ends - 1)
        slots = self.store.slots(streams, ends)[None]
        rewards, terminated = self._outcomes(slots, np.ones(slots.shape, bool), new)
        return rewards.ravel(), terminated.ravel()

    def fields(self) -> Dict[str, Field]:
        """What `gather` gives for one item."""
        one = np.zeros(1, np.int64)
        return {name: Field(array.shape[1:], array.dtype) for name, array in self.gather(one, one).items()}

    def _new_goals(self, streams: np.ndarray, rows: np.ndarray, first: np.ndarray) -> Optional[NewGoals]:
        return self.hindsight.draw(streams, rows, first) if self.hindsight and self.hindsight.is_on else None

    def _outcomes(
        self, slots: np.ndarray, is_step: np.ndarray, new: Optional[NewGoals]
    ) -> Tuple[np.ndarray, np.ndarray]:
        """Rewards and terminations, as [steps ahead, batch, time]."""
        rewards, terminated = (self.store.columns[name].take(slots) for name in ("reward", "terminated"))
        if new and self.hindsight:
            _, items, times = changed = (is_step & new.is_relabelled[:, None]).nonzero()
            goals = new.goals[items, times]
            rewards[changed], terminated[changed] = self.hindsight.outcomes(slots[changed], goals)
        if self.multipliers:
            costs = self.store.columns[COSTS].take(slots, axis=0)
            rewards = self.multipliers.joined(rewards, costs, self._discounts[1] * ~terminated)
        return rewards, terminated

    def _steps(
        self, streams: np.ndarray, positions: np.ndarray, new: Optional[NewGoals]
    ) -> Tuple[Arrays, np.ndarray]:
        columns = self.store.columns
        # Steps ahead come first, so that NumPy's inner loops run over the batch.
        ahead = self._ahead[:, None, None]
        window = positions + ahead
        slots = self.store.slots(streams, window)
        ages = columns["age"].take(slots)
        in_episode = (ages[1:] == ages[0] + ahead[1:]) & (window[1:] < self.store.written[streams])
        in_episode[self._n_step :] = False
        rewards, terminated = self._outcomes(slots[1:], in_episode, new)
        if new:  # A new goal may end the episode sooner.
            in_episode[1:] &= ~np.logical_or.accumulate(terminated[:-1])
        steps_ahead = in_episode.sum(axis=0)
        rewards = training_rewards(rewards, self.agent)
        # A row that begins no step counts as it ended.
        has_ended = (terminated & in_episode).any(axis=0) | columns["terminated"].take(slots[0])
        return {
            **(self._advice(slots[0], new) if self._spec.has_baseline else {}),
            "action": columns["action"].take(slots[1], axis=0),
            "reward": (rewards * in_episode * self._discounts[:-1, None, None]).sum(axis=0),
            "discount": self._discounts.take(steps_ahead) * ~has_ended,
        }, steps_ahead

    def _advice(self, slots: np.ndarray, new: Optional[NewGoals]) -> Arrays:
        """The baseline's action was for the real goal."""
        action, weight = (
            self.store.columns[name].take(slots, 0) for name in (BASELINE_ACTION, BASELINE_WEIGHT)
        )
        return {
            BASELINE_ACTION: action,
            BASELINE_WEIGHT: weight * ~new.is_relabelled[:, None] if new else weight,
        }

    def _observations(
        self, streams: np.ndarray, positions: np.ndarray, prefix: str, new: Optional[NewGoals]
    ) -> Arrays:
        slots = frames = self.store.slots(streams, positions)
        if self._frames > 1 or self._history:  # Oldest first. Early in an episode its first row repeats.
            ages = self.store.columns["age"].take(slots)
            back = np.minimum(ages[..., None], np.arange(self._rows)[::-1])
            window = self.store.slots(streams[..., None], positions[..., None] - back)
            frames = window[..., -self._frames :] if self._frames > 1 else slots
        arrays = {
            prefix + field.name: self.store.columns[field.name].take(
                slots if field.kind == "mask" else frames, axis=0
            )
            for field in self._spec.inputs
        }
        if self._history:  # A row holds the action that led to it.
            actions = self.store.columns["action"].take(window[..., -self._history :], axis=0)
            arrays[prefix + EARLIER_ACTIONS] = actions
            arrays[prefix + EARLIER_STEPS] = np.minimum(ages, self._history)
        if new:
            new.write_into(arrays[prefix + DESIRED])
        return arrays


class Sequences(Transitions):
    """Item i learns from `length` rows, from row `i * stride` on (Kapturowski et al., 2019).

    A sequence runs on through the end of an episode, with `is_first` to reset the core, so short episodes
    waste no room on padding.
    """

    def __init__(self, config: Config, spec: EnvSpec, store: Store, stride: int) -> None:
        super().__init__(config, spec, store)
        self.length = config.replay.sequence_length
        self.burn_in = config.replay.burn_in
        self.stride = stride

    def span(self) -> Tuple[np.ndarray, np.ndarray]:
        first_row = super().span()[0]
        first = np.where(first_row > 0, -(-(first_row + self.burn_in) // self.stride), 0)
        complete = (self.store.written - self.length - self.agent.n_step) // self.stride + 1
        return first, np.maximum(first, complete)

    def usable(self, streams: np.ndarray, items: np.ndarray) -> np.ndarray:
        slots = self.store.slots(streams[:, None], self.positions(items) + 1)
        return self.store.columns["age"].take(slots).any(axis=1)

    def gather(self, streams: np.ndarray, items: np.ndarray, may_relabel: bool = False) -> Arrays:
        begins = items * self.stride - self.burn_in
        state = self.store.states(streams, begins)
        streams, positions = streams[:, None], self.positions(items)
        seen = self.burn_in + self.length
        # Rows before a stream's first or past its last repeat those, and nothing is learned from them.
        rows = begins[:, None] + np.arange(seen + self.agent.n_step)
        rows = np.maximum(np.minimum(rows, self.store.written[streams] - 1), 0)
        new = self._new_goals(streams, rows, positions[:, :1]) if may_relabel else None
        batch, steps_ahead = self._steps(streams, positions, new and new.at(slice(self.burn_in, seen)))
        for prefix, times in (("", slice(seen)), ("next_", slice(seen, None))):
            batch.update(self._observations(streams, rows[:, times], prefix, new and new.at(times)))
        batch["is_first"] = self.store.columns["age"].take(self.store.slots(streams, rows)) == 0
        batch["steps_ahead"] = steps_ahead.astype(np.int32)
        batch["valid"] = steps_ahead > 0
        batch["state"] = state
        return batch


def make_windows(
    config: Config, spec: EnvSpec, state_size: int, capacity: int, streams: int, for_training: bool = False
) -> Transitions:
    """An empty store with the windows that this config learns from."""
    spec = spec if for_training else dataclasses.replace(spec, goals=None)
    limits = len(config.train.limits) if for_training else 0
    spec = dataclasses.replace(spec, has_baseline=for_training and config.may_follow_baseline)
    if not config.has_memory:
        return Transitions(config, spec, Store(spec, capacity, streams, limits=limits))
    stride = length = config.replay.sequence_length
    if for_training:  # Replayed sequences overlap by half, and a rollout may begin at any row.
        stride = {"replay": (length + 1) // 2, "episodes": length, "rollouts": 1}[config.replay.sampling]
    store = Store(spec, capacity, streams, state_size, stride, config.replay.burn_in, limits)
    return Sequences(config, spec, store, stride)
