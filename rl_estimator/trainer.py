"""The trainer: a `model_fn`, an `input_fn` and the hooks, for one call of `Estimator.train`.

    source ── CollectHook ──►  replay  ── from_generator ──►  model_fn
       ▲                         ▲                               │
       │                         └──────── PriorityHook ─────────┤
       └────────────────────────── actions ──────────────────────┘

One step of the Estimator is one round: the generator draws `train.updates` batches from replay, and
`train_op` makes one gradient update on each. After a step, and before the first, CollectHook has the source
write `train.collect_steps` new steps to replay. When it finds no further round due, the data ends.
"""

import contextlib
from typing import Any, Callable, ContextManager, Iterator, List, Optional, Sequence

from rl_estimator import guidance
from rl_estimator.envs.rollouts import Rollouts
from rl_estimator.hooks.checkpoint import CheckpointHook, Saving, VariablesHook
from rl_estimator.hooks.collect import CollectHook
from rl_estimator.hooks.episodes import with_episodes
from rl_estimator.hooks.evaluate import EvaluateHook
from rl_estimator.hooks.limits import LimitsHook
from rl_estimator.hooks.metrics import MetricsHook
from rl_estimator.hooks.rounds import DivergenceHook, PriorityHook, RoundHook
from rl_estimator.hooks.stopping import Callback, ClosingHook, StopHook
from rl_estimator.hooks.tensorboard import TensorBoardHook
from rl_estimator.hooks.warm_start import WarmStartHook
from rl_estimator.memory.store import BASELINE_WEIGHT
from rl_estimator.memory.streams import Stream
from rl_estimator.model import graphs
from rl_estimator.model.acting import compile_acting
from rl_estimator.model.paths import ACTING, PathChoice
from rl_estimator.run_spec import RunSpec, for_evaluation
from rl_estimator.run_state import Evaluation, RunState
from rl_estimator.sources import open_source
from rl_estimator.sources.baseline import baseline_episodes, near_the_rule
from rl_estimator.specs.arrays import Arrays
from rl_estimator.storage.metrics_file import MetricsWriter
from rl_estimator.system.compat import Tensors, tf
from rl_estimator.system.interrupts import Interrupts
from rl_estimator.system.private_api import without_deprecation_checks
from rl_estimator.system.progress import Progress

Modes = tf.estimator.ModeKeys


@without_deprecation_checks()
def model_fn(
    run: RunSpec,
    features: Tensors,
    mode: str,
    export_layers: Sequence[str] = (),
    path: Optional[PathChoice] = None,
) -> Any:
    """For every algorithm. `run` comes by closure, since the Estimator would deep-copy `params`."""
    agent = run.agent(learns=mode != Modes.PREDICT)  # Encoder, torso, core and head.
    if mode == Modes.TRAIN:
        return graphs.round_of_updates(agent, features, run.may_compile, path or PathChoice(run.config))
    if mode == Modes.EVAL:
        return with_episodes(graphs.scores(agent, features))
    return graphs.policy(agent, features, export_layers)


