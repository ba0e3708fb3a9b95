"""Makes the environments of training and of evaluation, so that they never disturb each other."""

import contextlib
import enum
import functools
import itertools
import logging
import time
from typing import Any, Callable, Iterator, NamedTuple, Optional

import numpy as np

from rl_estimator.config.schema import EnvConfig
from rl_estimator.envs.factory import EnvFn, make_env
from rl_estimator.envs.failures import Failures, in_one_line, time_limit
from rl_estimator.envs.goals import RewardFunction, Unfit
from rl_estimator.envs.groups import STEPS_WATCHED, EnvGroup
from rl_estimator.envs.vectors import VectorGroup
from rl_estimator.envs.workers import make_group
from rl_estimator.errors import UserError
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.arrays import Arrays

_STEPS = 10
_SEED, _OTHER_SEED = 1, 1000
# Slower environments gain nothing from a batch, since acting is then a small part of a step.
_CHEAP_SECONDS_TO_MAKE, _CHEAP_SECONDS_A_STEP = 0.05, 0.0005
_STEPS_IN_TURNS = 40

logger = logging.getLogger(__name__)


class Instances(enum.Enum):
    INDEPENDENT = enum.auto()
    SHARE_A_WORLD = enum.auto()
    UNREPEATABLE = enum.auto()  # So one's effect on the other cannot be told from chance.
    ONLY_ONE = enum.auto()
    FAULTY = enum.auto()  # The instance that was given failed alone.


class Finding(NamedTuple):
    instances: Instances
    error: str = ""  # What an instance failed with.

    @property
    def allows_several(self) -> bool:
        return self.instances in (Instances.INDEPENDENT, Instances.UNREPEATABLE)


def random_play(group: EnvGroup, spec: EnvSpec, seed: int, env: int = 0) -> Iterator[Any]:
    """All that one environment of the group shows, a reset or a step at a time, in a form that compares."""
    random = np.random.default_rng(seed)
    while True:
        observation = group.reset(env, seed)
        assert observation is not None  # These groups make no restarts.
        yield [observation[field.name].tobytes() for field in spec.inputs]
        ended = False
        while not ended:
            steps = group.step([env], spec.random_actions(random, observation))
            observation, ended = steps.observations, steps.terminated[0] or steps.truncated[0]
            yield [observation[field.name].tobytes() for field in spec.inputs], steps.rewards[0], ended
        seed += 1


def probe(
    make: Callable[[], EnvGroup],
    spec: EnvSpec,
    opened: contextlib.ExitStack,
    seconds_to_make: float,
    first: Optional[EnvGroup] = None,
    steps: int = _STEPS,
) -> Finding:
    """Plays one instance alone, and then a second on the same seed and actions, in turns with the first.

    What it makes is left in `opened`. `seconds_to_make` is how long an instance has taken before.
    """

    def another() -> EnvGroup:
        seconds = 10 + 10 * seconds_to_make  # It may be waiting for a lock.
        with time_limit(seconds, f"It was not ready after {seconds:.0f} s."):
            group = opened.enter_context(contextlib.closing(make()))
            group.reset(0, _OTHER_SEED)
        return group

    blame = Instances.FAULTY if first else Instances.ONLY_ONE
    try:
        first = first or another()
        alone = [seen for _, seen in zip(range(steps), random_play(first, spec, _SEED))]
        blame = Instances.ONLY_ONE
        second = another()
        in_turns = zip(alone, random_play(second, spec, _SEED), random_play(first, spec, _OTHER_SEED))
        if all(expected == seen for expected, seen, _ in in_turns):
            return Finding(Instances.INDEPENDENT)
        repeats = all(expected == seen for expected, seen in zip(alone, random_play(second, spec, _SEED)))
    except Exception as error:
        return Finding(blame, in_one_line(error))
    return Finding(Instances.SHARE_A_WORLD if repeats else Instances.UNREPEATABLE)


def suits_a_batch(group: EnvGroup, spec: EnvSpec) -> bool:
    """Whether steps are cheap, and an episode is the same whichever instance plays it, and whenever."""
    play, alone, seconds = random_play(group, spec, _SEED), [], []
    for _ in range(_STEPS):
        started = time.perf_counter()
        alone.append(next(play))
        seconds.append(time.perf_counter() - started)
    if np.median(seconds) > _CHEAP_SECONDS_A_STEP:
        return False
    alone += itertools.islice(play, 2 * STEPS_WATCHED)  # Every second one may be a reset.
    for env in range(1, group.count):  # An instance that goes by its count of episodes then differs.
        group.reset(env, _OTHER_SEED)
    in_turns = zip(alone[:_STEPS_IN_TURNS], *(random_play(group, spec, _SEED, i) for i in range(group.count)))
    return group.is_known_not_to_draw and all(seen.count(seen[0]) == len(seen) for seen in in_turns)


