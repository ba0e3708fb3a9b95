"""Logs with policies from poor to good, and their true values, against which estimates are held."""

import functools
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Tuple

import numpy as np

import rl_estimator as rle
from benchmarks.logs import tasks
from benchmarks.logs.making import TASKS, log_of
from rl_estimator.envs.applied import Inventory
from rl_estimator.envs.registries import import_gym
from rl_estimator.offline.log import Log
from rl_estimator.offline.log_files import read_log
from rl_estimator.runs.planning import plan_new
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.arrays import Arrays

DISCOUNT = 0.99
TABLES = (
    "Offers",
    "OffersUniform",
    "OffersCautious",
    "OffersHidden",
    "OffersRule",
    "Retention",
    "RetentionCautious",
)
PLAYED = ("inventory_1_noisy", "inventory_5_noisy", "cartpole")
_CARTPOLE_EPISODES = 100
# The steps of a run in the environment, and those between the checkpoints that are taken.
ONLINE = {"inventory_1_noisy": (6000, 3000), "cartpole": (4500, 1500)}

Act = Callable[[Arrays], np.ndarray]  # From a batch of inputs to the agent's actions.


class Case(NamedTuple):
    log: Log
    logger_value: float
    policies: Dict[str, Tuple[np.ndarray, float]]  # The action for each row, and the true value.


def _constant(action: int) -> Act:
    return lambda x: np.full(len(x["region"]), action)


def _by_quartile(name: str, bounds: Tuple[float, ...]) -> Act:
    return lambda x: np.searchsorted(bounds, x[name])


_QUARTILES = {
    "recency": (17.5, 41.5, 83.5),
    "spend": (49.005, 90.005, 165.005),
    "visits": (1.5, 2.5, 4.5),
    "tenure": (30.5, 60.5, 90.5),
    "opens": (0.1615, 0.2645, 0.3895),
}
_OFFERS: Dict[str, Act] = {
    "the best": lambda x: tasks.Offers().conversion(x).argmax(1),
    "the worst": lambda x: tasks.Offers().conversion(x).argmin(1),
    "the rule": lambda x: tasks.OffersRule().logger(x).argmax(1),
    "always a discount": _constant(1),
    "always a bundle": _constant(0),
    "always free shipping": _constant(2),
    "never": _constant(3),
    "by channel": lambda x: x["channel"],
    "by region": lambda x: x["region"],
    "by age": lambda x: np.where(x["age"] < 45, 1, 0),
    **{f"by {name}": _by_quartile(name, bounds) for name, bounds in _QUARTILES.items()},
}
_RETENTION: Dict[str, Act] = {
    "the rule": tasks.Retention().rule,
    "never": _constant(3),
    "always a discount": _constant(1),
    "e-mail when rested": lambda x: np.where(x["fatigue"] < 0.5, 2, 3),
    "by plan": lambda x: np.select([(x["tickets"] >= 1) & (x["plan"] > 0), x["usage"] < 3.5], [0, 1], 3),
}


def table_settings(name: str, folder: Path, seed: int) -> Dict[str, Any]:
    """The `data` keys for a fresh table of tasks.py."""
    task, path = getattr(tasks, name)(), folder / f"{name}_{seed}.csv"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        tasks.write_log(task, 50_000 if task.steps == 1 else 4000, seed, path)
    return {"files": [path], **tasks.data_settings(task)}


def columns_of(task: Any, log: Log) -> Arrays:
    """As tasks.py has them. Its labels are in the order of the alphabet, as a log's are."""
    numbers, *categories = (log.observations[field.name] for field in log.spec.observations)
    return {**dict(zip(task.continuous, numbers.T)), **dict(zip(task.categories, categories))}


@functools.lru_cache(None)
def table_value(name: str, label: str = "") -> float:
    task = getattr(tasks, name)()
    return tasks.true_value(task, (_OFFERS if task.steps == 1 else _RETENTION).get(label), DISCOUNT)


def table_case(name: str, folder: Path, seed: int, has_probabilities: bool = True) -> Case:
    task, data = getattr(tasks, name)(), table_settings(name, folder, seed)
    data.update({} if has_probabilities else {"probability": None})
    log = read_log(data["files"], rle.load_config({"data": data}))
    rules, columns = _OFFERS if task.steps == 1 else _RETENTION, columns_of(task, log)
    policies = {label: (rule(columns), table_value(name, label)) for label, rule in rules.items()}
    return Case(log, table_value(name), policies)


