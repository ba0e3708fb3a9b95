import logging
import random

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.model.acting import input_placeholders
from rl_estimator.model.agent import Agent
from rl_estimator.run_spec import RunSpec
from rl_estimator.specs import EnvSpec, Input
from rl_estimator.system.compat import tf
from rl_estimator.trainer import model_fn
from tests.model.graphs import Rounds, constants, plan, random_batch, updates
from tests.model.ops.tensors import assert_close, new_session
from tests.model.tasks import Noisy, box, gym, part, same
from tests.support import checkpoint_values, tiny

keras, layers = tf.keras, tf.keras.layers
KERNEL, BIAS = np.float32([[1, 0], [0, 2], [1, -1]]), np.float32([10, -10])
X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def stack_of_layers():
    return [
        layers.Dense(2, trainable=False, name="frozen"),
        layers.BatchNormalization(momentum=0.5, name="norm"),
        layers.Dense(6, kernel_regularizer=keras.regularizers.l2(0.1), name="embedding"),
        layers.Dropout(0.5, name="dropout"),
    ]


def pretrained(model):
    model.get_layer("frozen").set_weights([KERNEL, BIAS])
    return model


def sequential():
    return pretrained(keras.Sequential([layers.InputLayer([3]), *stack_of_layers()]))


def functional():
    x = inputs = keras.Input([3])
    for layer in stack_of_layers():
        x = layer(x)
    return pretrained(keras.Model(inputs, x))


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.frozen, self.norm, self.embedding, self.dropout = stack_of_layers()

    def call(self, inputs, training=None):
        return self.dropout(
            self.embedding(self.norm(self.frozen(inputs), training=training)), training=training
        )


def subclassed():
    model = Subclassed()
    model(tf.zeros([1, 3]))
    return pretrained(model)


def named(values, scope, ending):
    (value,) = [x for name, x in values.items() if name.startswith(scope) and name.endswith(ending)]
    return value


def experiment(folder, torso_fn, algo="dqn", settings=None, **task):
    config = tiny(None, algo, {"network.normalize_observations": False, **(settings or {})})
    return rle.Experiment(config, folder, lambda: Noisy(continuous=algo in ("td3", "sac"), **task), torso_fn)


def predictions(torso_fn, inputs, spec=None, settings=None):
    """PREDICT's outputs, with the weights of a fresh run."""
    config, plain_spec = plan("dqn", settings or {})
    with tf.Graph().as_default(), new_session() as session:
        agent, outputs = Agent(config, spec or plain_spec, torso_fn, learns=False), {}
        agent.act(constants(inputs), named=outputs)
        session.run(tf.global_variables_initializer())
        agent.initializer()(session)
        return session.run(outputs)


@pytest.mark.long
@pytest.mark.parametrize(
    "torso_fn, algo",
    [(sequential, "dqn"), (functional, "td3"), (subclassed, "reinforce")],
)
def test_a_pretrained_torso_in_all_three_modes_and_the_export(tmp_path, caplog, torso_fn, algo):
    settings = {"agent.target_rate": 1, "agent.target_every_updates": 1}
    run = experiment(tmp_path / "run", torso_fn, algo, settings)
    with caplog.at_level(logging.WARNING):
        run.train()
    assert caplog.text.count("dropout?") == 1
    values = checkpoint_values(run.model_dir)
    mean, variance, gain, offset, kernel, bias = (
        named(values, "online/", ending)
        for ending in "moving_mean moving_variance gamma beta embedding/kernel embedding/bias".split()
    )
    assert np.abs(mean - BIAS).max() < 3 and (gain != 1).all() and bias.all()
    if algo != "reinforce":
        for ending in ("frozen/kernel", "moving_mean", "moving_variance", "embedding/kernel"):
            assert np.array_equal(named(values, "target/", ending), named(values, "online/", ending))

    expected = {"frozen": X @ KERNEL + BIAS}
    normalised = (expected["frozen"] - mean) / np.sqrt(variance + 1e-3) * gain + offset
    expected["embedding"] = expected["dropout"] = normalised @ kernel + bias
    rows = list(run.estimator.predict(run.input_fn({"observation": X}, 2), [*expected, "action"]))
    exported = rle.load_policy(run.export(tmp_path / "export", layers=list(expected)))
    for outputs in (
        {key: [row[key] for row in rows] for key in rows[0]},
        run.policy().predict(X),
        exported.predict(X),
    ):
        assert_close(outputs["action"], [row["action"] for row in rows])
        for name in expected:
            assert_close(outputs[name], expected[name], 1e-4)
    assert "norm" not in exported.output_names

    # Dropout or batch statistics in EVAL would give other values than PREDICT's.
    arrays = dict(
        observation=X, next_observation=X, action=outputs["action"], reward=[1] * 5, terminated=[1] * 5
    )
    scores = run.estimator.evaluate(run.input_fn(arrays, 2))
    predicted = outputs["q_values"].max(axis=1) if algo == "dqn" else outputs["value"]
    assert_close([scores["mean_value"], scores["action_agreement"]], [predicted.mean(), 1], 1e-4)


