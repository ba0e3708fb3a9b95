"""Steps that are taken before there is a graph: who plays them, what they show, and what they still lack."""

import contextlib
from typing import Any, List, Optional

import numpy as np

from rl_estimator.algorithms.defaults import (
    discount_for,
    discount_for_goals,
    exploration_for,
    long_discount_for,
)
from rl_estimator.algorithms.record import Settings
from rl_estimator.envs.players import Player
from rl_estimator.memory.delays import FEWEST_STEPS, useful_history
from rl_estimator.memory.episodic import EpisodicContents
from rl_estimator.memory.findings import findings
from rl_estimator.memory.store import Store
from rl_estimator.model.networks.weights import assign_by_name
from rl_estimator.model.transfer.weights import transferred
from rl_estimator.run_spec import RunSpec
from rl_estimator.sources.collector import LocalCollector, Request
from rl_estimator.system import randomness

_MOST_PROBE_STEPS = 1000
_PROBE_SHARE = 0.25  # Of the budget, or one round if that is more.
_WINDOWS_IN_REPLAY = 4


class StandIn:
    """Takes the network's place, where the explorer draws every action."""

    state_size = core_state_size = 0

    def perturb(self, env: int, seed: int) -> None:
        pass

    def get_weights(self) -> None:
        """Ray actors keep those that they have."""


def stand_in(run: RunSpec, own_weights: Optional[str]) -> Any:
    """A warm start plays the old policy, from a graph of its own. `own_weights` have taken over from that."""
    if not run.config.train.warm_start_from:
        return StandIn()
    session = run.acting_session(own_weights, explores=True)
    if run.old_run:
        assign_by_name(session, transferred(run.old_run, run.config, run.spec, run.torso(), rows=None))
    return run.actor(session)


def _probe_steps(run: RunSpec) -> int:
    share = int(_PROBE_SHARE * (run.config.agent.schedule_steps or 0))
    return min(max(share, run.config.train.collect_steps), _MOST_PROBE_STEPS)


def probe_could_choose(run: RunSpec) -> bool:
    return any(key != "network.history" or _probe_steps(run) >= FEWEST_STEPS for key in run.undecided)


def probe(run: RunSpec) -> EpisodicContents:
    """What warm-up would show, for a run that has none. The steps are neither counted nor learned from."""
    steps = _probe_steps(run)
    run = run.with_settings(
        {"seed": randomness.derive_seed(run.config.seed, "probe steps"), "train.baseline": None}
    )
    seen = run.new_replay(None)
    with contextlib.closing(run.simulators()) as simulators:
        collector = LocalCollector(run.config, run.spec, run.training_envs(simulators))
        with contextlib.closing(collector):
            actor = stand_in(run, None)
            for stream, rows in collector.collect(
                actor, Request(0, steps, steps, steps, False, lambda: False)
            ).rows:
                seen.append(stream, rows)
    return seen


def choices(run: RunSpec, replay: EpisodicContents) -> Settings:
    """New values for the keys that were left to warm-up."""
    if not run.undecided:
        return {}
    if replay.relabels:
        shown = discount_for_goals(run.time_limit or int(replay.store.columns["age"].max()))
    else:
        found, config = findings(replay.store, run.time_limit), run.config
        budget = config.agent.schedule_steps or 0
        shown = {
            **discount_for(found),
            **long_discount_for(found),
            **exploration_for(found, config.train.warmup_steps, budget),
        }
    return {key: value for key, value in shown.items() if run.undecided.get(key, value) != value}


def history_for(run: RunSpec, replay: EpisodicContents) -> int:
    """What `network.history=auto` comes to. A window must leave most of a small replay to be sampled."""
    config = run.config
    room = config.replay.capacity // replay.store.streams - config.agent.n_step
    return useful_history(replay.store, run.spec, most=room // _WINDOWS_IN_REPLAY)


def fill_states(store: Store, run: RunSpec, actor: Player) -> np.ndarray:
    """Gives the stored rows the states that this actor has on them. Returns each stream's newest."""
    states = np.zeros((store.streams, actor.state_size), np.float32)
    if not actor.state_size:
        return states
    ages, names = store.columns["age"], [field.name for field in run.spec.inputs]
    first, newest = store.oldest, store.written - 1
    if not actor.core_state_size:  # A history is not stored, so only the last few steps matter.
        first = np.maximum(first, newest - run.config.window_rows)
    recorded = run.recorded_actions()
    acted_on: List[np.ndarray] = []
    for stream in range(store.streams):
        rows = np.arange(first[stream], newest[stream])
        acted_on.append(rows[ages[store.slots(stream, rows + 1)] > 0])
    for step in range(max(map(len, acted_on))):  # All streams together, as they were played.
        streams = np.flatnonzero([step < len(rows) for rows in acted_on])
        rows = np.array([acted_on[stream][step] for stream in streams])
        slots = store.slots(streams, rows)
        states[streams[ages[slots] == 0]] = 0
        _, after = actor.greedy({name: store.columns[name][slots] for name in names}, states[streams])
        taken = store.columns["action"][store.slots(streams, rows + 1)]
        states[streams] = recorded.written_into(after, taken) if recorded else after
        store.write_states(streams, rows + 1, states[streams, : actor.core_state_size])
    states[ages[store.slots(np.arange(store.streams), newest)] == 0] = 0
    return states
