"""The built-in torso: convolutions for images, and everything else as it is."""

from typing import Any, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.config.schema import NetworkConfig
from rl_estimator.errors import UserError
from rl_estimator.model.networks.layers import Dense, Named
from rl_estimator.model.networks.weights import Weights, uniform
from rl_estimator.specs import EnvSpec
from rl_estimator.system.compat import Tensor, Tensors, tf

# Filters, size and stride of each convolution, then the width of a dense layer.
_CNNS = {
    "nature": (((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512),  # Mnih et al., 2015
    "small": (((16, 3, 1),), 0),  # Young and Tian, 2019
}
_NATURE_MIN_SIDE = 36


class SideEffects:
    """What a torso asks of an update, beside its output."""

    def __init__(self, training: bool) -> None:
        self.training = training
        self.updates: List[Any] = []
        self.penalties: List[Tensor] = []


def flatten(x: Tensor) -> Tensor:
    return x if len(x.shape) == 2 else tf.reshape(x, [-1, int(np.prod(x.shape.as_list()[1:]))])


def join(parts: Sequence[Tensor]) -> Tensor:
    return flatten(parts[0]) if len(parts) == 1 else tf.concat([flatten(part) for part in parts], axis=1)


class _Cnn:
    def __init__(self, weights: Weights, kind: str, shape: Sequence[int]) -> None:
        height, width, channels = shape
        if kind == "auto":
            kind = "nature" if min(height, width) >= _NATURE_MIN_SIDE else "small"
        convolutions, dense_width = _CNNS[kind]
        self._layers: List[Tuple[Any, Any, int]] = []
        for index, (filters, size, stride) in enumerate(convolutions):
            if min(height, width) < size:
                raise UserError(
                    f"An image of {shape[0]}x{shape[1]} is too small for the {kind} CNN. "
                    "Check network.cnn and network.image_channels."
                )
            initial = uniform((size * size * channels) ** -0.5)
            # Plappert et al. leave convolutions unperturbed.
            kernel = weights.new(
                f"conv_{index}/kernel", [size, size, channels, filters], initial, perturbable=False
            )
            bias = weights.new(f"conv_{index}/bias", [filters], initial, perturbable=False)
            self._layers.append((kernel, bias, stride))
            height, width, channels = (height - size) // stride + 1, (width - size) // stride + 1, filters
        self._dense = (
            Dense(weights.within("dense"), height * width * channels, dense_width) if dense_width else None
        )
        self.width = dense_width or height * width * channels

    def __call__(self, x: Tensor) -> Tensor:
        for kernel, bias, stride in self._layers:
            x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, "VALID"), bias))
        return tf.nn.relu(self._dense(flatten(x))) if self._dense else x


class BuiltInTorso:
    is_stateful = False
    fault = None

    def __init__(self, weights: Weights, network: NetworkConfig, spec: EnvSpec, example: Tensors) -> None:
        self._cnns = {
            field.name: _Cnn(weights.within(field.name), network.cnn, example[field.name].shape.as_list()[1:])
            for field in spec.observations
            if field.kind == "image"
        }
        self.suits_xla = not self._cnns
        self.widths = {
            name: self._cnns[name].width if name in self._cnns else int(np.prod(x.shape.as_list()[1:]))
            for name, x in example.items()
        }
        self.width = sum(self.widths.values())

    def __call__(
        self, encoded: Tensors, effects: Optional[SideEffects] = None, named: Named = None
    ) -> Tensor:
        return join([self._cnns[name](x) if name in self._cnns else x for name, x in encoded.items()])
