import contextlib
import os
import signal
import socket
import time

import numpy as np
import psutil
import pytest

import rl_estimator as rle
from rl_estimator.sources.ray_actors import actor_config
from rl_estimator.storage.checkpoints import Checkpoints
from rl_estimator.storage.metrics_file import MetricsReader
from rl_estimator.system import processes, ray_cluster
from rl_estimator.system.compat import tf
from tests.cli.environments import named
from tests.cli.waiting import started, tiny_flags, wait_until
from tests.support import saved_store, tiny

ENV = named("NameTheBit")


@pytest.fixture
def ray():
    return ray_cluster.import_ray(loopback=True)


def own_addresses():
    """Both ends of every socket of this process and those that it started."""
    found = set()
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            found |= {end.ip for link in process.connections() for end in (link.laddr, link.raddr) if end}
    return {address.replace("::ffff:", "").replace("::1", "127.0.0.1") for address in found}


def test_each_actor_has_its_own_rate_and_never_an_earlier_seed():
    config = tiny(ENV, "dqn", {"distributed.actors": 3, "exploration.final_epsilon": 0.04})
    rates = [actor_config(config, index, 0, 0).exploration for index in range(3)]
    assert [rate.final_epsilon for rate in rates] == pytest.approx([0.01, 0.04, 0.16])
    assert [rate.noise_scale / config.exploration.noise_scale for rate in rates] == pytest.approx([0.5, 1, 2])
    assert len({actor_config(config, *place).seed for place in np.ndindex(3, 2, 2)}) == 12
    alone = tiny(ENV, "dqn", {"distributed.actors": 1})
    assert actor_config(alone, 0, 0, 0).exploration == alone.exploration


@pytest.mark.long
def test_an_address_without_a_cluster_is_refused(tmp_path):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # It never listens.
        port = ours.getsockname()[1]
        for address, message in (
            (f"127.0.0.1:{port}", "No Ray cluster answers"),
            ("127.0.0.1:x", "HOST:PORT"),
        ):
            config = tiny(ENV, "dqn", {"distributed.actors": 1, "distributed.address": address})
            with pytest.raises(rle.UserError, match=message):
                rle.Experiment(config, tmp_path).train()


