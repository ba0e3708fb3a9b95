"""The .npz files that hold whole episodes. docs/reference/episodes.md gives the format."""

import contextlib
import functools
import io
import json
import os
import re
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional, Tuple

import numpy as np

from rl_estimator.envs.batches import Episode
from rl_estimator.errors import UserError
from rl_estimator.offline.archives import Archive, Header
from rl_estimator.offline.logged_spaces import encode
from rl_estimator.specs import ACTION_MASK, EnvSpec, Input
from rl_estimator.specs.arrays import Arrays
from rl_estimator.storage.files import require_version, write_atomically
from rl_estimator.system.ram import require_ram

FORMAT_VERSION = 2
MAX_SPACES_CHARACTERS = 1 << 22
_FEW_EPISODES = 1 << 16
_OBJECT_BYTES = 200  # Of each view, dict and tuple that an Episode is made of.
_LENGTHS = "episode_lengths"
_BAD_LENGTHS = f"{_LENGTHS} must list at least one episode, each of at least one step."


class _Column(NamedTuple):
    row_shape: Tuple[int, ...]  # In the file.
    convert: Callable[[np.ndarray], np.ndarray]
    row_bytes: int  # Once converted.


def write_episodes(path: Path, episodes: List[Episode], spec: EnvSpec) -> None:
    data = io.BytesIO()
    actions = [spec.actions.by_part(action) for episode in episodes for action in episode.actions]
    np.savez_compressed(
        data,
        format_version=FORMAT_VERSION,
        spaces=json.dumps(spec.to_json()),
        episode_lengths=[len(episode.rewards) for episode in episodes],
        terminated=[episode.terminated for episode in episodes],
        reward=np.concatenate([episode.rewards for episode in episodes]),
        **{name: [action[name] for action in actions] for name in actions[0]},
        **{
            field.name: np.concatenate([episode.observations[field.name] for episode in episodes])
            for field in spec.inputs
        },
    )
    try:
        write_atomically(path, data.getvalue())
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another file.") from None


def read_episodes(paths: Iterable[Any], spec: EnvSpec, is_bounded: bool = True) -> List[Episode]:
    """`is_bounded` is False for spaces that came from another log, and not from an environment."""
    episodes, held_bytes = [], 0
    for path in paths:
        try:
            with contextlib.closing(Archive(Path(os.path.expanduser(path)))) as archive:
                file = _EpisodeFile(archive, spec, is_bounded)
                held_bytes += file.needed_bytes()
                episodes += file.read(held_bytes)
        except (UserError, MemoryError) as error:
            cause = error if isinstance(error, UserError) else "Memory ran out. Use fewer episodes."
            raise UserError(
                f"The episode file {path} is refused. {cause} See docs/reference/episodes.md."
            ) from None
    return episodes


def stated_spec(path: Path) -> Optional[EnvSpec]:
    with contextlib.closing(Archive(path)) as archive:
        _require_version(archive)
        return _stated_spec(archive) if "spaces" in archive.names else None


def arrays_of(path: Path) -> Tuple[Any, Any, Arrays]:
    """Enough to find the spaces from: observations, actions, and the mask as an `info`."""
    with contextlib.closing(Archive(path)) as archive:

        def read(name: str) -> np.ndarray:
            header = archive.header(name)
            _require_form(name, header, header.shape[1:])
            if not header.size:
                raise UserError(f"{name} holds no values.")
            if name.startswith("observation") and len(header.shape) > 1:
                return np.zeros((0, *header.shape[1:]), header.dtype)
            require_ram(4 * header.nbytes, name, "Use fewer episodes.")
            return archive.read(name)

        def parts(prefix: str) -> Any:
            names = [name for name in archive.names if name.startswith(f"{prefix}_") and name != ACTION_MASK]
            if prefix in archive.names or not names:
                _require_present(archive, [prefix])
                return read(prefix)
            keys = [name[len(prefix) + 1 :] for name in names]
            is_tuple = set(keys) == set(map(str, range(len(keys))))
            return {int(key) if is_tuple else key: read(name) for key, name in zip(keys, names)}

        info = {ACTION_MASK: read(ACTION_MASK)[0]} if ACTION_MASK in archive.names else {}
        return parts("observation"), parts("action"), info


