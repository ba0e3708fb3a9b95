"""Simulators that allow one instance, share state, reset themselves or fail."""

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs.registries import import_gym
from rl_estimator.errors import UserError
from rl_estimator.system.randomness import derive_seed
from tests.runs.walks import AfterRound, everything, metrics
from tests.support import cases, checkpoint_values, saved_store, tiny

TRAINING_SEED = derive_seed(0, "training episode", 0, 2)
SELECTION_SEED = derive_seed(0, "selection episode", 1)


def experiment(folder, name, overrides=None, algo=None):
    settings = {"eval.every_steps": 50, **(overrides or {})}
    return rle.Experiment(tiny(f"tests.envs.simulators:{name}", algo, settings), folder)


def trained(folder, name, overrides=None, algo=None):
    run = experiment(folder, name, overrides, algo)
    run.train()
    return run


def rows(run, stream=0):
    store = saved_store(run)
    slots = store.slots(stream, np.arange(store.written[stream]))
    return {name: column[slots] for name, column in store.columns.items()}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return everything(trained(tmp_path_factory.mktemp("plain"), "Plain").model_dir)


@pytest.mark.long
@pytest.mark.parametrize("name", ["Licensed", "SharedWorld", "SeedsGlobals"])
def test_it_trains_and_resumes_just_as_a_well_behaved_twin(tmp_path, plain, name):
    experiment(tmp_path, name).train(hooks=[AfterRound(2)])
    run = trained(tmp_path, name)
    assert everything(tmp_path) == plain
    assert run.evaluate(2, baseline="random")["length_mean"] == 11


def test_one_licence_also_allows_a_validation_period(tmp_path):
    from tests.envs.simulators import Licensed

    settings = {"eval.every_steps": 50, "eval.env_kwargs": {"period": "later"}}
    run = rle.Experiment(tiny(None, None, settings), tmp_path, env_fn=lambda period=None: Licensed())
    run.train()
    assert rows(run)["age"].tolist() == [number % 12 for number in range(175)]


@pytest.mark.long
def test_unseeded_global_generators_give_one_result_with_or_without_evaluations(tmp_path):
    settings = {"env.num_envs": 2}
    trained(tmp_path / "a", "NeverSeeds", {**settings, "eval.every_steps": 0})
    experiment(tmp_path / "b", "NeverSeeds", settings).train(hooks=[AfterRound(1)])
    np.random.seed(5)
    trained(tmp_path / "b", "NeverSeeds", settings)
    assert np.random.randint(10**9) == np.random.RandomState(5).randint(10**9)  # The program's own stream.
    np.testing.assert_equal(checkpoint_values(tmp_path / "a"), checkpoint_values(tmp_path / "b"))


@pytest.mark.long
def test_several_instances_of_a_shared_world_get_a_process_each(tmp_path):
    for name in ("Plain", "SharedWorld"):
        trained(tmp_path / name, name, {"env.num_envs": 2})
    assert everything(tmp_path / "Plain") == everything(tmp_path / "SharedWorld")


@pytest.mark.long
def test_an_environment_that_cannot_be_examined_begins_anew_after_an_evaluation(tmp_path):
    def cuts(folder, overrides):
        ages = rows(trained(tmp_path / folder, "Unrepeatable", overrides))["age"]
        return int(((ages[1:] == 0) & (ages[:-1] != 11)).sum())

    assert cuts("a", {}) == 3
    assert cuts("b", {"env.single_instance": False}) == 0


def vector_modes():
    yield {"library": "gym"}
    if hasattr(import_gym("gymnasium").vector, "AutoresetMode"):
        yield from ({"library": "gymnasium", "mode": mode} for mode in ("NextStep", "SameStep", "Disabled"))
    else:
        yield {"library": "gymnasium"}


