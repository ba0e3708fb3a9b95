"""Minari's and D4RL's data sets, read with h5py alone."""

import contextlib
import io
import json
import logging
import re
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.config.schema import DataConfig
from rl_estimator.envs.masks import in_info
from rl_estimator.envs.registries import import_gym
from rl_estimator.errors import UserError
from rl_estimator.offline.questions import ask, doubt_about_last_rewards
from rl_estimator.storage.files import read_json
from rl_estimator.system.importing import import_extra
from rl_estimator.system.ram import require_ram

MINARI_FILE = "main_data.hdf5"
_MOST_METADATA_BYTES = 64 << 20
_COPIES = 3  # As read, as joined, and as checked.
_TIMEOUTS = ("timeouts", "truncations", "truncated")
_TOO_SHORT_TO_HIDE_A_CUT = 4  # Rows. Episodes that ran into each other would somewhere make more.
_FAR_MORE_OFTEN = 5
_FEWEST_REPEATS = 3

logger = logging.getLogger(__name__)


class Recorded(NamedTuple):
    """Rows as a Log has them, in the environment's units. A Dict or Tuple is a dict of its parts."""

    observations: Any
    actions: Any
    rewards: np.ndarray
    bounds: np.ndarray
    terminated: np.ndarray
    spaces: Tuple[Any, Any] = (None, None)  # Of observations and of actions, where the file states them.
    file_rows: Optional[int] = None  # If that is not the count of steps.
    masks: Sequence[Any] = ()  # Each episode's from `infos`, as the file has them, if any episode has some.


def read_hdf5(path: Path, data: DataConfig, time_limit: Optional[int]) -> Recorded:
    """`time_limit` cuts the episodes of a file that does not show its cuts."""
    with _opened(path) as file:
        episodes = [name for name in file if re.fullmatch(r"episode_\d+", name)]
        if episodes:
            return _minari(file, sorted(episodes, key=lambda name: int(name[8:])), path)
        if "observations" not in file:
            raise UserError(
                f"It has neither Minari's episodes nor D4RL's arrays, only {', '.join(file):.300}."
            )
        return _d4rl(file, data, time_limit)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    h5py = import_extra("h5py", "tables")
    try:
        with h5py.File(str(path), "r") as file:
            yield file
    except UserError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"It is cut short or damaged ({error!s:.300}).") from None


def _minari(file: Any, names: List[str], path: Path) -> Recorded:
    beside = path.with_name("metadata.json")
    metadata = read_json(beside, _MOST_METADATA_BYTES) if beside.exists() else file.attrs
    stated = (metadata.get(key) for key in ("observation_space", "action_space"))
    observation_space, action_space = (text and _space(json.loads(text)) for text in stated)
    _require_every_episode(file, names, metadata.get("total_episodes", 0))
    reader, episodes, masks = _Reader(), [], []
    for name in names:
        group = file[name]
        rewards = reader.column(_member(group, "rewards"))
        steps = len(rewards)
        if steps:
            terminated = _has_terminated(reader, group, steps)
            rows = steps + (not terminated)
            observations = reader.tree(_member(group, "observations"), steps + 1, observation_space)
            actions = reader.tree(_member(group, "actions"), steps, action_space)
            mask = in_info(group["infos"]) if hasattr(group.get("infos"), "keys") else None
            masks.append(None if mask is None else reader.read(mask))
            kept = np.minimum(np.arange(rows), steps - 1)
            episodes.append(
                (_rows(observations, slice(rows)), _rows(actions, kept), rewards[kept], terminated)
            )
    if not episodes:
        raise UserError("It holds no step.")
    by_episode = list(zip(*episodes))
    bounds = np.cumsum([0, *map(len, by_episode[2])])
    observations, actions, rewards = map(_joined, by_episode[:3])
    spaces = observation_space, action_space
    recorded = Recorded(observations, actions, rewards, bounds, np.array(by_episode[3], bool), spaces)
    return recorded._replace(masks=masks) if any(mask is not None for mask in masks) else recorded


def _require_every_episode(file: Any, names: List[str], stated: int) -> None:
    if len(names) < stated:
        raise UserError(
            f"It holds {len(names):,} episodes, and its metadata says {stated:,}. Copy it again, or correct "
            "total_episodes if you took some out."
        )
    for name in sorted(set(file) - set(names)):
        if f"{name}/rewards" in file:
            raise UserError(f"{name} holds rewards, and is not named as an episode. Call it episode_NUMBER.")


def _has_terminated(reader: "_Reader", episode: Any, steps: int) -> bool:
    terminated = reader.marks(_member(episode, "terminations"), steps)
    is_early = terminated[:-1]
    if "truncations" in episode:  # An environment that is stepped past its limit goes on saying so.
        truncated = reader.marks(episode["truncations"], steps)
        is_early = is_early | (truncated[:-1] & ~truncated[1:])
    if is_early.any():
        raise UserError(
            f"{episode.name.strip('/')} is marked as ended at step {is_early.argmax()} of {steps}. "
            "Split it there, or clear the mark if it did go on."
        )
    return bool(terminated[-1])


