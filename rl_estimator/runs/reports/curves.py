"""Run folders as curves and settings."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from rl_estimator.errors import UserError, as_text
from rl_estimator.runs.comparability import difference
from rl_estimator.runs.reports.statistics import interquartile_interval, interquartile_mean
from rl_estimator.runs.seeds_folder import SeedsFolder
from rl_estimator.runs.tuning import finals
from rl_estimator.runs.tuning.study_folder import UNTUNED, Study, StudyFolder
from rl_estimator.runs.verdict import Verdict, judge
from rl_estimator.storage.checkpoints import STATE, Checkpoints
from rl_estimator.storage.files import DamagedError, load_state
from rl_estimator.storage.metrics_file import MetricsReader, warn_if_cut
from rl_estimator.storage.run_folder import PathLike, RunFolder, checked_path

_MOST_POINTS = 200


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class Band(NamedTuple):
    x: np.ndarray
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Run(NamedTuple):
    settings: Dict[str, Any]
    records: List[Dict[str, Any]]
    time_limit: Optional[int] = None

    def verdict(self) -> Verdict:
        """Too early to warn, while the run is unfinished."""
        verdict = judge(self.records, self.settings, self.time_limit)
        is_over = self.reached("env_steps") >= self.settings["train.env_steps"]
        return verdict if is_over else verdict._replace(learned=None, warnings=[])

    def best(self) -> Optional[Dict[str, Any]]:
        """The evaluation of the checkpoint that the run chose."""
        evaluations = [record for record in self.records if record["kind"] == "eval"]
        step = evaluations[-1].get("best_env_steps") if evaluations else None
        return next((line for line in reversed(evaluations) if line["env_steps"] == step), None)

    def curve(self, kind: str, name: str, against: str = "env_steps") -> Curve:
        points = [
            (record[against], record[name])
            for record in self.records
            if record["kind"] == kind and isinstance(record.get(name), (int, float))
        ]
        table = np.array(points, float).reshape(-1, 2)
        return Curve(*table[np.isfinite(table).all(axis=1)].T)

    def reached(self, name: str) -> float:
        return self.records[-1][name] if self.records else 0


class Group(NamedTuple):
    """One run, or the seeds of one parent folder."""

    name: str
    runs: List[Run]
    unstarted: int = 0
    episode: Optional[Dict[str, Any]] = None  # As `Scores` has it, of the first run.

    def curves(self, kind: str, name: str, against: str = "env_steps") -> List[Curve]:
        return [curve for curve in (run.curve(kind, name, against) for run in self.runs) if len(curve.x)]

    def seconds(self) -> Dict[str, float]:
        """By activity, summed over the seeds. `other` is the rest of their wall time."""
        totals: Dict[str, float] = {}
        wall = 0.0
        for run in self.runs:
            lines = [record for record in run.records if record["kind"] == "train"]
            wall += lines[-1]["wall_seconds"] if lines else 0
            for key, value in (item for line in lines for item in line.items()):
                if key.startswith("seconds_"):
                    activity = key[len("seconds_") :]
                    totals[activity] = totals.get(activity, 0) + value
        return {**totals, "other": max(wall - sum(totals.values()), 0)} if wall else {}

    def setting(self, key: str) -> str:
        """As text. Where the seeds disagree, every value."""
        texts = [as_text(run.settings[key]) for run in self.runs]
        return ", ".join(dict.fromkeys(texts))


def load_groups(folders: Sequence[PathLike]) -> List[Group]:
    groups = []
    for name, path in _named(folders).items():
        seeds, study = SeedsFolder(path), StudyFolder(path)
        if seeds.exists():
            groups += _alike_groups(name, list(seeds.runs().values()))
        elif study.exists():
            for who, runs in _contenders(study).items():
                groups += _alike_groups(f"{name}: {who}", runs)
        else:
            groups.append(_group(name, [RunFolder(path)]))
            if not groups[-1].runs:
                raise UserError(
                    f"{path} holds no run. Name runs, parents of seeds or studies, such as runs/*."
                )
    return groups


def load_studies(folders: Sequence[PathLike]) -> Dict[str, Study]:
    found = {name: StudyFolder(path) for name, path in _named(folders).items()}
    return {name: folder.read() for name, folder in found.items() if folder.exists()}


def _named(folders: Sequence[PathLike]) -> Dict[str, Path]:
    paths = [checked_path(folder) for folder in folders]
    shared = os.path.commonpath([path.parent for path in paths])
    return {os.path.relpath(path, shared): path for path in paths}


def _alike_groups(name: str, listed: List[RunFolder]) -> List[Group]:
    """One group, unless some of the seeds are another experiment."""
    alike: List[List[RunFolder]] = []
    for run in filter(_has_begun, listed):
        twins = next((runs for runs in alike if not difference(runs[0], run)), None)
        if twins:
            twins.append(run)
        else:
            alike.append([run])
    if len(alike) < 2:
        return [_group(name, listed)]
    return [_group(f"{name}: {', '.join(run.path.name for run in runs)}", runs) for runs in alike]


def _has_begun(run: RunFolder) -> bool:
    return run.has_config() or (run.exists() and bool(Checkpoints(run.path).all()))


def _group(name: str, listed: List[RunFolder]) -> Group:
    started = list(filter(_has_begun, listed))
    runs = [Run(run.config().flat(), _records(run), run.identity()["time_limit"]) for run in started]
    return Group(name, runs, len(listed) - len(started), _episode(started[0]) if started else None)


def _episode(run: RunFolder) -> Optional[Dict[str, Any]]:
    for checkpoint in reversed(Checkpoints(run.path).all()):
        with contextlib.suppress(DamagedError):  # A live run may also have pruned it.
            return load_state(checkpoint.path / STATE).get("evaluate", {}).get("episode")
    return None


def _contenders(folder: StudyFolder) -> Dict[str, List[RunFolder]]:
    """The runs of a study's test; or until then, its untuned trial and the one in the lead."""
    study = folder.read()
    winner = finals.winner(study)
    if winner is None:
        paths = {trial: [folder.trial(trial)] for trial in (UNTUNED, *finals.finalists(study)[:1])}
    else:
        paths = {t: [*map(folder.rerun, study.reruns_of(t, study.testing_seeds))] for t in (UNTUNED, winner)}
    return {"untuned" if t == UNTUNED else f"trial {t}": [*map(RunFolder, runs)] for t, runs in paths.items()}


