"""The sum tree, priorities and the table under them, against plain arrays."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rl_estimator.memory.priorities import MIN_ERROR, Priorities, SumTree
from rl_estimator.storage.table import Field, Table
from tests.memory.naive import seeded

SEEDS = st.integers(0, 2**32)


def acts(*names):
    return st.lists(st.sampled_from(names), min_size=5, max_size=25)


@seeded(60)
@given(st.integers(1, 700), SEEDS)
def test_the_sum_tree_finds_what_a_running_sum_does(size, seed):
    random, tree, twin = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    for count in (1, size, 2, 1, 20, 3):
        leaves = random.permutation(size)[:count]
        twin[leaves] = random.integers(4, size=len(leaves))  # Whole numbers, so that borders are exact.
        tree.set(leaves, twin[leaves])
        assert tree.total == twin.sum()
        masses = np.arange(0, twin.sum(), 0.5)
        np.testing.assert_array_equal(tree.find(masses), twin.cumsum().searchsorted(masses, "right"))


@seeded(50)
@given(st.integers(1, 40), st.sampled_from([0, 0.5, 1]), SEEDS, acts("renew", "update", "update", "restore"))
def test_priorities_draw_as_a_plain_array_would(size, exponent, seed, names):
    random, real = np.random.default_rng(seed), Priorities(size, exponent)
    twin, highest = np.zeros(size), 1.0
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            if name == "renew":
                slots = random.permutation(size)[:6]
                usable = random.random(len(slots)) < 0.7
                real.renew(slots, usable)
                twin[slots] = highest * usable
            elif name == "update":
                slots, errors = random.integers(size, size=6), random.integers(-9, 9, size=6) / 2
                real.update(slots, errors)
                for slot, error in zip(slots, errors):
                    if twin[slot]:
                        twin[slot] = (abs(error) + MIN_ERROR) ** exponent
                        highest = max(highest, twin[slot])
            else:
                state, real = real.save(Path(folder)), Priorities(size, exponent)
                real.load(Path(folder), state)
            np.testing.assert_allclose(real.values, twin, rtol=1e-6)
            assert len(real) == np.count_nonzero(twin)
            if len(real):
                slots, weights = real.draw((2, 5), 0.5, np.random.default_rng(seed))
                masses = np.random.default_rng(seed).random((2, 5)) * twin.sum()
                np.testing.assert_array_equal(slots, twin.cumsum().searchsorted(masses, "right"))
                expected = twin[slots] ** -0.5
                np.testing.assert_allclose(weights, expected / expected.max(axis=1)[:, None], rtol=1e-5)


@seeded(40)
@given(st.integers(1, 30), SEEDS, acts("write", "write", "save", "restore"))
def test_a_table_reads_back_as_saved_and_its_parts_stay_bounded(size, seed, names):
    fields = {"pair": Field((2,), np.uint8), "number": Field((), np.float64)}
    random, table, twin, saves = np.random.default_rng(seed), Table(size, fields), np.zeros(size), []

    def loaded(parts):
        fresh = Table(size, fields)
        fresh.load(Path(folder), parts)
        return fresh

    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            if name == "write":
                rows = random.permutation(size)[: random.integers(1, size + 1)]
                twin[rows] = values = random.integers(1, 256, size=len(rows))
                table.write(rows, {"number": values, "pair": values[:, None]})
            elif name == "save":
                saves.append((table.save(Path(folder)), twin.copy()))
            elif saves:  # Any earlier save, as after a fall back.
                parts, values = saves[random.integers(len(saves))]
                table, twin = loaded(parts), values.copy()
        for parts, values in [*saves, (table.save(Path(folder)), twin)]:
            columns = loaded(parts).columns
            assert columns["number"].tolist() == columns["pair"][:, 1].tolist() == values.tolist()
            assert sum(len(np.load(Path(folder, part))["number"]) for part in parts) <= 5 * size
