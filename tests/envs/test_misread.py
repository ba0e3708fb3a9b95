"""What an environment hands over is used or refused, and never ignored."""

import contextlib
import functools
import multiprocessing

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator import UserError
from rl_estimator.config.resolving import resolve
from rl_estimator.envs import spaces as describing
from rl_estimator.envs.factory import fitted_to, on_trial
from rl_estimator.envs.failures import Failures
from rl_estimator.envs.registries import import_gym
from rl_estimator.envs.simulators import Simulators
from rl_estimator.sources.collector import LocalCollector
from tests.envs.fakes import Constant, Counter, Fixed, OldWalk, OldWrapper, collect, gym, made, spaces
from tests.envs.misread import VecEnv, VecNormalize, booking, bookings, cartpole, hanging, vector_of
from tests.support import tiny

LIBRARIES = ["gym", "gymnasium"]
FORMS = ["method", "wrapped", "wrapper", "property", "attribute", "info:action_masks", "observation"]


@contextlib.contextmanager
def collecting(env_fn, **settings):
    config = rle.load_config({"env": settings})
    with on_trial(config.env, env_fn) as env:
        config, spec = resolve(fitted_to(config, env).choices(), env.spec), env.spec
    simulators = Simulators(spec, env_fn, 0, Failures(config.env.restarts))
    with contextlib.closing(LocalCollector(config, spec, simulators.for_training(config.env))) as collector:
        yield collector


def rows_of(env_fn, steps=40, **settings):
    with collecting(env_fn, **settings) as collector:
        return collect(collector, steps)


def slots_of(rows):
    return rows.get("observation", rows.get("observation_slots")).astype(bool)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("form", FORMS)
def test_a_mask_holds_in_each_of_its_forms(form, library):
    (rows,) = rows_of(functools.partial(booking, form, library))
    assert rows["action_mask"].tolist() == slots_of(rows).tolist()


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", ["Sync", "Async"])
@pytest.mark.parametrize("form", ["wrapped", "attribute", "info:action_masks", "observation"])
def test_a_mask_holds_in_a_vector(form, kind, library):
    for rows in rows_of(functools.partial(bookings, form=form, kind=kind, library=library)):
        goes_on = rows["age"] < 4
        assert rows["action_mask"][goes_on].tolist() == slots_of(rows)[goes_on].tolist()
        assert rows["action_mask"][~goes_on].sum(axis=1).max() <= 3  # Never the next episode's.


@pytest.mark.long
@pytest.mark.parametrize("workers", [False, True])
def test_a_method_masks_training_evaluation_the_export_and_check(tmp_path, command, workers):
    name = "tests.envs.misread:booking"
    run = rle.Experiment(tiny(name, None, {"env.workers": workers}), tmp_path / "run")
    run.train()
    assert run.evaluate(2, baseline="random")["length_mean"] == 4
    assert run.policy().act(np.ones(6), action_mask=np.arange(6) == 3)[0] == 3
    assert "says which actions are allowed" in command("check", f"--env={name}").out


class Reversed(gym.ActionWrapper):
    def action(self, action):
        return 5 - action


class Stricter(gym.Wrapper):
    def action_masks(self):
        return self.unwrapped.free & (np.arange(6) > 0)


class NeedsAPlayer(Counter):
    def action_masks(self, player):
        return [True, False]


class OnlyInSteps(Counter):
    def step(self, action):
        return (*super().step(action)[:4], {"action_masks": [True, False]})


@pytest.mark.parametrize(
    "env_fn, words",
    [
        (lambda: gym.wrappers.FlattenObservation(booking("observation")), "FlattenObservation hides"),
        (lambda: Reversed(booking()), "Reversed reorders the actions"),
        (lambda: Stricter(booking("info:action_mask")), "two action masks that differ"),
        (NeedsAPlayer, "takes arguments"),
        (lambda: gym.vector.SyncVectorEnv([NeedsAPlayer]), "takes arguments"),
        (OnlyInSteps, "must come with both"),
        (lambda: Fixed(info={"action_masks": [1, 0, 1]}), "has 3 flags"),
    ],
)
def test_a_mask_that_cannot_be_used_is_refused(env_fn, words):
    with pytest.raises(UserError, match=words):
        rows_of(env_fn)


