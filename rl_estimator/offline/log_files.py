"""Finds the files of a log, and hands each to the reader of its kind. docs/reference/tables.md lists them."""

import contextlib
import os
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, List, Optional

from rl_estimator.config.schema import Config, DataConfig
from rl_estimator.envs.batches import Episode
from rl_estimator.envs.masks import TO_DO_WITHOUT
from rl_estimator.errors import UserError
from rl_estimator.offline.episode_files import arrays_of, read_episodes, stated_spec
from rl_estimator.offline.frames import IN_MEMORY, is_frame
from rl_estimator.offline.hdf5 import MINARI_FILE, read_hdf5
from rl_estimator.offline.log import Log, from_episodes, joined
from rl_estimator.offline.logged_spaces import as_log, implied_spec
from rl_estimator.offline.questions import ask
from rl_estimator.offline.table_files import PARQUET_SUFFIXES, is_parquet
from rl_estimator.offline.tables import read_tables
from rl_estimator.offline.workbooks import WORKBOOK_SUFFIXES
from rl_estimator.specs import ACTION_MASK, EnvSpec

_TABLES = (".csv", ".tsv", ".txt", ".gz", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
_HDF5 = (".hdf5", ".h5", ".hdf")
_OTHERS = (".xls", ".xlsb", ".ods", ".json", ".jsonl", ".pkl", ".pickle", ".arrow", ".feather")
_NOTES = (".txt", ".json")  # In a folder of Parquet files, these describe the data.
_MISREAD = (
    " If the files are unchanged and release 0.2.0 began the run, then it misread them, and the run "
    "cannot resume. It still evaluates and exports."
)


def read_log(
    paths: Iterable[Any],
    config: Config,
    spec: Optional[EnvSpec] = None,
    is_bounded: bool = True,
    time_limit: Optional[int] = None,
    is_new_run: bool = False,
    keeps_others: bool = False,
) -> Log:
    """Without `spec`, the spaces come from the data. `is_bounded` refuses actions beyond a spec's bounds.

    With `is_new_run`, the log's spec may differ from the given one by what a table's gaps and masks need.
    With `keeps_others`, it has what only a user's rule needs of a table: rare labels and further columns.
    """
    found = [file for path in paths for file in files_of(path, config.data)]
    tables, files = [x for x in found if is_table(x)], [x for x in found if not is_table(x)]
    recorded = {}
    for file in (file for file in files if file.suffix.lower() in _HDF5):
        with _refusing(file):
            recorded[file] = read_hdf5(file, config.data, config.env.max_episode_steps or time_limit)
    own = [file for file in files if file not in recorded]
    if spec is None and (recorded or own):
        spec = _spec_of(recorded, own, config)
    if config.data.allowed and not tables and spec and not spec.allowed:
        raise UserError("data.allowed names columns of a table, and this log is none. Leave it out.")
    logs = [read_tables(tables, config.data, spec, is_bounded, is_new_run, keeps_others)] if tables else []
    for file in list(recorded):
        assert spec is not None
        with _refusing(file):
            if recorded[file].masks and not spec.mask and ACTION_MASK not in config.env.omit:
                unused = f"Its infos hold an action mask, and this run's spaces have none. {TO_DO_WITHOUT}"
                ask(config.data, UserError(unused))
            logs.append(as_log(recorded.pop(file), spec, is_bounded))
    if own and spec:
        logs.append(from_episodes(spec, read_episodes(own, spec, is_bounded)))
    return joined(logs)


def as_files(data: Any) -> List[str]:
    """The value of `data.files` for a frame, a path or a list of paths."""
    if is_frame(data):
        return [IN_MEMORY]
    return [str(_expanded(path)) for path in (data if isinstance(data, (list, tuple)) else [data])]


def logs_of(config: Config, frame: Any) -> List[Any]:
    """What a run learns from: the frame that it was given, or else its files."""
    return config.data.files if frame is None else [frame]


def read_again(
    config: Config, spec: EnvSpec, is_bounded: bool, time_limit: Optional[int], digest: str, frame: Any = None
) -> Log:
    """The log of a run that has begun, if its steps are still those of `digest`."""
    way_on = "give a new --model_dir, and this one as train.warm_start_from."
    misread = _MISREAD if config.data.guess else ""
    try:
        log = read_log(logs_of(config, frame), config, spec, is_bounded, time_limit)
    except UserError as error:
        if not (misread and all(map(os.path.exists, config.data.files))):
            raise
        raise UserError(f"{error}{misread} To learn on from mended files, {way_on}") from None
    if log.digest() != digest:
        raise UserError(
            f"The logs hold other steps than this run began on. Give the old ones to resume.{misread} "
            f"To learn on from the logs as they are, {way_on}"
        )
    return log


def read_as_episodes(
    paths: Iterable[Any],
    config: Config,
    spec: EnvSpec,
    is_bounded: bool = True,
    time_limit: Optional[int] = None,
) -> Iterable[Episode]:
    """Episode files keep all that they hold: a terminal observation, and rewards of 64 bits."""
    paths = list(paths)
    if are_episode_files(paths):
        return read_episodes(paths, spec, is_bounded)
    return read_log(paths, config, spec, is_bounded, time_limit).each_episode()


def are_episode_files(paths: Iterable[Any]) -> bool:
    others = _TABLES + _HDF5 + _OTHERS
    return not any(
        is_frame(x) or _expanded(x).suffix.lower() in others or _expanded(x).is_dir() for x in paths
    )


def is_table(file: Any) -> bool:
    return is_frame(file) or file.suffix.lower() in _TABLES or is_parquet(file)


def _expanded(path: Any) -> Path:
    if not isinstance(path, (str, os.PathLike)):
        raise UserError(
            f"data is a {type(path).__name__}. Give a path, a pandas DataFrame or an Arrow table."
        )
    return Path(os.path.expanduser(path))


def files_of(given: Any, data: DataConfig) -> List[Any]:
    """Those of a folder, or else the file or the frame itself."""
    if is_frame(given):
        return [given]
    path = _expanded(given)
    if given == IN_MEMORY:
        raise UserError(
            "This run learned from a table in memory, which is not stored with it. Give that again, as "
            "Experiment(..., data=frame), or the same rows in a file with --data."
        )
    if not path.exists():
        remote = " Only local files are read." if ":/" in str(given) else ""
        raise UserError(f"The log {given} does not exist. Check the path.{remote}")
    if path.suffix.lower() in _OTHERS:
        raise UserError(f"{path} is of a kind that cannot be read. Save it as CSV, .xlsx or Parquet.")
    if path.is_file():
        return [path]
    if not path.is_dir():  # Opening a pipe would wait for a writer.
        raise UserError(f"{path} is not a regular file.")
    minari = [file for file in (path / "data" / MINARI_FILE, path / MINARI_FILE) if file.is_file()]
    found = minari[:1] or _parquet_files(path, data)
    if not found:
        raise UserError(
            f"The folder {path} has neither Parquet files nor Minari's {MINARI_FILE}. Name the files, or "
            "write the Minari data set with data_format='hdf5'."
        )
    return found


def _parquet_files(folder: Path, data: DataConfig) -> List[Path]:
    if (folder / "_delta_log").exists():
        message = f"{folder} is a Delta table, whose files also hold deleted rows. Export it as Parquet."
        ask(data, UserError(message))
    files = sorted(_files_below(folder))
    found = [file for file in files if is_parquet(file)]
    logs = {*_TABLES, *_HDF5, *_OTHERS, ".npz"} - {*PARQUET_SUFFIXES, *_NOTES}
    others = [file for file in files if file.suffix.lower() in logs]
    if found and others:
        message = (
            f"Only the Parquet files of a folder are read, and {others[0]} is none. Move it out, or name "
            "each file with a --data of its own."
        )
        ask(data, UserError(message))
    return found


def _files_below(folder: Path) -> Iterator[Path]:
    """Writers of Parquet begin with . or _ what is unfinished, or no data."""
    try:
        entries = [entry for entry in folder.iterdir() if entry.name[0] not in "._" or "=" in entry.name]
    except OSError as error:
        raise UserError(f"The folder {folder} cannot be read: {error.strerror}.") from None
    for entry in entries:
        if entry.is_dir():
            if entry.resolve() not in (folder.resolve(), *folder.resolve().parents):
                yield from _files_below(entry)
        elif entry.is_file() or entry.is_symlink():
            yield entry


def _spec_of(recorded: Dict[Path, Any], own: List[Path], config: Config) -> EnvSpec:
    observations = [arrays.observations for arrays in recorded.values()]
    actions = [arrays.actions for arrays in recorded.values()]
    masks = [each for arrays in recorded.values() for each in arrays.masks if each is not None]
    info = {ACTION_MASK: masks[0][0]} if masks and ACTION_MASK not in config.env.omit else {}
    for file in own:
        with _refusing(file):
            stated = stated_spec(file)
            if stated:
                return stated
            seen, taken, info = arrays_of(file)
            observations.append(seen)
            actions.append(taken)
    with _refusing([*recorded, *own][0]):
        spaces = next((arrays.spaces for arrays in recorded.values()), (None, None))
        try:
            return implied_spec(observations, actions, config, spaces, info)
        except (KeyError, IndexError, AttributeError):
            raise UserError("The other files have other observations or actions.") from None


@contextlib.contextmanager
def _refusing(file: Path) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"The log {file} is refused. {error} See docs/reference/tables.md.") from None
