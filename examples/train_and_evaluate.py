"""Solves CartPole with a stock Estimator, and exports its best: python examples/train_and_evaluate.py DIR"""

import sys

import tensorflow.compat.v1 as tf

import rl_estimator as rle


def is_better(best_eval_result, current_eval_result):
    """Not `>`: on TensorFlow 1.15 the exporter meets its first score twice, and would never export it."""
    return current_eval_result["return_mean"] >= best_eval_result["return_mean"]


def main(model_dir):
    # The Estimator evaluates at each checkpoint, so the trainer need not.
    settings = {"train.env_steps": 25_000, "eval.every_steps": 0, "checkpoint.every_steps": 2500}
    parts = rle.EstimatorParts({"env.id": "CartPole-v1", **settings}, model_dir)
    estimator = tf.estimator.Estimator(parts.model_fn, model_dir)
    best = tf.estimator.BestExporter("best", parts.serving_input_receiver_fn, compare_fn=is_better)
    tf.estimator.train_and_evaluate(
        estimator,
        tf.estimator.TrainSpec(parts.train_input_fn),
        tf.estimator.EvalSpec(parts.eval_input_fn, steps=None, exporters=best, throttle_secs=0),
    )
    return rle.load_policy(f"{model_dir}/export/best")


if __name__ == "__main__":
    policy = main(sys.argv[1])
    print("With the pole leaning right, it pushes:", ["left", "right"][policy.act([0, 0, 0.1, 0])[0]])
