"""The walk of tests/runs/walks.py, under a stock Estimator."""

import functools

import rl_estimator as rle
from rl_estimator.model.sessions import session_config
from rl_estimator.system.compat import tf
from tests.runs.walk import Walk
from tests.runs.walks import SETTINGS
from tests.support import tiny


def stock(folder, overrides=None, warm_start_from=None, algo="dqn", walk=None, **run_config):
    """The parts and their Estimator. A round is 2 updates, and the run has 4."""
    config = tiny(None, algo, {**SETTINGS, **(overrides or {})})
    parts = rle.EstimatorParts(config, folder, env_fn=functools.partial(Walk, **(walk or {})))
    run_config = tf.estimator.RunConfig(session_config=session_config(1), **run_config)
    return parts, tf.estimator.Estimator(
        parts.model_fn, str(folder), run_config, warm_start_from=warm_start_from
    )


class Fetching(tf.train.SessionRunHook):
    """`seen` gets what `find` picks from the graph, in each step."""

    def __init__(self, find):
        self._find, self.seen = find, []

    def begin(self):
        self._fetches = self._find(tf.get_default_graph())

    def before_run(self, run_context):
        return tf.train.SessionRunArgs(self._fetches)

    def after_run(self, run_context, run_values):
        self.seen.append(run_values.results)


class AtStart(tf.train.SessionRunHook):
    """`values` are the variables before the first round."""

    values = None

    def before_run(self, run_context):
        variables = run_context.session.graph.get_collection("variables")
        self.values = self.values or run_context.session.run({v.op.name: v for v in variables})
