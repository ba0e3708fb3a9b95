"""From a study's scores to its finalists, its winner, and whether that is really better.

Each choice is tested on seeds that had no part in it. A score that was picked for being high runs high.
"""

from typing import List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.envs.rollouts import confidence_interval
from rl_estimator.errors import number
from rl_estimator.runs.tuning.study_folder import UNTUNED, Attempt, Rerun, Study


def finalists(study: Study) -> List[int]:
    """The best finished trials so far, best first, without the untuned one."""
    ranked = sorted((-t.score, index) for index, t in enumerate(study.trials) if t.score is not None)
    return [index for _, index in ranked if index != UNTUNED][: study.finalists]


def choosing_reruns(study: Study) -> List[Rerun]:
    """None where there is nothing to choose."""
    rivals = finalists(study)
    reruns = [rerun for trial in rivals for rerun in study.reruns_of(trial, study.choosing_seeds)]
    return reruns if len(rivals) > 1 else []


def winner(study: Study) -> Optional[int]:
    """The finalist that failed least often, and then scored best. None until that is known."""

    def merit(trial: int) -> Tuple[int, float]:
        scores = _scores(study.reruns_of(trial, study.choosing_seeds))
        return len(scores), sum(scores)

    if len(study.trials) < study.total or not _have_ended([*study.trials, *choosing_reruns(study)]):
        return None
    rivals = finalists(study)
    return max(rivals, key=merit) if rivals else None


def testing_reruns(study: Study, trial: int) -> List[Rerun]:
    return study.reruns_of(UNTUNED, study.testing_seeds) + study.reruns_of(trial, study.testing_seeds)


class Comparison(NamedTuple):
    winner: int
    tuned: List[Rerun]
    untuned: List[Rerun]  # On the same seeds, in the same order.

    @property
    def pairs(self) -> List[Tuple[float, float]]:
        """Tuned and untuned scores, of the seeds on which both finished."""
        both = ((one.score, other.score) for one, other in zip(self.tuned, self.untuned))
        return [(one, other) for one, other in both if one is not None and other is not None]

    @property
    def means(self) -> Optional[List[float]]:
        return np.mean(self.pairs, axis=0).tolist() if self.pairs else None

    @property
    def gain(self) -> Optional[float]:
        return self.means[0] - self.means[1] if self.means else None

    @property
    def interval(self) -> Optional[List[float]]:
        gains = [one - other for one, other in self.pairs]
        return confidence_interval(gains) if len(gains) > 1 else None

    @property
    def extra_failures(self) -> int:
        """How many more of the winner's runs failed."""
        return len(_scores(self.untuned)) - len(_scores(self.tuned))

    @property
    def is_real(self) -> bool:
        return self.interval is not None and self.interval[0] > 0 and self.extra_failures <= 0

    @property
    def best(self) -> int:
        """The better bet, even where the gain is not proven."""
        is_ahead = self.extra_failures < 0 or (not self.extra_failures and (self.gain or 0) > 0)
        return self.winner if is_ahead else UNTUNED

    def sentences(self) -> List[str]:
        kept, name = self.tuned if self.best == self.winner else self.untuned, f"trial {self.winner}"
        said = [self._verdict()]
        if self.means and self.interval:
            (tuned, untuned), (low, high) = self.means, self.interval
            said.append(
                f"On {len(self.pairs)} fresh seeds, {name} returns {number(tuned)} and the untuned settings "
                f"{number(untuned)}: a gain of {number(tuned - untuned)}, with a 95% interval from "
                f"{number(low)} to {number(high)}."
            )
        for who, reruns in ((name.capitalize(), self.tuned), ("The untuned settings", self.untuned)):
            causes = [rerun.failure for rerun in reruns if rerun.state == "failed"]
            if causes:
                said.append(f"{who} failed on {len(causes)} of {len(reruns)} seeds. The first: {causes[0]}")
        if self.best == UNTUNED:
            said.append("best.yaml holds the untuned settings.")
        elif self.is_real or self.extra_failures:
            said.append(f"best.yaml holds the settings of {name}.")
        else:
            said.append(
                f"best.yaml holds the settings of {name}, whose lead may be luck. More --reruns can tell."
            )
        hopeless = sum(not rerun.learned for rerun in kept)
        if hopeless:
            said.append(f"On {hopeless} of {len(kept)} seeds, those did no better than random.")
        return said

    def _verdict(self) -> str:
        if self.is_real:
            return "Tuning found a real gain."
        if self.interval is None:
            return "No gain can be measured, since too many of the last runs failed."
        return "Tuning found no real gain."


def comparison(study: Study) -> Optional[Comparison]:
    """None until the study has ended."""
    trial = winner(study)
    if trial is None or not _have_ended(testing_reruns(study, trial)):
        return None
    return Comparison(trial, *(study.reruns_of(each, study.testing_seeds) for each in (trial, UNTUNED)))


def _scores(attempts: Sequence[Attempt]) -> List[float]:
    return [attempt.score for attempt in attempts if attempt.score is not None]


def _have_ended(attempts: Sequence[Attempt]) -> bool:
    return all(attempt.state != "unfinished" for attempt in attempts)