class Trainer:
    """Trains on from `state`. The caller holds the folder's lock, and closes the trainer after an error.

    `on_best` hears of each new best checkpoint, and `on_rescored` of the old best's score after a resume.
    """

    def __init__(
        self,
        run: RunSpec,
        state: RunState,
        interrupts: Interrupts,
        callback: Optional[Callback] = None,
        on_best: Callable[[Evaluation], None] = lambda best: None,
        on_rescored: Callable[[Evaluation], None] = lambda best: None,
    ) -> None:
        self.run, self.state = run, state
        self.stop = StopHook(run.config.train, state.scores, interrupts.pending, callback)
        self.rounds: Optional[RoundHook] = None
        self._on_best, self._on_rescored = on_best, on_rescored
        with contextlib.ExitStack() as opened:

            def closing(resource: Any) -> Any:
                return opened.enter_context(contextlib.closing(resource))

            with interrupts.at_once():
                # This tries the environment that evaluation plays, so it comes before any other instance.
                self._evaluated = for_evaluation(run) if run.config.eval.every_steps else None
                state.baseline = baseline_episodes(run, self._evaluated)
                if not (state.source and state.source["is_settled"]):
                    self.run = run = near_the_rule(run, self._evaluated, state.baseline)
                self._simulators = closing(run.simulators(state.counters))
                self._source = closing(open_source(run, state, self._simulators, self.stop.is_interrupted))
            state.write_settings(run)
            self._progress = closing(Progress(run.config.train.env_steps, state.counters.env_steps, run.unit))
            followers = [self._progress.show_line, self.stop.on_line]
            self._log = closing(MetricsWriter(state.folder.path, state.logged.size, followers))
            self._opened = opened.pop_all()

    def input_fn(self) -> Tensors:
        """Warms up, which makes the settings final. Then each step gets one round: [updates, batch, ...]."""
        self.run = self._source.warm_up(self._collect_without_a_graph, self._progress.say)
        self._path = PathChoice(self.run.config, self.run.path)
        self._stream = Stream(self._rounds, self.state.replay.fields())
        # Nothing is prefetched: a round must see the steps and priorities written just before it.
        dataset = tf.data.Dataset.from_generator(self._stream.tuples, self._stream.types)
        self._features = self._stream.features(dataset)
        return dict(self._features)

    def model_fn(self, features: Tensors, mode: str, config: Any) -> Any:
        """The `model_fn` above in TRAIN, with the hooks."""
        return self.with_hooks(model_fn(self.run, features, mode, path=self._path), config)

    def with_hooks(self, spec: Any, run_config: Any) -> Any:
        run, state, source, log, stop = self.run, self.state, self._source, self._log, self.stop
        self._path.attempt(ACTING, lambda: compile_acting(tf.get_default_graph(), run.config))
        self._path.report()
        self.run = run = run._replace(path=self._path.taken)
        divergence = DivergenceHook(state.counters)
        self.rounds = RoundHook(run.config.train.updates, state.counters, divergence, run_config)
        # These four are due at counts of environment steps, so CollectHook pauses to call them.
        metrics = MetricsHook(run.config, state, source, log)
        limits = LimitsHook(run, state, self.rollouts, stop.should_stop)
        evaluate = EvaluateHook(run, state, self.rollouts, limits, log, stop.should_stop, self._on_rescored)
        checkpoint = CheckpointHook(run, state, source, log, stop, run_config, self._on_best)
        # The Estimator runs these first, then the hooks passed to `train`, and then the list below.
        chief_hooks = [
            VariablesHook(state.weights),  # Holds the graph against the checkpoint that it restores.
            *WarmStartHook.if_needed(run, source.first_steps.store),  # Loads an older run's weights.
            divergence,  # Names the step at which a metric is not finite.
        ]
        hooks = [
            self._stream,  # Raises what the generator raised.
            *PriorityHook.if_needed(run.config, state, self._features),  # Writes the round's errors back.
            self.rounds,  # Counts the updates.
            TensorBoardHook(run.config, log, checkpoint.has_stock_evaluator, self._opened),
            # Steps the environments until the next round is due.
            CollectHook(
                run.config, state, source, [metrics, limits, evaluate, checkpoint], stop, self._progress
            ),
            checkpoint,  # Also saves on the RunConfig's schedule, and at the end.
            ClosingHook(self.close),
            stop,  # Raises a callback's error, now that the run is saved.
        ]
        return spec._replace(
            training_chief_hooks=(*chief_hooks, *spec.training_chief_hooks),
            training_hooks=(*spec.training_hooks, *hooks),
        )

    def rollouts(self) -> ContextManager[Rollouts]:
        """For the greedy episodes by which checkpoints are compared."""
        return self.run.rollouts_for_selection(self._evaluated or for_evaluation(self.run), self._simulators)

    def close(self) -> None:
        self._opened.close()

    def _rounds(self) -> Iterator[Arrays]:
        counters = self.state.counters
        while counters.round_is_next:  # CollectHook sets that.
            with counters.sampling():
                batches = self.state.replay.next_round(counters.env_steps)
            if self.run.config.follows_baseline:
                batches[BASELINE_WEIGHT] *= guidance.weight(self.run.config, self.state)
            self._source.on_sampled()  # train.overlap waits for this.
            yield batches

    def _collect_without_a_graph(self, run: RunSpec) -> bool:
        """Warm-up is collected as any steps are, but is not evaluated, and has no weights to save."""
        state, source, stop = self.state, self._source, self.stop
        saving = Saving(run, state, source, self._log)
        pauses: List[Any] = [MetricsHook(run.config, state, source, self._log), saving]
        is_round_due = CollectHook(run.config, state, source, pauses, stop, self._progress).collect()
        if stop.should_stop():
            saving.save()
        return is_round_due
