"""YAML as people save it, within stated limits, with the line of each value kept for error messages."""

import re
from pathlib import Path
from typing import Any, Dict, List, Tuple, Union

import yaml

from rl_estimator.config.types import COMMA, DOTTED_THOUSANDS, WITH_COMMA, Ambiguous, truth
from rl_estimator.errors import UserError

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_KEY_CHARACTERS = 2_000  # With the keys above it, since each value's line is kept by its whole path.
MAX_VALUES = 10_000  # This and MAX_BYTES also hold with aliases expanded.
MAX_DIGITS = 20_000  # Even in quotes it may be tried as an integer, which Python reads in quadratic time.

Lines = Dict[str, int]

_NO_BREAK = "this holds a no-break space, as text from a web page can. Type an ordinary space."
_INTEGER = re.compile(r"[-+]?\d+(_\d+)*")
_FLOAT = re.compile(r"[-+]?(\d+(_\d+)*(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_TOO_MANY_DIGITS = re.compile(rf"\s*[-+]?[\d_]{{{MAX_DIGITS + 1}}}")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)


def read_file(path: Path) -> Tuple[Any, Lines]:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read the config {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit for a config, {MAX_BYTES:,} bytes.")
    return parse(data, str(path))


def parse(text: Union[str, bytes], origin: str) -> Tuple[Any, Lines]:
    """The value of a YAML text, and the line of each dotted path in it."""
    try:
        _check_depth(text, origin)
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        number, lines = (mark.line, (mark.buffer or "").splitlines()) if mark else (0, [])
        for earlier, line in enumerate(lines[: number + 1], 1):
            if "\xa0" in line.partition("#")[0]:
                raise UserError(f"{origin}, line {earlier}: {_NO_BREAK}") from None
        has_tab = "\t" in "".join(lines[number : number + 1])
        cause = "YAML allows no tab here. Use spaces" if has_tab else f"{error.context or ''} {error.problem}"
        raise UserError(f"{origin}, line {number + 1}: {cause.strip()}.") from None
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{origin} is not YAML text ({cause}). Save it as UTF-8.") from None
    except UserError:
        raise
    except (ValueError, OverflowError):  # PyYAML converts these two without a check.
        raise UserError(
            f"{origin} has a \\U escape or a %YAML version that is out of range. "
            "To keep a backslash, put the text in single quotes."
        ) from None
    builder = _Builder(origin)
    return (None if root is None else builder.build(root, "", 0)), builder.lines


def _check_depth(text: Union[str, bytes], origin: str) -> None:
    depth = 0
    for count, event in enumerate(yaml.parse(text, yaml.BaseLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        _check_limits(depth, count // 2, origin, event.start_mark.line + 1)


def _check_limits(depth: int, count: int, origin: str, line: int) -> None:
    if depth > MAX_DEPTH:
        raise UserError(f"{origin}, line {line}: nested deeper than the limit of {MAX_DEPTH} levels.")
    if count > MAX_VALUES:
        raise UserError(f"{origin}, line {line}: more than {MAX_VALUES:,} values, with aliases expanded.")


class _Builder:
    def __init__(self, origin: str) -> None:
        self.lines: Lines = {}
        self._origin = origin
        self._count = 0
        self._characters = 0

    def build(self, node: Any, path: str, depth: int) -> Any:
        self._count += 1
        _check_limits(depth, self._count, self._origin, node.start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            return self._leaf(node, path[:-1])
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, f"{path}[{i}].", depth + 1) for i, item in enumerate(node.value)]
        return self._mapping(node, path, depth)

    def _leaf(self, node: Any, path: str) -> Any:
        self._check_text(node)
        if _TOO_MANY_DIGITS.match(node.value):
            raise UserError(f"{self._where(node)}: more digits than the limit of {MAX_DIGITS:,}.")
        if node.style:
            return node.value
        if WITH_COMMA.fullmatch(node.value):
            raise UserError(
                f"{self._where(node)}: {path or 'the value'} is {node.value:.80}: {COMMA}. Quote any text."
            )
        return _scalar(node.value)

    def _check_text(self, node: Any) -> None:
        if "\xa0" in node.value and not node.style:
            raise UserError(f"{self._where(node)}: {_NO_BREAK}")
        self._characters += len(node.value)
        if self._characters > MAX_BYTES:
            raise UserError(
                f"{self._where(node)}: more than {MAX_BYTES:,} characters, with aliases expanded."
            )

    def _where(self, node: Any) -> str:
        return f"{self._origin}, line {node.start_mark.line + 1}"

    def _mapping(self, node: Any, path: str, depth: int) -> Dict[str, Any]:
        merged: List[Dict[str, Any]] = []
        own: Dict[str, Any] = {}
        previous = None
        for key_node, value_node in node.value:
            where = self._where(key_node)
            if not isinstance(key_node, yaml.ScalarNode):
                raise UserError(f"{where}: a key must be plain text.")
            self._check_text(key_node)
            key = key_node.value
            if len(path) + len(key) > MAX_KEY_CHARACTERS:
                raise UserError(
                    f"{where}: this key, with those above it, is longer than the limit of "
                    f"{MAX_KEY_CHARACTERS:,} characters."
                )
            if key in own:
                raise UserError(
                    f"{where}: {path}{key} is repeated from line {self.lines[path + key]}. Keep one."
                )
            # In {discount: 0,99} the comma ends the value, and 99 becomes a key.
            if previous is not None and key_node.start_mark.index == previous.end_mark.index + 1:
                if key[:1].isdigit() and value_node.value == "":
                    raise UserError(f"{where}: {previous.value},{key} has a comma: {COMMA}.")
            previous = value_node if node.flow_style and isinstance(value_node, yaml.ScalarNode) else None
            if key == "<<" and not key_node.style:
                bases = self.build(value_node, f"{path}<<.", depth + 1)
                for base in bases if isinstance(bases, list) else [bases]:
                    if not isinstance(base, dict):
                        raise UserError(f"{where}: << takes a mapping.")
                    merged.append(base)
            else:
                self.lines[path + key] = key_node.start_mark.line + 1
                own[key] = self.build(value_node, f"{path}{key}.", depth + 1)
        return {key: value for source in (*reversed(merged), own) for key, value in source.items()}


def _scalar(text: str) -> Any:
    if text.lower() in ("", "~", "null") or text == "None":
        return None
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    if DOTTED_THOUSANDS.fullmatch(text):
        return Ambiguous(text)
    if len(text) < 100 and _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else truth(text)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> Any:
    # PyYAML would leave the text "1e3" bare, and `_scalar` would read it back as a number.
    style = None if isinstance(_scalar(text), str) and not WITH_COMMA.fullmatch(text) else "'"
    if not text.isprintable():
        style = '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _represent_text)


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def require_readable(value: Any, origin: str) -> None:
    """Refuses a value that, once saved, would be past the limits for reading."""
    text = dump(value)
    if len(text.encode()) > MAX_BYTES:
        raise UserError(f"{origin} is larger than the limit for a config, {MAX_BYTES:,} bytes.")
    parse(text, origin)
