"""A program that imports the package, and trains with it, keeps its own logging and devices."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

PROGRAM = """
import gc, logging, os, sys
import gym
import tensorflow.compat.v1 as tf
tf.logging.set_verbosity(tf.logging.INFO)

def process():
    loggers = [logging.getLogger(name) for name in ("tensorflow", "absl")]
    settings = [(log.level, log.propagate, list(log.filters), list(log.handlers)) for log in loggers]
    return settings, dict(os.environ), gc.isenabled(), gc.get_freeze_count(), tf.executing_eagerly()

before = process()
import rl_estimator as rle
from tests.support import tiny
for name in rle.__all__:
    getattr(rle, name)
assert process() == before, "after the import"
hook = tf.train.LoggingTensorHook({"the_rate": "learning_rate"}, every_n_iter=1)
rle.Experiment(tiny("CartPole-v1"), sys.argv[1]).train(hooks=[hook])
assert process() == before, "after training"
"""


@pytest.mark.long
def test_the_process_is_left_as_it_was(tmp_path):
    ours = ("CUDA_VISIBLE_DEVICES", "TF_CPP_MIN_LOG_LEVEL")  # The tests' own process has set these.
    variables = {name: value for name, value in os.environ.items() if name not in ours}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, tmp_path], cwd=ROOT, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "the_rate = " in done.stderr