def _d4rl(file: Any, data: DataConfig, time_limit: Optional[int]) -> Recorded:
    reader = _Reader()
    rewards = reader.column(_member(file, "rewards"))
    count = len(rewards)
    if not count:
        raise UserError("It holds no step.")
    observations, actions = (reader.read(_member(file, key), count) for key in ("observations", "actions"))
    terminated = reader.marks(_member(file, "terminals"), count)
    timeouts = [reader.marks(file[key], count) for key in _TIMEOUTS if key in file]
    rows = np.arange(count)
    before_reset = np.any([rows == count - 1, *timeouts], axis=0)
    following = reader.read(file["next_observations"], count) if "next_observations" in file else None
    if following is not None:
        before_reset[:-1] |= _differ(following[:-1], observations[1:])
        if not (timeouts or before_reset[:-1].any()) and terminated[:-1].any():
            following = None  # Even an end leads to the next row, so these are the observations, shifted.
    _ask_about_repeated_ends(
        data, terminated, before_reset[:-1] | ~_differ(observations[1:], observations[:1])
    )
    is_last = terminated | before_reset
    if following is None and not timeouts:
        is_last |= _at_time_limit(data, is_last, terminated, time_limit)
    if data.last_row == "terminated":
        terminated = is_last
    is_cut = is_last & ~terminated
    if following is not None:
        rows = np.repeat(rows, 1 + is_cut)
        observations = observations[rows]
        observations[1:][rows[1:] == rows[:-1]] = following[is_cut]
    else:
        is_first = np.append(True, is_last[:-1])
        doubt = data.last_row == "auto" and doubt_about_last_rewards(rewards, ~is_cut, is_cut, is_first)
        if doubt:
            is_example, question = doubt
            ask(data, UserError(f"See rewards[{is_example.argmax()}]. {question}"))
        rows = rows[~(is_cut & is_first)]  # A cut episode of one row has no step.
        if len(rows) < count:
            logger.warning("%s cut episodes of one row hold no step, and are left out.", count - len(rows))
        observations = observations[rows]
    ends = np.flatnonzero(is_last[rows] & np.append(rows[1:] != rows[:-1], True)[: len(rows)])
    if not len(ends):
        raise UserError("It holds no step.")
    return Recorded(
        observations,
        actions[rows],
        rewards[rows],
        np.append(0, ends + 1),
        terminated[rows[ends]],
        file_rows=count,
    )


