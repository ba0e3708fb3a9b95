"""For each reader of outside data, a function that makes one damaged input and has it read.

It returns if the input was accepted and the result is sound. `tools/fuzz.py` runs these for longer.
"""

import io
import json
import zipfile

import numpy as np

from rl_estimator.config.loading import load_config, parse_assignments, presets
from rl_estimator.config.schema import KEYS, SECTIONS
from rl_estimator.offline.episode_files import read_episodes
from rl_estimator.policies.description import read_description
from rl_estimator.policies.policy import Policy
from rl_estimator.policies.serving import protocol
from rl_estimator.policies.serving.limits import SMALL_BODY_BYTES
from rl_estimator.specs import BoxActions, DiscreteActions, EnvSpec, Input
from tests.fuzzing.mutations import NUMBERS, changed_bytes, changed_value, odd_value

SPECS = [
    EnvSpec((Input("observation", "box", (3,), "float32"),), BoxActions((-1.0, 0.0), (1.0, 4.0), (2,))),
    EnvSpec(
        (
            Input("observation_view", "image", (2, 2, 1), "uint8", ("view",), scale=255.0),
            Input("observation_dish", "categorical", (), "int64", ("dish",), (3,), (-1,)),
            Input("observation_flags", "binary", (2,), "int8", ("flags",)),
            Input("action_mask", "mask", (5,), "bool"),
        ),
        DiscreteActions((2, 3), (0, 0), (2,)),
    ),
]

PRESETS = [path.read_bytes() for path in presets().values()]
CONFIG_WORDS = [*KEYS, *SECTIONS, "env.kwargs.x", "<<", "dqn", "sac", "lstm", "true", "module:name"]
YAML_TOKENS = rb"""[ ] { } , : - ? &a *a <<: !!set !%ff | >9 ' " # --- ... 0,9 1e999 .nan "\U00110000"
"\UFFFFFFFF" "\ud800" "\x0" {a:,1} {a:b,1:[]} {a: 1,2: {}}""".split()
YAML_TOKENS += [
    b"\n",
    b"\n  ",
    b": ",
    b"- ",
    b"? ",
    b"\t",
    b"\0",
    b"\xc2\xa0",
    b"\xc2\x85",
    b"\xff\xfe",
    b"9",
]
YAML_TOKENS += [
    b"\n<<: *a\n",
    b": &a ",
    b"%YAML 1." + b"1" * 5000 + b"\n---\n",
    "٣²".encode(),
    b"\xef\xbb\xbf",
]


def config(random, folder):
    settings = {
        random.choice(CONFIG_WORDS): odd_value(random, CONFIG_WORDS) for _ in range(random.randint(1, 2))
    }
    form = random.randrange(6)
    if form == 0:
        loaded = load_config(settings)
    elif form == 1:
        text = changed_bytes(random, json.dumps(odd_value(random, CONFIG_WORDS)).encode(), YAML_TOKENS)
        assignment = f"{random.choice(CONFIG_WORDS)}={text.decode(errors='surrogateescape')}"
        loaded = load_config(None, parse_assignments([assignment]))
    else:
        data = random.choice(PRESETS) if form > 3 else json.dumps(settings).encode()
        _write(folder / "config.yaml", changed_bytes(random, data, YAML_TOKENS) if form > 2 else data)
        loaded = load_config(folder / "config.yaml")
    assert load_config(loaded.model_dump()).flat() == loaded.flat()


ZIP_TOKENS = [
    b"\0",
    b"\xff",
    b"\x7f",
    b"\x01",
    b"\x08",
    b"\x0c",
    b"PK\x05\x06",
    b"PK\x06\x07",
    b"(",
    b"9",
    b"-",
]
DTYPES = ["?", "i1", "u1", ">i4", "<i8", "<u8", "<f2", ">f4", "<f8", "<f16", "<c8", "S2", "<U2", "<M8[s]"]
SPACE_WORDS = ["kind", "box", "discrete", "mask", "categorical", "shape", "sizes", "float16", "O", "state"]


