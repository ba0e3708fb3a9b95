"""The C export, built into programs of their own by a strict compiler."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.native.ops import OPS
from rl_estimator.policies.c_source import identifiers
from tests.manual.pages import DOCS, blocks
from tests.native.sanitizers import SANITIZED, execute
from tests.policies.shipped import RUNS, WORLDS, assert_same, replay, replay_policy
from tests.runs import tables
from tests.support import tiny

STRICT = "-std=c99 -pedantic -Wall -Wextra -Wshadow -Wvla -Werror".split()
STEPS = """
#include <stdio.h>
#include "policy.h"
int main(void) {
    static policy_inputs in;
    static policy_outputs out;
    while (%s) {
        policy_run(&in, &out);
        %s;
    }
    return 0;
}
"""


def program(folder, source, scratch, flags):
    (scratch / "main.c").write_text(source)
    sources = scratch / "main.c", Path(folder, "policy.c")
    execute("cc", *STRICT, *flags, "-I", folder, *sources, "-o", scratch / "main", "-lm")
    return scratch / "main"


def predictor(folder, scratch, flags=SANITIZED):
    """It knows only what policy.json says."""
    description = json.loads(Path(folder, "policy.json").read_text())
    inputs, outputs = description["inputs"], description["outputs"]
    reads = [f"fread(in.{x['tensor']}, sizeof in.{x['tensor']}, 1, stdin)" for x in inputs.values()]
    writes = [f"fwrite(out.{x['tensor']}, sizeof out.{x['tensor']}, 1, stdout)" for x in outputs.values()]
    main = program(folder, STEPS % (" && ".join(reads), "; ".join(writes)), scratch, flags)
    given, taken = (
        np.dtype([(name, x["dtype"], tuple(x["shape"][1:])) for name, x in tensors.items()])
        for tensors in (inputs, outputs)
    )

    def predict(batches):
        rows = np.zeros(len(batches[given.names[0]]), given)
        for name in inputs:
            rows[name] = batches[name]
        answers = np.frombuffer(execute(main, given=rows.tobytes()), taken)
        return {name: answers[name] for name in outputs}

    return predict


def assert_replays(run, scratch, flags):
    folder = rle.Experiment(None, run.run).export(scratch / "c", format="c")
    assert sorted(path.name for path in Path(folder).iterdir()) == ["policy.c", "policy.h", "policy.json"]
    state_size = json.loads(Path(folder, "policy.json").read_text())["state_size"]
    found = replay(predictor(folder, scratch, flags), state_size, run.live)
    assert_same(found, replay_policy(run.run, run.live))


def test_whole_episodes_agree_with_the_checkpoint_and_the_folder_is_never_run(shipped, tmp_path):
    assert_replays(shipped("menu"), tmp_path, [])
    with pytest.raises(rle.UserError, match="holds C source"):
        rle.load_policy(tmp_path / "c")


@pytest.mark.long
@pytest.mark.parametrize("name", RUNS)
def test_every_head_and_core_agrees_under_the_sanitizers(shipped, name, tmp_path):
    assert_replays(shipped(name), tmp_path, SANITIZED)


@pytest.mark.long
@pytest.mark.parametrize(
    "env, algo, settings",
    [
        ("tests.model.item_tasks:Cheapest", "dqn", {}),
        ("tests.model.item_tasks:Orders", "sac", {}),
        ("tests.model.item_tasks:LikeTheForbidden", "ppo", {}),
        (WORLDS + "Steering", "sac", {"network.history": 3}),
        (WORLDS + "Menu", "dqn", {"network.history": 2, "network.core": "gru"}),
        ("tests.envs.choices:Choices", "dqn", {"env.kwargs.dimensions": 5}),
        ("benchmarks.speed.frames:make", "dqn", {"network.cnn": "nature", "replay.capacity": 200}),
    ],
)
def test_items_histories_and_images(tmp_path, env, algo, settings):
    run = rle.Experiment(tiny(env, algo, settings), tmp_path / "run")
    run.train()
    policy, random = run.policy(), np.random.default_rng(0)
    inputs = {
        x.name: (random.uniform(0, 1, (9, *x.shape)) * x.scale + (x.kind == "mask")).astype(x.dtype)
        for x in policy.spec.inputs
    }
    inputs.update({"state": random.uniform(-1, 1, (9, policy.state_size))} if policy.state_size else {})
    predict = predictor(run.export(tmp_path / "c", format="c"), tmp_path)
    assert_same(predict(inputs), policy.predict_inputs(inputs))


ODD = ['"; } int x; /*', "*/ ??/ %s{0}", "back\\", "zürich 7", "a\x017"]
NAMING = """
#include <stdio.h>
#include "policy.h"
int main(void) {
    const char *cities[] = POLICY_LABELS_%s, *offers[] = POLICY_LABELS_action;
    for (int i = 0; i < 5; i++) printf("%%s\\n%%s\\n", cities[i], offers[i]);
    return 0;
}
"""


@pytest.mark.long
def test_a_tables_words_are_only_data_and_its_gaps_are_filled(tmp_path):
    rows = [[ODD[n % 5], n % 7 or "", ODD[n // 5 % 5], n % 3] for n in range(300)]
    path = tables.write(tmp_path / "log.csv", ["*/ city;", "age", "offer", "reward"], rows)
    log = {"data": {"files": [path], "observation": ["*/ city;", "age"], "action": ["offer"]}}
    run = rle.Experiment(tables.brief(log), tmp_path / "run")
    run.train()
    folder, policy = run.export(tmp_path / "c", format="c"), run.policy()
    ((city, cities),), offers = policy.labels.items(), policy.spec.actions.labels[0]
    lines = execute(program(folder, NAMING % city, tmp_path, [])).decode().split("\n")[:-1]
    assert (lines[::2], lines[1::2]) == (list(cities), list(offers)) and set(lines) == set(ODD)

    (numbers,) = set(policy.input_shapes) - {city}
    ages, predict = [[1], [np.nan], [3], [np.nan], [6], [2]], predictor(folder, tmp_path)
    expected = policy.predict_inputs({city: [*cities, "a new one"], numbers: ages})
    found = predict({city: np.arange(6), numbers: ages})
    assert [offers[index] for index in found.pop("action")] == expected.pop("action").tolist()
    assert_same(found, expected)
    predict({city: np.array([-1, 2**62]), numbers: [[np.inf], [0]]})  # No index leaves its table.


@pytest.mark.long
def test_the_manuals_program_prints_the_policys_action(cartpole_run, tmp_path):
    run, (source,) = rle.Experiment(None, cartpole_run), blocks(DOCS / "reference" / "exports.md", "c")
    main = program(run.export(tmp_path / "c", format="c"), source, tmp_path, [])
    assert execute(main).decode() == f"action {run.policy().act([0, 0.1, 0.02, 0.5])[0]}\n"


def test_names_become_identifiers_that_differ():
    names = ["a-b", "a_b", "a.b", "int", "NAN", "2d", "uint8_t", "é", "_x", "Dense", "layer_int_"]
    assert identifiers(names) == [
        *("a_b_2", "a_b", "a_b_3", "layer_int__2", "layer_NAN_", "layer_2d_", "layer_uint8_t_", "layer___"),
        *("layer__x_", "Dense", "layer_int_"),
    ]


@pytest.mark.long
def test_a_layer_is_an_output_too(shipped, tmp_path):
    run = shipped("keras")
    folder = rle.Experiment(None, run.run).export(tmp_path / "c", format="c", layers=["embedding"])
    found, expected = replay(predictor(folder, tmp_path), 0, run.live), replay_policy(run.run, run.live)
    np.testing.assert_allclose(found["embedding"], expected["embedding"], atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize(
    "broken, problem", [(None, "cannot be written as C.*BiasAdd"), (lambda op, x, _: x, "differs")]
)
def test_a_wrong_or_missing_translation_leaves_nothing(cartpole_run, tmp_path, monkeypatch, broken, problem):
    monkeypatch.setitem(OPS, "BiasAdd", broken) if broken else monkeypatch.delitem(OPS, "BiasAdd")
    with pytest.raises(rle.UserError, match=problem):
        rle.Experiment(None, cartpole_run).export(tmp_path / "c", format="c")
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_without_a_compiler_the_same_source_is_written_unchecked(
    cartpole_run, tmp_path, monkeypatch, command
):
    arguments = "export", f"--model_dir={cartpole_run}", f"--export_dir={tmp_path}", "--format=c"
    assert "not compared" not in command(*arguments).err
    monkeypatch.setenv("CC", str(tmp_path / "missing"))
    assert "not compared with the checkpoint, since there is no C compiler" in command(*arguments).err
    assert (tmp_path / "1" / "policy.c").read_text() == (tmp_path / "2" / "policy.c").read_text()
    fast = subprocess.run(["cc", "-Ofast", "-fsyntax-only", tmp_path / "1" / "policy.c"], capture_output=True)
    assert fast.returncode and b"without -ffast-math" in fast.stderr


@pytest.mark.long
@pytest.mark.parametrize("name", ["dqn-none", "sac-lstm", "dqn-gtrxl", "planes"])
@pytest.mark.parametrize("core", ["-mcpu=cortex-m0", "-mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16"])
def test_it_builds_for_a_cortex_m_and_needs_only_libm(shipped, name, core, tmp_path):
    if not shutil.which("arm-none-eabi-gcc"):
        pytest.skip("On Debian: apt install gcc-arm-none-eabi libnewlib-arm-none-eabi")
    folder = Path(rle.Experiment(None, shipped(name).run).export(tmp_path / "c", format="c"))
    compiler, built = ["arm-none-eabi-gcc", *core.split(), "-mthumb", "-Os", *STRICT], tmp_path / "policy.o"
    execute(*compiler, "-c", folder / "policy.c", "-o", built)
    needed = execute("arm-none-eabi-nm", "--undefined-only", "-j", built).decode().split()
    of_libm = {"expf", "tanhf", "sqrtf", "logf", "log1pf", "fabsf"}
    # A compiler may turn a loop into one of the last three, and must supply those itself.
    assert {x for x in needed if not x.startswith("__aeabi_")} <= {*of_libm, "memcpy", "memmove", "memset"}
    (tmp_path / "main.c").write_text(STEPS % ("1", ""))
    sources = tmp_path / "main.c", built
    execute(*compiler, "--specs=nosys.specs", "-I", folder, *sources, "-o", tmp_path / "firmware.elf", "-lm")
