"""Setting types that accept values as people write them."""

import re
from typing import Any, Dict

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator
from typing_extensions import Annotated

from rl_estimator.errors import suggest

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    if not isinstance(value, str):
        return value.item() if hasattr(value, "item") else value
    if re.fullmatch(r"\s*[-+]?[\d.]+(,\d+)+([eE][-+]?\d+)?\s*", value):
        raise ValueError("a number takes no comma; write decimals as 0.99 and thousands as 50_000")
    for parse in (int, float):
        try:
            return parse(value)
        except ValueError:
            continue
    raise ValueError("expected a number")


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, (list, tuple)) else [value]


def _as_mapping(value: Any) -> Any:
    return {} if value is None else value


def truth(value: Any) -> Any:
    return _TRUTH.get(value.strip().lower(), value) if isinstance(value, str) else value


Float = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=0, le=10**15), BeforeValidator(_number)]
Size = Annotated[int, Field(ge=1, le=10**15), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Flag = Annotated[bool, BeforeValidator(truth)]
Arguments = Annotated[Dict[str, Any], BeforeValidator(_as_mapping)]
AS_LIST = BeforeValidator(_as_list)


def setting(default: Any, description: str, *, choices: str = "", fixed: bool = False) -> Any:
    """Declares a key. A `fixed` key cannot change when a run resumes."""
    extra: Dict[str, Any] = {"choices": choices.split(), "fixed": fixed}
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
        if not choices or (value is None and "none" not in choices):
            return value
        word = str(truth(value)).strip().lower()
        if word not in choices:
            raise ValueError(f"not a choice.{suggest(word, choices)}")
        return word
