"""Pruning and the verdict, on numbers worked by hand."""

import numpy as np
import pytest

from rl_estimator.runs.tuning import finals
from rl_estimator.runs.tuning.study_folder import Rerun, Study, Trial
from rl_estimator.runs.tuning.trial import is_lagging

# By step 40 these had reached 1, 2, 3, 4 and 5, although each fell back from there.
RIVALS = [
    Trial(changes={}, state="finished", score=0, curve=[(20, n), (40, 0), (100, 99)]) for n in range(1, 6)
]


@pytest.mark.parametrize(
    "curve, trials, expected",
    [
        ([(20, 0), (40, 2.9)], RIVALS, True),
        ([(20, 3), (40, 0)], RIVALS, False),  # Its best counts, and a tie is no lag.
        ([(20, 0)], RIVALS, False),  # Too early.
        ([(100, 0)], RIVALS, False),  # Nothing is left to save.
        ([(40, 0)], [*RIVALS[1:], Trial(changes={}, state="pruned", curve=[(40, 9)])], False),  # Too few.
        ([], RIVALS, False),
    ],
)
def test_the_median_rule(curve, trials, expected):
    assert is_lagging(curve, trials, budget=100) is expected


def compared(tuned, untuned):
    def reruns(trial, scores):
        return [
            Rerun(trial=trial, seed=seed, score=score, state="failed" if score is None else "finished")
            for seed, score in enumerate(scores)
        ]

    return finals.Comparison(7, reruns(7, tuned), reruns(0, untuned))


def test_the_interval_is_of_each_seeds_difference():
    """The gains are 1, 2 and 3. Their deviation is 1, and t for two degrees of freedom is 4.303."""
    comparison = compared([101, 2, 53], [100, 0, 50])
    assert comparison.interval == pytest.approx([2 - 4.303 / 3**0.5, 2 + 4.303 / 3**0.5], abs=0.01)
    assert "trial 7 returns 52 and the untuned settings 50: a gain of 2," in comparison.sentences()[1]


@pytest.mark.parametrize(
    "tuned, untuned, verdict, best, words",
    [
        ([11, 12, 13], [0, 0, 0], "Tuning found a real gain.", 7, "holds the settings of trial 7."),
        ([1, 2, 3], [0, 0, 0], "Tuning found no real gain.", 7, "may be luck"),
        ([5, 5, 5], [5, 5, 5], "Tuning found no real gain.", 0, "holds the untuned"),
        ([9, 9, None], [0, 0, 0], "Tuning found no real gain.", 0, "Trial 7 failed on 1 of 3"),
        ([1, 1], [None, None], "No gain can be measured", 7, "The untuned settings failed on 2 of 2"),
    ],
)
def test_verdicts(tuned, untuned, verdict, best, words):
    comparison = compared(tuned, untuned)
    said = " ".join(comparison.sentences())
    assert said.startswith(verdict) and words in said and comparison.best == best


def test_where_scores_are_noise_about_one_study_in_forty_claims_a_gain():
    random, claims, leads = np.random.default_rng(0), 0, 0

    def finish(attempts):
        for attempt in attempts:
            attempt.state, attempt.score = "finished", random.normal()
        return attempts

    for _ in range(400):
        study = Study(settings={}, space={}, trials=finish([Trial(changes={}) for _ in range(30)]))
        study.reruns += finish(finals.choosing_reruns(study))
        study.reruns += finish(finals.testing_reruns(study, finals.winner(study)))
        claims += finals.comparison(study).is_real
        leads += study.trials[finals.winner(study)].score > study.trials[0].score
    assert 3 <= claims <= 19 and leads > 350
