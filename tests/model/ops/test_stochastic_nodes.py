import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.model.sessions import session_config
from rl_estimator.system.compat import tf

LOGITS = np.array([0.5, -1.0, 0.2])
COSTS = np.array([11.0, 14.0, 9.0])


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf.Session(config=session_config(1)) as session:
        yield session


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def exact_gradient(expected_cost, at):
    """Central differences of an expectation that was enumerated."""
    return np.array([(expected_cost(at + h) - expected_cost(at - h)) / 2e-5 for h in 1e-5 * np.eye(len(at))])


def estimates(session, loss_of, at, batch, repeats=400):
    parameters = tf.constant(at, tf.float32)
    gradient = tf.convert_to_tensor(
        tf.gradients(loss_of(tf.tile(parameters[None], [batch, 1])), parameters)[0]
    )
    return np.array([session.run(gradient) for _ in range(repeats)])


def assert_unbiased(samples, exact):
    error = samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
    assert (np.abs(samples.mean(axis=0) - exact) < 4 * error + 1e-5).all()
    assert 4 * error.max() < 0.3 * np.abs(exact).max(), "too noisy to tell"


def table_loss(baseline):
    def loss_of(logits):
        choice = rle.sample_categorical(logits, seed=1)
        return rle.surrogate_loss(tf.gather(COSTS.astype(np.int32), choice.value), choice, baseline)

    return loss_of


def test_the_mean_is_the_exact_gradient_and_a_baseline_lowers_the_variance(session):
    exact = exact_gradient(lambda logits: softmax(logits) @ COSTS, LOGITS)
    variances = {}
    for baseline in (None, "batch", 10.5):
        samples = estimates(session, table_loss(baseline), LOGITS, batch=128)
        assert_unbiased(samples, exact)
        variances[baseline] = samples.var(axis=0).sum()
    assert max(variances["batch"], variances[10.5]) < variances[None] / 10


def test_the_batch_baseline_is_unbiased_in_a_batch_of_two(session):
    exact = exact_gradient(lambda logits: softmax(logits) @ COSTS, LOGITS)
    assert_unbiased(estimates(session, table_loss("batch"), LOGITS, batch=2, repeats=1000), exact)


def test_two_nodes_in_a_row_with_a_weight_after_them(session):
    table = np.array([[1.0, 3.0], [4.0, -2.0]])
    at = np.array([0.3, -0.2, 0.5, 0.0, -0.4, 0.6, 0.7])

    def expected(p):
        return (softmax(p[:2])[:, None] * softmax(p[2:6].reshape(2, 2)) * (table - p[6]) ** 2).sum()

    def loss_of(p):
        first = rle.sample_categorical(p[:, :2], seed=1)
        second = rle.sample_categorical(tf.where(tf.equal(first.value, 0), p[:, 2:4], p[:, 4:6]), seed=2)
        outcome = tf.gather(table.astype(np.float32).ravel(), 2 * first.value + second.value)
        return rle.surrogate_loss(tf.square(outcome - p[:, 6]), [first, second])

    assert_unbiased(estimates(session, loss_of, at, batch=256), exact_gradient(expected, at))


def test_a_gaussian_after_a_categorical(session):
    at = np.array([0.3, -0.2, 1.0, -0.5, -0.3])

    def expected(p):  # Two elements, each with E[x^2] = mean^2 + deviation^2.
        return 2 * (softmax(p[:2]) @ p[2:4] ** 2 + np.exp(2 * p[4]))

    def loss_of(p):
        choice = rle.sample_categorical(p[:, :2], seed=1)
        mean = tf.where(tf.equal(choice.value, 0), p[:, 2], p[:, 3])
        point = rle.sample_gaussian(tf.stack([mean, mean], axis=1), p[:, 4:], seed=2)
        return rle.surrogate_loss(tf.reduce_sum(tf.square(point.value), axis=1), [choice, point])

    assert_unbiased(estimates(session, loss_of, at, batch=256), exact_gradient(expected, at))


@pytest.mark.parametrize("cost, mean", [([3], 3), ([1, 2], 1.5), ([True, False], 0.5), (np.ones(2), 1)])
def test_the_value_is_the_mean_cost(session, cost, mean):
    assert session.run(rle.surrogate_loss(cost, rle.sample_categorical(tf.zeros([len(cost), 3])))) == mean


def test_a_learned_baseline_shifts_the_score_and_gets_no_gradient(session):
    logits, baseline = tf.zeros([2, 2]), tf.constant([1.0, 7.0])
    choice = rle.sample_categorical(logits)
    to_logits, to_baseline = tf.gradients(rle.surrogate_loss([3, 3], choice, baseline), [logits, baseline])
    gradient, value = session.run([to_logits, choice.value])
    assert gradient[[0, 1], value].tolist() == [(3 - 1) * 0.5 / 2, (3 - 7) * 0.5 / 2]
    assert to_baseline is None


def test_several_draws_an_example_and_masked_classes(session):
    logits = tf.tile(tf.constant([[[0, -np.inf, 0]]]), [50, 4, 1])
    choice = rle.sample_categorical(logits)
    gradient = tf.gradients(rle.surrogate_loss(tf.reduce_sum(choice.value, axis=1), choice), logits)[0]
    (value, log_probability), gradient = session.run([choice, gradient])
    assert value.shape == (50, 4) and set(value.ravel()) == {0, 2}
    assert log_probability == pytest.approx(np.full(50, 4 * np.log(0.5)))
    assert np.isfinite(gradient).all()


def test_a_pair_of_seeds_fixes_the_draw(session):
    step = tf.placeholder(tf.int64, [])
    values = [
        rle.sample_categorical(tf.zeros([20, 5]), seed=[step, 0]).value,
        rle.sample_gaussian(tf.zeros([20]), 0, seed=[step, 1]).value,
    ]
    for value in values:
        first, again, other = (session.run(value, {step: n}).tolist() for n in (1, 1, 2))
        assert first == again != other


@pytest.mark.parametrize("shape", [[], [4, 1], [1], [5]])
def test_a_cost_or_baseline_of_another_shape_is_an_error(session, shape):
    choice = rle.sample_categorical(tf.zeros([4, 3]))
    with pytest.raises(rle.UserError, match="cost must have one value for each example"):
        rle.surrogate_loss(tf.zeros(shape), choice)
    unknown = tf.placeholder(tf.float32)
    with pytest.raises(tf.errors.InvalidArgumentError, match="one value for each example"):
        session.run(rle.surrogate_loss(unknown, choice), {unknown: np.zeros(shape)})
    if shape:
        with pytest.raises(rle.UserError, match="baseline must have one value"):
            rle.surrogate_loss(tf.zeros([4]), choice, tf.zeros(shape))


def test_other_mistakes_are_named(session):
    choice = rle.sample_categorical(tf.zeros([4, 3]))
    with pytest.raises(rle.UserError, match=r"not \.value"):
        rle.surrogate_loss(tf.zeros([4]), choice.value)
    with pytest.raises(rle.UserError, match="baseline is 'mean'"):
        rle.surrogate_loss(tf.zeros([4]), choice, "mean")
    with pytest.raises(rle.UserError, match="batch, ..., classes"):
        rle.sample_categorical(tf.zeros([3]))
    logits = tf.placeholder(tf.float32, [None, 2])
    for row in ([np.nan, np.nan], [-np.inf, -np.inf], [0, np.nan]):
        with pytest.raises(tf.errors.InvalidArgumentError, match="row of logits"):
            session.run(rle.sample_categorical(logits).value, {logits: [row]})