class _EpisodeFile:
    """Once made, its arrays have the right names, types and row shapes. No large one has been read."""

    def __init__(self, archive: Archive, spec: EnvSpec, is_bounded: bool) -> None:
        self._archive = archive
        self._spec = spec
        self._inputs = [field.name for field in spec.inputs]
        self._columns = _columns(spec, is_bounded)
        _require_names(archive, list(self._columns))
        if "spaces" in archive.names and is_bounded:
            _require_same_spaces(archive, spec)
        self._headers = {name: archive.header(name) for name in self._columns}
        if len(self._headers[_LENGTHS].shape) != 1 or not self._headers[_LENGTHS].size:
            raise UserError(_BAD_LENGTHS)
        for name, header in self._headers.items():
            _require_form(name, header, self._columns[name].row_shape)
        self._rows = {name: header.shape[0] for name, header in self._headers.items()}

    def needed_bytes(self) -> int:
        arrays = sum(self._rows[name] * column.row_bytes for name, column in self._columns.items())
        read_whole = max(header.nbytes if header.by_column else 0 for header in self._headers.values())
        return arrays + read_whole + self._rows[_LENGTHS] * (len(self._inputs) + 4) * _OBJECT_BYTES

    def read(self, total_bytes: int) -> List[Episode]:
        """`total_bytes` counts this file and those read before it."""
        fits = functools.partial(
            require_ram, total_bytes, "The episodes up to this file's last", "Use fewer episodes."
        )
        if self._rows[_LENGTHS] > _FEW_EPISODES:  # Then the lengths are a large array themselves.
            self._require_rows(self._rows["reward"], f"reward and {_LENGTHS} call")
            fits()
        lengths = self._read(_LENGTHS)
        if lengths.min() < 1:
            raise UserError(_BAD_LENGTHS)
        self._require_rows(sum(lengths.tolist()), f"{_LENGTHS} calls")  # Python's sum cannot wrap.
        fits()
        return self._split(lengths, {name: self._read(name) for name in self._columns if name != _LENGTHS})

    def _require_rows(self, steps: int, source: str) -> None:
        episodes = self._rows[_LENGTHS]
        for name, rows in self._rows.items():
            by_step = steps + episodes if name in self._inputs else steps
            needed = episodes if name in (_LENGTHS, "terminated") else by_step
            if rows != needed:
                raise UserError(f"{name} has {rows} rows, and {source} for {needed}.")

    def _read(self, name: str) -> np.ndarray:
        """Block by block, since checking a whole array would take several times its memory."""
        start = 0
        for block in self._archive.blocks(name):
            try:
                converted = self._columns[name].convert(block)
            except UserError as error:
                raise _counted_from(start, error) from None
            if not start:
                array = np.empty((self._rows[name], *converted.shape[1:]), converted.dtype)
            array[start : start + len(block)] = converted
            start += len(block)
        return array

    def _split(self, lengths: np.ndarray, arrays: Arrays) -> List[Episode]:
        space, episodes = self._spec.actions, []
        all_actions = space.join([arrays.pop(part.name) for part in space.parts])
        for number, (end, length) in enumerate(zip(np.cumsum(lengths), lengths)):
            taken = slice(end - length, end)
            seen = {name: arrays[name][taken.start + number : end + number + 1] for name in self._inputs}
            actions, terminated = all_actions[taken], bool(arrays["terminated"][number])
            if ACTION_MASK in seen:
                _require_allowed(actions, seen[ACTION_MASK][:-1], self._spec, taken.start)
            episodes.append(Episode(seen, actions, arrays["reward"][taken], terminated))
        return episodes


