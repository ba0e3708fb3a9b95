"""Trains DQN on CartPole through a Keras model of your own, then reads one of its hidden layers.

python examples/own_network.py --model_dir=runs/own_network
"""

import argparse
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

import rl_estimator as rle


def make_torso():
    """Called once for each copy of the network, so it builds a new model every time."""
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [
            rle.RunningNormalization(clip=5.0, input_shape=[4]),
            layers.Dense(32),
            layers.LayerNormalization(),  # Lets one scale of parameter noise suit every layer.
            layers.ReLU(name="embedding"),
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model_dir", type=Path, default="runs/own_network")
    parser.add_argument("--env_steps", type=int, default=20_000)
    arguments = parser.parse_args()

    settings = {
        "env.id": "CartPole-v1",
        "network.hidden": [64],
        "network.normalize_observations": False,  # The torso does that itself.
        "exploration.kind": "parameter_noise",
        "train.env_steps": arguments.env_steps,
    }
    folder = arguments.model_dir
    run = rle.Experiment(rle.load_config(None, settings), folder / "run", torso_fn=make_torso)
    run.train()
    print("Mean return:", run.evaluate(episodes=10)["return_mean"])

    leaning = np.array([[0, 0, -0.1, 0], [0, 0, 0.1, 0]])  # The pole to the left, then to the right.
    rows = list(run.estimator.predict(run.input_fn({"observation": leaning}), predict_keys=["embedding"]))
    print("Embedding from the Estimator:", np.shape([row["embedding"] for row in rows]))

    # The export holds the torso and its statistics, so loading it needs no make_torso.
    policy = rle.load_policy(run.export(folder / "export", layers=["embedding"]))
    outputs = policy.predict(leaning)
    print("Embedding from the export:", outputs["embedding"].shape)
    print("Actions:", outputs["action"].tolist())


if __name__ == "__main__":
    main()
