"""The runs that are held against a rule, and what each aims at."""

from typing import Any, Callable, Dict, NamedTuple, Optional

from benchmarks.rules import held_out, tasks
from benchmarks.suite.tasks import EPISODES
from rl_estimator.envs import applied


class Row(NamedTuple):
    env: type
    rule: Callable[..., Any]
    env_steps: int = 50_000
    kwargs: Dict[str, Any] = {}
    within: float = 0.01  # The aim: how far under the rule it may stay, as a share of the rule's return.
    aim: Optional[float] = None  # A return, in place of that.
    algo: Optional[str] = None
    scored_on: Dict[str, Any] = {}  # Laid over `kwargs` for the export.
    episodes: int = EPISODES
    baseline: Optional[Callable[..., Any]] = None  # What training starts from.
    on_every_seed: bool = False  # Otherwise the median is held to the aim.
    first_seed: int = 1  # Moved on when the defaults are changed in the light of its reported seeds.
    limits: Dict[str, float] = {}  # On sums of `info`. The aim includes that every seed keeps them.

    def settings(self) -> Dict[str, Any]:
        env: Dict[str, Any] = {"id": f"{self.env.__module__}:{self.env.__name__}", "kwargs": self.kwargs}
        baseline = self.baseline and f"{self.baseline.__module__}:{self.baseline.__name__}"
        train = {"env_steps": self.env_steps, "baseline": baseline, "limits": self.limits}
        env["info_metrics"] = dict.fromkeys(self.limits, "sum")
        return {"env": env, "train": train, "agent.algo": self.algo}


_CLUSTER = Row(tasks.Cluster, tasks.earliest_finish)
_WAREHOUSE = Row(tasks.Warehouse, tasks.up_to_four_days, within=0.05)

TUNED_ON = {
    "advertising": Row(tasks.Advertising, tasks.while_it_pays),
    "advertising_slow": Row(
        tasks.Advertising, tasks.while_it_pays_slowly, 100_000, {"weeks": 416, "income": 0.5}, within=0.02
    ),
    "investment": Row(tasks.Investment, tasks.always_invest, 15_000),
    "inventory_3": Row(applied.Inventory, applied.base_stock, kwargs={"products": 3}),
    "inventory_5": Row(applied.Inventory, applied.base_stock, kwargs={"products": 5}),
    "cluster_12": _CLUSTER,
    "cluster_12_on_24": _CLUSTER._replace(scored_on={"slots": 24}),
    "reactor": Row(tasks.Reactor, tasks.PiController(), within=0.05, first_seed=7),
    "warehouse_sac": _WAREHOUSE._replace(algo="sac"),
    "warehouse_td3": _WAREHOUSE._replace(algo="td3"),
    "maintenance": Row(tasks.Maintenance, tasks.best_maintenance, 100_000, within=0.06, episodes=2000),
    "battery": Row(applied.Battery, applied.by_the_clock, 30_000, aim=19_000, first_seed=4),
}
HELD_OUT = {
    "fishery": Row(held_out.Fishery, held_out.keep_half_the_stock),
    "chargers": Row(held_out.Chargers, held_out.when_cheap_or_urgent),
    "autoscaler": Row(held_out.Autoscaler, held_out.CountThoseBooting()),
    "fuel_station": Row(held_out.FuelStation, held_out.two_cents_under),
}

_STARTS = {
    "cluster": Row(tasks.Cluster, tasks.fewest_jobs, baseline=tasks.fewest_jobs),
    "reactor": Row(tasks.Reactor, tasks.PiController(), baseline=tasks.PiController),
    "maintenance": Row(
        tasks.Maintenance, tasks.by_the_calendar, baseline=tasks.by_the_calendar, episodes=2000
    ),
    "advertising": Row(tasks.Advertising, tasks.while_it_pays, baseline=tasks.while_it_pays),
    "warehouse": Row(tasks.Warehouse, tasks.up_to_four_days, baseline=tasks.up_to_four_days),
}
_PASSED = {
    "reactor": _STARTS["reactor"],
    "warehouse": _STARTS["warehouse"],
    "inventory_3": TUNED_ON["inventory_3"]._replace(baseline=applied.base_stock),
    "battery": Row(applied.Battery, applied.by_the_clock, baseline=applied.by_the_clock),
}
FROM_A_RULE = {
    **{
        f"{name}_start": row._replace(env_steps=10_000, within=0.02, on_every_seed=True)
        for name, row in _STARTS.items()
    },
    "cluster_from_rule": _STARTS["cluster"]._replace(rule=tasks.earliest_finish, within=0),
    "maintenance_from_rule": _STARTS["maintenance"]._replace(
        rule=tasks.best_maintenance, within=0.06, first_seed=4
    ),
    **{f"{name}_from_rule": row._replace(env_steps=100_000, within=0) for name, row in _PASSED.items()},
    "advertising_from_never": TUNED_ON["advertising"]._replace(baseline=tasks.never_advertise),
}
_LIMITED = _STARTS["reactor"]._replace(env_steps=100_000)
UNDER_LIMITS = {
    # Fewer episodes could not show a rate under 1%.
    "reactor_safe": _LIMITED._replace(limits={"trip": 0.01, "travel": 200}, within=0, episodes=400),
    "reactor_calm": _LIMITED._replace(limits={"travel": 50}, within=0.1),
}
ROWS = {**TUNED_ON, **HELD_OUT, **FROM_A_RULE, **UNDER_LIMITS}
