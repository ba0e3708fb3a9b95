"""Which windows a round learns from. A sampler draws a whole round at once, as [updates, batch, ...]."""

from pathlib import Path
from typing import Any, Dict, Iterator, Optional, Tuple

import numpy as np

from rl_estimator.config import schedules
from rl_estimator.config.schema import Config
from rl_estimator.memory import recency
from rl_estimator.memory.priorities import Priorities
from rl_estimator.memory.windows import Transitions, training_rewards
from rl_estimator.specs.arrays import Arrays
from rl_estimator.storage.table import Field

MINIBATCHES = "minibatches"


class UniformSampler:
    def __init__(self, windows: Transitions, config: Config, random: np.random.Generator) -> None:
        self._windows = windows
        self._config = config
        self._random = random
        self._shape: Tuple[Any, ...] = (config.train.updates, config.train.batch_size)

    def fields(self) -> Dict[str, Field]:
        return {
            name: Field(self._shape + field.shape, field.dtype) for name, field in self._item_fields().items()
        }

    def is_ready(self) -> bool:
        """Whether there is anything to learn from."""
        first, end = self._windows.span()
        # Only every second row can be an episode's last, bar cuts on resume.
        if max((end - first).tolist()) > 2:
            return True
        return any(
            self._windows.usable(np.full(end[s] - first[s], s), np.arange(first[s], end[s])).any()
            for s in range(len(first))
        )

    def sample(self, env_steps: int) -> Arrays:
        first, end = self._windows.span()
        ends = (end - first).cumsum()
        most = self._config.replay.recency
        power = most and most * recency.need_to_forget(self._windows.store)
        return self._gather(*self._draw(self._shape[0] * self._shape[1], ends, end - ends, power))

    def oldest_needed(self, stream: int) -> Optional[int]:
        """The first position that must not be overwritten, if there is one."""
        return None

    def save(self, folder: Path) -> Dict[str, Any]:
        return {"random": self._random.bit_generator.state}

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        self._random.bit_generator.state = state["random"]

    def _item_fields(self) -> Dict[str, Field]:
        return self._windows.fields()

    def _draw(
        self, count: int, ends: np.ndarray, shifts: np.ndarray, power: float
    ) -> Tuple[np.ndarray, np.ndarray]:
        """Streams and items. `ends` counts the items up to each stream's last; `shifts` makes ids of them."""
        draws = (self._random.random(count) * float(ends[-1])).astype(np.int64)
        streams = ends.searchsorted(draws, "right")
        items = draws + shifts.take(streams)
        if power:
            first, end = (edge.take(streams) for edge in self._windows.span())
            items = recency.made_recent(items + self._random.random(count), first, end, power)
        (unusable,) = (~self._windows.usable(streams, items)).nonzero()
        if len(unusable):
            streams[unusable], items[unusable] = self._draw(len(unusable), ends, shifts, power)
        return streams, items

    def _gather(self, streams: np.ndarray, items: np.ndarray) -> Arrays:
        batch = self._windows.gather(streams, items, may_relabel=True)
        return {name: array.reshape(self._shape + array.shape[1:]) for name, array in batch.items()}


class PrioritizedSampler(UniformSampler):
    """A batch names its items in `index`, as item * streams + stream."""

    def __init__(self, windows: Transitions, config: Config, random: np.random.Generator) -> None:
        super().__init__(windows, config, random)
        streams = windows.store.streams
        self._ring = windows.store.length // windows.stride + 1
        self._priorities = Priorities(streams * self._ring, config.replay.priority_exponent)
        self._first, self._end = np.zeros((2, streams), np.int64)

    def sample(self, env_steps: int) -> Arrays:
        self._follow_store()
        config = self._config
        exponent = schedules.linear(
            config.replay.importance_exponent, 1, config.agent.schedule_steps or 0, env_steps
        )
        slots, weights = self._priorities.draw(self._shape, exponent, self._random)
        streams, places = np.divmod(slots.ravel(), self._ring)
        first = self._first[streams]
        items = first + (places - first) % self._ring
        index = (items * len(self._first) + streams).reshape(self._shape)
        return {**self._gather(streams, items), "weight": weights, "index": index}

    def update(self, index: np.ndarray, errors: np.ndarray) -> None:
        """Items that have been evicted since they were drawn are left out."""
        items, streams = np.divmod(index, len(self._first))
        kept = (items >= self._first[streams]) & (items < self._end[streams])
        self._priorities.update((streams * self._ring + items % self._ring)[kept], errors[kept])

    def save(self, folder: Path) -> Dict[str, Any]:
        span = np.stack([self._first, self._end])
        return {**super().save(folder), "span": span, "priorities": self._priorities.save(folder)}

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        super().load(folder, state)
        self._first, self._end = state["span"]
        self._priorities.load(folder, state["priorities"])

    def _item_fields(self) -> Dict[str, Field]:
        return {**super()._item_fields(), "weight": Field(), "index": Field((), np.int64)}

    def _follow_store(self) -> None:
        """Evicted items lose their priority, and new ones get the highest."""
        first, end = self._windows.span()
        for stream in range(len(first)):
            evicted = np.arange(self._first[stream], min(first[stream], self._end[stream]))
            if len(evicted):
                self._priorities.renew(stream * self._ring + evicted % self._ring, False)
            new = np.arange(max(first[stream], self._end[stream]), end[stream])
            if len(new):
                usable = self._windows.usable(np.full(len(new), stream), new)
                self._priorities.renew(stream * self._ring + new % self._ring, usable)
        self._first, self._end = first, end


