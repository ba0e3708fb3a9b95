"""A convolutional network samples one of its feature maps, and an LSTM regresses from that map alone.

Each image has four channels, each with a brightness of its own. One channel, at random, is striped, and the
target is its brightness. Nothing says which map to choose but the regressor's loss.

    python examples/sampled_feature_map.py [--seed=N]
"""

import argparse
import random
import tempfile

import numpy as np
import tensorflow.compat.v1 as tf

import rl_estimator as rle

SIDE, MAPS, BATCH, STEPS = 6, 4, 64, 400
layers = tf.keras.layers


def generate(count, generator):
    brightness = generator.standard_normal((count, MAPS))
    striped = generator.integers(MAPS, size=count)
    images = brightness[:, None, None] + 0.3 * generator.standard_normal((count, SIDE, SIDE, MAPS))
    images[np.arange(count), :, :, striped] += (-1.0) ** np.arange(SIDE)
    target = brightness[np.arange(count), striped]
    return {"image": images.astype(np.float32), "striped": striped}, target.astype(np.float32)


def model_fn(features, labels, mode, params):
    # One filter goes over every channel, and gives one feature map for each.
    channels = tf.reshape(tf.transpose(features["image"], [0, 3, 1, 2]), [-1, SIDE, SIDE, 1])
    maps = layers.Conv2D(1, 3, padding="same")(channels)
    evidence = layers.GlobalAveragePooling2D()(layers.Conv2D(4, 3, activation="relu")(channels))
    logits = tf.reshape(layers.Dense(1, kernel_initializer="zeros")(evidence), [-1, MAPS])
    if params["frozen"]:
        logits = tf.stop_gradient(logits)

    choice = rle.sample_categorical(logits)
    picked = tf.one_hot(choice.value, MAPS)[:, :, None, None]
    chosen_map = tf.reduce_sum(tf.reshape(maps, [-1, MAPS, SIDE, SIDE]) * picked, axis=1)
    prediction = layers.Dense(1)(layers.LSTM(16)(chosen_map))[:, 0]  # The map's rows are its time steps.

    cost = tf.square(prediction - labels)  # One value for each example.
    loss = rle.surrogate_loss(cost, choice)
    if mode == tf.estimator.ModeKeys.TRAIN:
        train_op = tf.train.AdamOptimizer(0.02).minimize(loss, tf.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)
    metrics = {
        "error": tf.metrics.mean(cost),
        "right": tf.metrics.accuracy(features["striped"], choice.value),
    }
    return tf.estimator.EstimatorSpec(mode, loss=loss, eval_metric_ops=metrics)


def run(model_dir, frozen, seed):
    """On fresh images: the mean squared error, and how often the striped map was sampled."""
    random.seed(seed)  # On 2.15, Keras layers take their first weights from this, not from RunConfig.
    generator = np.random.default_rng(seed)

    def fresh_images(batches):
        return lambda: tf.data.Dataset.from_generator(
            lambda: (generate(BATCH, generator) for _ in range(batches)),
            ({"image": tf.float32, "striped": tf.int64}, tf.float32),
            ({"image": [None, SIDE, SIDE, MAPS], "striped": [None]}, [None]),
        )

    config = tf.estimator.RunConfig(model_dir, tf_random_seed=seed)
    estimator = tf.estimator.Estimator(model_fn, config=config, params={"frozen": frozen})
    estimator.train(fresh_images(STEPS))
    return estimator.evaluate(fresh_images(64))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args(arguments).seed
    results = {}
    for name, frozen in (("learned chooser", False), ("frozen chooser", True)):
        with tempfile.TemporaryDirectory() as model_dir:
            results[name] = scores = run(model_dir, frozen, seed)
        print(f"{name:16} error {scores['error']:.3f}, informative map chosen {scores['right']:.1%}")
    return results


if __name__ == "__main__":
    main()