@pytest.mark.parametrize("place", ["info", "method", "observation"])
def test_a_flat_mask_that_fits_both_choices_and_combinations_is_refused(place):
    def make(mask, space):
        env = Fixed(actions=spaces.MultiDiscrete([2, 2]))
        if place == "observation":
            env.observation_space = spaces.Dict(action_mask=space, seen=env.observation_space)
            env.value = {"action_mask": mask, "seen": env.value}
        elif place == "method":
            env.action_masks = lambda: mask
        else:
            env.info = {"action_mask": mask}
        return env

    with pytest.raises(UserError, match="4 flags may be.*give a tuple"):
        rows_of(lambda: make([1, 0, 0, 1], spaces.MultiBinary(4)))
    (rows,) = rows_of(lambda: make(([1, 0], [0, 1]), spaces.Tuple([spaces.MultiBinary(2)] * 2)))
    assert set(rows["action"][rows["age"] > 0]) == {1}


@pytest.mark.parametrize("env_fn", [NeedsAPlayer, OnlyInSteps, lambda: Fixed(info={"action_mask": [1, 0]})])
def test_a_mask_can_be_left_out(env_fn):
    (rows,) = rows_of(env_fn, omit=["action_mask"])
    assert "action_mask" not in rows and set(rows["action"]) == {0, 1}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
@pytest.mark.parametrize("place", ["single", "Sync", "Async", "outside"])
def test_statistics_that_cannot_be_saved_are_refused(place, wrapper, library):
    def make():
        if place == "single":
            return import_gym(library).Wrapper(cartpole(library, wrapper))
        if place != "outside":
            return vector_of(cartpole, place, library, wrapper=wrapper)
        wrappers = import_gym(library).wrappers
        return getattr(getattr(wrappers, "vector", wrappers), wrapper)(vector_of(cartpole, "Sync", library))

    with pytest.raises(UserError, match=f"{wrapper} keeps running statistics.*Remove the wrapper"):
        made(env_fn=make)
    assert not multiprocessing.active_children()


def test_statistics_that_stand_still_are_taken():
    env = cartpole(wrapper="NormalizeObservation")
    env._update_running_mean = False  # What gymnasium's `update_running_mean` sets.
    assert made(env_fn=lambda: env).time_limit == 500


@pytest.mark.parametrize(
    "wrap, words", [(VecEnv, "VecEnv.*env.num_envs"), (lambda env: VecNormalize(VecEnv(env)), "statistics")]
)
def test_a_vec_env_is_not_taken_for_a_single_environment(wrap, words):
    with pytest.raises(UserError, match=words):
        made(env_fn=lambda: wrap(Fixed(actions=spaces.Box(-1, 1, (2,)))))


class Doubled(gym.ObservationWrapper):
    def observation(self, observation):
        return 2 * observation


class DoubledByHand(gym.vector.VectorEnvWrapper):
    def __init__(self, env, to_the_last=False):
        super().__init__(env)
        self.to_the_last = to_the_last

    def step_wait(self):
        observations, *rest, infos = self.env.step_wait()
        for index in np.flatnonzero(infos.get("_final_observation", [])) if self.to_the_last else ():
            infos["final_observation"][index] = 2 * infos["final_observation"][index]
        return (2 * observations, *rest, infos)


def counters():
    return gym.vector.SyncVectorEnv([lambda: Counter(limit=3), lambda: Counter(limit=4)])


@pytest.mark.parametrize(
    "env_fn",
    [
        lambda: Doubled(counters()),
        lambda: DoubledByHand(counters()),
        lambda: Doubled(gym.wrappers.AutoResetWrapper(Counter(limit=3))),
    ],
)
def test_a_wrapper_that_misses_the_last_observation_is_refused(env_fn):
    with pytest.raises(UserError, match="but not an episode's last one"):
        rows_of(env_fn)


