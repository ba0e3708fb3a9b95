"""Plays exports with TensorFlow and gym alone. usage: outside_play.py FOLDER ENV_ID [FOLDER ENV_ID]..."""

import json
import sys

import gym
import tensorflow.compat.v1 as tf

if __name__ == "__main__":
    sys.modules["rl_estimator"] = None
    for folder, env_id in zip(sys.argv[1::2], sys.argv[2::2]):
        with tf.Session(graph=tf.Graph()) as session:
            signature = tf.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
            action, feed = signature.outputs["action"].name, signature.inputs["observation"].name
            env = gym.make(env_id)
            observations, actions, ended = [env.reset(seed=0)[0].tolist()], [], False
            while not ended:
                actions.append(session.run(action, {feed: observations[-1:]})[0].tolist())
                observation, _, terminated, truncated, _ = env.step(actions[-1])
                observations.append(observation.tolist())
                ended = terminated or truncated
            repeated = [session.run(action, {feed: observations[:1]})[0].tolist() for _ in range(100)]
            ops = sorted({op.type for op in session.graph.get_operations()})
        print(json.dumps(dict(observations=observations[:-1], actions=actions, repeated=repeated, ops=ops)))