class Simulators:
    """Evaluation gets instances of its own where that is safe. Otherwise it takes training's place for a
    while, and training's group is marked as disturbed, so that its episodes are rebuilt as on resume.
    """

    def __init__(self, spec: EnvSpec, env_fn: Optional[EnvFn], seed: int, failures: Failures) -> None:
        self.failures = failures
        self._spec = spec
        self._env_fn = env_fn
        self._seed = seed
        self._opened = contextlib.ExitStack()
        self._finding: Optional[Finding] = None
        self._needs_workers = False
        self._seconds_to_make = 0.0
        self._training: Optional[EnvGroup] = None
        self._evaluation: Optional[EnvGroup] = None
        self._takes_turns = False

    def for_training(self, env: EnvConfig, **options: bool) -> EnvGroup:
        """The caller closes it."""
        self._training_env = env
        self._training = self._several(env, env.num_envs, may_be_fewer=False, **options)
        if self._training.count != env.num_envs:
            self._training.close()
            raise UserError(
                f"The vector environment now holds {self._training.count} environments, and this run has "
                f"{env.num_envs}. Change that back, or give a new --model_dir."
            )
        return self._training

    def reward_function(self, env: EnvConfig) -> RewardFunction:
        """For hindsight. Ask after `for_training`, and before training plays or resumes.

        The methods may change their environment, so they get an instance of their own where there can be one.
        """
        group: Any = self._training
        if group is None:
            group = self._spare(env)
        elif self._examined(group, env).allows_several:
            with contextlib.suppress(Exception):  # For want of a licence.
                group = self._spare(env)
        is_playing = group is self._training
        group.open()

        def compute(name: str, steps: Arrays) -> np.ndarray:
            answer = group.call("compute", name, steps, is_playing)
            if isinstance(answer, Unfit):
                raise answer
            return answer

        return compute

    @contextlib.contextmanager
    def for_evaluation(
        self, env: EnvConfig, count: int, batch: int = 0, **options: bool
    ) -> Iterator[EnvGroup]:
        """The group may have another count than was asked for. `options` are those of `make_env`.

        Beside training it has `batch` instances, where that is quicker and changes no episode.
        """
        training = self._training
        if training is not None and self._evaluation is None and not self._takes_turns:
            self._prepare_evaluation(training, env, count, batch)
        with contextlib.ExitStack() as stack:
            group = self._evaluation
            if training is not None and (group is None or self._is_in_doubt(training)):
                training.is_disturbed = True
            if training is not None and group is None and env == self._training_env:
                group = training
                group.open()
            elif group is None:
                if training is not None:
                    training.close()
                count = 1 if self._takes_turns else count
                options["strict"] = training is not None
                group = stack.enter_context(contextlib.closing(self._several(env, count, True, **options)))
                for fault in group.call("faults"):
                    logger.warning("These scores are not to be trusted. %s", fault)
            stack.callback(group.rest)
            yield group

    def close(self) -> None:
        self._training = self._evaluation = None
        self._opened.close()

    def one(self, env: EnvConfig, failures: Optional[Failures] = None, **options: bool) -> EnvGroup:
        """One instance, which may be a vector environment."""
        started = time.monotonic()
        group = self._group(env, 1, failures or Failures(), **options)
        self._seconds_to_make = time.monotonic() - started
        return VectorGroup(group, self._spec, options.get("as_given", False)) if group.width else group

    def _group(self, env: EnvConfig, count: int, failures: Failures, **options: bool) -> EnvGroup:
        make = functools.partial(make_env, env, self._env_fn, self._spec, **options)
        workers = (env.workers or self._needs_workers) and not options.get("render")
        group = make_group(make, count, workers, self._seed, env.timeout_seconds)
        group.failures = failures
        return group

    def _several(self, env: EnvConfig, count: int, may_be_fewer: bool, **options: bool) -> EnvGroup:
        if count > 1 and self._finding is not None and self._training is not None:
            if not self._training.in_lockstep:
                return self._group(env, count, self.failures, **options)
        first = self.one(env, self.failures, **options)
        if count == 1 or first.in_lockstep or (env.single_instance and may_be_fewer):
            return first
        first.failures = Failures()
        with contextlib.ExitStack() as probed:
            finding = self._probe(env, probed, probed.enter_context(contextlib.closing(first)))
        if finding.allows_several or finding.instances is Instances.FAULTY:  # The fault will show again.
            return self._group(env, count, self.failures, **options)
        if may_be_fewer:
            return self.one(env, self.failures, **options)
        if not (env.workers or self._needs_workers or env.single_instance):
            self._needs_workers = True
            with contextlib.ExitStack() as probed:
                if self._probe(env, probed).allows_several:
                    logger.info("The environment's instances cannot share a process, so each gets its own.")
                    return self._group(env, count, self.failures, **options)
            self._needs_workers, self._finding = False, finding
        if finding.instances is Instances.SHARE_A_WORLD or env.single_instance:
            raise UserError(
                f"env.num_envs is {count}, but {_reason(finding)}. Give each instance a simulator of its "
                "own, or set env.num_envs=1."
            )
        # The probe may have met a fault that has nothing to do with a second instance. Training shows which.
        logger.warning(
            "Two instances of the environment failed side by side. If it allows one, set env.num_envs=1."
        )
        return self._group(env, count, self.failures, **options)

    def _probe(
        self, env: EnvConfig, opened: contextlib.ExitStack, first: Optional[EnvGroup] = None
    ) -> Finding:
        if env.single_instance is None:
            self._finding = probe(
                lambda: self.one(env, strict=False), self._spec, opened, self._seconds_to_make, first
            )
        else:
            self._finding = Finding(Instances.ONLY_ONE if env.single_instance else Instances.INDEPENDENT)
        return self._finding

    def _spare(self, env: EnvConfig) -> EnvGroup:
        group = self._opened.enter_context(contextlib.closing(self.one(env)))
        group.reset(0, self._seed)
        group.rest()
        return group

    def _examined(self, training: EnvGroup, env: EnvConfig) -> Finding:
        """Whether further instances can stand beside training's."""
        if self._finding is not None:
            return self._finding
        with contextlib.ExitStack() as probed:
            finding = self._probe(env, probed)
            if finding.instances is Instances.UNREPEATABLE:  # Closing one might close a world that is shared.
                self._opened.push(probed.pop_all())
        if not (finding.allows_several or env.single_instance):
            training.close()  # The other instances may have taken its world with them.
        return finding

    def _batch(self, env: EnvConfig, count: int) -> Optional[EnvGroup]:
        is_plain = not (env.workers or self._needs_workers or env.timeout_seconds)
        if not is_plain or self._seconds_to_make > _CHEAP_SECONDS_TO_MAKE:
            return None
        make = functools.partial(make_env, env, self._env_fn, self._spec)
        with contextlib.suppress(
            Exception
        ), contextlib.ExitStack() as trial:  # Such as for want of a licence.
            with time_limit(10, "They may be waiting for a lock."):
                group = trial.enter_context(contextlib.closing(EnvGroup(make, count, self._seed, alike=True)))
                if group.width or not suits_a_batch(group, self._spec):
                    return None
            trial.pop_all()
            group.failures = self.failures
            return group
        return None

    def _prepare_evaluation(self, training: EnvGroup, env: EnvConfig, count: int, batch: int) -> None:
        finding = self._examined(training, env)
        if finding.allows_several:
            try:
                may_batch = batch > count and finding.instances is Instances.INDEPENDENT
                group = (may_batch and self._batch(env, batch)) or self._several(
                    env, count, may_be_fewer=True
                )
            except Exception as error:  # If it is not for want of a licence, it comes again in its turn.
                finding = Finding(Instances.ONLY_ONE, in_one_line(error))
            else:
                self._evaluation = self._opened.enter_context(contextlib.closing(group))
                if self._is_in_doubt(training):
                    logger.info(
                        "The environment does not repeat from a seed, so runs differ, and evaluation may be "
                        "disturbing training. Training therefore begins a new episode after each evaluation. "
                        "If instances are independent, env.single_instance=false spares that."
                    )
                return
        logger.info("Evaluation takes turns with training, since %s.", _reason(finding))
        self._takes_turns = True
        if not env.single_instance:
            training.close()  # The other instances may have taken its world with them.

    def _is_in_doubt(self, training: EnvGroup) -> bool:
        """Whoever trains on several instances at once has said that they are independent."""
        return training.count == 1 and self._finding == Finding(Instances.UNREPEATABLE)


def _reason(finding: Finding) -> str:
    if finding.instances is Instances.SHARE_A_WORLD:
        return "the environment's instances disturb each other"
    if finding.error:
        return f"a further instance of the environment failed ({finding.error.rstrip('.')})"
    return "env.single_instance is set"
