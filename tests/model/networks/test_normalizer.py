import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.system.compat import tf
from tests.model.graphs import Rounds, plan, random_batch
from tests.model.ops.tensors import assert_close, new_session
from tests.model.tasks import Noisy, box
from tests.runs.tables import write
from tests.support import checkpoint_values, tiny


@pytest.fixture
def layer():
    """It and a function that calls it."""
    with tf.Graph().as_default(), new_session() as session:
        normalizer = rle.RunningNormalization(clip=3)
        inputs, training = tf.placeholder(tf.float64, [None, 1]), tf.placeholder(tf.bool, [])
        fetches = normalizer(inputs, training=training), normalizer.updates
        session.run(tf.global_variables_initializer())

        def call(values, learn=False):
            return session.run(fetches, {inputs: np.reshape(values, (-1, 1)), training: learn})[0][:, 0]

        yield normalizer, call


def test_it_learns_only_in_training_and_clips(layer):
    _, call = layer
    assert_close(call([], learn=True), [])
    assert_close(call([2, -50]), [2, -3])
    assert_close(call([8, 12], learn=True), [3, 3])
    for _ in range(2):
        assert_close(call([10, 13, 1000]), [0, 1.5, 3])


def test_with_recency_the_first_half_counts_for_a_sixteenth():
    with tf.Graph().as_default(), new_session() as session:
        normalizer = rle.RunningNormalization()
        normalizer.build((None, 1))
        session.run(tf.global_variables_initializer())
        for values in ([16, 16], [], [0], [0]):
            session.run(normalizer.update(tf.reshape(tf.constant(values, tf.float32), [-1, 1]), recency=3))
        assert_close(session.run([normalizer.mean, normalizer.variance]), [[1], [15]])


def test_a_constant_feature_gives_zero(layer):
    _, call = layer
    call([7, 7, 7], learn=True)
    assert_close(call([7]), [0])


@pytest.mark.parametrize("centre, unit", [(0, 1e-6), (5e-12, 1e-12), (1, 1e-5)])
def test_a_feature_in_small_units_is_standardised_like_any_other(layer, centre, unit):
    _, call = layer
    for batch in ([0], [-2, 2], [-2, 2] * 3, [4, -4, 0, 0, 0, 0, 0]):  # Their deviation is 2.
        call(centre + unit * np.array(batch), learn=True)
    assert_close(call([centre - unit, centre + 4 * unit]), [-0.5, 2])


@pytest.mark.parametrize("values", [[0, 0], [0.3, 0.3 + 3e-8], [1e-9, 1e-9], [1e-16, -2e-16]])
def test_rounding_is_not_magnified(layer, values):
    _, call = layer
    call(values, learn=True)
    assert np.abs(call(values)).max() < 1e-3


def test_statistics_that_an_earlier_release_floored_keep_their_floor(layer):
    normalizer, call = layer
    for variable, value in zip(normalizer.weights, (100, [0], [1e-12], [1e4])):
        variable.load(value)
    for _ in range(2):
        call([-1e-6, 1e-6], learn=True)
        assert_close(call([1e-6]), [0.01])


@pytest.mark.long
def test_a_run_learns_from_a_feature_in_small_units_and_a_warm_start_keeps_that(tmp_path):
    rows = [[sign * 1e-9, int(sign > 0), 1] for sign in np.linspace(-1, 1, 100)]
    path = write(tmp_path / "log.csv", ["current", "action", "reward"], rows)
    data = {"files": [path], "observation": "current", "action": "action"}
    settings = {"data": data, "agent.algo": "bc", "train.xla": False}
    for name, more in (("old", {"data.updates": 200}), ("new", {"data.updates": 1})):
        run = rle.Experiment({**settings, **more}, tmp_path / name)
        run.train()
        assert run.policy().act([[-3e-10], [3e-10]])[0].tolist() == [0, 1]
        settings["train.warm_start_from"] = str(run.model_dir)


