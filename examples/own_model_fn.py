"""Double DQN in a model_fn of your own, on our replay and our hooks: python examples/own_model_fn.py DIR

`parts.attach` adds the hooks that collect, write priorities back, evaluate, log and save.
"""

import sys

import tensorflow.compat.v1 as tf

import rl_estimator as rle

ACTIONS = 2
TARGET_RATE = 0.02
SETTINGS = {
    "env.id": "CartPole-v1",
    "agent.n_step": 5,
    "agent.reward_scale": 0.1,
    "replay.prioritized": True,
    "train.env_steps": 25_000,
    "train.collect_steps": 2,
    "train.updates": 1,  # One batch in each step of the Estimator.
    "eval.every_steps": 2500,
}


def q_values(observation, scope):
    # On 2.15, the layers' default initializer ignores RunConfig's seed.
    with tf.variable_scope(scope, reuse=tf.AUTO_REUSE, initializer=tf.glorot_uniform_initializer()):
        x = observation
        for number in range(2):
            x = tf.layers.dense(x, 64, tf.nn.relu, name=f"hidden_{number}")
        return tf.layers.dense(x, ACTIONS, name="output")


def act(inputs):
    return tf.argmax(q_values(inputs["observation"], "online"), axis=1)


def td_errors(batch):
    def value_of(action, observation, scope):
        return tf.reduce_sum(q_values(observation, scope) * tf.one_hot(action, ACTIONS), axis=1)

    following = batch["next_observation"]
    next_value = value_of(act({"observation": following}), following, "target")
    goal = batch["reward"] + batch["discount"] * tf.stop_gradient(next_value)
    return goal - value_of(batch["action"], batch["observation"], "online")


def main(model_dir, overrides=None):
    parts = rle.EstimatorParts(rle.load_config(SETTINGS, overrides), model_dir)

    def model_fn(features, mode, config):
        if mode == tf.estimator.ModeKeys.PREDICT:
            return tf.estimator.EstimatorSpec(mode, predictions={"action": act(features)})
        # TRAIN gives [updates, batch, time, ...] and EVAL [batch, time, ...]. Both become plain rows.
        batch = {name: tf.reshape(features[name], [-1]) for name in ("action", "reward", "discount")}
        batch.update(
            {name: tf.reshape(features[name], [-1, 4]) for name in ("observation", "next_observation")}
        )
        errors = td_errors(batch)
        if mode == tf.estimator.ModeKeys.EVAL:
            return parts.attach(tf.estimator.EstimatorSpec(mode, loss=tf.reduce_mean(errors**2)), config, act)

        loss = tf.reduce_mean(tf.reshape(features["weight"], [-1]) * errors**2)
        online, target = tf.trainable_variables("online"), tf.trainable_variables("target")
        step = tf.train.AdamOptimizer(1e-3).minimize(loss, tf.train.get_global_step(), online)
        with tf.control_dependencies([step]):
            train_op = tf.group(
                [old.assign_add(TARGET_RATE * (new.read_value() - old)) for old, new in zip(target, online)]
            )
        spec = tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)
        return parts.attach(spec, config, act, priorities=tf.abs(errors))

    # More threads only slow so small a network down.
    threads = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config = tf.estimator.RunConfig(model_dir, tf_random_seed=0, session_config=threads)
    estimator = tf.estimator.Estimator(model_fn, config=config)
    estimator.train(parts.train_input_fn)
    return estimator.evaluate(parts.eval_input_fn)["return_mean"]


if __name__ == "__main__":
    print("Mean return:", main(sys.argv[1]))
