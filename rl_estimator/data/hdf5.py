"""Minari's and D4RL's data sets, read with h5py alone."""

import contextlib
import io
import json
import re
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from rl_estimator.envs.registries import import_gym
from rl_estimator.errors import UserError
from rl_estimator.importing import import_extra
from rl_estimator.ram import require_ram
from rl_estimator.storage.files import read_json

MINARI_FILE = "main_data.hdf5"
_MOST_METADATA_BYTES = 64 << 20
_COPIES = 3  # As read, as joined, and as checked.


class Recorded(NamedTuple):
    """Rows as a Log has them, in the environment's units. A Dict or Tuple is a dict of its parts."""

    observations: Any
    actions: Any
    rewards: np.ndarray
    bounds: np.ndarray
    terminated: np.ndarray
    spaces: Tuple[Any, Any] = (None, None)  # Of observations and of actions, where the file states them.
    file_rows: Optional[int] = None  # If that is not the count of steps.


def read_hdf5(path: Path) -> Recorded:
    with _opened(path) as file:
        episodes = [name for name in file if re.fullmatch(r"episode_\d+", name)]
        if episodes:
            return _minari(file, sorted(episodes, key=lambda name: int(name[8:])), path)
        if "observations" not in file:
            raise UserError(
                f"It has neither Minari's episodes nor D4RL's arrays, only {', '.join(file):.300}."
            )
        return _d4rl(file)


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
    spaces = tuple(text and _space(json.loads(text)) for text in stated)
    reader, episodes = _Reader(), []
    for name in names:
        group = file[name]
        rewards, ends = (reader.read(_member(group, key)).reshape(-1) for key in ("rewards", "terminations"))
        steps = len(rewards)
        if steps:
            rows = steps + (not ends[-1])
            observations = reader.tree(_member(group, "observations"), steps + 1, spaces[0])
            actions = reader.tree(_member(group, "actions"), steps, spaces[1])
            kept = np.minimum(np.arange(rows), steps - 1)
            episodes.append((_rows(observations, slice(rows)), _rows(actions, kept), rewards[kept], ends[-1]))
    if not episodes:
        raise UserError("It holds no step.")
    by_episode = list(zip(*episodes))
    bounds = np.cumsum([0, *map(len, by_episode[2])])
    observations, actions, rewards = map(_joined, by_episode[:3])
    return Recorded(
        observations, actions, rewards, bounds, np.array(by_episode[3], bool), (spaces[0], spaces[1])
    )


def _d4rl(file: Any) -> Recorded:
    reader = _Reader()
    rewards = reader.read(_member(file, "rewards")).reshape(-1)
    count = len(rewards)
    if not count:
        raise UserError("It holds no step.")
    observations, actions = (reader.read(_member(file, key), count) for key in ("observations", "actions"))
    terminated = reader.read(_member(file, "terminals"), count).reshape(count).astype(bool)
    is_last = terminated | (np.arange(count) == count - 1)
    if "timeouts" in file:
        is_last |= reader.read(file["timeouts"], count).reshape(count).astype(bool)
    rows = np.arange(count)
    if "next_observations" in file:
        following = reader.read(file["next_observations"], count)
        if "timeouts" not in file:
            is_last[:-1] |= (following[:-1] != observations[1:]).reshape(count - 1, -1).any(axis=1)
        is_cut = is_last & ~terminated
        rows = np.repeat(rows, 1 + is_cut)
        observations = observations[rows]
        observations[1:][rows[1:] == rows[:-1]] = following[is_cut]
    else:  # A cut episode of one row has no step.
        rows = rows[~(is_last & ~terminated & np.append(True, is_last[:-1]))]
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

    def tree(self, node: Any, rows: int, space: Any) -> Any:
        if hasattr(node, "keys"):
            keys = {name: int(name[7:]) if re.fullmatch(r"_index_\d+", name) else name for name in node}
            return {key: self.tree(node[name], rows, space and space[key]) for name, key in keys.items()}
        array, shape = self.read(node, rows), getattr(space, "shape", None) or ()
        if len(shape) < 2 or array.ndim > 2 or space.dtype != np.uint8:
            return array
        self._reserve(rows * np.prod(shape, dtype=float))
        image = import_extra("PIL.Image", "tables")  # Minari keeps each picture as a JPEG.
        pictures = (image.open(io.BytesIO(row.tobytes()), formats=["JPEG"]) for row in array)
        return np.stack([np.asarray(picture).reshape(shape) for picture in pictures])

    def _reserve(self, size: float) -> None:
        self._bytes += int(size)
        if self._bytes > 1.01 * self._checked_bytes:
            require_ram(_COPIES * self._bytes, "Its arrays", "Use fewer episodes.")
            self._checked_bytes = self._bytes


def _member(group: Any, name: str) -> Any:
    if name not in group:
        raise UserError(f"{group.name.strip('/') or 'It'} has no {name}, only {', '.join(group):.300}.")
    return group[name]


def _rows(tree: Any, rows: Any) -> Any:
    return {key: _rows(part, rows) for key, part in tree.items()} if isinstance(tree, dict) else tree[rows]


def _joined(trees: Any) -> Any:
    if isinstance(trees[0], dict):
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
