"""The settings that an export may show."""

from typing import Any, Dict

from rl_estimator.config.schema import SECTIONS, Config, nested

_ARGUMENTS = [
    f"{name}.{key}"
    for name, section in SECTIONS.items()
    for key, field in section.model_fields.items()
    if field.annotation == Dict[str, Any]
]


def for_export(config: Config) -> Dict[str, Any]:
    """By section, without the arguments for the user's own code, since those may hold secrets."""
    sections = nested({key: value for key, value in config.flat().items() if key not in _ARGUMENTS})
    sections["env"]["wrappers"] = [_without_text(wrapper) for wrapper in config.env.wrappers]
    return sections


def _without_text(wrapper: Any) -> Any:
    """A client must apply the wrappers, so their numbers and flags stay."""

    def shown(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [shown(item) for item in value]
        return value if value is None or isinstance(value, (int, float)) else "(left out)"

    if isinstance(wrapper, str):
        return wrapper
    return {name: {key: shown(x) for key, x in arguments.items()} for name, arguments in wrapper.items()}
