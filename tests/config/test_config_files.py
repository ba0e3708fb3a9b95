"""Files as people save them, and the limits on them."""

import codecs
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl_estimator import UserError, load_config
from rl_estimator.config import yaml_text
from rl_estimator.config.loading import parse_assignments
from tests.memory.naive import seeded

CLEAN = """\
env:
  id: FrozenLake-v1
  kwargs: {is_slippery: false}
agent:
  algo: dqn  # café
  discount: 0.95
  dueling: true
  max_gradient_norm: null
network:
  hidden: [32, 16]
train:
  env_steps: 50000
"""
MEANT = {
    "env": {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}},
    "agent": {"algo": "dqn", "discount": 0.95, "dueling": True, "max_gradient_norm": None},
    "network.hidden": [32, 16],
    "train.env_steps": 50000,
}


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "my config é.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path).flat()

    return load


@pytest.mark.parametrize(
    "encoding, newline", [("utf-8", "\n"), ("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_encodings_and_line_ends(load, encoding, newline):
    assert load(CLEAN.replace("\n", newline).encode(encoding)) == load_config(MEANT).flat()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-32"])
def test_other_encodings_are_refused_with_the_remedy(load, encoding):
    with pytest.raises(UserError, match="Save it as UTF-8"):
        load(CLEAN.encode(encoding))


@pytest.mark.parametrize(
    "clean, typed",
    [
        *(("0.95", text) for text in ("'0.95'", '" 0.95 "', ".95", "+9.5E-1", "95e-2")),
        *(("50000", text) for text in ("50_000", "5e4", "5.0e4", '"5e4"', "050000", "50000.0")),
        *(("true", text) for text in ("yes", "True", "ON", "'Yes'", "1")),
        *(("false", text) for text in ("no", "False", "off")),
        *(("null", text) for text in ("", "~", "NULL", "None", "none")),
        ("dqn", "DQN"),
        ("[32, 16]", "\n  - '32'\n  - 16"),
        ("env:", "---\nreplay:\neval: {}\nenv:"),
        ("train:\n  env_steps", "train.env_steps"),
        ("  env_steps: 50000", "  <<: {env_steps: 50000}"),
        ("  env_steps: 50000\n", "  <<: {env_steps: 1}\n  env_steps: 50000   \n\n...\n"),
    ],
)
def test_other_spellings_give_the_same_settings(load, clean, typed):
    assert clean in CLEAN
    assert load(CLEAN.replace(clean, typed)) == load_config(MEANT).flat()


@pytest.mark.parametrize(
    "key, text, value",
    [
        ("agent.learning_rate", "1e-4", 0.0001),
        ("train.env_steps", "1e6", 1000000),
        ("train.env_steps", "5.0e4", 50000),
        ("train.env_steps", "50_000", 50000),
        ("agent.reward_scale", "1.000", 1.0),
    ],
)
def test_numbers_in_a_file_in_a_flag_and_in_set(load, key, text, value):
    by_set = load_config(None, parse_assignments([f"{key}={text}"]))
    for values in (load(f"{key}: {text}"), load_config(None, {key: text}).flat(), by_set.flat()):
        assert values[key] == value and type(values[key]) is type(value)


@pytest.mark.parametrize("content", ["", "# Nothing yet.\n", codecs.BOM_UTF8])
def test_an_empty_file_is_the_defaults(load, content):
    assert load(content) == load_config().flat()


def test_a_pipe_is_a_file():
    source, sink = os.pipe()
    os.write(sink, b"seed: 4")
    os.close(sink)
    assert load_config(f"/dev/fd/{source}").seed == 4
    os.close(source)


@pytest.mark.parametrize(
    "clean, typed, message",
    [
        ("  discount", "\tdiscount", "line 6: .*no tab"),
        ("  discount", "\xa0\xa0discount", "line 6: .*no-break space"),
        ("discount: ", "discount:\xa0", "line 6: .*no-break space"),
        ("is_slippery: ", "is_slippery:\xa0", "line 3: .*no-break space"),
        ("  dueling: true", "  discount: 0.5", "line 7: agent.discount is repeated from line 6"),
        ("train:", "agent:", "line 11: agent is repeated from line 4"),
        ("train:", "agent.discount: 0.5\ntrain:", "line 11: agent.discount is set twice"),
        ("0.95", "0,95", "line 6: agent.discount .* no comma"),
        ("0.95", "'0,95'", "line 6: agent.discount .* no comma"),
        ("is_slippery: false", "g: 9,81", "line 3: 9,81 has a comma"),
        ("{is_slippery: false}", "\n    g: 9,81", "line 4: env.kwargs.g .* no comma"),
        ("[32, 16]", "32,16", r"line 10: .* lists as \[64, 64\]"),
        ("50000", "50,000", "line 12: .* no comma"),
        ("50000", "50.000", "line 12: .* write 50 or 50_000"),
        ("50000", "12.5", "line 12: train.env_steps is 12.5"),
        ("50000", "yes", "line 12: .* expected a number"),
        ("0.95", ".nan", "line 6: agent.discount is nan"),
        ("0.95", "95", "line 6: .* less than or equal to 1"),
        ("false", ".inf", "line 3: env.kwargs must be plain data"),
        ("{is_slippery: false}", "3", "line 3: env.kwargs is 3. Write a mapping"),
        ("true", "maybe", "line 7: agent.dueling"),
        ("dqn", "dqm", "line 5: .* Did you mean dqn"),
        ("discount", "discont", "line 6: .* Did you mean agent.discount"),
        ("env_steps", "learning_rate", "line 12: .* Did you mean agent.learning_rate"),
        ("network:", "netwrok:", r"line 9: .* Did you mean network\?"),
        ("train:\n  env_steps:", "train:", "line 11: train is a section"),
        ("[32, 16]", "[32, 16", "line 11: .*flow sequence"),
        ("train:", "---\ntrain:", "line 11: expected a single document"),
        ("[32, 16]", "*widths", "line 10: .*undefined alias"),
        (CLEAN, "- a list", "must hold sections and keys"),
    ],
)
def test_a_mistake_gets_its_line_and_cause(load, clean, typed, message):
    with pytest.raises(UserError, match=f"my config é.yaml.*{message}"):
        load(CLEAN.replace(clean, typed))


def test_a_tag_builds_no_object(load):
    assert load("env.kwargs.x: !!python/object/apply:builtins.len [[1]]")["env.kwargs"] == {"x": [[1]]}


def doubling(leaf, levels):
    lines = [f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 4)}]" for n in range(1, levels)]
    return "\n".join(["env.kwargs:", f"  a0: &a0 {leaf}", *lines])


@pytest.mark.parametrize(
    "content, message",
    [
        pytest.param("#" * (2**20 + 1), "1,048,576 bytes", id="size"),
        pytest.param("seed: " + "[" * 50_000, "limit of 16 levels", id="nesting"),
        pytest.param("seed: &loop [*loop]", "limit of 16 levels", id="an alias inside itself"),
        pytest.param(doubling("1", 13), "10,000 values", id="aliases"),
        pytest.param(doubling("x" * 5000, 6), "1,048,576 characters", id="aliases of long text"),
        pytest.param("? " + "k" * 2001 + "\n: [{a: 1}]", "limit of 2,000 characters", id="a long key"),
        pytest.param('env.id: "C:\\UFFFFFFFF"', "escape .* out of range", id="an escape"),
        pytest.param("seed: '" + "9" * 20_001 + "'", "limit of 20,000", id="quoted digits"),
        pytest.param("seed: " + "9" * 5000, "seed is", id="digits"),
    ],
)
def test_limits(load, content, message):
    with pytest.raises(UserError, match=message):
        load(content)


def test_modest_aliases_work(load):
    assert load(doubling("1", 3))["env.kwargs"]["a2"] == [[1] * 4] * 4


TRICKY = st.sampled_from(
    ["1e3", "off", "None", "1,5", "50.000", ".inf", "<<", "a: b", "\x85", "\xa0", " ", "1_0"]
)
TEXT = TRICKY | st.text(max_size=6)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT


@seeded(120)
@given(st.dictionaries(TEXT, LEAVES | st.lists(LEAVES, max_size=3), max_size=4))
def test_what_a_run_saves_reads_back_the_same(value):
    assert repr(yaml_text.parse(yaml_text.dump(value), "saved")[0]) == repr(value)
