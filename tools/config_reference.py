"""Rewrites the tables at the end of docs/config.md from the schema and the defaults."""

import json
from pathlib import Path

from rl_estimator.config import defaults
from rl_estimator.config.schema import KEYS, SECTIONS, Config, is_fixed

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


def tables():
    base, parts = Config().flat(), []
    for section in ("seed", *SECTIONS):
        rows = [_key_row(key, base[key]) for key in KEYS if key.partition(".")[0] == section]
        parts.append(_table(f"### {section}", ["Key", "Default", "On resume", "Meaning"], rows))
    layers = defaults.BY_ALGO
    rows = [
        [_code(key), *(_code(layer.get(key, base[key])) for layer in layers.values())]
        for key in KEYS
        if any(key in layer for layer in layers.values())
    ]
    parts.append(_table("## Defaults by algorithm", ["Key", *layers], rows))
    rows = [
        [name.lower().replace("_", " "), ", ".join(f"`{key}: {json.dumps(layer[key])}`" for key in layer)]
        for name, layer in vars(defaults).items()
        if name.startswith("WITH_")
    ]
    parts.append(_table("## Defaults that follow from other choices", ["A run", "Gets"], rows))
    return "".join(parts)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + tables(), encoding="utf-8")
