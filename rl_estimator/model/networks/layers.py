"""Layers over [N, width] tensors. They make their variables when constructed, never inside a loop."""

from typing import Any, Dict, List, Optional, Sequence, Tuple

from rl_estimator.config.schema import NetworkConfig
from rl_estimator.model.networks.weights import Weights, constant, uniform
from rl_estimator.system.compat import Tensor, tf

Named = Optional[Dict[str, Tensor]]  # Where given, it collects layers' outputs by name.
_LARGE = 100_000


class Noise:
    """Hands a vector of standard normal numbers out to noisy layers, piece by piece."""

    def __init__(self, normals: Tensor) -> None:
        self._normals = normals
        self._used = 0

    def take(self, count: int) -> Tensor:
        start, self._used = self._used, self._used + count
        return tf.slice(self._normals, [start], [count])


class Dense:
    """With `noisy_scale`, a noisy layer with factorised noise (Fortunato et al., 2018)."""

    def __init__(
        self,
        weights: Weights,
        inputs: int,
        outputs: int,
        gain: float = 1.0,
        bias: bool = True,
        noisy_scale: float = 0,
    ) -> None:
        self._shape = (inputs, outputs)
        self._kernel = weights.new("kernel", self._shape, uniform(gain / inputs**0.5))
        self._bias = weights.new("bias", [outputs], uniform(gain / inputs**0.5)) if bias else None
        self.noise_size = inputs + outputs if noisy_scale else 0
        if noisy_scale:
            self._kernel_deviation = weights.new(
                "kernel_deviation", self._shape, constant(noisy_scale / inputs**0.5)
            )
            self._bias_deviation = weights.new(
                "bias_deviation", [outputs], constant(noisy_scale / inputs**0.5)
            )

    def __call__(self, x: Tensor, noise: Optional[Noise] = None) -> Tensor:
        kernel, bias = self._kernel, self._bias
        if self.noise_size and noise is not None:
            normals = noise.take(self.noise_size)
            by_input, by_output = tf.split(tf.sign(normals) * tf.sqrt(tf.abs(normals)), self._shape)
            kernel = kernel + self._kernel_deviation * (by_input[:, None] * by_output)
            bias = bias + self._bias_deviation * by_output
        y = matmul(x, kernel)
        return y if bias is None else tf.nn.bias_add(y, bias)

    def apart(self, x: Tensor, pieces: int) -> List[Tensor]:
        """The output in equal pieces, without bias or noise. Their gradients then need no joining."""
        if x.shape.as_list()[0] is None:  # In acting, where one call costs less than several.
            return tf.split(matmul(x, self._kernel), pieces, axis=1)
        return [matmul(x, kernel) for kernel in tf.split(self._kernel, pieces, axis=1)]


class LayerNorm:
    def __init__(self, weights: Weights, width: int) -> None:
        self._gain = weights.new("gain", [width], constant(1.0), perturbable=False)
        self._offset = weights.new("offset", [width], constant(0.0), perturbable=False)

    def __call__(self, x: Tensor) -> Tensor:
        centred = x - tf.reduce_mean(x, axis=-1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), axis=-1, keepdims=True)
        return centred * tf.rsqrt(variance + 1e-5) * self._gain + self._offset


class _Plain:
    def __init__(
        self, weights: Weights, inputs: int, width: int, layer_norm: bool, noisy_scale: float
    ) -> None:
        self._dense = Dense(weights, inputs, width, noisy_scale=noisy_scale)
        self._norm = LayerNorm(weights, width) if layer_norm else None
        self.noise_size = self._dense.noise_size

    def __call__(self, x: Tensor, noise: Optional[Noise]) -> Tensor:
        y = self._dense(x, noise)
        return tf.nn.relu(self._norm(y) if self._norm else y)


class _Residual:
    """x + Dense(ReLU(Dense(LayerNorm(x)))), after SimBa (Lee et al., 2025), but no wider inside."""

    def __init__(self, weights: Weights, width: int, noisy_scale: float) -> None:
        self._norm = LayerNorm(weights, width)
        self._inner = Dense(weights.within("inner"), width, width, noisy_scale=noisy_scale)
        self._outer = Dense(weights.within("outer"), width, width, noisy_scale=noisy_scale)
        self.noise_size = 2 * self._inner.noise_size

    def __call__(self, x: Tensor, noise: Optional[Noise]) -> Tensor:
        return x + self._outer(tf.nn.relu(self._inner(self._norm(x), noise)), noise)


class Mlp:
    """Hidden layers, then a linear one if `outputs` is given."""

    def __init__(
        self,
        weights: Weights,
        network: NetworkConfig,
        inputs: int,
        outputs: Optional[int],
        widths: Optional[Sequence[int]] = None,
        output_gain: float = 1.0,
        noisy_scale: float = 0,
    ) -> None:
        residual = network.residual and widths is None
        self._layers: List = []
        for index, width in enumerate(network.hidden if widths is None else widths):
            part = weights.within(f"hidden_{index}")
            if residual and index:
                self._layers.append(_Residual(part, width, noisy_scale))
            else:
                self._layers.append(_Plain(part, inputs, width, network.layer_norm, noisy_scale))
            inputs = width
        self._norm = LayerNorm(weights, inputs) if residual else None
        self._output = None
        if outputs:
            self._output = Dense(
                weights.within("output"), inputs, outputs, output_gain, noisy_scale=noisy_scale
            )
        self.width = outputs or inputs
        self.variables = weights.trainable
        self.noise_size = sum(layer.noise_size for layer in (*self._layers, self._output) if layer)

    def __call__(
        self, x: Tensor, normals: Optional[Tensor] = None, named: Named = None, actions: Tensor = None
    ) -> Tensor:
        """Noisy layers are noisy only with `normals`: `noise_size` standard normal numbers."""
        x = x if actions is None else tf.concat([x, actions], axis=1)
        noise = None if normals is None else Noise(normals)
        for index, layer in enumerate(self._layers):
            x = layer(x, noise)
            if named is not None:
                named.setdefault(f"hidden_{index}", x)
        if self._norm:
            x = self._norm(x)
        return self._output(x, noise) if self._output else x


def second_size(x: Tensor) -> Any:
    """A number where the graph knows it. In an export that takes any number of items, a tensor."""
    return x.shape.as_list()[1] or tf.shape(x)[1]


def matmul(x: Tensor, kernel: Any) -> Tensor:
    """Kernels read a transposed operand slowly, so a large product's gradient transposes the small side."""
    rows = tf.TensorShape(x.shape).as_list()[0]
    inputs, outputs = kernel.shape.as_list()
    if rows is None or inputs * max(rows, outputs) < _LARGE:
        return tf.matmul(x, kernel)

    @tf.custom_gradient
    def product(x: Tensor, kernel: Tensor) -> Tuple[Tensor, Any]:
        def gradients(upstream: Tensor) -> Tuple[Tensor, Tensor]:
            flipped = tf.transpose(upstream)
            if rows < outputs:
                return tf.transpose(tf.matmul(kernel, flipped)), tf.matmul(tf.transpose(x), upstream)
            return tf.matmul(upstream, kernel, transpose_b=True), tf.transpose(tf.matmul(flipped, x))

        return tf.matmul(x, kernel), gradients

    return product(x, tf.convert_to_tensor(kernel))