@pytest.mark.parametrize(
    "torso_fn",
    [
        functional,
        pytest.param(sequential, marks=pytest.mark.long),
        pytest.param(subclassed, marks=pytest.mark.long),
    ],
)
def test_each_update_moves_batch_statistics_once_and_draws_new_dropout(torso_fn):
    config, spec = plan("dqn", {"agent.target_every_updates": 100})
    features = {name: np.concatenate([x] * 2) for name, x in random_batch(config, spec, 1, 8).items()}
    features["weight"] = np.ones((2, 8), np.float32)
    rounds = Rounds(config, spec, features, torso_fn)
    start = rounds.values()
    assert same(part(start, "online/"), part(start, "target/"))
    first, second = rounds.run(features, learning_rate=0)["priorities"]
    assert not np.allclose(first, second)
    batch_mean = (features["observation"][0, :, 0] @ KERNEL + BIAS).mean(axis=0)
    assert_close(named(rounds.values(), "online/", "moving_mean"), 0.75 * batch_mean)
    assert same(part(start, "target/"), part(rounds.values(), "target/"))


def test_regularisers_count_once_and_train_the_torso():
    def torso():
        l2, ones = keras.regularizers.l2, keras.initializers.Ones()
        dense = layers.Dense(
            2, kernel_initializer=ones, kernel_regularizer=l2(0.5), activity_regularizer=l2(0.25)
        )
        return keras.Sequential([layers.InputLayer([3]), dense])

    config, spec = plan("dqn", {})
    features = {**random_batch(config, spec, 2, 4), "weight": np.zeros((2, 4), np.float32)}  # No TD loss.
    features["observation"][:] = 1
    rounds = Rounds(config, spec, features, torso)
    assert_close(rounds.run(features, learning_rate=0)["loss"], 0.5 * 6 + 0.25 * 2 * 3**2)
    rounds.run(features, learning_rate=0.01)
    assert_close(named(rounds.values(), "online/torso", "kernel"), np.full((3, 2), 0.98), 1e-3)


def test_frozen_batch_normalisation_learns_on_the_features_it_acts_on():
    def torso():
        return keras.Sequential([layers.BatchNormalization(trainable=False, input_shape=[3])])

    config, spec = plan("dqn", {})
    features = random_batch(config, spec, 1, 4)
    rounds = Rounds(config, spec, features, torso)
    observations = {"observation": features["observation"][0, :, 0]}
    features["action"][0, :, 0] = rounds.actor.greedy(observations, [])[0]
    acted_on = rounds.actor.value(observations, None).mean()
    assert_close(rounds.run(features)["mean_value"], acted_on)
    assert not named(rounds.values(), "online/", "moving_mean").any()


