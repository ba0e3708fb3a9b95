"""A study's folder: `study.json`, which holds all that is known, and the ordinary runs behind it."""

import json
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

from pydantic import BaseModel, Field, FiniteFloat
from typing_extensions import Literal

from rl_estimator.config import migrations
from rl_estimator.runs.comparability import affects_learning
from rl_estimator.storage.files import reading_record, write_atomically, writing_to
from rl_estimator.storage.run_folder import STUDY_MARKER, PathLike, RunFolder, checked_path

FORMAT_VERSION = 2
UNTUNED = 0  # The number of the trial that changes nothing.
MOST_TRIALS = 1000
MOST_RERUNS = 100
_MOST_BYTES = 256 << 20
_SEEDS_A_STUDY = 1000

Curve = List[Tuple[int, float]]


class Attempt(BaseModel):
    """One run, and how it ended."""

    state: Literal["unfinished", "finished", "pruned", "failed"] = "unfinished"
    score: Optional[FiniteFloat] = None  # Of a finished run: its best checkpoint's return on new episodes.
    learned: bool = True  # False if it did no better than random.
    failure: Optional[str] = None  # An unfinished run has one if an outage ended it.


class Trial(Attempt):
    changes: Dict[str, Any]
    values: Dict[str, Any] = {}  # Of the searched keys. The untuned trial's are known once it has run.
    curve: Curve = []  # Its evaluations in training, as steps and return.

    @property
    def best_in_training(self) -> Optional[float]:
        return max((score for _, score in self.curve), default=None)


class Rerun(Attempt):
    trial: int = Field(ge=0)
    seed: int = Field(ge=0)


class Study(BaseModel):
    settings: Dict[str, Any]  # The untuned ones, as the user chose them.
    preset: Optional[Dict[str, Any]] = None
    sources: Dict[str, int] = {}  # From `source_checksums`. Version 1 has none.
    space: Dict[str, Any]
    total: int = Field(default=30, ge=2, le=MOST_TRIALS)
    finalists: int = Field(default=3, ge=1, le=MOST_TRIALS)
    seeds: int = Field(default=5, ge=2, le=MOST_RERUNS)
    episodes: int = Field(default=30, ge=1)
    prune: bool = True
    trials: List[Trial] = []
    reruns: List[Rerun] = []

    @property
    def has_nothing_to_lose(self) -> bool:
        """Such a study starts anew, so that a corrected command can use its folder."""
        return all(trial.failure for trial in self.trials)

    @property
    def search_seed(self) -> int:
        """Far from the small seeds that the user will try the result on."""
        return _SEEDS_A_STUDY * (self.settings.get("seed", 0) + 1)

    @property
    def choosing_seeds(self) -> List[int]:
        """On these the winner is chosen among the finalists."""
        return [self.search_seed + 1 + index for index in range((self.seeds + 1) // 2)]

    @property
    def testing_seeds(self) -> List[int]:
        """On these it meets the untuned settings. Nothing is chosen on them."""
        return [self.search_seed + MOST_RERUNS + 1 + index for index in range(self.seeds)]

    def reruns_of(self, trial: int, seeds: List[int]) -> List[Rerun]:
        """Those that have not begun are new, and not yet the study's."""
        known = {rerun.seed: rerun for rerun in self.reruns if rerun.trial == trial}
        return [known.get(seed) or Rerun(trial=trial, seed=seed) for seed in seeds]


class StudyFolder:
    def __init__(self, path: PathLike) -> None:
        self.path: Path = checked_path(path)
        self.best = self.path / "best.yaml"
        self.trials = self.path / "trials"
        self.control = self.path / "control"
        self._marker = self.path / STUDY_MARKER

    def exists(self) -> bool:
        return self._marker.is_file()

    def trial(self, number: int) -> Path:
        return self.trials / str(number)

    def rerun(self, rerun: Rerun) -> Path:
        return self.path / "reruns" / f"trial_{rerun.trial}" / f"seed_{rerun.seed}"

    def task(self, study: Study) -> Optional[Dict[str, Any]]:
        """The identity of the first trial that has finished, which later runs must match."""
        runs = (RunFolder(self.trial(n)) for n, trial in enumerate(study.trials) if trial.state == "finished")
        return next((run.identity() for run in runs if run.exists()), None)

    def read(self) -> Study:
        remedy = "Restore it from a copy, or give a new --model_dir. The runs beside it open without it."
        with reading_record(self._marker, FORMAT_VERSION, _MOST_BYTES, remedy) as stored:
            study = Study.model_validate(stored)
            if any((a.state == "finished") == (a.score is None) for a in (*study.trials, *study.reruns)):
                raise TypeError
        if stored["format_version"] == 1:
            study.settings = self._from_version_1(study.settings)
        return study

    def _from_version_1(self, settings: Dict[str, Any]) -> Dict[str, Any]:
        """The first defaults live on only in runs that had them, so the untuned trial gives their values."""
        settings, has_first_defaults = migrations.without_version(settings)
        untuned = RunFolder(self.trial(UNTUNED))
        if has_first_defaults and untuned.exists():
            values = {key: value for key, value in untuned.settings().items() if affects_learning(key)}
            settings = {**values, **settings}
        return migrations.with_reading_of_logs(settings)

    def write(self, study: Study) -> None:
        stored = {"format_version": FORMAT_VERSION, **study.model_dump()}
        with writing_to(self.path):
            write_atomically(self._marker, json.dumps(stored).encode())
