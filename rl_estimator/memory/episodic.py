"""The trainer's replay: episodes in, and a round's windows of steps out."""

import logging
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, Mapping, Optional, Sequence

import numpy as np

from rl_estimator.config import schedules
from rl_estimator.config.schema import Config
from rl_estimator.envs.batches import Episode
from rl_estimator.envs.goals import ACHIEVED, DESIRED, RewardFunction
from rl_estimator.envs.limits import Sample
from rl_estimator.errors import UserError
from rl_estimator.memory.base import PRIORITY, Contents, Memory, checked_index, checked_rows
from rl_estimator.memory.hindsight import Hindsight
from rl_estimator.memory.horizon import Horizon
from rl_estimator.memory.multipliers import Multipliers
from rl_estimator.memory.samplers import PrioritizedSampler, make_sampler
from rl_estimator.memory.windows import clipped_rewards, make_windows
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.arrays import Arrays
from rl_estimator.storage.table import Field
from rl_estimator.system import randomness
from rl_estimator.system.ram import require_ram

FRESH = "fresh_"  # Prefixes what was collected since the round before.
CURRENT_DISCOUNT = "current_discount"
_RECENT_ROWS = 32
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # The fractions of its multiples spread evenly.

logger = logging.getLogger(__name__)


class EpisodicContents(Contents):
    """An item is a step, or with a core a sequence. Its index is its number * streams + its stream."""

    multipliers: Optional[Multipliers] = None

    def __init__(self, config: Config, spec: EnvSpec, state_size: int) -> None:
        """`state_size` is the core's."""
        streams = config.env.num_envs * max(1, config.distributed.actors)
        self._allocate(config, spec, state_size, config.replay.capacity, streams)

    def _allocate(self, config: Config, spec: EnvSpec, state_size: int, capacity: int, streams: int) -> None:
        train = config.train
        self._windows = windows = make_windows(config, spec, state_size, capacity, streams, for_training=True)
        item_bytes = sum(field.nbytes for field in windows.fields().values())
        remedy = "Lower train.updates, train.batch_size or replay.sequence_length."
        require_ram(2 * item_bytes * train.updates * train.batch_size, "The batches of one round", remedy)
        self.store = windows.store
        random = randomness.generator(config.seed, "sampling")  # The sampler saves it.
        self._sampler = make_sampler(windows, config, random)
        if spec.goals and config.replay.hindsight != "false":
            windows.hindsight = Hindsight(config, spec, self.store, random)
        if train.limits:
            self.multipliers = windows.multipliers = Multipliers(config)
        self.horizon = Horizon(config.agent)
        self._spec = spec
        self._normalized = config.normalized_inputs(spec)
        self._steadies_statistics = bool(config.baseline_noise)
        self._counted = np.zeros(streams, np.int64)  # Rows that the running statistics have taken in.

    def __len__(self) -> int:
        """Counts steps."""
        store = self.store
        return int(np.count_nonzero(store.columns["age"][store.slots_since(store.oldest + 1)]))

    @property
    def is_empty(self) -> bool:
        return not self.store.written.any()

    def is_ready(self) -> bool:
        """Whether there is anything to learn from."""
        return self._sampler.is_ready()

    @property
    def relabels(self) -> bool:
        return bool(self._windows.hindsight and self._windows.hindsight.is_on)

    def relabel_with(self, reward_function: RewardFunction) -> None:
        if self._windows.hindsight:
            self._windows.hindsight.reward_function = reward_function

    def follow_goals(self) -> None:
        """Before each round, and on the thread that steps the environments."""
        if self._windows.hindsight:
            self._windows.hindsight.follow()

    def steer(self, samples: Sequence[Sample], episode_steps: float, env_steps: int) -> None:
        """Moves the multipliers, by what greedy episodes of that mean length showed of the limits."""
        assert self.multipliers
        self.multipliers.compare(samples, episode_steps, self.store)
        self.multipliers.steer(samples, env_steps)
        self.multipliers.fit(self.store, self.horizon.discount(env_steps))

    def reconfigure(self, config: Config) -> None:
        self._windows.reconfigure(config)
        self._steadies_statistics = bool(config.baseline_noise)
        self.horizon.agent = config.agent

    def append(self, stream: int, rows: Arrays) -> None:
        store, oldest = self.store, self._sampler.oldest_needed(stream)
        if oldest is not None:
            needed = int(store.written[stream]) + len(rows["age"]) - oldest
            if needed > store.length:
                store.grow(2 * needed)
        store.write(stream, rows)

    def prefill(self, episodes: Iterable[Episode]) -> None:
        """Each stream has only its share of the room, so an episode that is too long for one is cut up."""
        store = self.store
        for episode in episodes:
            while len(episode.rewards):
                stream = int(store.written.argmin())
                room = store.length - int(store.written[stream]) - 1
                fits = len(episode.rewards) <= room or room < 1 or store.streams == 1
                steps = len(episode.rewards) if fits else max(1, min(room, store.length // 2))
                piece, episode = episode.split(steps)
                store.write(stream, piece.rows())
        if store.oldest.any():
            logger.warning("replay.prefill holds more steps than replay.capacity. The first were dropped.")

    def fields(self) -> Dict[str, Field]:
        """What `next_round` gives."""
        fresh = {field.name: Field((None, *field.shape), field.dtype) for field in self._normalized}
        if self._windows.agent.normalize_rewards:
            fresh.update(reward=Field((None,)), discount=Field((None,)))
        fields = {FRESH + name: field for name, field in fresh.items()}
        if self.horizon.agent.long_discount is not None:
            fields[CURRENT_DISCOUNT] = Field((), np.float64)
        return {**self._sampler.fields(), **fields, "env_steps": Field((), np.int64)}

    def next_round(self, env_steps: int) -> Arrays:
        self.horizon.judge(env_steps)
        self._windows.look_ahead(
            self.horizon.discount(env_steps), schedules.n_step(self._windows.agent, env_steps)
        )
        if self.multipliers and self.multipliers.discount != self._windows.discount:
            self.multipliers.fit(self.store, self._windows.discount)
        arrays = {**self._sampler.sample(env_steps), "env_steps": np.int64(env_steps)}
        if self.horizon.agent.long_discount is not None:
            arrays[CURRENT_DISCOUNT] = np.float64(self._windows.discount)
        if self._normalized or self._windows.agent.normalize_rewards:
            arrays.update({FRESH + name: array for name, array in self._fresh().items()})
            self._counted = self.store.written.copy()
        return arrays

    def _fresh(self) -> Arrays:
        """What the running statistics have yet to take in, as batches will show it."""
        agent, columns = self._windows.agent, self.store.columns
        slots = self._uncounted_slots()
        seen = self._scattered_slots() if self._steadies_statistics else slots
        fresh = {field.name: columns[field.name][seen] for field in self._normalized}
        if self.relabels and ACHIEVED in fresh and DESIRED in fresh:
            both = np.concatenate([fresh[ACHIEVED], fresh[DESIRED]])
            fresh.update({name: both.astype(fresh[name].dtype) for name in (ACHIEVED, DESIRED)})
        if not agent.normalize_rewards:
            return fresh
        if self.relabels or self.multipliers:
            rewards, terminated = self._windows.single_steps(*self.store.steps_since(self._counted))
        else:
            steps = slots[columns["age"][slots] > 0]
            rewards, terminated = columns["reward"][steps], columns["terminated"][steps]
        discounts = np.float32(agent.discount) * ~terminated
        return {**fresh, "reward": clipped_rewards(rewards, agent), "discount": discounts}

    def _uncounted_slots(self) -> np.ndarray:
        return self.store.slots_since(self._counted)

    def _scattered_slots(self) -> np.ndarray:
        """As many as are uncounted, from all over replay.

        An episode's steps are alike, so the newest drag the statistics to and fro. That shifts a continuous
        action a little, and a controller that adds to its last action sums those shifts up.
        """
        store = self.store
        held = store.written - store.oldest
        streams = np.repeat(np.arange(store.streams), np.minimum(store.written - self._counted, held))
        shares = (self._counted.sum() + np.arange(len(streams))) * _GOLDEN_RATIO % 1
        return store.slots(streams, store.oldest[streams] + (shares * held[streams]).astype(np.int64))

    def read(self, index: Any) -> Arrays:
        first, end = self._windows.span()
        index = checked_index(index, 0, int(end.max()) * self.store.streams)
        items, streams = np.divmod(index, self.store.streams)
        missing = index[(items < first[streams]) | (items >= end[streams])]
        if len(missing):
            raise UserError(
                f"index {missing[0]:,} is not in the memory: it was evicted, or is still to come."
            )
        return {
            "valid": self._windows.usable(streams, items)[:, None],
            **self._windows.gather(streams, items),
        }

    def write(self, index: Any, values: Mapping[str, Any]) -> None:
        if not isinstance(self._sampler, PrioritizedSampler):
            raise UserError("The trainer's replay takes back only priorities, and needs replay.prioritized.")
        index = checked_index(index, 0, int(self.store.written.max()) * self.store.streams)
        for errors in checked_rows(values, {PRIORITY: Field()}, len(index)).values():
            self._sampler.update(index, errors)

    def recent_observations(self) -> Arrays:
        """What an export is checked on."""
        slots = self.store.slots_since(self.store.written - _RECENT_ROWS)[-_RECENT_ROWS:]
        return {field.name: self.store.columns[field.name][slots] for field in self._spec.inputs}

    def recent_rewards(self, steps: int) -> np.ndarray:
        """Those of about so many of the newest steps."""
        store = self.store
        slots = store.slots_since(store.written - 2 * (steps // store.streams + 1))
        return store.columns["reward"][slots[store.columns["age"][slots] > 0]]

    def save(self, folder: Path) -> Dict[str, Any]:
        hindsight = self._windows.hindsight
        return {
            "store": self.store.save(folder),
            "sampler": self._sampler.save(folder),
            "counted": self._counted,
            **({"hindsight": hindsight.state()} if hindsight else {}),
        }

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        self.store.load(folder, state["store"])
        self._sampler.load(folder, state["sampler"])
        self._counted = state["counted"]
        if self._windows.hindsight and "hindsight" in state:
            self._windows.hindsight.restore(state["hindsight"])

    def close(self) -> None:
        del self.store, self._windows, self._sampler


class EpisodicMemory(Memory):
    """Outside training it holds what `open_saved` gives, which is asked for only when it is needed."""

    def __init__(self, open_saved: Callable[[], EpisodicContents]) -> None:
        super().__init__()
        self._open_saved = open_saved
        self._held: Optional[EpisodicContents] = None

    def hold(self, contents: Optional[EpisodicContents]) -> None:
        self._held = contents

    @property
    def _contents(self) -> EpisodicContents:
        if self._held is None:
            self._held = self._open_saved()
        return self._held
