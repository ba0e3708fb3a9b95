"""Ops that change variables. They work inside a while loop, compiled or not."""

from typing import Any, Callable, List, Optional, Sequence

from rl_estimator.compat import Tensor, tf


class Adam:
    """Kingma and Ba (2015), with slots made up front and the step passed in, which a loop needs."""

    BETA_1 = 0.9
    BETA_2 = 0.999

    def __init__(self, variables: Sequence[Any], epsilon: float, max_gradient_norm: Optional[float]) -> None:
        self._variables = list(variables)
        self._epsilon = epsilon
        self._max_gradient_norm = max_gradient_norm
        self._slots = [(_slot(variable, "mean"), _slot(variable, "square")) for variable in variables]

    @property
    def slots(self) -> List[Any]:
        return [slot for pair in self._slots for slot in pair]

    def minimize(
        self,
        loss: Tensor,
        learning_rate: Tensor,
        step: Tensor,
        after: Sequence[Any] = (),
        in_branch: bool = False,
    ) -> Any:
        """`step` counts from 1. No variable changes until every gradient, and all of `after`, is computed.

        `in_branch` promises that `loss` reads the variables only inside the current branch of a `cond`. The
        gradients then stay in it; otherwise XLA splits it in two, with a forward pass in each half.
        """
        sources = [tf.identity(v.handle).op.inputs[0] if in_branch else v for v in self._variables]
        found = zip(tf.gradients(loss, sources), self._variables, self._slots)
        used = [(tf.convert_to_tensor(gradient), *rest) for gradient, *rest in found if gradient is not None]
        gradients = [gradient for gradient, _, _ in used]
        if self._max_gradient_norm is not None:
            norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(gradient) for gradient in gradients]))
            factor = self._max_gradient_norm / tf.maximum(norm, self._max_gradient_norm)
            gradients = [gradient * factor for gradient in gradients]
        step = tf.cast(step, tf.float32)
        beta_1, beta_2, epsilon = (tf.constant(value) for value in (self.BETA_1, self.BETA_2, self._epsilon))
        shared = dict(
            beta1_power=beta_1**step, beta2_power=beta_2**step, beta1=beta_1, beta2=beta_2, epsilon=epsilon
        )
        with tf.control_dependencies([tf.group(*gradients, *after)]):
            return tf.group(
                [
                    tf.raw_ops.ResourceApplyAdam(
                        var=variable.handle,
                        m=mean.handle,
                        v=square.handle,
                        lr=learning_rate,
                        grad=gradient,
                        **shared,
                    )
                    for gradient, (_, variable, (mean, square)) in zip(gradients, used)
                ]
            )


def _slot(variable: Any, name: str) -> Any:
    with tf.name_scope(None):
        zeros = tf.zeros(variable.shape, variable.dtype.base_dtype)
        return tf.Variable(zeros, trainable=False, name=f"adam/{variable.op.name}/{name}", use_resource=True)


def move_towards(targets: Sequence[Any], sources: Sequence[Any], rate: float) -> Any:
    """target += rate * (source - target), pair by pair. A rate of 1 copies exactly."""
    return tf.group(
        [
            target.assign(source, read_value=False)
            if rate == 1 or not target.dtype.is_floating
            else target.assign_add(rate * (source - target), read_value=False)
            for target, source in zip(targets, sources)
        ]
    )


def every(period: int, count: Tensor, build: Callable[[], List[Any]]) -> Tensor:
    """When `period` divides `count`, runs what `build` returns and gives its first item, a float; else 0."""

    def run() -> Tensor:
        value, *ops = build()
        with tf.control_dependencies(ops):
            return tf.identity(value)

    return run() if period == 1 else tf.cond(tf.equal(count % period, 0), run, lambda: 0.0)