@pytest.mark.parametrize(
    "kwargs", cases(quick=[{"library": "gym"}], long=[*vector_modes(), {"count": 1}]), ids=str
)
def test_a_vector_environment_gives_whole_episodes_with_true_last_observations(tmp_path, kwargs):
    run = trained(tmp_path, "vector", {"env.kwargs": kwargs, "env.info_metrics": {"age": "last"}})
    assert run.config.env.num_envs == kwargs.get("count", 2)
    for stream in range(run.config.env.num_envs):
        seen = rows(run, stream)
        assert seen["observation"].tolist() == [[stream, age] for age in seen["age"]]
        assert seen["terminated"].tolist() == (seen["age"] == 3 + 2 * stream).tolist()
        assert seen["terminated"].sum() > 8
    scores = run.evaluate(4)
    assert scores["return_mean"] == scores["info/age"] == 2 + run.config.env.num_envs
    assert run.evaluate(3, baseline=lambda observation: 0)["gain_mean"] == 0


@pytest.mark.parametrize("algo", ["reinforce", "ppo"])
@pytest.mark.long
def test_a_vector_environment_resumes_and_says_that_it_is_not_exact(tmp_path, caplog, algo):
    experiment(tmp_path, "vector", algo=algo).train(hooks=[AfterRound(1)])
    seen = rows(trained(tmp_path, "vector", algo=algo), 1)
    assert "not exact: the episodes of a vector environment" in caplog.text
    assert seen["observation"][:, 1].tolist() == seen["age"].tolist()


def test_an_environment_that_resets_itself_gives_its_true_last_observation(tmp_path):
    stored = []
    for autoreset in (False, True):
        run = rle.Experiment(
            tiny("CartPole-v1", None, {"env.kwargs.autoreset": autoreset}), tmp_path / str(autoreset)
        )
        run.train()
        stored.append(rows(run))
    assert stored[0]["terminated"].any()
    np.testing.assert_equal(*stored)


def flaky(folder, seed, how="raise", **env):
    kwargs = {"marker": str(folder / "failed"), "seed": seed, "how": how}
    return trained(folder / "run", "Flaky", {"env": {"kwargs": kwargs, "restarts": 1, **env}})


IN_WORKERS = [
    pytest.param("die", {"workers": True}, marks=pytest.mark.long),
    pytest.param("hang", {"workers": True, "timeout_seconds": 3}, marks=pytest.mark.long),
]


@pytest.mark.parametrize("how, settings", [("raise", {}), *IN_WORKERS])
def test_a_failure_in_training_cuts_its_episode_and_is_counted(tmp_path, how, settings):
    run = flaky(tmp_path, TRAINING_SEED, how, **settings)
    seen = rows(run)
    assert seen["age"][:18].tolist() == [*range(12), 0, 1, 2, 3, 0, 1]
    assert np.count_nonzero(seen["age"]) == 160 and not seen["terminated"].any()
    assert metrics(run.model_dir, "train")[-1]["restarts"] == 1


@pytest.mark.parametrize("how, settings", [("raise", {}), IN_WORKERS[0]])
def test_a_failure_in_evaluation_plays_the_episode_again(tmp_path, plain, how, settings):
    found = everything(flaky(tmp_path, SELECTION_SEED, how, **settings).model_dir)
    assert found["counters"]["restarts"] == 1
    assert (found["variables"], found["evaluate"]) == (plain["variables"], plain["evaluate"])


@pytest.mark.parametrize(
    "how, settings, error, words",
    cases(
        quick=[
            ("raise", {"restarts": 0}, ConnectionError, "went away"),
            ("nan", {}, UserError, "reward is nan"),
        ],
        long=[
            ("hang", {"timeout_seconds": 1}, UserError, "timeout_seconds=1.*env.workers=true"),
        ],
    ),
)
def test_what_is_not_survived(tmp_path, how, settings, error, words):
    with pytest.raises(error, match=words):
        flaky(tmp_path, TRAINING_SEED, how, **settings)