def episodes(random, folder):
    spec = random.choice(SPECS)
    spaces = spec.to_json()
    arrays = {
        "format_version": np.array(1),
        "spaces": np.array(json.dumps(_as_changed_json(random, spaces) if random.random() < 0.1 else spaces)),
        "episode_lengths": np.array([2, 1]),
        "terminated": np.array([True, False]),
        "action": np.ones((3, 2)),
        "reward": np.arange(3.0),
        **{field.name: np.ones((5, *field.shape), field.dtype) for field in spec.inputs},
    }
    victims = random.sample(list(arrays), random.choice([0, 1, 1, 2]))
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", random.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])) as archive:
        for name, array in arrays.items():
            content = _changed_npy(random, array) if name in victims else _npy(array)
            with archive.open(f"{name}.npy", "w", force_zip64=random.random() < 0.2) as member:
                member.write(content)
    whole = data.getvalue()
    _write(folder / "episodes.npz", whole if victims else changed_bytes(random, whole, ZIP_TOKENS))
    for episode in read_episodes([folder / "episodes.npz"], spec):
        assert len(episode.actions) == len(episode.rewards) > 0 and np.isfinite(episode.rewards).all()
        for field in spec.inputs:
            found = episode.observations[field.name]
            assert (found.shape, found.dtype) == ((len(episode.rewards) + 1, *field.shape), field.dtype)


def _npy(array):
    data = io.BytesIO()
    np.save(data, array)
    return data.getvalue()


def _changed_npy(random, array):
    form = random.randrange(5)
    if form == 0:
        return changed_bytes(random, _npy(array), ZIP_TOKENS)
    if form == 1 or array.dtype.kind == "U":
        shape = tuple(random.choice(NUMBERS[:13]) for _ in range(random.randrange(4)))
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
        if random.random() < 0.5:
            header = changed_value(
                random, {**header, "shape": array.shape}, [*DTYPES, "O", "V0", "(2,)i4", "U0"]
            )
        text = ascii(header).encode()[:60000]
        body = random.choice([b"", array.tobytes()])
        return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text + body
    if form == 2:
        return _npy(np.ones([random.randrange(7) for _ in range(random.randrange(4))], array.dtype))
    values = array.astype(np.float64)
    if form == 3:
        values.flat[random.randrange(values.size)] = random.choice([x for x in NUMBERS if x != 10**400])
    with np.errstate(all="ignore"):
        return _npy(np.array(values.astype(random.choice(DTYPES[:-1])), order=random.choice("CF")))


JSON_TOKENS = rb'[ ] { } , : " \ \\ \" \u \ud800 - . e 9 1e999 NaN -Infinity null true [] {} "":'.split()
JSON_TOKENS += [b"\0", b"\xff", b" ", b"\xef\xbb\xbf"]


def request(random, folder):
    policy = random.choice(POLICIES)
    inputs = policy.description["inputs"]
    row = {name: np.ones(x["shape"][1:], x["dtype"]).tolist() for name, x in inputs.items()}
    body = random.choice([{"instances": [row, row]}, {"inputs": {name: [x] for name, x in row.items()}}])
    for _ in range(random.choice([0, 1, 1, 2])):
        body = changed_value(random, body, [*inputs, "instances", "inputs", "signature_name", "b64"])
    data = json.dumps(body).encode()
    data = changed_bytes(random, data, JSON_TOKENS) if random.random() < 0.4 else data
    padding = b" " * SMALL_BODY_BYTES * (random.random() < 0.3)  # It leads to the parser for large bodies.
    reply = protocol.predict(policy, data + padding, 4)
    assert not padding or reply == protocol.predict(policy, data, 4)
    assert list(json.loads(json.dumps(reply, allow_nan=False))) in (["predictions"], ["outputs"])


def description(random, folder):
    data = json.dumps(_as_changed_json(random, random.choice(POLICIES).description)).encode()
    _write(
        folder / "policy.json", changed_bytes(random, data, JSON_TOKENS) if random.random() < 0.2 else data
    )
    found = read_description(folder)
    assert protocol.metadata(Policy(_sums, found), "policy", 1)["model_spec"]["version"] == "1"


def _write(path, data):
    if path.exists():
        path.unlink()  # Overwriting would have ext4 wait for the disk.
    path.write_bytes(data)


def _as_changed_json(random, value):
    return changed_value(random, json.loads(json.dumps(value)), SPACE_WORDS)


def _sums(inputs, names):
    """Stands in for a model, since only what comes before one is under test."""
    total = sum(x.reshape(len(x), -1).sum(axis=1, dtype=np.float64) for x in inputs.values())
    return {name: total for name in names}


def describe(spec, state_size=0):
    fields = [*spec.inputs, *[Input("state", "box", (state_size,), "float32")] * bool(state_size)]
    return {
        "format_version": 1,
        "format": "onnx",
        "state_size": state_size,
        "spaces": spec.to_json(),
        "inputs": {x.name: {"dtype": x.dtype, "shape": [-1, *x.shape], "tensor": x.name} for x in fields},
        "outputs": {"action": {"dtype": "float64", "shape": [-1], "tensor": "action"}},
    }


POLICIES = [Policy(_sums, describe(SPECS[0])), Policy(_sums, describe(SPECS[1], state_size=2))]
READERS = {reader.__name__: reader for reader in (config, episodes, request, description)}