@pytest.mark.long
def test_actors_with_memory_learn_through_the_loss_of_one(tmp_path, ray, caplog):
    diary = tmp_path / "diary"
    diary.mkdir()
    settings = {
        "env.kwargs.diary": str(diary),
        "env.num_envs": 2,
        "env.single_instance": False,  # The steps that would find this out must stay out of the diary.
        "env.info_metrics": {"age": "last"},
        "network.core": "gru",
        "agent.discount": 0,
        "agent.learning_rate": 0.01,
        "exploration.decay_steps": 500,
        "exploration.final_epsilon": 0.02,
        "replay.capacity": 40_000,
        "train.env_steps": 6_001,
        "train.log_every_steps": 1_000,
        "train.xla": False,
        "checkpoint.every_steps": 0,
        "distributed.actors": 2,
        "distributed.refresh_updates": 4,
    }

    class KillOne(tf.train.SessionRunHook):
        rounds, most_ahead, addresses = 0, 0, None

        def after_run(self, run_context, run_values):
            stepped = {int(path.name): path.stat().st_size for path in diary.iterdir()}
            self.most_ahead = max(self.most_ahead, sum(stepped.values()) - (64 + 32 * self.rounds))
            self.rounds += 1
            if len(stepped) == 2 and self.addresses is None:
                self.addresses = own_addresses()
                os.kill(min(stepped), signal.SIGKILL)
            if len(stepped) < 3:
                time.sleep(0.5)  # The run must outlast the start of its actors.

    run, hook = rle.Experiment(tiny(ENV, "dqn", settings), tmp_path / "run"), KillOne()
    result = run.train([hook])

    assert len(list(diary.iterdir())) == 3 and "was lost" in caplog.text
    assert hook.addresses == {"127.0.0.1"}
    assert (result["env_steps"], result["updates"]) == (6_001, 2 * (1 + (6_001 - 64) // 32))
    assert hook.most_ahead <= 3 * 2 * 32  # Two calls for each actor, the lost one too.
    lines = [line for line in MetricsReader(run.model_dir).read_new() if "return_mean" in line]
    assert max(line["return_mean"] for line in lines) > 7  # Chance gets 4, as would weights never sent.
    assert {line["info/age"] for line in lines} == {8}
    assert lines[-1]["actors"] == 2 and lines[-1]["epsilon"] == pytest.approx((0.005 + 0.08) / 2)

    store = saved_store(run)
    steps, episodes = [], []
    for stream in range(4):
        slots = store.slots(stream, np.arange(store.written[stream]))
        ages, numbers = store.columns["age"][slots], store.columns["observation"][slots, 2]
        continues = ages[1:] > 0
        assert (np.diff(ages)[continues] == 1).all() and (np.diff(numbers)[continues] == 0).all()
        steps.append(continues.sum())
        episodes += numbers[ages == 0].tolist()
    assert sum(steps) == 6_001 and min(steps) > 100
    assert len(set(episodes)) == len(episodes)


@pytest.mark.long
def test_a_driver_that_joins_through_localhost_takes_its_nodes_own_address(ray, monkeypatch):
    """A node from `ray start --head` has the machine's network address, which no test may listen on."""
    from ray.cluster_utils import Cluster

    given, init = {}, ray.init
    monkeypatch.setattr(ray, "init", lambda **arguments: given.update(arguments) or init(**arguments))
    nodes = Cluster(shutdown_at_exit=False)
    try:
        nodes.add_node(node_ip_address="127.0.0.1", **ray_cluster.loopback_node(cpus=1))
        with ray_cluster.connected(nodes.address.replace("127.0.0.1", "localhost"), 1):
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == [ray.util.get_node_ip_address()]
    finally:
        nodes.shutdown()
    assert given["address"].startswith("localhost:") and "_node_ip_address" not in given


@pytest.mark.long
def test_cartpole_is_solved_on_two_nodes_with_an_actor_killed(tmp_path, ray):
    from ray.cluster_utils import Cluster

    def living():
        actors = ray._private.state.actors().values()
        return {actor["Pid"]: actor["Address"]["NodeID"] for actor in actors if actor["State"] == "ALIVE"}

    class KillOneThenStopWhenSolved(tf.train.SessionRunHook):
        before, after, addresses = None, None, None

        def after_run(self, run_context, run_values):
            for line in metrics.read_new():
                if self.before is None and line.get("actors") == 2:
                    self.before, self.addresses = living(), own_addresses()
                    os.kill(max(self.before), signal.SIGKILL)
                elif line.get("actors") == 2 and set(living()) - set(self.before):
                    self.after = living()
                elif self.after and line["kind"] == "eval" and line["return_mean"] == 500:
                    run_context.request_stop()
            if not self.after:
                time.sleep(0.1)

    nodes = Cluster(shutdown_at_exit=False)
    try:
        for _ in range(2):
            nodes.add_node(node_ip_address="127.0.0.1", **ray_cluster.loopback_node(cpus=1))
        settings = {
            "train.env_steps": 150_000,
            "eval.episodes": 40,
            "distributed.actors": 2,
            "distributed.address": nodes.address,
        }
        run, hook = (
            rle.Experiment(rle.load_config("dqn_cartpole", settings), tmp_path),
            KillOneThenStopWhenSolved(),
        )
        metrics = MetricsReader(tmp_path)
        trained = run.train([hook])
    finally:
        nodes.shutdown()
    assert len(set(hook.before.values())) == len(set(hook.after.values())) == 2
    assert max(hook.before) not in hook.after and hook.addresses == {"127.0.0.1"}
    score = run.evaluate(100)
    print(f"{score['return_mean']} at step {score['env_steps']} of {trained['env_steps']}")
    assert score["return_mean"] >= 475


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_learner_leaves_no_process_and_resumes(tmp_path, number):
    settings = {
        "train.env_steps": 10**7,
        "checkpoint.every_steps": 200,
        "env.kwargs.pause": 0.002,
        "exploration.kind": "parameter_noise",
        "distributed.actors": 1,
    }

    with started("train", f"--model_dir={tmp_path}", *tiny_flags(ENV, settings)) as learner:
        wait_until(Checkpoints(tmp_path).steps)
        family = psutil.Process(learner.pid).children(recursive=True)
        learner.send_signal(number)
        _, err = learner.communicate(timeout=60)
    if number == signal.SIGTERM:
        assert learner.returncode == 143 and "Stopped and saved" in err
    wait_until(lambda: not processes.living(family))
    total = Checkpoints(tmp_path).steps()[-1] + 100
    result = rle.Experiment({"train.env_steps": total}, tmp_path).train()
    assert (result["env_steps"], result["updates"]) == (total, 2 * (1 + (total - 64) // 32))


@pytest.mark.long
@pytest.mark.parametrize(
    "fault, error, message",
    [
        ("nan", rle.UserError, "Ray actor 0: .*reward is nan"),
        ("crash", rle.UserError, "died 3 times"),
        ("bug", RuntimeError, "(?s)Ray actor 0 failed.*environments.py.*KeyError: 'a slip in step'"),
    ],
)
def test_a_broken_environment_stops_the_run(tmp_path, ray, fault, error, message):
    config = tiny(ENV, "dqn", {"env.kwargs.fault": fault, "distributed.actors": 1})
    with pytest.raises(error, match=message):
        rle.Experiment(config, tmp_path).train()
    assert not ray.is_initialized()


@pytest.mark.long
def test_the_loss_of_the_head_stops_the_run_and_is_named(tmp_path):
    settings = {"train.env_steps": 10**7, "checkpoint.every_steps": 200, "distributed.actors": 1}
    with started("train", f"--model_dir={tmp_path}", *tiny_flags(ENV, settings)) as learner:
        wait_until(Checkpoints(tmp_path).steps)
        family = psutil.Process(learner.pid).children(recursive=True)
        next(process for process in family if process.name() == "gcs_server").kill()
        _, err = learner.communicate(timeout=120)
    assert learner.returncode == 1 and "Ray's head at 127.0.0.1" in err and "being replaced" not in err
    wait_until(lambda: not processes.living(family))
