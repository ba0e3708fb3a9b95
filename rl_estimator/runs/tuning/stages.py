"""Takes a study through its search, the choice among its finalists, and the test of the winner."""

import concurrent.futures
import os
import sys
from pathlib import Path
from typing import Callable, Dict, Iterator, List, NamedTuple, Optional

from rl_estimator.config.loading import chosen_settings, load_config
from rl_estimator.config.search_space import value_in
from rl_estimator.config.situation import Settings
from rl_estimator.errors import UserError
from rl_estimator.plans.notes import as_assignments
from rl_estimator.reporting import finals
from rl_estimator.runs.jobs import POLL_SECONDS, Ending, Job, Pool, ending_of
from rl_estimator.runs.tuning.proposals import Proposer
from rl_estimator.runs.tuning.trial import curve_of
from rl_estimator.storage.run_folder import RunFolder
from rl_estimator.storage.study_folder import UNTUNED, Attempt, Rerun, Study, StudyFolder, Trial
from rl_estimator.wording import number

_TASK = "rl_estimator.runs.tuning.trial:train_and_score"
_FAILURES_TO_GIVE_UP = 5
_KILLS_SURVIVED = 1  # A run that is killed again probably needs more memory than there is.
_FOR_EVERY_RUN = {"checkpoint.keep": 1, "checkpoint.export_best_to": None}


class Interrupted(Exception):
    """What has not ended stays unfinished in the study, and resumes."""


class _Work(NamedTuple):
    name: str
    attempt: Attempt
    job: Job
    kills: int = 0


def settings_of(study: Study, trial: int) -> Settings:
    return chosen_settings(load_config(study.settings, study.trials[trial].changes))


class Stages:
    """The study is saved before each run starts, and after each ends."""

    def __init__(
        self,
        study: Study,
        folder: StudyFolder,
        proposer: Proposer,
        pool: Pool,
        interrupted: Callable[[], bool],
    ) -> None:
        self._study = study
        self._folder = folder
        self._proposer = proposer
        self._pool = pool
        self._interrupted = interrupted

    def run(self) -> None:
        study = self._study
        self._complete(self._trials())
        rivals = ", ".join(map(str, finals.finalists(study)))
        if not rivals:
            raise UserError(self._why_there_is_no_finalist())
        self._rerun(finals.choosing_reruns(study), f"Choosing among trials {rivals} on new seeds.")
        winner = finals.winner(study)
        assert winner is not None
        self._rerun(
            finals.testing_reruns(study, winner),
            f"Testing trial {winner} against the untuned settings, on seeds that chose nothing.",
        )

    def _trials(self) -> Iterator[Optional[_Work]]:
        """Lazily, so that each proposal knows all that has ended by then. None asks to wait for an end."""
        study = self._study
        for index in [index for index, trial in enumerate(study.trials) if trial.state == "unfinished"]:
            yield self._trial(index)
        while len(study.trials) < study.total:
            states = [trial.state for trial in study.trials]
            if states.count("failed") >= _FAILURES_TO_GIVE_UP and "finished" not in states:
                if "unfinished" not in states:
                    return
                yield None
                continue
            changes = self._proposer.propose(study.trials) if study.trials else {}
            if changes is None:
                _say(f"The search ends after {len(study.trials)} trials: the space has nothing new to try.")
                study.total = len(study.trials)
                self._folder.write(study)
                return
            study.trials.append(Trial(changes=changes, values=changes))
            yield self._trial(len(study.trials) - 1)

    def _trial(self, index: int) -> _Work:
        study, trial = self._study, self._study.trials[index]
        _say(f"Trial {index} tries {as_assignments(trial.changes) or 'the untuned settings'}.")
        job = self._job(self._folder.trial(index), index, study.search_seed, study.prune and index != UNTUNED)
        return _Work(f"Trial {index}", trial, job)

    def _rerun(self, reruns: List[Rerun], purpose: str) -> None:
        def work(rerun: Rerun) -> _Work:
            if rerun not in self._study.reruns:
                self._study.reruns.append(rerun)
            job = self._job(self._folder.rerun(rerun), rerun.trial, rerun.seed, may_prune=False)
            return _Work(f"Trial {rerun.trial} on seed {rerun.seed}", rerun, job)

        waiting = [rerun for rerun in reruns if rerun.state == "unfinished"]
        if waiting:
            _say(f"{purpose} Runs to go: {len(waiting)}.")
            self._complete(map(work, waiting))

    def _job(self, path: Path, trial: int, seed: int, may_prune: bool) -> Job:
        settings = {**settings_of(self._study, trial), **_FOR_EVERY_RUN, "seed": seed}
        rivals = str(self._folder.path) if may_prune else None
        arguments = {"episodes": self._study.episodes, "rivals": rivals}
        return Job(_TASK, str(path), settings, os.getcwd(), arguments)

    def _complete(self, source: Iterator[Optional[_Work]]) -> None:
        running: Dict["concurrent.futures.Future[Ending]", _Work] = {}
        while not self._interrupted():
            work = next(source, None) if len(running) < self._pool.size else None
            if work is not None:
                self._folder.write(self._study)
                running[self._pool.submit(work.job)] = work
            elif not running:
                return
            else:
                done, _ = concurrent.futures.wait(running, POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
                for future in done:
                    work, ending = running.pop(future), ending_of(future)
                    if self._interrupted():  # The signal may have reached the run too: that is no failure.
                        break
                    if ending.was_killed and work.kills < _KILLS_SURVIVED:
                        _say(f"{work.name} was killed, and resumes.")
                        running[self._pool.submit(work.job)] = work._replace(kills=work.kills + 1)
                    else:
                        self._record(work, ending)
        raise Interrupted

    def _record(self, work: _Work, ending: Ending) -> None:
        attempt, run = work.attempt, RunFolder(work.job.model_dir)
        for name, value in (ending.result or {"state": "failed", "failure": ending.failure}).items():
            setattr(attempt, name, value)
        news = f"failed. {attempt.failure}" if attempt.score is None else f"scores {number(attempt.score)}."
        if isinstance(attempt, Trial):
            attempt.curve = curve_of(run.path)
            if not attempt.changes and attempt.state == "finished":
                used = run.config().flat()
                attempt.values = {key: value_in(used, key) for key in self._study.space}
            if attempt.state == "pruned":
                news = f"is pruned at step {attempt.curve[-1][0]:,}."
            news += f" ({sum(t.state != 'unfinished' for t in self._study.trials)} of {self._study.total})"
        self._folder.write(self._study)
        _say(f"{work.name} {news}")

    def _why_there_is_no_finalist(self) -> str:
        trials = self._study.trials
        failed = [f"\n  trial {index}: {t.failure}" for index, t in enumerate(trials) if t.state == "failed"]
        causes = "".join(failed[:_FAILURES_TO_GIVE_UP])
        if self._study.has_nothing_to_lose:
            return f"All {len(trials)} trials failed. Mend the cause, and run the command again.{causes}"
        return (
            "No trial but the untuned one has finished, so there is nothing to compare. "
            f"Raise --trials, or give another --space and a new --model_dir.{causes}"
        )


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