@pytest.mark.parametrize(
    "wrap, times", [(lambda env: DoubledByHand(env, True), 2), (gym.wrappers.RecordEpisodeStatistics, 1)]
)
def test_a_wrapper_around_a_vector_that_misses_nothing_is_taken(wrap, times):
    for rows in rows_of(lambda: wrap(counters())):
        assert rows["observation"].ravel().tolist() == (times * rows["age"]).tolist()


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", ["Sync", "Async"])
def test_a_vector_has_its_environments_time_limit(kind, library):
    with on_trial(rle.load_config().env, lambda: vector_of(cartpole, kind, library)) as env:
        assert env.time_limit == 500


def test_a_vector_that_keeps_its_own_clock_has_that_limit():
    gymnasium = import_gym("gymnasium")
    make = getattr(gymnasium, "make_vec", None) or functools.partial(
        gymnasium.vector.make, asynchronous=False
    )
    assert made(env_fn=lambda: make("CartPole-v1", 2)).time_limit == 500


@pytest.mark.parametrize("wrap", [lambda env: env, OldWrapper])
def test_data_may_have_the_name_of_a_method(wrap):
    def make():
        env = OldWalk()
        env.random, env.seed, env.close, env.render = np.random, 42, np.ones(3), False
        return wrap(env)

    assert np.count_nonzero(rows_of(make)[0]["age"]) == 40


def test_a_healthy_vector_counts_no_restarts():
    with collecting(counters, restarts=1) as collector:
        collect(collector, 10, Constant())
        assert collector.metrics(10)["restarts"] == 0


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("inside", ["step", pytest.param("reset", marks=pytest.mark.long)])
def test_a_vector_that_hangs_ends_with_the_time_out(inside, library):
    with pytest.raises(UserError, match=rf"{inside}\(\) took longer than env.timeout_seconds=1"):
        rows_of(lambda: vector_of(hanging, "Async", library, inside=inside), timeout_seconds=1)
    assert not multiprocessing.active_children()


@pytest.mark.long
@pytest.mark.parametrize(
    "then, now, words",
    [
        (lambda: booking("none"), lambda: Stricter(booking("none")), "without the environment's action mask"),
        (cartpole, lambda: cartpole(wrapper="NormalizeObservation"), "keeps running statistics"),
    ],
)
def test_a_run_that_misread_its_environment_plays_and_does_not_resume(tmp_path, then, now, words):
    rle.Experiment(tiny(), tmp_path / "run", env_fn=then).train()
    run = rle.Experiment({"train.env_steps": 200}, tmp_path / "run", env_fn=now)
    assert run.evaluate(2)["episodes"] == run.evaluate(2, overrides={"eval.num_envs": 2})["episodes"] == 2
    assert rle.load_policy(run.export(tmp_path / "export")).state_size == 0
    with pytest.raises(UserError, match=f"{words}.*--model_dir"):
        run.train()


@pytest.mark.long
def test_a_run_that_took_a_table_for_an_image_keeps_doing_so(tmp_path, monkeypatch):
    def table():
        return Fixed(spaces.Box(0, 255, (20, 5), np.uint8), np.ones((20, 5)), limit=5)

    with monkeypatch.context() as earlier:
        earlier.setattr(describing, "_is_image", lambda space: True)
        rle.Experiment(tiny(), tmp_path / "old", env_fn=table).train()
    run = rle.Experiment({"train.env_steps": 200}, tmp_path / "old", env_fn=table)
    assert (
        run.train()["env_steps"] == 200 and run.evaluate(1, overrides={"eval.num_envs": 2})["episodes"] == 1
    )
    warm = rle.Experiment(
        tiny(None, None, {"train.warm_start_from": str(run.model_dir)}), tmp_path / "new", env_fn=table
    )
    warm.train()
    assert warm.policy().description["spaces"]["inputs"][0]["kind"] == "image"
