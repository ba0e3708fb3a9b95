"""Replay against its naive twin, under random writes, wrap-around, episode ends, saves and restores."""

import copy
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rl_estimator import load_config
from rl_estimator.memory.samplers import make_sampler, sweep
from rl_estimator.memory.windows import make_windows
from tests.memory.naive import SPEC, Stream, as_columns, seeded

SETTINGS = {
    "env.num_envs": st.integers(1, 3),
    "env.frame_stack": st.integers(1, 3),
    "network.history": st.integers(0, 3),
    "agent.n_step": st.integers(1, 4),
    "agent.discount": st.sampled_from([0.5, 1, 0]),
    "agent.reward_clip": st.sampled_from([None, 2]),
    "agent.reward_scale": st.sampled_from([1, 0.25]),
    "network.core": st.sampled_from(["none", "gru"]),
    "replay.sequence_length": st.integers(1, 5),
    "replay.burn_in": st.integers(0, 4),
    "replay.prioritized": st.booleans(),
}
SEEDS = st.integers(0, 2**32)
ACTS = st.lists(st.sampled_from(["write", "write", "flood", "cut", "restore"]), min_size=6, max_size=14)
BATCH = 12


def earlier_actions(item):
    """For each of its rows, those that count."""
    if "earlier_actions" not in item:
        return [[]] * (len(item["observation"]) + len(item["next_observation"]))
    actions, counts = (
        np.concatenate([item[name], item["next_" + name]]) for name in ("earlier_actions", "earlier_steps")
    )
    return [row[len(row) - count :].tolist() for row, count in zip(actions, counts)]


