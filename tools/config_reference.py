"""Rewrites the tables at the end of docs/config.md from the schema and the defaults."""

import json
from pathlib import Path

from rl_estimator.config.defaults import LAYERS_BY_VERSION
from rl_estimator.config.schema import KEYS, SECTIONS, Config, is_fixed
from rl_estimator.config.situation import Rule

PAGE = Path(__file__).resolve().parent.parent / "docs" / "config.md"
MARK = "<!-- tools/config_reference.py writes the rest of this page. -->\n"


def _code(value):
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _table(title, header, rows):
    lines = ["| " + " | ".join(cells) + " |" for cells in (header, ["---"] * len(header), *rows)]
    return "\n".join(["", title, "", *lines, ""])


def _key_row(key, default):
    section, _, name = key.rpartition(".")
    model = SECTIONS.get(section, Config)
    choices = ", ".join(map(_code, model.traits(name)["choices"]))
    meaning = model.model_fields[name].description + (f" One of {choices}." if choices else "")
    return [_code(key), _code(default), "fixed" if is_fixed(key) else "", meaning]


def _setting(key, value):
    return f"`{key}`: {value.words}" if isinstance(value, Rule) else f"`{key}: {json.dumps(value)}`"


def tables():
    base, parts = Config().flat(), []
    for section in ("", *SECTIONS):
        rows = [_key_row(key, base[key]) for key in KEYS if key.rpartition(".")[0] == section]
        parts.append(_table(f"### {section or 'Top level'}", ["Key", "Base", "On resume", "Meaning"], rows))
    for version, layers in enumerate(LAYERS_BY_VERSION, 1):
        rows = [
            [layer.runs, ", ".join(_setting(*item) for item in layer.settings.items())] for layer in layers
        ]
        parts.append(_table(f"## Defaults from version {version} on", ["A run with", "Gets"], rows))
    return "".join(parts)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + tables(), encoding="utf-8")