def _columns(spec: EnvSpec, is_bounded: bool) -> Dict[str, _Column]:
    def column(field: Input) -> _Column:
        row_bytes = int(np.prod(field.shape)) * np.dtype(field.dtype).itemsize
        return _Column(field.shape, functools.partial(field.convert, batched=True), row_bytes)

    def action_column(name: str, space: Any) -> _Column:
        # Four bytes a value, once as read and once as joined.
        return _Column(
            space.shape, functools.partial(encode, space, name, is_bounded), 8 * int(np.prod(space.shape))
        )

    return {
        _LENGTHS: column(Input(_LENGTHS, "box", (), "int64")),
        **{field.name: column(field) for field in spec.inputs},
        **{part.name: action_column(part.name, part.space) for part in spec.actions.parts},
        "reward": column(Input("reward", "box", (), "float64")),
        "terminated": column(Input("terminated", "box", (), "bool")),
    }


def _require_version(archive: Archive) -> None:
    if "format_version" in archive.names:
        header = archive.header("format_version")
        is_number = header.shape == () and header.dtype.kind in "biu"
        require_version(archive.read("format_version").item() if is_number else None, FORMAT_VERSION, "It")


def _require_present(archive: Archive, names: List[str]) -> None:
    for name in names:
        if name not in archive.names:
            raise UserError(f"It has no {name}, only {', '.join(archive.names):.500}.")


def _require_names(archive: Archive, needed: List[str]) -> None:
    _require_version(archive)  # First, since a later version may have other arrays.
    _require_present(archive, ["format_version", *needed])
    for name in archive.names:
        if name.startswith(("observation", ACTION_MASK)) and name not in needed:
            raise UserError(f"It has {name:.80}, which this environment lacks.")


def _require_form(name: str, header: Header, row_shape: Tuple[int, ...]) -> None:
    if header.dtype.kind not in "biuf":
        raise UserError(f"{name} has the type {header.dtype!s:.80}. It must hold numbers.")
    if not header.shape or header.shape[1:] != row_shape:
        wanted = ", ".join(["rows", *map(str, row_shape)])
        raise UserError(f"{name} has shape {list(header.shape)!s:.80}. It must be [{wanted}].")


def _counted_from(start: int, error: UserError) -> UserError:
    """The error about a block, with its row numbered as in the whole array."""
    return UserError(re.sub(r"^(\w+\[)(\d+)", lambda at: f"{at[1]}{start + int(at[2])}", str(error)))


def _require_allowed(actions: np.ndarray, masks: np.ndarray, spec: EnvSpec, start: int) -> None:
    allowed = spec.actions.allows(masks, actions)
    if not allowed.all():
        raise UserError(f"action[{start + allowed.argmin()}] is forbidden by the action_mask before it.")


def _stated_spec(archive: Archive) -> EnvSpec:
    header = archive.header("spaces")
    if header.nbytes > 4 * MAX_SPACES_CHARACTERS:
        raise UserError(f"spaces is longer than the limit of {MAX_SPACES_CHARACTERS:,} characters.")
    try:
        if header.shape or header.dtype.kind != "U":
            raise TypeError
        # NumPy's own decoding fails with SystemError on a code that Unicode lacks.
        codes = archive.read("spaces").astype(header.dtype.newbyteorder("<")).tobytes()
        recorded = EnvSpec.from_json(json.loads(codes.decode("utf-32-le").rstrip("\0")))
        _columns(recorded, True)  # Fails on shapes and types that are none.
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
        raise UserError("spaces is not a description that rl_estimator wrote. Leave it out.") from None
    return recorded


def _require_same_spaces(archive: Archive, spec: EnvSpec) -> None:
    recorded = _stated_spec(archive).encoded_as(spec)
    for theirs, ours in zip((recorded.actions, *recorded.inputs), (spec.actions, *spec.inputs)):
        if theirs != ours:
            name = getattr(ours, "name", "action")
            raise UserError(f"Its {name} is {theirs!s:.500}, and this environment's is {ours!s:.500}.")
