"""Small Estimators over memories. As a script: trains one, and kills its own process inside a save."""

import os
import signal
import sys

import numpy as np

import rl_estimator as rle
from rl_estimator.model.sessions import session_config
from rl_estimator.system.compat import tf

ROWS = 7
X = np.arange(ROWS, dtype=np.float32)


def estimator_for(model_fn, folder, params=None, **config):
    config = tf.estimator.RunConfig(
        str(folder),
        session_config=session_config(1),
        save_summary_steps=0,
        log_step_count_steps=None,
        **config,
    )
    return tf.estimator.Estimator(model_fn, config=config, params=params)


def spec_for(mode, features, loss):
    """Its one weight adds up the losses, so it shows what every step was fed."""
    total = tf.get_variable("total", initializer=0.0, use_resource=True)
    train_op = tf.group(total.assign_add(loss), tf.train.get_global_step().assign_add(1))
    metrics = {"rows": tf.metrics.true_positives(*[tf.ones_like(tf.nest.flatten(features)[0], tf.bool)] * 2)}
    return tf.estimator.EstimatorSpec(mode, features, loss, train_op, metrics)


def counter(folder, spec_options=dict, **config):
    """An indexed memory that counts the visits to each row."""
    memory = rle.IndexedMemory({"visits": rle.Field((), "int32")}, ROWS, folder)

    def model_fn(features, mode):
        loss = tf.reduce_mean(tf.cast(features["visits"], tf.float32))
        spec = spec_for(mode, features, loss)._replace(**spec_options())
        return memory.attach(spec, {"visits": features["visits"] + 1})

    return memory, estimator_for(model_fn, folder, **config)


def visits(memory):
    return memory.read(range(ROWS))["visits"].tolist()


def replayer(folder, capacity=ROWS, options=None, **config):
    """A replay whose priorities are its items' `x`."""
    memory = rle.ReplayMemory({"x": rle.Field()}, capacity, folder, **(options or {}))

    def model_fn(features, mode):
        spec = spec_for(mode, features, tf.reduce_mean(features["x"]))
        return memory.attach(spec, {"priority": features["x"]})

    return memory, estimator_for(model_fn, folder, **config)


class AfterStep(tf.train.SessionRunHook):
    def __init__(self, action):
        self.action = action

    def after_run(self, run_context, run_values):
        self.action(int(run_context.session.run(tf.train.get_global_step())))


def collect_and_train(folder, steps=12):
    """A hook adds an item after each step. Returns all that depends on the run's history."""
    memory, estimator = replayer(folder, save_checkpoints_steps=3)
    if not len(memory):
        memory.add({"x": [1, 2]})
    adding = AfterStep(lambda step: memory.add({"x": [step * 1.5]}))
    estimator.train(memory.input_fn(batch_size=4), max_steps=steps, hooks=[adding])
    return float(estimator.get_variable_value("total")), memory.add({"x": [0]}).tolist()


if __name__ == "__main__":
    from tensorflow.python.training import saver

    from rl_estimator.memory.record import History

    owner, name = {
        "after_parts": (History, "_prune"),
        "before_commit": (saver.checkpoint_management, "update_checkpoint_state_internal"),
    }[sys.argv[2]]
    original, calls = getattr(owner, name), []

    def dying(*arguments, **options):
        calls.append(None)
        if len(calls) == 3:  # The save at step 6.
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments, **options)

    setattr(owner, name, dying)
    collect_and_train(sys.argv[1])