def _differ(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """For each row. Rounding to 32 bits is no difference."""
    if these.shape[1:] != those.shape[1:]:
        raise UserError("Its observations and next_observations have different shapes.")
    if these.dtype != those.dtype:
        these, those = these.astype(np.float32), those.astype(np.float32)
    return (these != those).any(axis=tuple(range(1, these.ndim)))


def _ask_about_repeated_ends(data: DataConfig, terminated: np.ndarray, is_reset: np.ndarray) -> None:
    """Some files mark each step near a goal. `is_reset` says which rows are known to lead to a reset."""
    after_a_mark = terminated[1:][terminated[:-1] & ~is_reset]
    elsewhere = terminated[1:][~terminated[:-1]]
    repeats = np.count_nonzero(after_a_mark)
    if repeats < _FEWEST_REPEATS or not len(elsewhere):
        return
    if after_a_mark.mean() >= max(0.5, _FAR_MORE_OFTEN * elsewhere.mean()):
        first = np.argmax(terminated[:-1] & terminated[1:] & ~is_reset)
        question = (
            f"Its terminals are set on row after row, first at row {first}, which would make {repeats:,} "
            "episodes of one step. If they mark steps near a goal, clear those after which the episode went "
            "on. If each is a true end, set timeouts on those rows too."
        )
        ask(data, UserError(question))


def _at_time_limit(
    data: DataConfig, is_last: np.ndarray, terminated: np.ndarray, time_limit: Optional[int]
) -> np.ndarray:
    """The rows after which the environment was reset without a mark."""
    bounds = np.append(0, np.flatnonzero(is_last) + 1)
    lengths = np.diff(bounds)
    if time_limit is None:
        longest, whole = int(lengths.max()), lengths[terminated[is_last]]
        ends_by_the_clock = len(whole) > 1 and (whole == longest).all()
        if longest > _TOO_SHORT_TO_HIDE_A_CUT and not ends_by_the_clock:
            question = (
                f"No timeouts or next_observations show where episodes were cut, and {longest:,} rows pass "
                "without an end. Give the time limit with --set=env.max_episode_steps=STEPS, or the "
                f"environment with --env. If no episode was cut, give {longest} as the limit."
            )
            ask(data, UserError(question))
        time_limit = longest
    steps_taken = np.arange(len(is_last)) - np.repeat(bounds[:-1], lengths) + 1
    return steps_taken % time_limit == 0


class _Reader:
    """Checks each array's size, with those before it, before it is read."""

    def __init__(self) -> None:
        self._bytes = self._checked_bytes = 0

    def read(self, dataset: Any, rows: Optional[int] = None) -> np.ndarray:
        if not getattr(dataset, "shape", None):
            raise UserError(f"{dataset.name} is not an array.")
        if rows not in (None, dataset.shape[0]):
            raise UserError(f"{dataset.name} has {dataset.shape[0]} rows, and the rewards call for {rows}.")
        self._reserve(np.prod(dataset.shape, dtype=float) * dataset.dtype.itemsize)
        return dataset[()]

    def column(self, dataset: Any, rows: Optional[int] = None) -> np.ndarray:
        array = self.read(dataset, rows)
        if array.size != len(array):
            raise UserError(f"{dataset.name} has the shape {array.shape}. It needs one value for each step.")
        return array.reshape(-1)

    def marks(self, dataset: Any, rows: int) -> np.ndarray:
        values = self.column(dataset, rows)
        for row, value in enumerate(values.tolist() if values.dtype != bool else ()):
            if value not in (0, 1):
                raise UserError(f"{dataset.name}[{row}] is {value!r:.50}. Write 1 for an end, and else 0.")
        return values.astype(bool)

    def tree(self, node: Any, rows: int, space: Any) -> Any:
        if hasattr(node, "keys"):
            return {
                key: self.tree(_member(node, name), rows, part) for key, name, part in _parts(node, space)
            }
        array = self.read(node, rows)
        if not _is_jpeg(array[0]):
            return array
        image = import_extra("PIL.Image", "tables")
        pictures = [image.open(io.BytesIO(row.tobytes()), formats=["JPEG"]) for row in array]
        self._reserve(sum(picture.width * picture.height * len(picture.getbands()) for picture in pictures))
        array = np.stack([np.asarray(picture) for picture in pictures])
        return array if space is None else array.reshape(rows, *space.shape)

    def _reserve(self, size: float) -> None:
        self._bytes += int(size)
        if self._bytes > 1.01 * self._checked_bytes:
            require_ram(_COPIES * self._bytes, "Its arrays", "Use fewer episodes.")
            self._checked_bytes = self._bytes


def _member(group: Any, name: str) -> Any:
    if name not in group:
        raise UserError(f"{group.name.strip('/') or 'It'} has no {name}, only {', '.join(group):.300}.")
    return group[name]


def _parts(group: Any, space: Any) -> List[Tuple[Any, str, Any]]:
    """Each one's key, name in the file, and space. Only the space tells a key with a `/` from nested ones."""
    members = getattr(space, "spaces", None)
    if members is None:
        return [(int(name[7:]) if re.fullmatch(r"_index_\d+", name) else name, name, None) for name in group]
    if isinstance(members, tuple):
        return [(index, f"_index_{index}", part) for index, part in enumerate(members)]
    return [(key, key, part) for key, part in members.items()]


def _is_jpeg(row: Any) -> bool:
    """Minari keeps each picture as the bytes of a file."""
    if not isinstance(row, np.ndarray) or row.ndim != 1 or row.dtype != np.uint8:
        return False
    return row[:10].tobytes() == b"\xff\xd8\xff\xe0\x00\x10JFIF"


def _rows(tree: Any, rows: Any) -> Any:
    return {key: _rows(part, rows) for key, part in tree.items()} if isinstance(tree, dict) else tree[rows]


def _joined(trees: Any) -> Any:
    if isinstance(trees[0], dict):
        if any(set(tree) != set(trees[0]) for tree in trees):
            raise UserError("Its episodes have observations or actions with different keys.")
        return {key: _joined([tree[key] for tree in trees]) for key in trees[0]}
    return np.concatenate(trees)


def _space(stated: Dict[str, Any]) -> Any:
    spaces, kind = import_gym().spaces, stated["type"]
    if kind == "Box":
        low, high = (np.array(stated[end], stated["dtype"]) for end in ("low", "high"))
        return spaces.Box(low, high, tuple(stated["shape"]), stated["dtype"])
    if kind == "Discrete":
        return spaces.Discrete(stated["n"], start=stated["start"])
    if kind == "MultiDiscrete":
        space = spaces.MultiDiscrete(stated["nvec"], stated["dtype"])
        space.start = np.array(stated.get("start", 0))
        return space
    if kind == "MultiBinary":
        return spaces.MultiBinary(stated["n"])
    if kind == "Dict":
        return spaces.Dict({key: _space(part) for key, part in stated["subspaces"].items()})
    if kind == "Tuple":
        return spaces.Tuple([_space(part) for part in stated["subspaces"]])
    return spaces.Text(stated.get("max_length", 1))
