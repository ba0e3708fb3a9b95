"""The order of events in a run.

Every event is due at an absolute step count, and collecting gives the same steps wherever it is paused. So
the weights depend neither on how often a run logs, evaluates or saves, nor on where it was stopped.
"""

import math
import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional

import numpy as np

from rl_estimator import randomness, schedules
from rl_estimator.acting.actor import Actor
from rl_estimator.acting.collector import Collector, Request
from rl_estimator.acting.rollouts import Outcome, Rollouts, summarize
from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.estimator.graph_actor import CollectingActor, GraphActor
from rl_estimator.estimator.streaming import Stream
from rl_estimator.replay.episodes import Episode
from rl_estimator.specs import Arrays
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.table import Field
from rl_estimator.training import saving
from rl_estimator.training.metrics import MetricsLog
from rl_estimator.training.progress import Progress
from rl_estimator.training.rescoring import Evaluation, Rescoring

_MOST_STEPS_AT_ONCE = 1024  # Bounds the rows that wait outside replay.


class Surroundings(NamedTuple):
    run: Path
    identity: Dict[str, Any]  # What run.json records. Each checkpoint holds a copy.
    collector: Collector
    rollouts: Callable[[], Rollouts]  # Called at the first evaluation.
    metrics: MetricsLog
    progress: Progress
    prefill: List[Episode]
    interrupted: Callable[[], bool]
    on_best: Callable[[Evaluation], None]  # Called once the best checkpoint is committed.
    rescoring: Rescoring


