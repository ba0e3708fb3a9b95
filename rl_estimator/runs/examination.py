"""What `rl-estimator check` finds out about an environment or a log, without TensorFlow."""

import contextlib
import itertools
import time
from typing import Any, Iterator, List, NamedTuple, Optional, Set

import numpy as np

from rl_estimator.config.resolving import resolve
from rl_estimator.config.schema import Config
from rl_estimator.envs.factory import fitted_to, on_trial
from rl_estimator.envs.failures import Failures
from rl_estimator.envs.groups import EnvGroup
from rl_estimator.envs.info_metrics import PREFIX, info_means
from rl_estimator.envs.limits import limits_of, samples_of
from rl_estimator.envs.rollouts import Outcome, Rollouts, confidence_interval, selection_seeds
from rl_estimator.envs.rules import player_for
from rl_estimator.envs.simulators import Instances, Simulators, probe, random_play
from rl_estimator.errors import number, with_interval
from rl_estimator.offline.log_files import read_log
from rl_estimator.offline.log_summary import summary
from rl_estimator.runs.baselines import rule_for
from rl_estimator.specs import EnvSpec, Input
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.inputs import dotted
from rl_estimator.system import randomness

_MOST_SECONDS = 2
_MOST_STEPS = 20_000
_FEWEST_STEPS = 10
_MOST_EPISODES = 100  # Of a baseline.
_MOST_STEPS_COMPARED = 200
_SLOW_STEPS_A_SECOND = 1000
_RARE_REWARDS = 0.01


class Remark(NamedTuple):
    topic: str
    text: str
    remedy: str = ""  # With one, the remark is a warning.


class RandomSample:
    """A few seconds of random actions on the group's first environment, and what they showed."""

    def __init__(self, group: EnvGroup, spec: EnvSpec, seed: int) -> None:
        self.rewards: List[float] = []
        self.returns: List[float] = []
        self.lengths: List[int] = []
        self.terminated = 0
        self.info_given: Set[str] = set()
        self.lowest: Arrays = {}
        self.highest: Arrays = {}
        random = randomness.generator(seed, "check")
        observation: Optional[Arrays] = None
        began, seconds, deadline = 0, 0.0, time.perf_counter() + _MOST_SECONDS
        while len(self.rewards) < (_MOST_STEPS if time.perf_counter() < deadline else _FEWEST_STEPS):
            if observation is None:
                began, started = len(self.rewards), time.perf_counter()
                observation = group.reset(0, int(random.integers(2**31)))
                seconds += time.perf_counter() - started
                self._see(observation)
                continue
            actions, started = spec.random_actions(random, observation), time.perf_counter()
            steps = group.step([0], actions)
            seconds += time.perf_counter() - started
            observation = steps.observations if steps.envs else None
            self._see(observation)
            self.rewards += steps.rewards
            self.info_given.update(name for info in steps.infos for name in info if info[name] is not None)
            if any(steps.terminated) or any(steps.truncated):
                observation = None
                self.returns.append(sum(self.rewards[began:]))
                self.lengths.append(len(self.rewards) - began)
                self.terminated += steps.terminated[0]
        self.steps_a_second = len(self.rewards) * group.count / seconds

    def _see(self, observation: Optional[Arrays]) -> None:
        for name, (array,) in (observation or {}).items():
            self.lowest[name] = np.minimum(self.lowest.get(name, array), array)
            self.highest[name] = np.maximum(self.highest.get(name, array), array)


