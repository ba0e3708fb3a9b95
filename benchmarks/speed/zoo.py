"""The peers' settings for six tasks of the suite. The Zoo's values are those of rl_zoo3 2.9.2."""

from typing import Any, Dict, NamedTuple


class Recipe(NamedTuple):
    algo: str
    env_steps: int
    options: Dict[str, Any]
    envs: int = 1
    normalizes: bool = False
    decays: bool = False  # The learning rate and the clip range fall to zero.


class PeerTask(NamedTuple):
    env: str
    eval_every_steps: int
    recipes: Dict[str, Recipe]  # The likeliest first, since a run ends once it is slower than the best.


def _dqn(env_steps: int, **options: Any) -> Recipe:
    return Recipe("dqn", env_steps, {**options, "policy_kwargs": {"net_arch": [256, 256]}})


def _task(env: str, ppo: Recipe, tuned: Recipe, ppo_first: bool = True) -> PeerTask:
    """`tuned` is of the algorithm that our defaults take."""
    algo = tuned.algo.upper()
    zoo = [("Zoo PPO", ppo), (f"Zoo {algo}", tuned)][:: 1 if ppo_first else -1]
    plain = Recipe(tuned.algo, tuned.env_steps, {})
    # Their SAC is so slow that frequent evaluations repay their cost.
    return PeerTask(env, 1000 if algo == "SAC" else 2500, {**dict(zoo), f"default {algo}": plain})


_STEADY_DQN = _dqn(
    100_000,
    learning_rate=6.3e-4,
    batch_size=128,
    buffer_size=50_000,
    learning_starts=0,
    target_update_interval=250,
    train_freq=4,
    gradient_steps=-1,
    exploration_fraction=0.12,
    exploration_final_eps=0.1,
)

TASKS = {
    "cartpole": _task(
        "CartPole-v1",
        Recipe(
            "ppo",
            100_000,
            dict(n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20, learning_rate=1e-3),
            envs=8,
            decays=True,
        ),
        _dqn(
            50_000,
            learning_rate=2.3e-3,
            batch_size=64,
            buffer_size=100_000,
            learning_starts=1000,
            target_update_interval=10,
            train_freq=256,
            gradient_steps=128,
            exploration_fraction=0.16,
            exploration_final_eps=0.04,
        ),
    ),
    "pendulum": _task(
        "Pendulum-v1",
        Recipe(
            "ppo",
            100_000,
            dict(n_steps=1024, gamma=0.9, learning_rate=1e-3, use_sde=True, sde_sample_freq=4),
            4,
        ),
        Recipe("sac", 20_000, dict(learning_rate=1e-3)),
        ppo_first=False,
    ),
    "acrobot": _task(
        "Acrobot-v1",
        Recipe("ppo", 1_000_000, dict(n_steps=256, gae_lambda=0.94, n_epochs=4), envs=16, normalizes=True),
        _STEADY_DQN,
    ),
    "mountain_car": _task(
        "MountainCar-v0",
        Recipe("ppo", 1_000_000, dict(n_steps=16, gae_lambda=0.98, n_epochs=4), envs=16, normalizes=True),
        _dqn(
            120_000,
            learning_rate=4e-3,
            batch_size=128,
            buffer_size=10_000,
            learning_starts=1000,
            gamma=0.98,
            target_update_interval=600,
            train_freq=16,
            gradient_steps=8,
            exploration_fraction=0.2,
            exploration_final_eps=0.07,
        ),
    ),
    "mountain_car_continuous": _task(
        "MountainCarContinuous-v0",
        Recipe(
            "ppo",
            20_000,
            dict(
                batch_size=256,
                n_steps=8,
                gamma=0.9999,
                learning_rate=7.77e-5,
                ent_coef=0.00429,
                clip_range=0.1,
                gae_lambda=0.9,
                max_grad_norm=5,
                vf_coef=0.19,
                use_sde=True,
                policy_kwargs=dict(log_std_init=-3.29, ortho_init=False),
            ),
            normalizes=True,
        ),
        Recipe(
            "sac",
            50_000,
            dict(
                buffer_size=50_000,
                batch_size=512,
                ent_coef=0.1,
                train_freq=32,
                gradient_steps=32,
                gamma=0.9999,
                tau=0.01,
                learning_starts=0,
                use_sde=True,
                policy_kwargs=dict(log_std_init=-3.67, net_arch=[64, 64], use_expln=True),
            ),
        ),
    ),
    "lunar_lander": _task(
        "LunarLander-v3",
        Recipe(
            "ppo", 1_000_000, dict(n_steps=1024, gae_lambda=0.98, gamma=0.999, n_epochs=4, ent_coef=0.01), 16
        ),
        _STEADY_DQN,
    ),
}
