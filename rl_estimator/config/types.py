"""Setting types that accept values as people write them."""

import os
import re
from typing import Any, Dict, Union

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator
from typing_extensions import Annotated, Literal

from rl_estimator.errors import suggest

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
ADDITIVE = ("sum", "mean")  # The reductions in which each step has a part of its own.
_REDUCTIONS = ("last", "sum", "mean", "min", "max")


COMMA = "a number takes no comma; write decimals as 0.99, thousands as 50_000 and lists as [64, 64]"
WITH_COMMA = re.compile(r"\s*[-+]?[\d.]+(,\d+)+(\.\d+)?([eE][-+]?\d+)?\s*")
DOTTED_THOUSANDS = re.compile(r"\s*[1-9]\d{0,2}\.000\s*")


class Ambiguous(float):
    """Written like 50.000, which as a count is fifty to some and fifty thousand to others."""


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    if not isinstance(value, str):
        return value.item() if hasattr(value, "item") else value
    if WITH_COMMA.fullmatch(value):
        raise ValueError(COMMA)
    for parse in (int, float):
        try:
            return parse(value)
        except ValueError:
            continue
    raise ValueError("expected a number")


def _whole_number(value: Any) -> Any:
    if isinstance(value, Ambiguous) or (isinstance(value, str) and DOTTED_THOUSANDS.fullmatch(value)):
        whole = int(float(value))
        raise ValueError(f"{whole}.000 can be read in two ways; write {whole} or {whole}_000")
    return _number(value)


def _whole_number_or_auto(value: Any) -> Any:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    try:
        return _whole_number(value)
    except ValueError:
        raise ValueError("expected auto, or a whole number") from None


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    value = value.tolist() if hasattr(value, "tolist") else value
    return [_path_as_text(item) for item in (value if isinstance(value, (list, tuple)) else [value])]


def _as_mapping(value: Any) -> Any:
    return {} if value is None else value


def _reductions(value: Any) -> Any:
    reductions = {key: str(how).strip().lower() for key, how in _as_mapping(value).items()}
    for key, reduction in reductions.items():
        if reduction == "none" and ":" in str(key):  # YAML reads {a:b} as one key with no value.
            raise ValueError(f"{key!r:.80} needs a space after its colon")
        if reduction not in _REDUCTIONS:
            known = ", ".join(_REDUCTIONS)
            # Quoted, since pydantic cannot carry a message that holds undecodable text.
            raise ValueError(f"{reduction!r:.80} is not a way to reduce {key!r:.80}. Choose from: {known}")
    return reductions


def truth(value: Any) -> Any:
    return _TRUTH.get(value.strip().lower(), value) if isinstance(value, str) else value


Float = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=0, le=10**15), BeforeValidator(_whole_number)]
Size = Annotated[int, Field(ge=1, le=10**15), BeforeValidator(_whole_number)]
StepsOrAuto = Annotated[
    Union[Annotated[int, Field(ge=0, le=1000)], Literal["auto"]], BeforeValidator(_whole_number_or_auto)
]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Flag = Annotated[bool, BeforeValidator(truth)]
Arguments = Annotated[Dict[str, Any], BeforeValidator(_as_mapping)]
Bounds = Annotated[Dict[str, Float], BeforeValidator(_as_mapping)]
Reductions = Annotated[Dict[str, str], BeforeValidator(_reductions)]
AS_LIST = BeforeValidator(_as_list)


def setting(
    default: Any, description: str, *, choices: str = "", or_path: bool = False, fixed: bool = False
) -> Any:
    """Declares a key. `or_path` also allows `module:name`. A `fixed` key cannot change when a run resumes."""
    extra: Dict[str, Any] = {"choices": choices.split(), "or_path": or_path, "fixed": fixed}
    return Field(default, description=description, json_schema_extra=extra)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def traits(cls, name: str) -> Any:
        return cls.model_fields[name].json_schema_extra or {"choices": [], "fixed": False}

    @field_validator("*", mode="before")
    @classmethod
    def _choose(cls, value: Any, info: Any) -> Any:
        choices = cls.traits(info.field_name)["choices"]
        if isinstance(value, str) and value.strip().lower() in ("none", "null", ""):
            value = None
        if not choices or (value is None and "none" not in choices):
            return _path_as_text(value)
        if isinstance(value, str) and ":" in value and cls.traits(info.field_name)["or_path"]:
            return value.strip()
        word = str(truth(value)).strip().lower()
        if word not in choices:
            raise ValueError(f"not a choice.{suggest(word, choices)}")
        return word