class Pair:
    """The real replay and its twin."""

    def __init__(self, settings, spare_rows, seed):
        self.config = config = load_config({"train": {"updates": 1, "batch_size": BATCH}}, settings)
        window = config.window_rows + config.agent.n_step
        window += 2 * config.replay.sequence_length + config.replay.burn_in if config.has_memory else 0
        self.kept = window + spare_rows + 1
        self.random = np.random.default_rng(seed)
        self.end_chance = self.random.choice([0.05, 0.3, 1])
        self.twins = [Stream(config, 10_000 * stream) for stream in range(config.env.num_envs)]
        self._make(seed)

    def _make(self, seed):
        config, streams = self.config, len(self.twins)
        capacity = (self.kept - 1) * streams
        self.windows = make_windows(config, SPEC, 1, capacity, streams, for_training=True)
        self.sampler = make_sampler(self.windows, config, np.random.default_rng(seed))

    def write(self, stream, steps, finish=False):
        rows = []
        for left in range(steps)[::-1]:
            ends = self.random.random() < self.end_chance or (finish and not left)
            end = self.random.choice(["terminated", "truncated"]) if ends else None
            rows += self.twins[stream].add(int(self.random.integers(-4, 5)), end)
        self.windows.store.write(stream, as_columns(rows + (self.twins[stream].reset() if finish else [])))

    def restore(self, folder):
        store, sampler = copy.deepcopy([self.windows.store.save(folder), self.sampler.save(folder)])
        self._make(0)
        self.windows.store.load(folder, store)
        self.sampler.load(folder, sampler)

    def act(self, name, folder):
        stream = int(self.random.integers(len(self.twins)))
        if name == "restore":
            self.restore(folder)
        elif name == "cut":
            self.windows.store.write(stream, as_columns(self.twins[stream].reset()))
            self.write(stream, 1)
        else:
            self.write(stream, int(self.random.integers(1, 6 if name == "write" else 2 * self.kept)))

    def items(self):
        """Each window that has a step to learn from, and needs no row that is gone or still to come."""
        config, windows, found = self.config, self.windows, set()
        reach = max(config.env.frame_stack - 1, config.history_steps - config.has_memory)
        for stream, twin in enumerate(self.twins):
            oldest = max(0, len(twin.rows) - self.kept)
            for item, row in enumerate(range(0, len(twin.rows), windows.stride)):
                whole = not oldest or row - windows.burn_in - reach >= oldest
                done = not config.has_memory or row + windows.length + config.agent.n_step <= len(twin.rows)
                if whole and done and any(map(twin.is_step, range(row, row + windows.length))):
                    found.add((stream, item))
        return found

    def identify(self, batch):
        newest = batch["observation"][:, self.windows.burn_in].reshape(len(batch["observation"]), -1)[:, -1]
        return [(int(seen) // 10_000, int(seen) % 10_000 // self.windows.stride) for seen in newest]

    def check(self, batch):
        for index, (stream, item) in enumerate(self.identify(batch)):
            one, twin = {name: array[index] for name, array in batch.items()}, self.twins[stream]
            if self.config.has_memory:
                self._check_sequence(one, twin, item * self.windows.stride)
            else:
                assert {name: one[name][0].tolist() for name in twin.transition(item)} == twin.transition(
                    item
                )
                following = item + twin.ahead(item, self.config.agent.n_step)[1]
                assert earlier_actions(one) == [twin.earlier_actions(row) for row in (item, following)]

    def _check_sequence(self, one, twin, start):
        burn_in = self.windows.burn_in
        seen = np.concatenate([one["observation"], one["next_observation"]]).tolist()
        for time, row in enumerate(range(start - burn_in, start - burn_in + len(seen))):
            if 0 <= row < len(twin.rows):
                assert (seen[time], one["is_first"][time]) == (twin.stack(row), twin.rows[row]["age"] == 0)
                assert earlier_actions(one)[time] == twin.earlier_actions(row)
        if start >= burn_in:
            assert one["state"].tolist() == twin.rows[start - burn_in]["state"]
        for time, row in enumerate(range(start, start + self.windows.length)):
            assert one["valid"][time] <= twin.is_step(row)
            assert self.config.on_policy or one["valid"][time] == twin.is_step(row)
            if one["valid"][time]:
                found = {name: one[name][time] for name in ("action", "reward", "discount")}
                found["observation"] = seen[burn_in + time]
                found["next_observation"] = seen[burn_in + time + one["steps_ahead"][time]]
                assert found == twin.transition(row)


@seeded(90)
@given(st.fixed_dictionaries(SETTINGS), st.integers(0, 12), SEEDS, ACTS)
def test_every_window_on_offer_and_every_sample_is_the_twins(settings, spare_rows, seed, acts):
    pair = Pair(settings, spare_rows, seed)
    with tempfile.TemporaryDirectory() as folder:
        for name in acts:
            pair.act(name, Path(folder))
            windows, expected = pair.windows, pair.items()
            spanned = [(s, item) for s, span in enumerate(zip(*windows.span())) for item in range(*span)]
            assert {(s, i) for s, i in spanned if windows.usable(np.array([s]), np.array([i]))[0]} == expected
            assert pair.sampler.is_ready() == bool(expected)
            if expected:
                batch = windows.gather(*np.array(sorted(expected)).T)
                assert pair.identify(batch) == sorted(expected)
                pair.check(batch)
                sample = {name: array[0] for name, array in pair.sampler.sample(0).items()}
                assert set(pair.identify(sample)) <= expected
                pair.check(sample)


@seeded(15)
@given(st.fixed_dictionaries(SETTINGS), st.integers(0, 12), SEEDS, ACTS)
def test_restoring_changes_no_later_sample(settings, spare_rows, seed, acts):
    def samples(folder):
        pair = Pair(settings, spare_rows, seed)
        for name in acts:
            pair.act("write" if name == "restore" else name, None)
            if folder:
                pair.restore(folder)
            if pair.sampler.is_ready():
                sample = pair.sampler.sample(0)
                yield {name: array.tolist() for name, array in sample.items()}
                if "index" in sample:
                    pair.sampler.update(sample["index"].ravel(), pair.random.random(BATCH) * 5)

    with tempfile.TemporaryDirectory() as folder:
        assert list(samples(Path(folder))) == list(samples(None))


@seeded(40)
@given(st.fixed_dictionaries(SETTINGS), st.integers(0, 12), SEEDS, ACTS)
def test_priorities_stay_with_their_windows_and_new_ones_get_the_highest(settings, spare_rows, seed, acts):
    pair = Pair({**settings, "replay.prioritized": True, "replay.priority_exponent": 1}, spare_rows, seed)
    priorities, highest = {}, 1.0
    with tempfile.TemporaryDirectory() as folder:
        for name in acts:
            pair.act(name, Path(folder))
            if pair.sampler.is_ready():
                priorities = {item: priorities.get(item, highest) for item in pair.items()}
                sample = {name: array[0] for name, array in pair.sampler.sample(0).items()}
                items = pair.identify(sample)
                drawn = np.array([priorities[item] for item in items])
                np.testing.assert_allclose(sample["weight"], drawn.min() / drawn, rtol=1e-4)
                errors = pair.random.uniform(0.5, 5, BATCH)
                pair.sampler.update(sample["index"], errors)
                priorities.update(zip(items, errors))
                highest = max(highest, *errors)


@seeded(40)
@given(st.fixed_dictionaries(SETTINGS), SEEDS, st.lists(st.booleans(), min_size=3, max_size=8))
def test_reinforce_gets_each_fresh_step_once_with_its_return(settings, seed, restores):
    pair = Pair({**settings, "agent.algo": "reinforce", "replay.prioritized": False}, 24, seed)
    with tempfile.TemporaryDirectory() as folder:
        for restore in restores:
            expected = []
            for stream, twin in enumerate(pair.twins):
                since = max(0, len(twin.rows) - 1)
                pair.write(stream, int(pair.random.integers(1, 9)), finish=True)
                steps = filter(twin.is_step, range(since, len(twin.rows)))
                expected += [(twin.rows[row + 1]["action"], twin.ahead(row, 99)[0]) for row in steps]
            if restore:
                pair.restore(Path(folder))
            batch = {name: array[0] for name, array in pair.sampler.sample(0).items()}
            assert list(zip(batch["action"][batch["valid"]], batch["return"][batch["valid"]])) == expected
            pair.check(batch)


@seeded(25)
@given(st.fixed_dictionaries(SETTINGS), SEEDS, st.integers(1, 12))
def test_a_sweep_in_pieces_covers_each_step_once(settings, seed, rows_at_once):
    pair = Pair({**settings, "agent.algo": "reinforce", "replay.prioritized": False}, 40, seed)
    pair.write(0, 15, finish=True)
    pieces, twin = list(sweep(pair.windows, 0, 0, rows_at_once)), pair.twins[0]
    actions = [action for piece in pieces for action in piece["action"][piece["valid"]]]
    assert actions == [row["action"] for row in twin.rows if row["age"]]
    assert max(piece["valid"].size for piece in pieces) <= max(rows_at_once, pair.windows.length)
