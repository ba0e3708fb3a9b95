"""The tasks on which the defaults are scored, and the return that each aims at."""

from typing import Any, Callable, Dict, NamedTuple, Optional

from rl_estimator.envs import applied

SEEDS = 3
EPISODES = 100
EPISODES_SEED = 0


class Task(NamedTuple):
    env: Dict[str, Any]  # The config's `env` section.
    env_steps: int
    aim: float  # In the plain task's units; or, with a rule, as a share of the rule's return.
    rule: Optional[Callable[[Any], Any]] = None
    algo: Optional[str] = None
    core: str = "none"
    times: float = 1.0
    plus: float = 0.0
    has_goals: bool = False  # Then it is scored by its rate of success, and also run without hindsight.
    first_seed: int = 1  # Moved on when the defaults are changed in the light of its reported seeds.

    def settings(self) -> Dict[str, Any]:
        env = dict(self.env)
        if (self.times, self.plus) != (1, 0):
            env["wrappers"] = [
                {"rl_estimator.envs.tasks:OtherUnits": {"times": self.times, "plus": self.plus}}
            ]
        return {
            "env": env,
            "train.env_steps": self.env_steps,
            "agent.algo": self.algo,
            "network.core": self.core,
        }

    def in_plain_units(self, scores: Dict[str, Any]) -> float:
        if self.has_goals:
            return scores["success_rate"]
        return (scores["return_mean"] - self.plus * scores["length_mean"]) / self.times


def _gym(name: str, env_steps: int, aim: float, **rest: Any) -> Task:
    return Task({"id": name}, env_steps, aim, **rest)


def _inventory(**arguments: Any) -> Task:
    env = {"id": "rl_estimator.envs.applied:Inventory", "kwargs": arguments}
    return Task(env, 50_000, 0.95, applied.base_stock)


def _lander(name: str, **rest: Any) -> Task:
    env = {"id": name, "wrappers": ["rl_estimator.envs.suites:WithoutExhaust"]}
    return Task(env, 150_000, 200, **rest)


def _ppo(task: Task, env_steps: int, **rest: Any) -> Task:
    return task._replace(algo="ppo", env_steps=env_steps, **rest)


def _goals(name: str, env_steps: int, aim: float, **env: Any) -> Task:
    return Task({"id": name, **env}, env_steps, aim, has_goals=True)


_CARTPOLE = _gym("CartPole-v1", 25_000, 490, first_seed=4)
_PENDULUM = _gym("Pendulum-v1", 15_000, -170)
_BATTERY = Task({"id": "rl_estimator.envs.applied:Battery"}, 30_000, 1.0, applied.by_the_clock)
_POSITIONS_ONLY = {
    "id": "CartPole-v1",
    "wrappers": [{"rl_estimator.envs.tasks:KeepFeatures": {"indices": [0, 2]}}],
}
_BREAKOUT = {"id": "rl_estimator.envs.suites:MinAtar", "kwargs": {"game": "breakout"}}

TASKS: Dict[str, Task] = {
    "cartpole": _CARTPOLE,
    "cartpole_times_1000": _CARTPOLE._replace(times=1000),
    "cartpole_times_1e-6": _CARTPOLE._replace(times=1e-6),
    "pendulum": _PENDULUM,
    "pendulum_times_1000": _PENDULUM._replace(times=1000),
    "pendulum_plus_100": _PENDULUM._replace(plus=100),
    "pendulum_ddpg": _PENDULUM._replace(algo="ddpg"),
    "pendulum_ddpg_times_1000": _PENDULUM._replace(algo="ddpg", times=1000),
    "pendulum_ddpg_plus_100": _PENDULUM._replace(algo="ddpg", plus=100),
    "battery": _BATTERY,
    "battery_td3": _BATTERY._replace(algo="td3", first_seed=4),
    "battery_ddpg": _BATTERY._replace(algo="ddpg", first_seed=4),
    "inventory_1": _inventory(products=1),
    "inventory_3": _inventory(products=3),
    "inventory_5": _inventory(products=5)._replace(env_steps=100_000),
    "tool_and_force": Task({"id": "rl_estimator.envs.tasks:ToolAndForce"}, 20_000, 180),
    "inventory_5_continuous": _inventory(products=5, continuous=True),
    "acrobot": _gym("Acrobot-v1", 60_000, -85, first_seed=4),
    "cliff_walking": _gym("CliffWalking-v0", 60_000, -13, first_seed=4),
    "taxi": _gym("Taxi-v3", 60_000, 7.5, first_seed=4),
    "mountain_car": _gym("MountainCar-v0", 100_000, -120),
    "mountain_car_continuous": _gym("MountainCarContinuous-v0", 100_000, 90),
    "lunar_lander": _lander("LunarLander-v2", first_seed=4),
    "lunar_lander_continuous": _lander("LunarLanderContinuous-v2"),
    "reacher": _gym("Reacher-v4", 50_000, -4.5),
    "hopper": _gym("Hopper-v4", 100_000, 1500),
    "walker": _gym("Walker2d-v4", 100_000, 1500),
    "half_cheetah": _gym("HalfCheetah-v4", 100_000, 6000),
    "breakout": Task(_BREAKOUT, 500_000, 12),
    "ppo_cartpole": _ppo(_CARTPOLE, 100_000, first_seed=1),
    "ppo_acrobot": _ppo(_gym("Acrobot-v1", 0, -90), 100_000, first_seed=10),
    "ppo_pendulum": _ppo(_PENDULUM, 200_000, aim=-200),
    "ppo_lunar_lander": _ppo(_lander("LunarLander-v2"), 1_000_000),
    "ppo_inventory_5": _ppo(_inventory(products=5), 500_000, aim=0.9),
    "ppo_cartpole_gru": _ppo(Task(_POSITIONS_ONLY, 0, 400, core="gru"), 300_000),
    "bit_flip": _goals("rl_estimator.envs.applied:BitFlip", 20_000, 0.95, kwargs={"bits": 15})._replace(
        first_seed=4
    ),
    "panda_reach": _goals("panda_gym:PandaReach-v3", 20_000, 0.95),
}

# What Stable-Baselines3 is run on, with its algorithms for those actions. DDPG is left out in favour of TD3.
PEER_ALGORITHMS = {
    "cartpole_times_1000": ("PPO", "A2C", "DQN"),
    "battery": ("PPO", "A2C", "TD3", "SAC"),
    "inventory_3": ("PPO", "A2C"),
}