@pytest.mark.long
def test_a_keras_torso_works_before_a_core():
    config, spec = plan("dqn", {"network.core": "gru", "replay.burn_in": 2, "replay.sequence_length": 2})
    features = random_batch(config, spec, 1, 4)
    rounds = Rounds(config, spec, updates(features, 0), functional)
    rounds.run(features)
    learned_from = np.concatenate(
        [features["observation"][0, :, 2:], features["next_observation"][0]], axis=1
    )
    batch_mean = (learned_from @ KERNEL + BIAS).mean(axis=(0, 1))
    assert_close(named(rounds.values(), "online/", "moving_mean"), 0.5 * batch_mean)


class Lazy(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(2)

    def call(self, inputs):
        return self.dense(inputs)


def one_layer():
    return keras.Sequential([layers.Dense(2, input_shape=[3])])


def unbuilt():
    return keras.Sequential([layers.Dense(2)])


@pytest.mark.parametrize(
    "build, file",
    [(one_layer, "weights.h5"), (one_layer, "weights"), (unbuilt, "weights"), (Lazy, "weights")],
)
def test_load_weights_gives_the_starting_point(tmp_path, build, file):
    with tf.Graph().as_default(), new_session():
        model = build()
        model(tf.constant(X))
        model.set_weights([KERNEL, BIAS])
        model.save_weights(str(tmp_path / file))

    def torso():
        model = build()
        model.load_weights(str(tmp_path / file))
        return model

    assert_close(predictions(torso, {"observation": X})["torso"], X @ KERNEL + BIAS)


def test_pretrained_weights_do_not_come_back_on_resume(tmp_path):
    def torso():
        model = one_layer()
        model.set_weights([KERNEL, BIAS])
        return model

    experiment(tmp_path, torso, settings={"agent.learning_rate": 0.01}).train()
    learned = named(checkpoint_values(tmp_path), "online/torso", "kernel")
    assert 0.01 < np.abs(learned - KERNEL).max() < 0.2
    experiment(tmp_path, torso, settings={"agent.learning_rate": 1e-9, "train.env_steps": 192}).train()
    assert_close(named(checkpoint_values(tmp_path), "online/torso", "kernel"), learned)


def test_the_runs_seed_fixes_the_torso_and_leaves_global_generators_alone():
    def torso():
        return keras.Sequential(
            [layers.Dense(4, input_shape=[3]), layers.GaussianNoise(1), layers.Dropout(0.5)]
        )

    config, spec = plan("dqn", {})
    features, losses = random_batch(config, spec, 1, 4), []
    for seed in (1, 2):
        random.seed(seed)
        np.random.seed(seed)
        losses.append(Rounds(config, spec, features, torso).run(features)["loss"])
        assert np.random.random() == np.random.RandomState(seed).random_sample()
    assert losses[0] == losses[1]


def by_name():
    b, a = keras.Input([2], name="observation_b"), keras.Input([1], name="observation_a")
    return keras.Model([b, a], layers.Concatenate()([a, b]))


def by_key():
    inputs = {
        name: keras.Input([size], name=name) for name, size in (("observation_b", 2), ("observation_a", 1))
    }
    return keras.Model(inputs, layers.Concatenate()([inputs["observation_a"], inputs["observation_b"]]))


class TakesDict(keras.Model):
    def call(self, inputs):
        return tf.concat([inputs["observation_a"], inputs["observation_b"]], axis=1)


def joined():
    return keras.Sequential([layers.Activation("linear")])


@pytest.mark.parametrize("torso_fn", [by_name, by_key, TakesDict, joined])
def test_the_parts_of_a_dict_reach_the_right_inputs(torso_fn):
    parts = Input("observation_a", "box", (1,), "float32"), Input("observation_b", "box", (2,), "float32")
    spec = EnvSpec(parts, plan("dqn", {})[1].actions)
    assert_close(
        predictions(torso_fn, {"observation_a": X[:, :1], "observation_b": X[:, 1:]}, spec)["torso"], X
    )


def test_a_dict_torso_trains_and_exports(tmp_path):
    run = experiment(tmp_path / "run", by_name, space=gym.spaces.Dict(a=box(1), b=box(2)))
    run.train()
    policy = rle.load_policy(run.export(tmp_path / "export", layers=["torso"]))
    assert_close(policy.predict({"a": [1], "b": [2, 3]})["torso"], [1, 2, 3])


def test_layers_inside_an_rnn_or_a_wrapper_are_not_offered():
    def torso():
        each = layers.TimeDistributed(layers.Dense(2, name="inner"), name="each")
        return keras.Sequential([layers.Reshape([3, 1], input_shape=[3]), each, layers.GRU(2, name="reader")])

    outputs = predictions(torso, {"observation": X})
    assert {len(output) for output in outputs.values()} == {len(X)}
    assert {"each", "reader"} <= set(outputs) and "inner" not in outputs


def test_a_users_layer_keeps_a_name_that_the_head_uses_too():
    def torso():
        return keras.Sequential(
            [layers.Dense(4, name="hidden_0", input_shape=[3]), layers.Dense(5, name="value")]
        )

    config, spec = plan("dqn", {})
    with tf.Graph().as_default():
        outputs = model_fn(
            RunSpec(config, spec, None, torso_fn=torso), input_placeholders(spec, 0), "infer"
        ).predictions
        assert [int(outputs[name].shape[1]) for name in ("hidden_0", "layer_value")] == [4, 5]
        with pytest.raises(rle.UserError, match="Did you mean hidden_0"):
            model_fn(
                RunSpec(config, spec, None, torso_fn=torso), input_placeholders(spec, 0), "infer", ["hiden_0"]
            )


@pytest.mark.long
def test_a_torso_that_xla_cannot_compile_falls_back_with_one_line(tmp_path, caplog):
    def through_python(x):
        return tf.reshape(tf.py_func(lambda x: np.tanh(x), [x], tf.float32, stateful=False), [-1, 3])

    def torso():
        return keras.Sequential([layers.Lambda(through_python, input_shape=[3])])

    with caplog.at_level(logging.WARNING):
        for xla in ("true", "false"):
            assert experiment(tmp_path / xla, torso, settings={"train.xla": xla}).train()["updates"] == 8
    (line,) = [record.getMessage() for record in caplog.records if "XLA" in record.getMessage()]
    assert "XLA cannot compile" in line and "\n" not in line
    assert same(*(part(checkpoint_values(tmp_path / xla), "online/") for xla in ("true", "false")))


def test_a_model_where_a_factory_belongs_is_refused(tmp_path):
    model = Lazy()
    with pytest.raises(rle.UserError, match="function that builds"):
        experiment(tmp_path, model)
    with pytest.raises(rle.UserError, match="made earlier"):
        experiment(tmp_path, lambda: model).train()


@pytest.mark.parametrize(
    "torso_fn, message",
    [
        (lambda: layers.Dense(2), "Return a tf.keras.Model"),
        (lambda: keras.Sequential([layers.Dense(2, input_shape=[7])]), r"shape after the batch is \[3\]"),
        (lambda: keras.Sequential([layers.Dense(2, kernel_constraint="max_norm")]), "has a constraint"),
        (lambda: keras.Sequential([layers.Lambda(lambda x: x[:, 0])]), "one tensor of known width"),
    ],
)
def test_an_unusable_torso_is_refused_with_the_reason(torso_fn, message):
    with pytest.raises(rle.UserError, match=message):
        predictions(torso_fn, {"observation": X})


def test_a_weight_that_is_used_through_a_tensor_from_build_still_learns():
    class NormalisedKernel(layers.Layer):
        def build(self, shape):
            self.kernel = tf.nn.l2_normalize(self.add_weight("direction", [int(shape[-1]), 4]), 0)

        def call(self, x):
            return tf.matmul(x, self.kernel)

    config, spec = plan("dqn", {})
    batches = random_batch(config, spec, 2, 8)
    rounds = Rounds(config, spec, batches, lambda: keras.Sequential([NormalisedKernel()]))
    before = rounds.values()
    rounds.run(batches)
    (name,) = (name for name in before if name.startswith("online") and "direction" in name)
    assert np.abs(rounds.values()[name] - before[name]).max() > 1e-3
