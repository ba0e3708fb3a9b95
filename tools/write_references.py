"""Rewrites three pages' ends from the source: keys and defaults, the API, and Stable-Baselines3's names."""

import inspect
import json
import re
from pathlib import Path

import rl_estimator as rle
from rl_estimator.algorithms import ALGORITHMS
from rl_estimator.algorithms.defaults import COMMON, ON_LOGS
from rl_estimator.algorithms.record import Rule, always
from rl_estimator.config.other_names import OUR_NAMES
from rl_estimator.config.schema import KEYS, SECTIONS, Config, is_fixed

DOCS = Path(__file__).resolve().parent.parent / "docs"
MARK = "<!-- tools/write_references.py writes the rest of this page. -->\n"
ORDER_OF_DEFAULTS = """\
A run gets each row that fits it, first from the shared table and then from its algorithm's. Later rows win,
but the row for logs comes last of all. "Replay" and "rollouts" are the values of `replay.sampling`.
[Learning without tuning](defaults.md) gives the reasons."""

# Each public name, in the page's order, with the members that are public too.
PUBLIC = {
    "Experiment": "train evaluate export policy config model_dir estimator input_fn",
    "load_config": "",
    "Config": "flat",
    "tune": "",
    "load_policy": "",
    "predict": "",
    "Policy": (
        "act initial_state record_action predict predict_inputs state_size input_shapes output_names labels"
    ),
    "UserError": "",
    "EstimatorParts": (
        "model_fn train_input_fn eval_input_fn serving_input_receiver_fn feature_spec config attach close"
    ),
    "Head": "act loss objectives noise_shapes prepare review act_to_imitate gauges mlp variable",
    "Loss": "",
    "Objective": "",
    "RunningNormalization": "",
    "IndexedMemory": "input_fn attach read write",
    "ReplayMemory": "add input_fn attach read write",
    "Field": "",
    "sample_categorical": "",
    "sample_gaussian": "",
    "surrogate_loss": "",
}
_NOT_CONSTRUCTED = ("Config", "Policy", "UserError")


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
    return f"`{key}`: {value.description}" if isinstance(value, Rule) else f"`{key}: {json.dumps(value)}`"


def key_tables():
    base, parts = Config().flat(), []
    for section in ("", *SECTIONS):
        rows = [_key_row(key, base[key]) for key in KEYS if key.rpartition(".")[0] == section]
        parts.append(_table(f"### {section or 'Top level'}", ["Key", "Base", "On resume", "Meaning"], rows))
    return "".join(parts)


def _layer_table(title, layers):
    rows = []
    for layer in layers:
        settings = ", ".join(_setting(*item) for item in layer.settings.items())
        if rows and rows[-1][0] == layer.description:
            rows[-1][1] += f", {settings}"
        else:
            rows.append([layer.description, settings])
    return _table(f"### {title}", ["A run with", "Gets"], rows)


def default_tables():
    parts = [f"\n## Defaults\n\n{ORDER_OF_DEFAULTS}\n", _layer_table("Shared", [*COMMON, ON_LOGS])]
    for name, algorithm in ALGORITHMS.items():
        kinds = always({"exploration.kind": algorithm.exploration[0], "replay.sampling": algorithm.sampling})
        parts.append(_layer_table(name, [kinds, *algorithm.defaults]))
    return "".join(parts)


def _call(name, thing):
    """Without annotations, which each version of Python prints in its own way."""
    if name in _NOT_CONSTRUCTED or isinstance(thing, property):
        return name
    if inspect.isclass(thing) and not issubclass(thing, tuple):
        thing = thing.__init__
    parameters = inspect.signature(thing).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return name + str(inspect.Signature(bare)).replace("'", '"')


def _entry(name, thing):
    if not thing.__doc__:
        raise SystemExit(f"{name} is public, so give it a docstring.")
    return f"\n**`{_call(name, thing)}`**\n\n{inspect.cleandoc(thing.__doc__)}\n"


def api():
    parts = []
    for name, members in PUBLIC.items():
        thing = getattr(rle, name)
        parts += [f"\n## {name}\n", _entry(name, thing)]
        parts += [_entry(f"{name}.{member}", getattr(thing, member)) for member in members.split()]
    return "".join(parts)


def other_names():
    rows = [[_code(theirs), re.sub(r"\w+\.\w+", r"`\g<0>`", ours)] for theirs, ours in OUR_NAMES.items()]
    return _table("### Their keys and ours", ["Theirs", "Ours"], rows)


def pages():
    """Each page as it should be."""
    ends = {
        DOCS / "reference" / "config.md": key_tables() + default_tables(),
        DOCS / "reference" / "api.md": api(),
        DOCS / "guides" / "from-stable-baselines3.md": other_names(),
    }
    return {page: page.read_text("utf-8").partition(MARK)[0] + MARK + end for page, end in ends.items()}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
