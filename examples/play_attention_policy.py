"""Restores a GTrXL policy, from a run folder or an export, and plays it in a plain loop.

    rl-estimator train --model_dir=runs/attention --env=rl_estimator.envs.tasks:RepeatToken \\
        --set=network.core=gtrxl --env_steps=30000
    python examples/play_attention_policy.py runs/attention

Nothing here knows the shape of the memory, so the same loop plays an LSTM, a GRU or a policy without one.
"""

import argparse

import rl_estimator as rle
from rl_estimator.envs.tasks import RepeatToken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", help="a run folder or an export")
    parser.add_argument("--episodes", type=int, default=3)
    parser.add_argument("--delay", type=int, default=2, help="as in training's env.kwargs")
    parser.add_argument("--length", type=int, default=100, help="the steps of an episode")
    arguments = parser.parse_args()

    policy = rle.load_policy(arguments.path)
    env = RepeatToken(arguments.delay, arguments.length)
    for episode in range(arguments.episodes):
        observation, _ = env.reset(seed=episode)
        state = policy.initial_state()  # Zeros: an empty memory.
        total, ended = 0.0, False
        while not ended:
            action, state = policy.act(observation, state)  # The graph slides the attention window.
            observation, reward, terminated, truncated, _ = env.step(action)
            total += reward
            ended = terminated or truncated
        print(f"episode {episode}: return {total:g}")


if __name__ == "__main__":
    main()