def examine(requested: Config) -> Iterator[Remark]:
    """Yields each remark as soon as it is known. What would stop training is raised, as training would."""
    if requested.learns_from_logs and not requested.env.id:
        yield from _log(requested, None, None)
        return
    started = time.monotonic()
    with on_trial(requested.env) as env:
        spec, space, is_vector = env.spec, env.observation_space, bool(env.width)
        time_limit, requested = env.time_limit, fitted_to(requested, env)
    seconds_to_make = time.monotonic() - started
    config = resolve(requested.choices(), spec)
    yield from _spaces(config, spec)
    if requested.learns_from_logs:
        yield from _log(requested, spec, time_limit)
    if is_vector:
        yield Remark(
            "Vector",
            f"It holds {config.env.num_envs} environments, whose episodes cannot be rebuilt on resume.",
            "For an exact resume, give a single environment and set env.num_envs.",
        )

    simulators = Simulators(spec, None, config.seed, Failures(config.env.restarts))
    with contextlib.closing(simulators.one(config.env, simulators.failures)) as group:
        sample = RandomSample(group, spec, config.seed)
    yield from _values(spec, space, sample)
    yield _lengths(config, time_limit, sample)
    yield _rewards(sample)
    yield from _returns(sample)
    yield from _metrics(config, sample)
    restarts = simulators.failures.tally.restarts
    if config.train.baseline:
        yield _baseline(config, spec, simulators, time_limit, sample)
    yield _speed(config, sample)
    if restarts:
        yield Remark(
            "Failures",
            f"It failed {restarts} times in {len(sample.rewards):,} steps. "
            "Seeds and instances were not examined.",
            "Allow for that rate in env.restarts.",
        )
        return

    steps = int(np.clip(len(sample.rewards) // 20, 10, _MOST_STEPS_COMPARED))
    with contextlib.closing(simulators.one(config.env)) as group:
        yield _seeding(group, spec, steps)
    yield _instances(config, spec, simulators, seconds_to_make, steps)
    if config.env.num_envs > 1:
        simulators.for_training(config.env).close()


def _log(requested: Config, spec: Optional[EnvSpec], time_limit: Optional[int]) -> Iterator[Remark]:
    log = read_log(requested.data.files, requested, spec, spec is not None, time_limit, is_new_run=True)
    resolve(requested.choices(), log.spec)
    extent, *lines = summary(log, requested.data)
    yield Remark("Log", extent)
    yield from (Remark("", line.strip()) for line in lines)


def _spaces(config: Config, spec: EnvSpec) -> Iterator[Remark]:
    standardised = config.normalized_inputs(spec)
    for field in spec.inputs:
        encoding = _encoding(field, field in standardised)
        yield Remark("Observation", f"{field.name}, {field.dtype} {list(field.shape)}: {encoding}.")
    for part in spec.actions.parts:
        space = part.space
        if space.sizes:
            what = f"{' x '.join(map(str, space.sizes))} choices"
        else:
            bounds = f"from {number(min(space.low))} to {number(max(space.high))}"
            what = f"{_counted(len(space.low), 'number')} {bounds}, each scaled to its own bounds"
        yield Remark("Action", f"{part.name}: {what}.")
    yield Remark("Algorithm", f"{config.agent.algo}.")


def _encoding(field: Input, is_standardised: bool) -> str:
    return {
        "box": "numbers, standardised as the run goes" if is_standardised else "numbers, as they are",
        "image": f"an image, divided by {field.scale:g}. If it holds ids to embed, name it in env.unscaled",
        "categorical": f"one-hot codes, {sum(field.sizes):,} wide",
        "binary": "flags",
        "unscaled": "passed to the torso as it is",
        "mask": "says which actions are allowed",
    }[field.kind]


def _values(spec: EnvSpec, space: Any, sample: RandomSample) -> Iterator[Remark]:
    remarks: List[Remark] = []
    for field in spec.observations:
        box, lowest, highest = field.pick(space), sample.lowest[field.name], sample.highest[field.name]
        if not hasattr(box, "low"):
            continue
        with np.errstate(all="ignore"):  # An unbounded side is infinitely far.
            excess = np.maximum(box.low - lowest.astype(float), highest.astype(float) - box.high)
            is_outside = excess > 1e-6 * np.maximum(np.abs(lowest), np.abs(highest))
        if is_outside.any():
            worst = np.argmax(np.where(is_outside, excess, 0))
            at = np.unravel_index(worst, field.shape) if field.shape else ()
            value = highest[at] if highest[at] > box.high[at] else lowest[at]
            text = (
                f"{dotted(field.path)}{list(map(int, at)) or ''} reached {number(float(value))}, outside its "
                f"bounds {number(float(box.low[at]))} to {number(float(box.high[at]))}."
            )
            remedy = "Training takes such values as they are. Widen the bounds, or look for a bug."
            remarks.append(Remark("Values", text, remedy))
    if all(
        np.array_equal(sample.lowest[field.name], sample.highest[field.name]) for field in spec.observations
    ):
        remedy = "Unless one action is always best, show the policy the state of the task."
        remarks.append(Remark("Values", "The observation never changed.", remedy))
    yield from remarks or [
        Remark("Values", f"Within their bounds, over {len(sample.rewards):,} random steps.")
    ]


def _lengths(config: Config, time_limit: Optional[int], sample: RandomSample) -> Remark:
    lengths = sample.lengths
    if not lengths:
        text = f"None ended in {len(sample.rewards):,} steps."
        if time_limit:
            return Remark("Episodes", f"{text} The time limit is {time_limit:,}.")
        cap = config.eval.max_episode_steps
        return Remark(
            "Episodes", text, f"Set env.max_episode_steps, or each evaluation episode may run for {cap:,}."
        )
    shortest, longest = min(lengths), max(lengths)
    span = f"{shortest:,} to {longest:,} steps, median {number(float(np.median(lengths)))}"
    text = (
        f"{len(lengths):,} played, of {f'{longest:,} steps' if shortest == longest else span}. "
        f"{sample.terminated:,} terminated, and {len(lengths) - sample.terminated:,} timed out."
    )
    if shortest == longest > 1 and sample.terminated == len(lengths) > 2:
        remedy = (
            "All terminate at the same step. If that is a time limit, return truncated and not terminated. "
            "If the task really ends there, all is well as long as the observation shows the time."
        )
        return Remark("Episodes", text, remedy)
    return Remark("Episodes", text)


def _rewards(sample: RandomSample) -> Remark:
    rewards = np.array(sample.rewards)
    values, counts = np.unique(rewards, return_counts=True)
    varying = 1 - counts.max() / len(rewards)
    if not varying:
        text = f"Always {number(values[0])}."
    else:
        text = (
            f"From {number(values[0])} to {number(values[-1])}, mean size {number(np.abs(rewards).mean())}."
        )
    # A steady reward still teaches where actions decide how long an episode lasts.
    if varying >= _RARE_REWARDS or (values[counts.argmax()] and len(set(sample.lengths)) > 1):
        return Remark("Rewards", text)
    if varying:
        others, usual = _counted(len(rewards) - counts.max(), "step"), number(values[counts.argmax()])
        text += f" Only {others} gave another than {usual}."
    remedy = (
        "Random actions seldom find anything to learn from. Expect a long run, or reward progress, or start "
        "some episodes near the goal, or give good episodes in replay.prefill."
    )
    return Remark("Rewards", text, remedy)


def _returns(sample: RandomSample) -> Iterator[Remark]:
    if sample.returns:
        yield Remark("Random return", f"{_score(sample.returns)}.")


def _metrics(config: Config, sample: RandomSample) -> Iterator[Remark]:
    absent = [key for key in config.env.info_metrics if PREFIX + key not in sample.info_given]
    if absent:
        yield Remark(
            "Metrics",
            f"No step's info gave {', '.join(absent)}.",
            "Check the spelling in env.info_metrics. If a key marks an event, give 0 in the other steps.",
        )


def _baseline(
    config: Config, spec: EnvSpec, simulators: Simulators, time_limit: Optional[int], sample: RandomSample
) -> Remark:
    rule, cap = rule_for(config.train.baseline or ""), time_limit or config.eval.max_episode_steps
    outcomes: List[Outcome] = []
    with contextlib.closing(simulators.one(config.env, simulators.failures, as_given=bool(rule))) as group:
        rollouts = Rollouts(group, spec, cap, config.agent.discount, 1)
        player = player_for(rule, rollouts, spec.actions, config.seed)
        deadline = time.perf_counter() + _MOST_SECONDS
        for outcome in rollouts.play(player, selection_seeds(config.seed, range(_MOST_EPISODES))):
            outcomes.append(outcome)
            if len(outcomes) > 1 and time.perf_counter() > deadline:
                break
    returns = [outcome.total_reward for outcome in outcomes]
    infos = [outcome.info for outcome in outcomes]
    own = "".join(f", {name} {number(x)}" for name, x in info_means(infos).items())
    text = f"It returns {_score(returns)} over {len(returns)} episodes{own}."
    for broken in (s.limit for s in samples_of(limits_of(config), infos, (), {}) if s.is_broken()):
        text += f" It breaks the limit of {number(broken.bound)} on {broken.key}."
    if rule and sample.returns and np.mean(returns) <= np.mean(sample.returns):
        remedy = (
            "Check that the rule reads the observation, and gives its action, in the environment's units."
        )
        return Remark("Baseline", f"{text} That is no more than random actions earn.", remedy)
    return Remark("Baseline", text)


def _score(returns: List[float]) -> str:
    mean = float(np.mean(returns))
    return with_interval(mean, confidence_interval(returns)) if len(set(returns)) > 1 else number(mean)


def _speed(config: Config, sample: RandomSample) -> Remark:
    rate, total = sample.steps_a_second, config.train.env_steps
    rounded_rate, seconds = (number(float(f"{value:.2g}")) for value in (rate, total / rate))
    text = f"{rounded_rate} steps a second, so {seconds} s for {total:,} steps."
    if rate < _SLOW_STEPS_A_SECOND and config.env.num_envs == 1 and not config.distributed.actors:
        return Remark(
            "Speed", text, "With cores to spare, set env.num_envs to their number and env.workers=true."
        )
    return Remark("Speed", text)


def _seeding(group: EnvGroup, spec: EnvSpec, steps: int) -> Remark:
    first, again = (list(itertools.islice(random_play(group, spec, 1), steps)) for _ in range(2))
    if first == again:
        return Remark("Seeds", f"The same seed and actions gave the same {steps} steps.")
    at = next(index for index, pair in enumerate(zip(first, again)) if pair[0] != pair[1])
    when = f"after {at} steps" if at else "from the first observation on"
    return Remark(
        "Seeds",
        f"With the same seed and actions, it differed {when}.",
        "Draw all randomness from the seed that reset() is given, and keep nothing from one episode to the "
        "next. Until then, runs neither repeat nor resume exactly.",
    )


def _instances(
    config: Config, spec: EnvSpec, simulators: Simulators, seconds_to_make: float, steps: int
) -> Remark:
    if config.env.single_instance:
        return Remark("Instances", "env.single_instance is set, so no second one was made.")
    with contextlib.ExitStack() as opened:
        finding = probe(lambda: simulators.one(config.env), spec, opened, seconds_to_make, steps=steps)
    if finding.instances is Instances.INDEPENDENT:
        return Remark("Instances", "Two did not disturb each other.")
    if finding.instances is Instances.UNREPEATABLE:
        return Remark(
            "Instances",
            "Two played differently from one seed, so it is not known whether they disturb each other.",
            "Training will begin a new episode after each evaluation. If instances are independent, "
            "env.single_instance=false spares that.",
        )
    turns = "Nothing is needed, since evaluation will take turns with training."
    if finding.instances is Instances.SHARE_A_WORLD:
        remedy = f"{turns} With env.num_envs above 1, each needs a world of its own, and will get a process."
        return Remark("Instances", "Two disturb each other.", remedy)
    remedy = f"{turns} Keep env.num_envs at 1, and run one command on it at a time."
    return Remark("Instances", f"A second one failed. {finding.error}", remedy)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
