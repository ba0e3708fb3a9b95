"""Damaged files, full disks, environments that fail and training that diverges."""

import contextlib
import os
import resource
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import rl_estimator as rle
from rl_estimator.errors import UserError
from rl_estimator.system.compat import tf
from tests.runs.walks import checkpoints, contents, everything, experiment, metrics, parts, saved_steps
from tests.support import cases, checkpoint_values


def cut_in_half(path):
    os.truncate(path, path.stat().st_size // 2)


def newest_part(folder):
    *_, older, newest = checkpoints(folder)
    return next(folder / "replay" / name for name in parts(newest) if name not in parts(older))


@pytest.mark.parametrize(
    "damage",
    cases(
        quick=[lambda folder: cut_in_half(newest_part(folder))],
        long=[
            lambda folder: newest_part(folder).unlink(),
            lambda folder: cut_in_half(next(checkpoints(folder)[-1].glob("model.ckpt.data*"))),
            lambda folder: shutil.rmtree(checkpoints(folder)[-1]),
        ],
    ),
    ids=["replay cut", "replay deleted", "weights cut", "checkpoint deleted"],
)
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(stopped, twin, caplog, damage):
    damage(stopped)
    with caplog.at_level("INFO", "rl_estimator"):
        experiment(stopped).train()
    assert any(record.levelname == "WARNING" and "step 96" in record.message for record in caplog.records)
    assert "Resuming at step 80" in caplog.text
    assert everything(stopped) == twin


def test_with_all_replay_lost_nothing_is_changed_and_the_remedy_works(stopped):
    shutil.rmtree(stopped / "replay")
    before = contents(stopped)
    with pytest.raises(UserError, match="No checkpoint .* is whole.*save_replay=false"):
        experiment(stopped).train()
    assert contents(stopped) == before
    assert experiment(stopped, {"checkpoint.save_replay": False}).train()["updates"] == 6


def test_a_run_whose_checkpoints_are_gone_does_not_quietly_start_again(stopped):
    shutil.rmtree(stopped / "checkpoints")
    with pytest.raises(UserError, match="No checkpoint"):
        experiment(stopped).train()


@pytest.mark.long
def test_metrics_and_tensorboard_have_each_point_once(stopped, twin):
    def crash(env, result):
        if env.steps == 5 + 14:
            raise ConnectionError

    def plotted(board):
        board.Reload()
        return [(e.step, tf.make_ndarray(e.tensor_proto).item()) for e in board.Tensors("train/epsilon")]

    with pytest.raises(ConnectionError):
        experiment(stopped, on_step=crash).train()
    watching = EventAccumulator(str(stopped), tensor_size_guidance={"scalars": 0})
    assert plotted(watching)[-1][0] == 100 > saved_steps(stopped)[-1]
    with open(stopped / "metrics.jsonl", "a") as log:
        log.write('{"kind": "tra')
    experiment(stopped).train()
    assert everything(stopped)["lines"] == twin["lines"]
    expected = [(line["env_steps"], np.float32(line["epsilon"])) for line in metrics(stopped, "train")]
    assert [step for step, _ in expected] == [25, 50, 75, 100, 125, 150, 160]
    assert plotted(watching) == expected
    assert plotted(EventAccumulator(str(stopped), tensor_size_guidance={"scalars": 0})) == expected


@contextlib.contextmanager
def files_limited_to(size):
    """Writes past the limit fail part-way, as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.long
def test_a_full_disk_fails_clearly_and_loses_nothing(stopped, twin, capsys):
    def fails(size, at_step, overrides=None):
        with contextlib.ExitStack() as stack:

            def fill(env, result):
                if env.steps == at_step:
                    stack.enter_context(files_limited_to(size))

            with pytest.raises(
                UserError, match="Cannot write to .*too large.*Earlier checkpoints are intact"
            ):
                experiment(stopped, overrides, on_step=fill).train()
        assert contents(stopped / "checkpoints") == before and not list(stopped.rglob("*.partial"))

    before = contents(stopped / "checkpoints")
    fails(0, 1)  # At the settings.
    fails(0, 6)  # At a line of metrics.
    fails(100, 20)  # At replay.
    assert len(list((stopped / "replay").iterdir())) == len({*sum(map(parts, checkpoints(stopped)), [])})
    fails(100, 20, {"checkpoint.save_replay": False, "train.log_every_steps": 1000})  # At the weights.
    experiment(stopped, {"checkpoint.save_replay": True}).train()
    assert everything(stopped) == twin


def test_an_unwritable_folder_is_refused_before_training(stopped_original):
    with tempfile.TemporaryDirectory() as scratch:  # Unlike pytest's, any user can reach it.
        folder = shutil.copytree(stopped_original, Path(scratch) / "run")
        runs, user = [experiment(folder), experiment(folder / "new")], os.geteuid()
        Path(scratch).chmod(0o755)
        folder.chmod(0o555)
        os.seteuid(user or 65534)  # Permissions do not bind root.
        try:
            for run in runs:
                with pytest.raises(UserError, match="Cannot write to .*Permission denied"):
                    run.train()
        finally:
            os.seteuid(user)
            folder.chmod(0o755)
        assert contents(folder) == contents(stopped_original)


def assert_all_finite(folder):
    for checkpoint in checkpoints(folder):
        if checkpoint.name.endswith("-warmup"):  # It has no weights.
            continue
        reader = tf.train.load_checkpoint(str(checkpoint / "model.ckpt"))
        assert all(np.isfinite(reader.get_tensor(name)).all() for name in reader.get_variable_to_shape_map())
    for path in (folder / "replay").iterdir():
        with np.load(path) as part:
            assert all(np.isfinite(part[name]).all() for name in part.files)


@pytest.mark.parametrize(
    "spoil, field",
    [
        (lambda result: (result[0], np.nan, *result[2:]), "reward"),
        (lambda result: (np.float32([0, np.inf]), *result[1:]), "observation"),
    ],
    ids=["reward", "observation"],
)
def test_a_value_that_is_not_finite_stops_the_run_at_its_step(tmp_path, spoil, field):
    run = experiment(
        tmp_path, {"checkpoint.every_steps": 3}, on_step=lambda env, r: env.steps == 7 and spoil(r)
    )
    with pytest.raises(UserError, match=f"at step 7\\b.*{field}"):
        run.train()
    assert saved_steps(tmp_path) == [3, 6]
    assert_all_finite(tmp_path)


@pytest.mark.parametrize(
    "algo, settings",
    cases(
        quick=[("dqn", {"agent.learning_rate": 1e30})],
        long=[
            ("dqn", {"agent.learning_rate": 1e39, "train.updates": 1, "checkpoint.every_steps": 32}),
            ("ddpg", {"agent.actor_learning_rate": 1e30, "train.updates": 1, "network.hidden": [8, 8]}),
            ("reinforce", {"agent.learning_rate": 1e30, "network.hidden": [8, 8]}),
        ],
    ),
    ids=["the loss overflows", "the last update overflows", "actions overflow", "logits overflow"],
)
def test_divergence_is_named_and_never_committed(tmp_path, algo, settings):
    sent = []
    run = experiment(
        tmp_path, settings, algo, continuous=algo == "ddpg", on_step=lambda e, r: sent.append(r[1])
    )
    with pytest.raises(UserError, match=r"(?s)[Aa]t step \d+.*diverged.*learning_rate"):
        run.train()
    assert np.isfinite(sent).all()
    assert_all_finite(tmp_path)


@pytest.mark.parametrize("kind", [ZeroDivisionError, StopIteration])
def test_an_environment_that_raises_shows_its_own_traceback(tmp_path, kind):
    def fail_on_step_20(env, result):
        if env.steps == 20:
            raise kind("the simulator is gone")

    settings = {"train.env_steps": 100, "train.warmup_steps": 10, "checkpoint.every_steps": 8}
    with pytest.raises((ZeroDivisionError, RuntimeError)) as failure:
        experiment(tmp_path, settings, on_step=fail_on_step_20).train()
    shown = str(failure.getrepr(style="native"))
    assert "in fail_on_step_20" in shown and "the simulator is gone" in shown
    assert saved_steps(tmp_path) == [8, 16] and checkpoint_values(tmp_path)["global_step"] == 2
    assert rle.load_policy(tmp_path).act(np.zeros(2), None)[0] in (0, 1)