class FreshSampler(UniformSampler):
    """Every step since the last round, once, with its return. Rounds must end where episodes end."""

    def __init__(self, windows: Transitions, config: Config, random: np.random.Generator) -> None:
        super().__init__(windows, config, random)
        self._shape = (1, None)
        self._since = np.zeros(windows.store.streams, np.int64)

    def sample(self, env_steps: int) -> Arrays:
        store = self._windows.store
        parts = [part for s in range(store.streams) for part in sweep(self._windows, s, self._since[s])]
        self._since = store.written - 1
        return {name: np.concatenate([part[name] for part in parts])[None] for name in parts[0]}

    def oldest_needed(self, stream: int) -> Optional[int]:
        lookback = self._windows.length + self._windows.burn_in + self._config.window_rows
        return max(0, int(self._since[stream]) - lookback)

    def save(self, folder: Path) -> Dict[str, Any]:
        return {"since": self._since}

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        self._since = state["since"]

    def _item_fields(self) -> Dict[str, Field]:
        return sweep_fields(self._windows)


class RolloutSampler(FreshSampler):
    """Every step since the last round, in order, as [items, ...]. `MINIBATCHES` picks each update's."""

    def fields(self) -> Dict[str, Field]:
        train, flags = self._config.train, Field((self._windows.length,), np.bool_)
        fields = {**self._windows.fields(), "continues": flags}
        return {
            **{name: Field((None, *field.shape), field.dtype) for name, field in fields.items()},
            MINIBATCHES: Field((train.updates, train.batch_size), np.int32),
        }

    def is_ready(self) -> bool:
        return any(len(self._items(stream)) for stream in range(len(self._since)))

    def sample(self, env_steps: int) -> Arrays:
        windows, train, store = self._windows, self._config.train, self._windows.store
        by_stream = [self._items(stream) for stream in range(store.streams)]
        streams, items = (
            np.repeat(np.arange(store.streams), [*map(len, by_stream)]),
            np.concatenate(by_stream),
        )
        rollout, second_next = windows.gather(streams, items), windows.positions(items) + 2
        ages = store.columns["age"].take(store.slots(streams[:, None], second_next))
        rollout["continues"] = (ages > 1) & (second_next < store.written[streams, None])
        self._since = store.written - 1
        wanted = train.updates * train.batch_size
        epochs = [self._random.permutation(len(items)) for _ in range(-(-wanted // len(items)))]
        rollout[MINIBATCHES] = np.concatenate(epochs)[:wanted].reshape(train.updates, -1).astype(np.int32)
        return rollout

    def save(self, folder: Path) -> Dict[str, Any]:
        return {**super().save(folder), **UniformSampler.save(self, folder)}

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        super().load(folder, state)
        UniformSampler.load(self, folder, state)

    def _items(self, stream: int) -> np.ndarray:
        """Sequences lie end to end from the rollout's first row, whose stored state is the one that acted."""
        store, length = self._windows.store, self._windows.length
        items = np.arange(self._since[stream], store.written[stream] - 1, length)
        following = self._windows.positions(items) + 1
        is_step = (store.columns["age"].take(store.slots(stream, following)) > 0) & (
            following < store.written[stream]
        )
        return items[is_step.any(axis=1)]


def make_sampler(windows: Transitions, config: Config, random: np.random.Generator) -> UniformSampler:
    from_replay = PrioritizedSampler if config.replay.prioritized else UniformSampler
    kinds = {"replay": from_replay, "episodes": FreshSampler, "rollouts": RolloutSampler}
    return kinds[config.replay.sampling](windows, config, random)


def sweep_fields(windows: Transitions) -> Dict[str, Field]:
    return {
        **windows.fields(),
        "valid": Field((windows.length,), np.bool_),
        "return": Field((windows.length,)),
        "return_discount": Field((windows.length,)),
    }


def sweep(
    windows: Transitions, stream: int, since: int, rows_at_once: Optional[int] = None
) -> Iterator[Arrays]:
    """Batches in which each step from position `since` on is valid once, with its discounted return.

    `return_discount` weighs what would come after that return: 0 if the episode terminated.
    """
    store = windows.store
    slots = store.slots(stream, np.arange(since, store.written[stream]))
    is_step = np.append(store.columns["age"][slots[1:]] > 0, False)
    rewards = training_rewards(store.columns["reward"][slots[1:]], windows.agent).tolist()
    returns, tails = [0.0] * len(slots), (1.0 - store.columns["terminated"][slots]).tolist()
    for row in np.flatnonzero(is_step)[::-1].tolist():
        returns[row] = rewards[row] + windows.discount * returns[row + 1]
        tails[row] = windows.discount * tails[row + 1]
    by_row = {"return": np.array(returns, np.float32), "return_discount": np.array(tails, np.float32)}
    items = np.unique((since + np.flatnonzero(is_step)) // windows.stride)
    size = max(1, len(items) if rows_at_once is None else rows_at_once // windows.length)
    for start in range(0, len(items), size):
        chosen = items[start : start + size]
        offsets = windows.positions(chosen) - since
        rows = offsets.clip(0, len(slots) - 1)
        batch = windows.gather(np.full(len(chosen), stream), chosen)
        batch["valid"] = is_step[rows] & (offsets >= 0)
        yield {**batch, **{name: column[rows] for name, column in by_row.items()}}
