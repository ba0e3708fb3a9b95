import itertools

import pytest

import rl_estimator as rle
from rl_estimator.envs.rollouts import Rollouts, confidence_interval, summarize
from tests.envs.fakes import Constant, Counter, Fixed, Walk, group_of
from tests.support import tiny


def play(envs, episodes, cap=100, **rest):
    group = group_of(*envs)
    return list(
        Rollouts(group, group.envs[0].spec, cap, 0.5, len(envs)).play(Constant(), range(episodes), **rest)
    )


def test_short_episodes_get_no_favour_and_rewards_are_raw(tmp_path):
    lengths = itertools.cycle([1, 10])
    config = tiny(overrides={"env.num_envs": 2, "agent.reward_clip": 1, "agent.reward_scale": 0.1})
    run = rle.Experiment(config, tmp_path, env_fn=lambda: Counter(ends=next(lengths), reward=5))
    run.train()
    result = run.evaluate(episodes=4)
    assert (result["return_mean"], result["length_mean"], result["episodes"]) == (27.5, 5.5, 4)
    assert "success_rate" not in result


def test_scores_do_not_depend_on_how_many_environments_play():
    assert summarize(play([Walk()], 7)) == summarize(play([Walk(), Walk(), Walk()], 7))
    assert len(play([Walk(), Walk(), Walk()], 2)) == 2


def test_only_episodes_stopped_by_the_cap_count_as_cut():
    summary = summarize(play([Counter(), Counter(limit=3), Counter(ends=3)], 3, cap=3))
    assert (summary["episodes_cut"], summary["length_mean"], summary["discounted_return"]) == (1, 3, 1.75)


def test_success_is_the_last_word_of_each_episode():
    class LosesIt(Counter):
        def step(self, action):
            return (*super().step(action)[:4], {"is_success": self.count == 1})

    envs = [LosesIt(ends=1), LosesIt(ends=2), Fixed(info={"is_success": 1.0}, limit=2), Counter(ends=1)]
    assert summarize(play(envs, 4))["success_rate"] == 0.5


@pytest.mark.long
def test_an_endless_environment_is_evaluated_up_to_the_cap(tmp_path):
    config = tiny(overrides={"eval.max_episode_steps": 12, "eval.every_steps": 160})
    run = rle.Experiment(config, tmp_path, env_fn=lambda: Fixed(info={"is_success": True}))
    for result in (run.train()["best"], run.evaluate(episodes=2)):
        assert (result["episodes_cut"], result["length_mean"], result["success_rate"]) == (2, 12, 1)


def test_playing_stops_when_interrupted():
    env = Counter()
    assert play([env], 1, interrupted=lambda: len(env.received) == 4) == []
    assert len(env.received) == 4


def test_intervals_follow_students_t():
    assert confidence_interval([3]) == [3, 3]
    assert confidence_interval([1, 2, 3]) == pytest.approx([2 - 4.303 / 3**0.5, 2 + 4.303 / 3**0.5], abs=1e-3)
    assert confidence_interval([-1, 1] * 50)[1] == pytest.approx(1.984 / 99**0.5, rel=1e-3)
