"""Whole episodes, and the .npz files that hold them. docs/episodes.md gives the format."""

import io
import json
from pathlib import Path
from typing import Any, Iterable, List, NamedTuple, Optional

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.specs import ACTION_MASK, Arrays, DiscreteActions, EnvSpec, Input, to_array
from rl_estimator.storage.files import READ_ERRORS, require_version, write_atomically

FORMAT_VERSION = 1


class Episode(NamedTuple):
    observations: Arrays  # One more than there are steps.
    actions: np.ndarray  # In the agent's units.
    rewards: np.ndarray
    terminated: bool
    states: Optional[np.ndarray] = None  # The core's, before each observation.

    def rows(self) -> Arrays:
        """As the store takes them."""
        ages = np.arange(len(self.rewards) + 1, dtype=np.int32)
        return {
            **self.observations,
            **({} if self.states is None else {"state": self.states}),
            "action": np.concatenate([np.zeros_like(self.actions[:1]), self.actions]),
            "reward": np.append(0, self.rewards),
            "age": ages,
            "terminated": (ages == ages[-1]) & self.terminated,
        }


def write_episodes(path: Path, episodes: List[Episode], spec: EnvSpec) -> None:
    data = io.BytesIO()
    np.savez_compressed(
        data,
        format_version=FORMAT_VERSION,
        spaces=json.dumps(spec.to_json()),
        episode_lengths=[len(episode.rewards) for episode in episodes],
        terminated=[episode.terminated for episode in episodes],
        action=[spec.actions.to_env(action) for episode in episodes for action in episode.actions],
        reward=np.concatenate([episode.rewards for episode in episodes]),
        **{
            field.name: np.concatenate([episode.observations[field.name] for episode in episodes])
            for field in spec.inputs
        },
    )
    try:
        write_atomically(path, data.getvalue())
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another file.") from None


def read_episodes(paths: Iterable[Any], spec: EnvSpec) -> List[Episode]:
    episodes = []
    for path in paths:
        try:
            episodes += _split(_load(Path(path).expanduser()), spec)
        except UserError as error:
            raise UserError(f"The episode file {path} is refused. {error} See docs/episodes.md.") from None
    return episodes


def _load(path: Path) -> Arrays:
    arrays, problem = {}, "It is missing, cut short or damaged"
    try:
        with open(path, "rb") as file:
            if file.read(2) != b"PK":
                raise ValueError("not an .npz archive")
            file.seek(0)
            archive = np.load(file, allow_pickle=False)
            for name in archive.files:
                problem = f"{name} cannot be read"
                arrays[name] = np.asarray(archive[name])
    except (*READ_ERRORS, MemoryError) as error:
        raise UserError(f"{problem}: {error}.") from None
    return arrays


def _split(arrays: Arrays, spec: EnvSpec) -> List[Episode]:
    names = [field.name for field in spec.inputs]
    for name in ("format_version", "episode_lengths", "terminated", "action", "reward", *names):
        if name not in arrays:
            raise UserError(f"It has no {name}, only {', '.join(sorted(arrays))}.")
    require_version(arrays["format_version"].tolist(), FORMAT_VERSION, "It")
    for name in arrays:
        if name.startswith(("observation", "action_mask")) and name not in names:
            raise UserError(f"It has {name}, which this environment lacks.")
    if "spaces" in arrays:
        _require_same_spaces(str(arrays["spaces"]), spec)
    lengths = to_array(arrays["episode_lengths"], np.int64, "episode_lengths")
    if lengths.ndim != 1 or not len(lengths) or lengths.min() < 1:
        raise UserError("episode_lengths must list at least one episode, each of at least one step.")
    columns = {field.name: field.convert(arrays[field.name], batched=True) for field in spec.inputs}
    columns["action"] = spec.actions.from_env(arrays["action"])
    for name, dtype in (("reward", "float64"), ("terminated", "bool")):
        columns[name] = Input(name, "box", (), dtype).convert(arrays[name], batched=True)
    steps = int(lengths.sum())
    for name, column in columns.items():
        needed = len(lengths) if name == "terminated" else steps + len(lengths) * (name in names)
        if len(column) != needed:
            raise UserError(f"{name} has {len(column)} rows, and episode_lengths calls for {needed}.")
    if ACTION_MASK in columns:
        _require_allowed(
            columns["action"], np.delete(columns[ACTION_MASK], np.cumsum(lengths + 1) - 1, 0), spec
        )
    episodes = []
    for number, (end, length) in enumerate(zip(np.cumsum(lengths), lengths)):
        taken = slice(end - length, end)
        observations = {name: columns[name][taken.start + number : end + number + 1] for name in names}
        terminated = bool(columns["terminated"][number])
        episodes.append(Episode(observations, columns["action"][taken], columns["reward"][taken], terminated))
    return episodes


def _require_allowed(actions: np.ndarray, masks: np.ndarray, spec: EnvSpec) -> None:
    if isinstance(spec.actions, DiscreteActions):
        columns = spec.actions.mask_columns(masks.shape[1])
        needed = actions[:, None] if columns is None else columns[actions]
        allowed = np.take_along_axis(masks, needed, axis=1).all(axis=1)
        if not allowed.all():
            raise UserError(f"action[{allowed.argmin()}] is forbidden by the action_mask before it.")


def _require_same_spaces(text: str, spec: EnvSpec) -> None:
    try:
        recorded = EnvSpec.from_json(json.loads(text))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError("spaces is not a description that rl_estimator wrote. Leave it out.") from None
    for theirs, ours in zip((recorded.actions, *recorded.inputs), (spec.actions, *spec.inputs)):
        if theirs != ours:
            raise UserError(
                f"Its {getattr(ours, 'name', 'action')} is {theirs}, and this environment's is {ours}."
            )
