import concurrent.futures
import contextlib
from pathlib import Path

import pytest

import rl_estimator as rle
from rl_estimator.runs.jobs import Ending, Pool
from rl_estimator.runs.planning import plan_new
from rl_estimator.runs.tuning import study
from rl_estimator.storage.run_folder import RunFolder
from tests.runs.reports.test_report import make_run


class Scripted:
    """Stands in for training, so that the course of a study can be checked against known scores.

    `score(config)` returns a number or an Ending. A control run ends with `outage`, and is not among `jobs`.
    test_real_studies.py trains.
    """

    def __init__(self):
        self.score = lambda config: 0.0
        self.jobs = []
        self.outage = None

    def submit(self, job):
        future = concurrent.futures.Future()
        if Path(job.model_dir).name == "control":
            future.set_result(Ending(self.outage))
            return future
        self.jobs.append(job)
        if not Path(job.model_dir).exists():
            folder = RunFolder(make_run(Path(job.model_dir), [1.0, 2.0], job.settings))
            folder.write(folder.config(), plan_new(rle.load_config(job.settings)).identity())
        ending = Ending(self.outage) if self.outage else self.score(rle.load_config(job.settings))
        if not isinstance(ending, Ending):
            ending = Ending(result={"state": "finished", "score": float(ending)})
        future.set_result(ending)
        return future


@pytest.fixture
def scripted(monkeypatch):
    script = Scripted()
    pool = contextlib.nullcontext(Pool(1, script.submit))
    monkeypatch.setattr(study, "pool_for", lambda config, at_once: pool)
    return script
