"""The JSON of TensorFlow Serving's REST API: predict requests in, replies out."""

import base64
import contextlib
import functools
import itertools
import json
import operator
import re
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

import numpy as np

from rl_estimator.errors import UserError, suggest
from rl_estimator.policies.policy import MASK_KEYS, Policy
from rl_estimator.policies.serving.limits import SMALL_BODY_BYTES
from rl_estimator.specs import Input
from rl_estimator.specs.labels import OTHER

SIGNATURE = "serving_default"

Json = Dict[str, Any]
Count = Callable[[Input, int], None]  # Is told how many of an input's values were "other", or missing.

_BLOCK_VALUES = 1 << 16
_DTYPE_NAMES = {"float32": "DT_FLOAT", "float64": "DT_DOUBLE", "float16": "DT_HALF"}
# As strict as TensorFlow Serving, so that a request that works here works there.
_JSON_TYPES: Dict[str, Tuple[Set[type], str]] = {
    "b": ({bool}, "true or false"),
    "i": ({int}, "whole numbers, without a decimal point"),
    "u": ({int}, "whole numbers, without a decimal point"),
    "f": ({int, float}, "numbers"),
}


MAX_NESTING = 32
# Beyond a full batch. It lets an ordinary mistake reach the parser, whose errors say more.
SPARE_VALUES = 100_000

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_LONG_NUMBER = re.compile(rb"(?<![\d.])\d{100}")  # Python reads an integer in quadratic time.
_BLOCK_BYTES = 1 << 18  # Other threads get a turn between two blocks.
_decoder: Any = json.decoder


def predict(policy: Policy, body: bytes, max_batch: int, count: Optional[Count] = None) -> Json:
    """Answers in the request's own form, rows or columns."""
    signature = policy.description["inputs"]
    screen(body, policy.input_shapes, max_batch)
    request = _parse(body, max_batch, len(signature))
    if request.get("signature_name", "") not in ("", SIGNATURE):
        raise UserError(f"signature_name is {request['signature_name']!r:.80}. The only one is {SIGNATURE}.")
    by_row = "instances" in request
    if by_row == ("inputs" in request):
        raise UserError('The body must have either "instances" (rows) or "inputs" (columns), and not both.')
    for key in request:
        # TensorFlow Serving passes over other keys, and a mask that is passed over is a wrong answer.
        if key in (*signature, *MASK_KEYS, "state"):
            raise UserError(f"{key} is outside the rows or columns, which take: {', '.join(signature)}.")
    if by_row:
        _require_batch("instances", request["instances"], max_batch)
        columns = _rows_to_columns(request["instances"], list(signature))
    else:
        columns = _by_name(request["inputs"], list(signature), "inputs")
    for name, column in columns.items():
        _require_batch(name, column, max_batch)
    of_tables = {field.name: field for field in policy.spec.inputs if field.labels or field.takes_missing}
    inputs: Json = {
        name: _labels(of_tables[name], rows)
        if name in policy.labels
        else _array(name, rows, {**signature[name], "takes_null": name in of_tables})
        for name, rows in columns.items()
    }
    outputs = policy.predict_inputs(inputs)
    for name, array in outputs.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise UserError(f"The inputs are so large that {name} is not finite.")
    for name, field in of_tables.items():
        if count:
            count(
                field, sum(x is OTHER for x in inputs[name]) if field.labels else np.isnan(inputs[name]).sum()
            )
    lists = {name: _as_json(name, array) for name, array in outputs.items()}
    if len(lists) == 1:  # A lone output goes without its name.
        return {"predictions" if by_row else "outputs": lists.popitem()[1]}
    if by_row:
        return {"predictions": [dict(zip(lists, row)) for row in zip(*lists.values())]}
    return {"outputs": lists}


def metadata(policy: Policy, name: str, version: int) -> Json:
    """GetModelMetadataResponse, in protobuf's JSON form, which writes 64-bit integers as text."""

    def tensor_info(tensor: Json) -> Json:
        dimensions = [{"size": str(-1 if size is None else size), "name": ""} for size in tensor["shape"]]
        return {
            "dtype": _DTYPE_NAMES.get(tensor["dtype"], f"DT_{tensor['dtype'].upper()}"),
            "tensor_shape": {"dim": dimensions, "unknown_rank": False},
            "name": tensor["tensor"],
        }

    signature: Json = {
        side: {key: tensor_info(tensor) for key, tensor in policy.description[side].items()}
        for side in ("inputs", "outputs")
    }
    signature["method_name"] = "tensorflow/serving/predict"
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version)},
        "metadata": {"signature_def": {"signature_def": {SIGNATURE: signature}}},
    }


