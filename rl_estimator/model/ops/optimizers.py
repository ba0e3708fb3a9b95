"""Optimisers that work inside a while loop, compiled or not: their slots are made up front."""

from typing import Any, Dict, List, Sequence, Tuple

from rl_estimator.config.schema import AgentConfig
from rl_estimator.system.compat import Tensor, tf

# A collection of variables that shrink by the step size, so that only a steady gradient keeps them from zero.
FADING = "fading_variables"


class Sgd:
    """w -= rate * gradient. The others change only `_steps`."""

    SLOTS: Tuple[str, ...] = ()
    SCOPE = "sgd"

    def __init__(self, variables: Sequence[Any], settings: AgentConfig) -> None:
        self.variables = list(variables)
        self._settings = settings
        self._fading = {variable.name for variable in tf.get_collection(FADING)}
        self._slots = {v.name: [self._slot(v, name) for name in self.SLOTS] for v in self.variables}

    def minimize(
        self, loss: Tensor, rate: Tensor, step: Tensor, after: Sequence[Any] = (), in_branch: bool = False
    ) -> Any:
        """`step` counts from 1. No variable changes until every gradient, and all of `after`, is computed.

        `in_branch` promises that `loss` reads the variables only inside the current loop or branch of a
        `cond`. The gradients then stay in it; otherwise XLA splits a branch into two forward passes.
        """
        sources = [tf.identity(v.handle).op.inputs[0] if in_branch else v for v in self.variables]
        found = zip(self.variables, tf.gradients(loss, sources))
        used = [
            (variable, tf.convert_to_tensor(gradient)) for variable, gradient in found if gradient is not None
        ]
        limit = self._settings.max_gradient_norm
        if limit is not None:
            norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(gradient) for _, gradient in used]))
            factor = limit / tf.maximum(norm, limit)
            used = [(variable, gradient * factor) for variable, gradient in used]
        with tf.control_dependencies([tf.group(*(gradient for _, gradient in used), *after)]):
            fading = [v.assign_sub(rate * v, read_value=False) for v, _ in used if v.name in self._fading]
            with tf.control_dependencies(fading):
                return tf.group(self._steps(used, rate, tf.cast(step, tf.float32)))

    def _steps(self, gradients: List[Tuple[Any, Tensor]], rate: Tensor, step: Tensor) -> List[Any]:
        return [variable.assign_sub(rate * gradient, read_value=False) for variable, gradient in gradients]

    def _slot(self, variable: Any, name: str) -> Any:
        with tf.name_scope(None):
            zeros = tf.zeros(variable.shape, variable.dtype.base_dtype)
            name = f"{self.SCOPE}/{variable.op.name}/{name}"
            return tf.Variable(zeros, trainable=False, name=name, use_resource=True)


class RmsProp(Sgd):
    """w -= rate * gradient / (the root of its running mean square + epsilon) (Tieleman and Hinton, 2012)."""

    SLOTS = ("square",)
    SCOPE = "rmsprop"
    DECAY = 0.99

    def _steps(self, gradients: List[Tuple[Any, Tensor]], rate: Tensor, step: Tensor) -> List[Any]:
        steps = []
        for variable, gradient in gradients:
            (slot,) = self._slots[variable.name]
            square = self.DECAY * slot + (1 - self.DECAY) * tf.square(gradient)
            change = rate * gradient / (tf.sqrt(square) + self._settings.adam_epsilon)
            steps += [slot.assign(square, read_value=False), variable.assign_sub(change, read_value=False)]
        return steps


class Adam(Sgd):
    """Kingma and Ba (2015)."""

    SLOTS = ("mean", "square")
    SCOPE = "adam"
    BETA_1 = 0.9
    BETA_2 = 0.999

    def _steps(self, gradients: List[Tuple[Any, Tensor]], rate: Tensor, step: Tensor) -> List[Any]:
        beta_1, beta_2 = tf.constant(self.BETA_1), tf.constant(self.BETA_2)
        shared = dict(beta1_power=beta_1**step, beta2_power=beta_2**step, beta1=beta_1, beta2=beta_2)
        shared.update(lr=rate, epsilon=tf.constant(self._settings.adam_epsilon))
        steps = []
        for variable, gradient in gradients:
            mean, square = (slot.handle for slot in self._slots[variable.name])
            steps.append(
                tf.raw_ops.ResourceApplyAdam(var=variable.handle, m=mean, v=square, grad=gradient, **shared)
            )
        return steps


class AdamW(Adam):
    """Adam, after kernels have shrunk by rate * weight_decay (Loshchilov and Hutter, 2019)."""

    def _steps(self, gradients: List[Tuple[Any, Tensor]], rate: Tensor, step: Tensor) -> List[Any]:
        share = rate * self._settings.weight_decay
        shrinking = [v.assign_sub(share * v, read_value=False) for v, _ in gradients if len(v.shape) > 1]
        with tf.control_dependencies(shrinking):
            return super()._steps(gradients, rate, step)


OPTIMIZERS: Dict[str, Any] = {"adam": Adam, "adamw": AdamW, "rmsprop": RmsProp, "sgd": Sgd}