def test_a_large_offset_costs_no_accuracy(layer):
    normalizer, call = layer
    values = 1e9 + np.random.default_rng(0).normal(0, 0.01, 3000)
    for batch in np.split(values, [1, 3, *range(10, 3000, 10)]):
        call(batch, learn=True)
    assert normalizer.variance.eval()[0] == pytest.approx(np.var(values - 1e9), rel=1e-4)
    assert_close(call(values[:100]), ((values - values.mean()) / values.std())[:100].clip(-3, 3), 1e-3)


def test_it_still_counts_after_a_billion_rows(layer):
    normalizer, call = layer
    normalizer.count.load(1e9)
    call([1000], learn=True)
    assert normalizer.count.eval() == 1e9 + 1
    assert normalizer.mean.eval()[0] == pytest.approx(1e-6)


def test_alone_in_a_keras_model(tmp_path):
    x = np.random.default_rng(0).normal([1000, -5], [10, 0.01], (256, 2)).astype(np.float32)
    y = (x[:, :1] - 1000) / 10 + (x[:, 1:] + 5) / 0.01
    model = tf.keras.Sequential([rle.RunningNormalization(5, input_shape=[2]), tf.keras.layers.Dense(1)])
    model.compile(tf.keras.optimizers.SGD(0.05), "mse")
    model.fit(x, y, batch_size=32, epochs=10, verbose=0)
    assert model.evaluate(x, y, verbose=0) < 0.01
    predictions = model.predict(x + 1)
    count, mean, variance, _ = model.layers[0].get_weights()
    assert count == 2560
    np.testing.assert_allclose([mean, variance], [x.mean(0, float), x.var(0, float)], 1e-6)

    model.save(str(tmp_path / "model.h5"), include_optimizer=False)
    known = {"RunningNormalization": rle.RunningNormalization}
    assert_close(
        tf.keras.models.load_model(str(tmp_path / "model.h5"), known, False).predict(x + 1), predictions
    )


def test_replay_is_normalised_by_the_statistics_of_the_moment_it_is_sampled():
    settings = {"network.normalize_observations": True, "network.hidden": [], "agent.dueling": False}
    config, spec = plan("dqn", settings)
    features = random_batch(config, spec, 1, 4)
    features["observation"][:], features["action"][:] = 10, 0
    features["fresh_observation"] = np.float32([[8] * 3, [12] * 3])
    rounds = Rounds(config, spec, features)
    at_zero = rounds.actor.value({"observation": np.zeros((1, 3), np.float32)}, None)
    bias = rounds.values()["online/q/output/bias"]
    assert_close(rounds.run(features, learning_rate=0)["mean_value"], bias[0])  # The network saw zeros.
    assert_close(rounds.actor.value({"observation": np.full((1, 3), 10, np.float32)}, None), at_zero)


def test_a_run_counts_each_observation_once_and_its_export_is_frozen(tmp_path):
    seen = []

    class Recorded(Noisy):
        def _observe(self, space):
            seen.append(super()._observe(space))
            return seen[-1]

    config = tiny(overrides={"network.normalize_observations": True})
    run = rle.Experiment(config, tmp_path / "run", env_fn=lambda: Recorded(box(3), centre=900))
    seen.clear()
    run.train()
    values = {name.rpartition("/")[2]: x for name, x in checkpoint_values(run.model_dir).items()}
    # 32 episodes of six observations; making the environment and starting the next episode may add some.
    assert values["count"] in (192, 193)
    counted = np.array(seen, float)
    assert any(
        np.allclose([rows.mean(0), rows.var(0)], [values["mean"], values["variance"]], 1e-9, 0)
        for rows in (counted[start:][: int(values["count"])] for start in range(3))
    )
    policy = rle.load_policy(run.export(tmp_path / "export", layers=["torso"]))
    for _ in range(2):
        found = policy.predict(values["mean"] + 2 * values["variance"] ** 0.5)["torso"]
        assert_close(found, [2, 2, 2], 1e-4)
