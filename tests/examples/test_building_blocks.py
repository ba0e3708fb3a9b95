"""The examples and the manual's snippets, run as they are written."""

import random
import runpy

import numpy as np
import pytest

from rl_estimator.model.sessions import session_config
from rl_estimator.system.compat import tf
from tests.manual.pages import DOCS, blocks
from tests.support import ROOT


@pytest.fixture(autouse=True)
def quick_sessions(monkeypatch):
    """Optimising these small graphs takes longer than running them."""
    config = session_config(1)
    monkeypatch.setattr(tf.estimator.RunConfig, "session_config", property(lambda self: config))


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.fixture
def snippet(tmp_path, monkeypatch):
    def run(page, number):
        names = {}
        exec(blocks(DOCS / "guides" / page, "python")[number], names)
        return names

    monkeypatch.chdir(tmp_path)
    # The snippets leave seeds out, to stay short.
    monkeypatch.setattr(tf.estimator.RunConfig, "tf_random_seed", property(lambda self: 0))
    np.random.seed(0)
    random.seed(0)
    return run


@pytest.mark.long
def test_the_write_back_beats_the_best_that_one_reading_allows():
    results = example("indexed_memory")["main"]([])
    assert max(results["with write-back"].values()) < 0.25
    assert all(0.45 < error < 0.55 for error in results["without"].values())


@pytest.mark.long
def test_the_chooser_learns_the_informative_map(tmp_path):
    scores = example("sampled_feature_map")["run"](str(tmp_path), frozen=False, seed=0)
    # A uniform chooser misses the target in three images of four, so its error is at best 0.75.
    assert scores["right"] > 0.9 and scores["error"] < 0.75 / 4


@pytest.mark.long
def test_the_learned_chooser_beats_a_frozen_one():
    results = example("sampled_feature_map")["main"]([])
    learned, frozen = results["learned chooser"], results["frozen chooser"]
    assert learned["right"] > 0.9 and frozen["right"] == pytest.approx(0.25, abs=0.05)
    assert learned["error"] < frozen["error"] / 4


def test_the_indexed_snippet(snippet):
    names = snippet("experience-memory.md", 0)
    assert names["memory"].read(range(30_000))["matrix"].any(axis=1).all()
    assert [row.shape for row in names["outputs"]] == [(10,)] * 3


def test_the_replay_snippet(snippet):
    names = snippet("experience-memory.md", 1)
    assert names["values"] == pytest.approx(names["x"][:3].sum(axis=1), abs=0.5)


def test_the_stochastic_snippet(snippet):
    names = snippet("stochastic-nodes.md", 0)
    # Without the right column, the least error is the target's variance: 4.
    assert names["estimator"].evaluate(names["input_fn"], steps=10)["loss"] < 1