def _records(run: RunFolder) -> List[Dict[str, Any]]:
    manifest = Checkpoints(run.path).newest_manifest()
    if manifest:
        # Release 0.1.0 did not record the size, but a run that has an evaluation has logged it.
        warn_if_cut(run.path, manifest.get("metrics_size", 1 if manifest["best"] else 0))
    return MetricsReader(run.path).read_new()


def thinned(curve: Curve) -> Curve:
    """With neighbours averaged, if it has more points than a chart can show."""
    if len(curve.x) <= _MOST_POINTS:
        return curve
    starts = np.arange(0, len(curve.x), math.ceil(len(curve.x) / _MOST_POINTS))
    counts = np.diff(starts, append=len(curve.x))
    return Curve(*(np.add.reduceat(values, starts) / counts for values in curve))


def combine(curves: Sequence[Curve]) -> Optional[Band]:
    """Over the span that every curve covers, so that each point rests on the same seeds."""
    if not curves:
        return None
    first, last = max(curve.x[0] for curve in curves), min(curve.x[-1] for curve in curves)
    if first > last:
        return None
    x = np.unique(np.concatenate([curve.x for curve in curves]).clip(first, last))
    if len(x) > _MOST_POINTS:
        x = np.linspace(first, last, _MOST_POINTS)
    values = np.array([np.interp(x, *curve) for curve in curves])
    return Band(x, interquartile_mean(values), *interquartile_interval(values))
