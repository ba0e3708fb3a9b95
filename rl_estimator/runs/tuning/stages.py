"""Takes a study through its search, the choice among its finalists, and the test of the winner.

A run that fails may have met an outage: its simulator's server is down, or the disk is full. Its settings
are blamed only if it fails twice, and a short control run on sound settings works after each failure.
"""

import concurrent.futures
import os
import shutil
import sys
from pathlib import Path
from typing import Callable, Dict, Iterator, List, NamedTuple, Optional

from rl_estimator.algorithms.record import Settings
from rl_estimator.config.loading import as_assignments, load_config
from rl_estimator.config.search_space import value_in
from rl_estimator.errors import UserError, number
from rl_estimator.runs import comparability
from rl_estimator.runs.jobs import POLL_SECONDS, Ending, Job, Pool, ending_of
from rl_estimator.runs.tuning import finals
from rl_estimator.runs.tuning.proposals import Proposer
from rl_estimator.runs.tuning.study_folder import UNTUNED, Attempt, Rerun, Study, StudyFolder, Trial
from rl_estimator.runs.tuning.trial import curve_of
from rl_estimator.storage.run_folder import RunFolder

_TASK = "rl_estimator.runs.tuning.trial:train_and_score"
_FAILURES_TO_GIVE_UP = 5
_KILLS_SURVIVED = 1  # A run that is killed again probably needs more memory than there is.
_FOR_EVERY_RUN = {"checkpoint.keep": 1, "checkpoint.export_best_to": None}
# It takes a step, saves and is scored. Inside warm-up there would be no policy to score.
_FOR_THE_CONTROL = {"train.max_seconds": 1e-9, "train.warmup_steps": 0}
_CONTROL_EPISODES = 2


class Interrupted(Exception):
    """What has not ended stays unfinished in the study, and resumes."""


class _Work(NamedTuple):
    name: str
    attempt: Attempt
    job: Job
    kills: int = 0
    has_failed: bool = False


def settings_of(study: Study, trial: int) -> Settings:
    return load_config(study.settings, study.trials[trial].changes).choices()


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
        self._outage: Optional[str] = None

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
        verb = "retries" if trial.failure else "tries"
        _say(f"Trial {index} {verb} {as_assignments(trial.changes) or 'the untuned settings'}.")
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
        """After an outage nothing new starts, and the runs under way end by themselves."""
        running: Dict["concurrent.futures.Future[Ending]", _Work] = {}
        while not self._interrupted():
            work = next(source, None) if len(running) < self._pool.size and not self._outage else None
            if work is not None:
                work.attempt.failure = None
                self._folder.write(self._study)
                running[self._pool.submit(work.job)] = work
            elif running:
                done, _ = concurrent.futures.wait(running, POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
                for future in done:
                    again = self._settle(running.pop(future), ending_of(future))
                    if again:
                        running[self._pool.submit(again.job)] = again
            elif self._outage:
                raise UserError(
                    f"The study stops, since its runs fail whatever their settings. {self._outage}\n"
                    "Mend the cause, and run the same command again. No trial is lost."
                )
            else:
                return
        raise Interrupted

    def _settle(self, work: _Work, ending: Ending) -> Optional[_Work]:
        """Records how a run has ended, or returns it to be run again."""
        if self._interrupted():  # The signal may have reached the run too: that is no failure.
            raise Interrupted
        if ending.was_killed and work.kills < _KILLS_SURVIVED:
            _say(f"{work.name} was killed, and resumes.")
            return work._replace(kills=work.kills + 1)
        if ending.failure:
            self._outage = self._outage or (ending.failure if ending.is_outage else self._control_failure())
            if self._outage:
                work.attempt.failure = ending.failure
                self._folder.write(self._study)
                return None
            if not (work.has_failed or ending.was_killed):
                _say(f"{work.name} failed, and gets another try. {ending.failure}")
                return work._replace(has_failed=True)
        else:
            self._require_same_task(RunFolder(work.job.model_dir))
        self._record(work, ending)
        return None

    def _control_failure(self) -> Optional[str]:
        study, path = self._study, self._folder.control
        sound = next((n for n, trial in enumerate(study.trials) if trial.state == "finished"), UNTUNED)
        job = self._job(path, sound, study.search_seed, may_prune=False)
        job.settings.update(_FOR_THE_CONTROL)
        job.arguments["episodes"] = _CONTROL_EPISODES
        shutil.rmtree(path, ignore_errors=True)
        future = self._pool.submit(job)
        while not (future.done() or self._interrupted()):
            concurrent.futures.wait([future], POLL_SECONDS)
        if self._interrupted():
            raise Interrupted
        failure = ending_of(future).failure
        if not failure:
            shutil.rmtree(path, ignore_errors=True)
        return failure

    def _require_same_task(self, run: RunFolder) -> None:
        """A log can also be replaced while the study runs."""
        task = self._folder.task(self._study)
        difference = task and comparability.task_difference(task, run.identity())
        if difference:
            shutil.rmtree(run.path)  # It could not resume on the study's own task.
            raise comparability.changed_task(difference)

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
