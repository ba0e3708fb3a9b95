"""An export's version folders and its policy.json. No TensorFlow."""

import functools
import json
import operator
import os
import re
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.specs import Actions, EnvSpec, Input
from rl_estimator.specs.items import Items, items_in, open_shape
from rl_estimator.storage.files import DamagedError, require_version

FORMAT_VERSION = 3  # From 3 on, a size of -1 beside the batch's is the number of items.
DESCRIPTION = "policy.json"
ONNX_MODEL = "model.onnx"
C_SOURCE, C_HEADER = "policy.c", "policy.h"
SAVED_MODEL = "saved_model.pb"
USED_NUMBERS = ".published"  # An empty file for each number, which stays when its version is deleted.

MAX_VERSION = 2**63 - 1  # TensorFlow Serving's own limit.
MAX_DESCRIPTION_BYTES = 16 << 20
MAX_GRAPH_BYTES = 2 << 30  # No protocol buffer is larger.
MAX_ROW_VALUES = 1 << 26
MAX_MASK_TABLE = 1 << 22  # A mask with a flag for each choice is applied through a table of all combinations.


class VersionNumber(int):
    """Its `str` is the name of its folder, which may have leading zeros."""

    _name: str

    def __new__(cls, name: str) -> "VersionNumber":
        number = super().__new__(cls, name)
        number._name = name
        return number

    def __str__(self) -> str:
        return self._name


def versions(export_dir: Path) -> List[VersionNumber]:
    """Lowest first. Of two spellings of a number, the last in sorted order counts."""
    names = sorted(os.listdir(export_dir)) if export_dir.is_dir() else []
    by_number = {int(name): VersionNumber(name) for name in names if re.fullmatch("[0-9]+", name)}
    return sorted(number for number in by_number.values() if number <= MAX_VERSION)


def require_file(path: Path, limit: int) -> None:
    try:
        size, is_regular = path.stat().st_size, path.is_file()
    except OSError as error:
        raise DamagedError(f"{path} cannot be read ({error.strerror}). Export the policy again.") from None
    if not is_regular:  # Opening a pipe would wait for a writer.
        raise DamagedError(f"{path} is not a regular file. Export the policy again.")
    if size > limit:
        raise DamagedError(f"{path} is larger than the limit of {limit:,} bytes. Export the policy again.")


def read_description(version_folder: Path) -> Dict[str, Any]:
    path = version_folder / DESCRIPTION
    require_file(path, MAX_DESCRIPTION_BYTES)
    try:
        description = json.loads(path.read_bytes(), parse_int=_short_integer)
        version = description["format_version"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedError(f"{path} cannot be read ({error!s:.300}). Export the policy again.") from None
    require_version(version, FORMAT_VERSION, f"The export in {version_folder}")
    try:
        _check(description)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{error}" if isinstance(error, UserError) else f"{error!r}"
        raise DamagedError(f"{path} is damaged ({cause:.300}). Export the policy again.") from None
    return description


def history_steps(description: Dict[str, Any]) -> int:
    """How many actions the export's state records."""
    steps = description.get("config", {}).get("network", {}).get("history")
    return steps if type(steps) is int else 0


def items_of(description: Dict[str, Any]) -> Optional[Items]:
    parts = description.get("config", {}).get("network", {}).get("items")
    return items_in(EnvSpec.from_json(description["spaces"]), parts)


def _short_integer(digits: str) -> int:
    if len(digits) > 1000:  # Python reads an integer in quadratic time.
        raise ValueError("a number has more than 1,000 digits")
    return int(digits)


def _check(description: Dict[str, Any]) -> None:
    """Arrays are made from these sizes before the model can contradict them."""
    spec, state_size = EnvSpec.from_json(description["spaces"]), description["state_size"]
    _require(isinstance(description["format"], str), "format is not text")
    _require(type(state_size) is int and bool(spec.observations), "it lacks a state size or an observation")
    fields = [*spec.inputs, *[Input("state", "box", (state_size,), "float32")] * bool(state_size)]
    values = sum(_size(field.shape) for field in fields)
    _require(values <= MAX_ROW_VALUES, f"a row of inputs is above the limit of {MAX_ROW_VALUES:,} values")
    for tensor in (*description["inputs"].values(), *description["outputs"].values()):
        is_whole = isinstance(tensor["tensor"], str) and isinstance(tensor["shape"], list)
        is_numeric = isinstance(tensor["dtype"], str) and tensor["dtype"] in {*np.sctypeDict, "string"}
        _require(is_whole and is_numeric, "a tensor lacks its name, shape or type")
    listed = {name: (x["dtype"], x["shape"][1:]) for name, x in description["inputs"].items()}
    text = "int64" if description["format"] in ("onnx", "c") else "string"
    is_c = description["format"] == "c"  # It has a fixed number of items, and no float16.
    items = None if is_c else items_of(description)
    types = {f.name: "float32" if is_c and f.dtype == "float16" else f.dtype for f in fields}
    shapes = {field.name: [size or -1 for size in open_shape(field, items)] for field in fields}
    _require(
        listed == {f.name: (text if f.labels else types[f.name], shapes[f.name]) for f in fields},
        "inputs does not fit spaces and state_size",
    )
    for field in (field for field in spec.inputs if field.labels):
        is_text = all(isinstance(label, str) for label in field.labels)
        codes = len(field.labels) + field.other
        _require(is_text and field.sizes == (codes,), f"the labels of {field.name} do not fit it")
    for field in (field for field in spec.inputs if field.takes_missing):
        is_vector = field.dtype.startswith("float") and field.shape == (len(field.fill),)
        _require(is_vector and set(field.gaps) <= set(range(len(field.fill))), "fill or gaps do not fit")
    names = (*spec.columns, *spec.allowed)
    _require(all(isinstance(name, str) for name in names), "a column's name is not text")
    _check_actions(spec.actions, description["outputs"])
    if spec.mask:
        _check_mask(spec.mask, spec.actions)


def _check_actions(actions: Actions, outputs: Dict[str, Any]) -> None:
    spaces = [space for _, space in actions.leaves()]
    _require(bool(spaces), "the actions are not valid")
    for space in spaces:
        lists = (space.sizes, space.start) if space.sizes else (space.low, space.high)
        _require(
            isinstance(space.dtype, str) and all(type(x) is tuple for x in lists), "the actions are not valid"
        )
        _require(
            len(lists[0]) == len(lists[1]) == _size(space.shape)
            and all(type(size) is int and 0 < size < 2**31 for size in space.sizes)
            and all(type(start) is int and abs(start) < 2**62 for start in lists[1] * bool(space.sizes)),
            "the actions' sizes, start and shape do not fit each other",
        )
        labels = getattr(space, "labels", ())
        _require(not labels or tuple(map(len, labels)) == space.sizes, "the actions' labels do not fit them")
    for part in actions.parts:
        _require(part.name in outputs, f"outputs lacks {part.name}")


def _check_mask(mask: Input, actions: Actions) -> None:
    _require(
        list(mask.shape) in [[size] for size in actions.mask_sizes], "action_mask does not fit the actions"
    )
    if len(actions.factors) < len(actions.choice_counts):
        table = actions.count * len(actions.choice_counts)
        _require(table <= MAX_MASK_TABLE, "there are too many combinations of actions to mask")


def _size(shape: Sequence[Any]) -> int:
    is_shape = isinstance(shape, tuple) and len(shape) < 32
    _require(is_shape and all(type(size) is int and size > 0 for size in shape), "a shape is not valid")
    return functools.reduce(operator.mul, shape, 1)


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise UserError(problem)