def _base_stock(days: float, spec: EnvSpec) -> Act:
    def act(x: Arrays) -> np.ndarray:
        stock = x["observation_on_hand"] + x["observation_on_order"].sum(axis=1)
        packs = np.rint((days * x["observation_recent_demand"] - stock) / 4).clip(0, 9)
        return spec.actions.from_env(packs)

    return act


def _balancing(weights: Tuple[float, ...], lean: float = 0) -> Act:
    return lambda x: (x["observation"] @ np.array(weights) > lean).astype(np.int32)


def _rules(name: str, spec: EnvSpec) -> Dict[str, Act]:
    if name == "cartpole":
        return {
            "by the angle alone": _balancing((0, 0, 1, 0)),
            "by angle and speed": _balancing((0, 0, 1, 0.3)),
            "leaning": _balancing((0, 0, 1, 0.3), 0.03),
        }
    days = [3, 3.6, 5, 7, 10, 13, 17, 21] if name == "inventory_1_noisy" else [3, 3.6, 5, 7]
    return {f"{each} days of cover": _base_stock(each, spec) for each in days}


def _checkpoints(name: str, spec: EnvSpec, folder: Path, seed: int) -> Iterator[Tuple[str, Act]]:
    """Of a run in the environment, which never saw the log."""
    total, every = ONLINE.get(name, (0, 1))
    saving = {"checkpoint.every_steps": every, "checkpoint.keep": 100, "checkpoint.save_replay": False}
    settings = {"env": TASKS[name].env, "seed": seed, "eval.every_steps": 0, "network.history": 0, **saving}
    if total:
        run = rle.Experiment({**settings, "train.env_steps": total}, folder / f"{name}_online_{seed}")
        run.train()
    for step in range(every, total + 1, every):
        predict = run.policy(step).predict_inputs
        yield f"online, step {step:,}", lambda x, predict=predict: spec.actions.from_env(predict(x)["action"])


@functools.lru_cache(None)
def _seed_for_each_start() -> List[int]:
    """An episode of Inventory follows from its first day, so these give its exact mean."""
    env, seeds = Inventory(products=1), {}
    for seed in range(10_000):
        env.reset(seed=seed)
        seeds[env._first_day] = seed
    return list(seeds.values())


def played_value(name: str, spec: EnvSpec, act: Act) -> float:
    """The mean discounted return of episodes that are played side by side."""
    env = TASKS[name].env
    make = (lambda: Inventory(**env["kwargs"])) if "kwargs" in env else (lambda: import_gym().make(env["id"]))
    seeds = _seed_for_each_start() if "kwargs" in env else range(_CARTPOLE_EPISODES)
    envs = [make() for _ in seeds]
    seen, total, weight = [each.reset(seed=seed)[0] for seed, each in zip(seeds, envs)], 0.0, 1.0
    while envs:
        inputs = {field.name: np.array([field.pick(x) for x in seen]) for field in spec.inputs}
        steps = [each.step(action) for each, action in zip(envs, spec.actions.batch_to_env(act(inputs)))]
        total, weight = total + weight * sum(step[1] for step in steps), weight * DISCOUNT
        going = [index for index, step in enumerate(steps) if not (step[2] or step[3])]
        envs, seen = [envs[index] for index in going], [steps[index][0] for index in going]
    return total / len(seeds)


_rule_values: Dict[Tuple[str, str], float] = {}


def played_case(name: str, folder: Path, seed: int) -> Case:
    """The logger's true value is not known, so that of the log stands in."""
    settings = {"env": TASKS[name].env, "data": log_of(name, folder / str(seed), seed), "agent.algo": "bc"}
    log = plan_new(rle.load_config(settings)).read_log()
    policies = {}
    for label, act in _rules(name, log.spec).items():
        if (name, label) not in _rule_values:
            _rule_values[name, label] = played_value(name, log.spec, act)
        policies[label] = act(log.observations), _rule_values[name, label]
    for label, act in _checkpoints(name, log.spec, folder, seed):
        policies[label] = act(log.observations), played_value(name, log.spec, act)
    return Case(log, float(log.returns(DISCOUNT).mean()), policies)
