"""Two studies of 30 trials: one from poor settings, and one on a task where no setting matters.

python -m benchmarks.decisions.tuning [--parallel=N]  # writes benchmarks/results/tuning.json
"""

import argparse
import json
import tempfile

import rl_estimator as rle
from benchmarks import RESULTS
from rl_estimator.envs.registries import import_gym

FORMAT_VERSION = 1
STUDIES = {
    "poor_start": {
        "env.id": "CartPole-v1",
        "train.env_steps": 8000,
        "agent.learning_rate": 1e-5,
        "agent.discount": 0.5,
    },
    "nothing_matters": {
        "env.id": "benchmarks.decisions.tuning:Dice",
        "train.env_steps": 1500,
        "eval.episodes": 10,
    },
}

gym = import_gym()


class Dice(gym.Env):
    """Each action throws a die of its own, and all dice are alike. So policies differ, but only by luck."""

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._throws = 0
        return self._observe(), {}

    def step(self, action):
        self._throws += 1
        return self._observe(), float(self.np_random.integers(1, 7, 3)[action]), False, self._throws == 10, {}

    def _observe(self):
        return self.np_random.uniform(-1, 1, 2).astype("float32")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parallel", type=int)
    parallel, studies = parser.parse_args().parallel, {}
    for name, settings in STUDIES.items():
        with tempfile.TemporaryDirectory() as folder:
            studies[name] = rle.tune(settings, folder, trials=30, parallel=parallel)
        del studies[name]["best_config"]
        print(name, *studies[name]["verdict"], flush=True)
        result = {"format_version": FORMAT_VERSION, "studies": studies}
        (RESULTS / "tuning.json").write_text(json.dumps(result) + "\n")