def version_status(version: int, state: str, error: str) -> Json:
    status = {"error_code": "UNKNOWN" if error else "OK", "error_message": error}
    return {"version": str(version), "state": state, "status": status}


def _parse(body: bytes, max_batch: int, inputs: int) -> Json:
    try:
        text = body.decode()
        request = json.loads(text) if len(body) < SMALL_BODY_BYTES else parse_by_row(text, max_batch, inputs)
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"The body is not valid JSON: {error}.") from None
    if not isinstance(request, dict):
        raise UserError('The body must be a JSON object, such as {"instances": [...]}.')
    return request


def _require_batch(name: str, rows: Any, limit: int) -> None:
    if not isinstance(rows, list) or not rows:
        raise UserError(f"{name} must be a list with one item for each row of the batch, and at least one.")
    if len(rows) > limit:
        raise UserError(f"{name} has a batch of {len(rows):,}, above the limit of {limit:,} (--max_batch).")


def _is_named(value: Any) -> bool:
    """Whether it is an object of inputs, and not one string in base64."""
    return isinstance(value, dict) and list(value) != ["b64"]


def _by_name(value: Any, names: List[str], place: str) -> Json:
    if not _is_named(value):
        if len(names) > 1:
            raise UserError(f"{place} must be an object with these inputs: {', '.join(names)}.")
        return {names[0]: value}
    for name in value:
        if name not in names:
            raise UserError(f"{name!r:.80} in {place} is not an input.{suggest(name[:80], names)}")
    for name in names:
        if name not in value:
            remedy = (
                " Send zeros to start an episode, then each reply's next_state." if name == "state" else ""
            )
            raise UserError(f"The input {name} is missing from {place}.{remedy}")
    return value


def _rows_to_columns(instances: List[Any], names: List[str]) -> Json:
    if len(set(map(_is_named, instances))) > 1:
        raise UserError("instances mixes objects with plain values. Use one form throughout.")
    rows = [_by_name(row, names, f"instances[{index}]") for index, row in enumerate(instances)]
    return {name: [row[name] for row in rows] for name in names}


def _labels(field: Input, rows: List[Any]) -> List[Any]:
    """Only those spellings count that a SavedModel's graph takes."""
    known = field.spellings
    texts = ["" if row is None and field.other else _text(field.name, row) for row in rows]
    for text in () if field.other else texts:
        if text not in known:
            hint = suggest(text[:80], field.labels)
            raise UserError(f"{field.name} holds {text!r:.80}, which the log did not have.{hint}")
    return [field.labels[known[text]] if text in known else OTHER for text in texts]


def _text(name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict) and not _is_named(value):
        with contextlib.suppress(ValueError, TypeError):
            return base64.b64decode(value["b64"], validate=True).decode()
    raise UserError(
        f'{name} holds {json.dumps(value):.80}. It takes one label a row, in quotes or as {{"b64": "..."}}.'
    )


def _as_json(name: str, array: np.ndarray) -> List[Any]:
    if array.dtype.kind == "U" and name.endswith("_bytes"):  # TensorFlow Serving takes these for binary.
        array = np.frompyfunc(lambda text: {"b64": base64.b64encode(text.encode()).decode()}, 1, 1)(array)
    return array.tolist()