class Trainer:
    def __init__(self, config: Config, state: saving.RunState, surroundings: Surroundings) -> None:
        self.tally = state.tally
        self._config = config
        self._experience = state.experience
        self._around = surroundings
        self._checkpoints = Checkpoints(surroundings.run)  # One for all saves: it remembers what it has read.
        self._saved = self.tally.milestones()
        self._next_chore_at: float = 0
        self._started = time.perf_counter() - self.tally.wall_seconds
        self._round_is_next = False
        self._sampled_at = 0.0
        self._rollouts: Optional[Rollouts] = None
        self.stream = Stream(self._rounds, {**self._experience.fields(), "learning_rate": Field()})

    def attach(self, session: Any) -> None:
        self._session = session
        self._actor = GraphActor(session)  # Evaluations round as an export does.
        self._collecting_actor = CollectingActor(session)
        if not self._experience.store.written.any():
            self._experience.prefill(self._actor, self._around.prefill)

    def advance(self) -> bool:
        """Goes on until a round is due, and returns True; or until the run ends or is interrupted."""
        self._round_is_next = False
        self._collecting_actor.forget_weights()
        tally, train = self.tally, self._config.train
        while not self._around.interrupted():
            waits_for_episodes = self._config.on_policy and self._around.collector.inside_episode
            if tally.env_steps >= tally.next_round_at and not waits_for_episodes:
                counted_from = tally.env_steps if self._config.on_policy else tally.next_round_at
                self._next_round_at = counted_from + train.collect_steps
                if self._experience.sampler.is_ready():
                    self._round_is_next = True
                    break
                tally.next_round_at = self._next_round_at
                continue
            if tally.env_steps >= self._next_chore_at:
                self._next_chore_at = self._do_chores()
            if tally.env_steps >= train.env_steps:
                break
            self._collect()
        return self._round_is_next

    def finish_round(self, metrics: Dict[str, float], priorities: Optional[np.ndarray]) -> None:
        tally = self.tally
        tally.seconds["learning"] += time.perf_counter() - self._sampled_at
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise UserError(f"At step {tally.env_steps:,}, {name} is {value}. {saving.DIVERGED}")
            tally.add(name, value)
        if priorities is not None:
            started = time.perf_counter()
            self._experience.sampler.update(priorities)
            tally.seconds["sampling"] += time.perf_counter() - started
        tally.updates += self._config.train.updates
        tally.next_round_at = self._next_round_at

    def save(self) -> None:
        tally, around = self.tally, self._around
        position = tally.milestones()
        if position == self._saved:
            return
        started = self._read_clock()
        with saving.writing_to(around.run):
            state = saving.RunState(
                tally, self._experience, around.collector.state(), around.metrics.commit()
            )
            saving.save(self._session, self._config, around.identity, self._checkpoints, state)
        self._saved = position
        tally.seconds["saving"] += time.perf_counter() - started

    def _rounds(self) -> Iterator[Arrays]:
        while self._round_is_next:
            started = time.perf_counter()
            arrays = self._experience.next_round(self.tally.env_steps)
            arrays["learning_rate"] = np.float32(self._learning_rate())
            self._sampled_at = time.perf_counter()
            self.tally.seconds["sampling"] += self._sampled_at - started
            yield arrays

    def _learning_rate(self) -> float:
        agent = self._config.agent
        decay = schedules.BY_NAME[agent.learning_rate_schedule]
        fraction = decay(
            1, agent.final_learning_rate_fraction, agent.schedule_steps or 0, self.tally.env_steps
        )
        return agent.learning_rate * fraction

    def _collect(self) -> None:
        tally, total = self.tally, self._config.train.env_steps
        finishing = tally.env_steps >= tally.next_round_at
        until = min(
            self._next_chore_at,
            total,
            tally.env_steps + _MOST_STEPS_AT_ONCE,
            total if finishing else tally.next_round_at,
        )
        request = Request(
            tally.env_steps, int(until), total, tally.random_until, finishing, self._around.interrupted
        )
        collected = self._around.collector.collect(self._collecting_actor, request)
        for stream, rows in collected.rows:
            self._experience.store.write(stream, rows)
        tally.env_steps += collected.env_steps
        tally.episodes += len(collected.episodes)
        for episode_return, length in collected.episodes:
            tally.add("return_mean", episode_return)
            tally.add("length_mean", length)
        tally.seconds["acting"] += collected.seconds_acting
        tally.seconds["environment"] += collected.seconds_environment
        self._around.progress.show(tally.env_steps)

    def _do_chores(self) -> float:
        """Logs, evaluates and saves where due. Returns the step at which the next of those is."""
        tally, config = self.tally, self._config

        def due_at(last: int, period: int) -> float:
            total = config.train.env_steps
            return min(schedules.next_multiple(last, period), total) if period and last < total else math.inf

        if tally.env_steps >= due_at(tally.logged_at, config.train.log_every_steps):
            self._read_clock()
            gauges = {
                "learning_rate": self._learning_rate(),
                **self._around.collector.metrics(tally.env_steps),
            }
            self._log({"kind": "train", **tally.take_line(), **gauges})
        is_best = tally.env_steps >= due_at(tally.evaluated_at, config.eval.every_steps) and self._evaluate()
        if is_best or tally.env_steps >= due_at(self._saved.env_steps, config.checkpoint.every_steps):
            self.save()
        if is_best and tally.best:
            self._around.on_best(tally.best)
        return min(
            due_at(tally.logged_at, config.train.log_every_steps),
            due_at(tally.evaluated_at, config.eval.every_steps),
            due_at(self._saved.env_steps, config.checkpoint.every_steps),
        )

    def _evaluate(self) -> bool:
        """Returns whether this is the best score so far. Of equal scores, the later is kept."""
        tally, started = self.tally, time.perf_counter()
        summary = self._score(self._actor)
        if summary is None or not self._around.rescoring.update_best(tally, self._score):
            return False  # The resumed run plays them again.
        tally.seconds["evaluating"] += self._read_clock() - started
        tally.evaluated_at = tally.env_steps
        tally.evaluation = {**tally.position(), **summary}
        self._log({"kind": "eval", **tally.evaluation})
        if tally.best is None or tally.evaluation["return_mean"] >= tally.best["return_mean"]:
            tally.best = tally.evaluation
        return tally.best is tally.evaluation

    def _score(self, actor: Actor) -> Optional[Evaluation]:
        """None if it was interrupted."""
        config = self._config
        outcomes: List[Outcome] = []
        try:
            self._rollouts = self._rollouts or self._around.rollouts()
            # A few short episodes would choose a lucky checkpoint over a good one.
            while sum(outcome.length for outcome in outcomes) < max(1, config.eval.min_steps or 0):
                numbers = range(len(outcomes), len(outcomes) + config.eval.episodes)
                seeds = [randomness.derive_seed(config.seed, "selection episode", n) for n in numbers]
                outcomes += self._rollouts.play(actor, seeds, interrupted=self._around.interrupted)
                if len(outcomes) < numbers.stop:
                    return None
        except UserError as error:
            raise UserError(f"The evaluation at step {self.tally.env_steps:,} failed. {error}") from None
        return summarize(outcomes)

    def _log(self, record: Dict[str, Any]) -> None:
        with saving.writing_to(self._around.run):
            self._around.metrics.write(record)
        self._around.progress.show(self.tally.env_steps, record)

    def _read_clock(self) -> float:
        now = time.perf_counter()
        self.tally.wall_seconds = now - self._started
        return now
