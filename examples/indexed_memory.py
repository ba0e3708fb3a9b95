"""An Estimator of your own, with a memory addressed by index.

Each of 30,000 items has 10 hidden numbers, and every visit to an item gives a noisy reading of them. The
model sees the reading beside its own previous estimate (`matrix`), and its new estimate is written back. One
reading alone allows no mean squared error below 0.5.

    python examples/indexed_memory.py [--seed=N]
"""

import argparse
import random
import tempfile

import numpy as np
import tensorflow.compat.v1 as tf

import rl_estimator as rle

ROWS, WIDTH, BATCH, VISITS = 30_000, 10, 512, 8
TRAINING_ROWS, HELD_OUT_ROWS = np.split(np.arange(ROWS), [24_000])


def model_fn(features, labels, mode, params):
    seen = tf.concat([features["matrix"], features["reading"]], axis=1)
    estimate = tf.keras.layers.Dense(WIDTH)(seen)
    if mode == tf.estimator.ModeKeys.PREDICT:
        spec = tf.estimator.EstimatorSpec(mode, {"index": features["index"], "estimate": estimate})
    else:
        loss = tf.losses.mean_squared_error(labels, estimate)
        train_op = tf.train.AdamOptimizer(0.01).minimize(loss, tf.train.get_global_step())
        metrics = {"error": tf.metrics.mean_squared_error(labels, estimate)}
        spec = tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op, eval_metric_ops=metrics)
    return params["memory"].attach(spec, {"matrix": estimate})


def run(model_dir, write_back, seed):
    """Mean squared errors on rows that training never saw."""
    random.seed(seed)  # On 2.15, Keras layers take their first weights from this, not from RunConfig.
    generator = np.random.default_rng(seed)
    hidden = generator.standard_normal((ROWS, WIDTH), np.float32)
    memory = rle.IndexedMemory({"matrix": rle.Field((WIDTH,), "float32")}, ROWS, model_dir)

    def visits(rows, epochs, write):
        def batches():
            order = generator.permutation(rows)
            for start in range(0, len(order), BATCH):
                index = order[start : start + BATCH]
                noise = generator.standard_normal((len(index), WIDTH), np.float32)
                yield {"index": index, "reading": hidden[index] + noise, "hidden": hidden[index]}

        return memory.input_fn(batches, epochs=epochs, labels="hidden", write=write)

    config = tf.estimator.RunConfig(model_dir, tf_random_seed=seed)
    estimator = tf.estimator.Estimator(model_fn, config=config, params={"memory": memory})
    estimator.train(visits(TRAINING_ROWS, VISITS, write_back))

    # EVAL and PREDICT write only when asked. These visits build up experience of the held-out rows.
    estimator.evaluate(visits(HELD_OUT_ROWS, VISITS - 1, write_back))
    evaluated = estimator.evaluate(visits(HELD_OUT_ROWS, 1, False))["error"]
    predictions = estimator.predict(visits(HELD_OUT_ROWS, 1, False), yield_single_examples=False)
    misses = np.concatenate([batch["estimate"] - hidden[batch["index"]] for batch in predictions])
    return {"evaluate": float(evaluated), "predict": float(np.mean(misses**2))}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args(arguments).seed
    results = {}
    for name, write_back in (("with write-back", True), ("without", False)):
        with tempfile.TemporaryDirectory() as model_dir:
            results[name] = errors = run(model_dir, write_back, seed)
        print(f"{name:16} error {errors['evaluate']:.3f} in evaluate, {errors['predict']:.3f} in predict")
    return results


if __name__ == "__main__":
    main()