def _array(name: str, rows: List[Any], tensor: Json) -> np.ndarray:
    """In blocks, between which other threads get a turn."""
    tensor = {**tensor, "shape": [-1, *_with_items_counted(rows[0], tensor["shape"][1:])]}
    step = max(1, _BLOCK_VALUES // functools.reduce(operator.mul, tensor["shape"][1:], 1))
    blocks = [_block(name, rows, slice(start, start + step), tensor) for start in range(0, len(rows), step)]
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def _with_items_counted(row: Any, shape: List[int]) -> List[int]:
    """The first row of a batch says how many items all have."""
    sizes = []
    for size in shape:
        row = row if isinstance(row, list) and row else [None]
        sizes.append(len(row) if size == -1 else size)
        row = row[0]
    return sizes


def _block(name: str, rows: List[Any], part: slice, tensor: Json) -> np.ndarray:
    """Checks shape and JSON types, which NumPy would blur. The policy checks the values."""
    shape, items = tensor["shape"][1:], rows[part]
    for size in shape:
        if set(map(type, items)) != {list} or set(map(len, items)) != {size}:
            raise _wrong_shape(name, rows, shape)
        items = list(itertools.chain.from_iterable(items))
    kind = np.dtype(tensor["dtype"]).kind
    allowed, wording = _JSON_TYPES[kind]
    types = set(map(type, items)) - ({type(None)} if tensor["takes_null"] else set())
    if list in types:
        raise _wrong_shape(name, rows, shape)
    if not types <= allowed:
        wrong = json.dumps(next(item for item in items if type(item) in types - allowed))
        raise UserError(f"{name} holds {wrong:.80}. Its type is {tensor['dtype']}, so it takes {wording}.")
    try:
        return np.array(items, np.float64 if kind == "f" else np.int64).reshape(-1, *shape)
    except OverflowError:
        raise UserError(
            f"{name} holds {max(filter(None, items), key=abs)}, outside the range of its type."
        ) from None


def _wrong_shape(name: str, rows: Any, shape: List[int]) -> UserError:
    found: Tuple[int, ...] = ()
    while isinstance(rows, list):
        found, rows = (*found, len(rows)), next(iter(rows), None)
    problem = "has rows of unequal shape" if list(found[1:]) == shape else f"has shape {list(found)}"
    remedy = " Put each row's value in brackets." * (shape == [1] and len(found) == 1)
    return UserError(f"{name} {problem}. It must be [{', '.join(['batch', *map(str, shape)])}].{remedy}")


def screen(body: bytes, row_shapes: Dict[str, List[int]], max_batch: int) -> None:
    """Refuses a body by its bytes alone, where parsing it would cost too much."""
    if len(body) > SPARE_VALUES and _outgrows_a_batch(body, row_shapes, max_batch):
        shapes = ", ".join(f"{name} {shape}" for name, shape in row_shapes.items())
        raise UserError(
            f"The body holds more values, lists or text than a batch can. The limit is {max_batch:,} rows "
            f"(--max_batch), each of these shapes: {shapes:.200}."
        )
    if _nests_too_deep(body):
        raise UserError(f"The JSON's nesting is deeper than the limit of {MAX_NESTING}.")
    for start in range(0, len(body), _BLOCK_BYTES):
        if _LONG_NUMBER.search(body, start, start + _BLOCK_BYTES + 100):
            raise UserError("A number has 100 digits or more, which is out of range.")


def _outgrows_a_batch(body: bytes, row_shapes: Dict[str, List[int]], max_batch: int) -> bool:
    """Parsed, `[],` takes 25 times its bytes. So lists and text must be in proportion to the numbers."""
    numbers = sum(int(np.prod(shape)) for shape in row_shapes.values())
    scalars = sum(not shape for shape in row_shapes.values())  # Each may be a label, as {"b64": "..."}.
    containers = 1 + scalars + sum(map(_list_count, row_shapes.values()))
    commas = body.count(b",")
    rows = min(max_batch, commas // numbers + 1)
    return (
        commas > max_batch * numbers + SPARE_VALUES
        or body.count(b"[") + body.count(b"{") > rows * containers + SPARE_VALUES
        or body.count(b'"') // 2 > rows * (len(row_shapes) + 2 * scalars) + SPARE_VALUES
    )


def _list_count(shape: List[int]) -> int:
    return functools.reduce(lambda inner, size: 1 + size * inner, reversed(shape), 0)


def _nests_too_deep(body: bytes) -> bool:
    """The parser recurses. Brackets inside strings do not count."""
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    if len(marks) <= MAX_NESTING:
        return False
    depth, in_string = 0, False
    for start in range(0, len(marks), _BLOCK_BYTES):
        codes = np.frombuffer(marks[start : start + _BLOCK_BYTES], np.uint8)
        quoted = np.logical_xor.accumulate(codes == ord('"')) ^ in_string
        depths = depth + np.cumsum(_DEPTH_CHANGE[codes] * ~quoted, dtype=np.int64)
        if depths.max() > MAX_NESTING:
            return True
        depth, in_string = depths[-1], quoted[-1]
    return False


def parse_by_row(text: str, max_batch: int, inputs: int) -> Any:
    """As `json.loads`, which would stop every other thread until its end. Too many rows are refused."""
    decoder: Any = json.JSONDecoder()
    scan_whole, rows = decoder.scan_once, itertools.count()

    def scan_row(text: str, index: int) -> Tuple[Any, int]:
        if next(rows) > max_batch * inputs + SPARE_VALUES:
            raise UserError(f"The body has more rows than the limit of {max_batch:,} (--max_batch).")
        return scan_whole(text, index)

    def scan(text: str, index: int) -> Tuple[Any, int]:
        if text.startswith("{", index):
            return _decoder.JSONObject((text, index + 1), True, scan, None, None)
        if text.startswith("[", index):
            return _decoder.JSONArray((text, index + 1), scan_row)
        return scan_row(text, index)

    decoder.scan_once = scan
    return decoder.decode(text)
