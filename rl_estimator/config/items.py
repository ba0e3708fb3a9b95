"""What `network.items=auto` stands for in a new run, and the settings that items cannot go with."""

from typing import Iterator

from rl_estimator.algorithms import ALGORITHMS
from rl_estimator.algorithms.defaults import FACTORED
from rl_estimator.algorithms.record import Settings, Situation
from rl_estimator.errors import UserError
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.items import items_in, shown_by

KEY = "network.items"


def decided(run: Situation) -> Settings:
    """The list of parts, and what must go with it."""
    assert run.spec is not None
    parts, is_auto = run.settings[KEY], run.settings[KEY] == "auto"
    if is_auto:
        # A value for each combination, where there are few, can say what no sum over the rows can.
        values_combinations = run.combinations and not run.chosen.get("agent.factored", FACTORED.applies(run))
        parts = [] if run.has_goals or values_combinations else shown_by(run.spec)
    if items_in(run.spec, parts) is None:
        return {KEY: []}
    for obstacle in _obstacles({**run.settings, "agent.factored": True, **run.chosen}, run.spec):
        if is_auto:
            return {KEY: []}
        raise UserError(f"{KEY} cannot go with {obstacle}. Leave out one of them, or set {KEY}=[].")
    return {KEY: parts, **({"agent.factored": True} if run.combinations else {})}


def _obstacles(settings: Settings, spec: EnvSpec) -> Iterator[str]:
    if settings["network.torso"] or settings["agent.algo"] not in (None, *ALGORITHMS):
        yield "a torso or a head of your own, which knows nothing of rows"
    if settings["network.core"] != "none":
        yield "network.core, whose one state has no row for each item"
    if settings["env.frame_stack"] > 1:
        yield "env.frame_stack, whose state holds a fixed number of rows"
    if settings["network.history"] not in ("auto", 0):
        yield "network.history, whose state holds a fixed number of rows"
    if spec.has_images:
        yield "an image in the observation, which the shared layers do not read"
    if settings["network.residual"] or not settings["network.hidden"]:
        yield "network.residual or an empty network.hidden, since rows are pooled between plain layers"
    if len(spec.actions.choice_counts) > 1:
        if not settings["agent.factored"]:
            yield "agent.factored=false, since an action's value is a sum over the rows"
        if settings["agent.distribution"] == "c51" or settings["agent.value_rescaling"]:
            yield "agent.distribution=c51 or agent.value_rescaling, which cannot form a sum over the rows"
