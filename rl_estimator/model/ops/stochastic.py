"""Sampling inside a model that one `minimize` trains (Schulman et al., 2015). The first axis is the batch."""

from typing import Any, NamedTuple, Sequence, Union

from rl_estimator.errors import UserError
from rl_estimator.model.ops import distributions
from rl_estimator.system.compat import Tensor, tf


class Sample(NamedTuple):
    value: Tensor  # No gradient flows through it.
    log_probability: Tensor  # [N]: of all that was drawn for one example.


def sample_categorical(logits: Tensor, seed: Any = None) -> Sample:
    """One int32 index [N, ...] for each row of logits [N, ..., classes]. A logit of -inf is never drawn.

    `seed` is an integer, or a pair of integers or tensors that fixes the draw completely.
    """
    logits = _parameter(logits, "logits", "[batch, ..., classes]", min_rank=2)
    rows = tf.reshape(logits, [-1, tf.shape(logits)[-1]])
    draw = tf.random.stateless_categorical if _is_pair(seed) else tf.random.categorical
    index = draw(rows, 1, dtype=tf.int32, seed=seed)
    # TensorFlow would quietly answer such a row, at worst with an index that is out of range.
    finite = tf.reduce_all(tf.is_finite(tf.reduce_logsumexp(rows, axis=1)))
    valid = tf.Assert(finite, ["A row of logits has NaN or +inf, or no finite value."])
    with tf.control_dependencies([valid]):
        value = tf.stop_gradient(tf.reshape(index, tf.shape(logits)[:-1]))
    value.set_shape(logits.shape[:-1])
    return Sample(value, _per_example(distributions.categorical_log_probability(logits, value)))


def sample_gaussian(mean: Tensor, log_deviation: Tensor, seed: Any = None) -> Sample:
    """Independent normal values [N, ...]. `log_deviation` broadcasts to `mean`.

    `seed` is as for `sample_categorical`.
    """
    mean = _parameter(mean, "mean", "[batch, ...]", min_rank=1)
    log_deviation = tf.broadcast_to(tf.cast(log_deviation, mean.dtype), tf.shape(mean))
    draw = tf.random.stateless_normal if _is_pair(seed) else tf.random.normal
    noise = draw(tf.shape(mean), dtype=mean.dtype, seed=seed)
    value = tf.stop_gradient(mean + tf.exp(log_deviation) * noise)
    value.set_shape(mean.shape)
    return Sample(value, _per_example(distributions.gaussian_log_density(value, mean, log_deviation)))


def surrogate_loss(cost: Tensor, samples: Union[Sample, Sequence[Sample]], baseline: Any = "batch") -> Tensor:
    """A scalar whose value is mean(cost), and whose gradient estimates that of the expected cost:

        mean(d cost + (cost - baseline) * sum of d log_probability)

    `cost` is [N], of any real type. `baseline` is "batch" (the mean cost of the other examples), None, a
    number, or a tensor [N] that does not depend on the samples. No gradient reaches it.
    """
    nodes = [samples] if isinstance(samples, Sample) else samples
    if not isinstance(nodes, (list, tuple)) or not nodes or not all(isinstance(n, Sample) for n in nodes):
        raise UserError("Pass what sample_categorical or sample_gaussian returned (not .value), or a list.")
    dtype = nodes[0].log_probability.dtype
    cost = tf.cast(cost, dtype)
    for node in nodes:
        cost = _matching(cost, node.log_probability, "The cost", "Reduce it over every axis but the first.")
    log_probability = tf.add_n([tf.cast(node.log_probability, dtype) for node in nodes])
    zero_with_gradient = log_probability - tf.stop_gradient(log_probability)
    score = distributions.score_function_term(zero_with_gradient, cost - _baseline(baseline, cost))
    return tf.reduce_mean(cost + score)


def _baseline(baseline: Any, cost: Tensor) -> Tensor:
    if baseline is None:
        return tf.zeros_like(cost)
    if isinstance(baseline, str):
        if baseline != "batch":
            raise UserError(f'baseline is {baseline!r}. Give "batch", None, a number or a tensor.')
        # With an example's own cost in the mean, the gradient would shrink by (N - 1) / N.
        others = tf.cast(tf.maximum(tf.size(cost) - 1, 1), cost.dtype)
        return (tf.reduce_sum(cost) - cost) / others
    baseline = tf.cast(baseline, cost.dtype)
    if baseline.shape.ndims == 0:
        return baseline
    return _matching(baseline, cost, "The baseline", "Squeeze it, or give a scalar.")


def _matching(tensor: Tensor, rows: Tensor, what: str, remedy: str) -> Tensor:
    """[N] against [N, 1] or [1] would broadcast, and train quietly and wrongly."""
    rule = f"{what} must have one value for each example that was sampled."
    if not tensor.shape.is_compatible_with(rows.shape):
        raise UserError(f"{rule} Its shape is {tensor.shape}, and theirs is {rows.shape}. {remedy}")
    same = tf.logical_and(tf.equal(tf.rank(tensor), 1), tf.equal(tf.size(tensor), tf.size(rows)))
    with tf.control_dependencies([tf.Assert(same, [rule, tf.shape(tensor), tf.shape(rows)])]):
        return tf.identity(tensor)


def _parameter(value: Any, name: str, shape: str, min_rank: int) -> Tensor:
    tensor = tf.convert_to_tensor(value)
    if not tensor.dtype.is_floating or (tensor.shape.ndims or 0) < min_rank:
        raise UserError(f"{name} is {tensor.dtype.name} {tensor.shape}. It must be floats of shape {shape}.")
    return tensor


def _per_example(values: Tensor) -> Tensor:
    return tf.reduce_sum(values, axis=list(range(1, values.shape.ndims)))


def _is_pair(seed: Any) -> bool:
    return isinstance(seed, (list, tuple)) or (tf.is_tensor(seed) and seed.shape.ndims != 0)
