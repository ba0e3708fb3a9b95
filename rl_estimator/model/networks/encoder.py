"""From raw observations to floats: one-hot codes, scaled images, standardised values and stacked frames."""

from typing import Any, Dict, List, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.model.ops.recency import old_and_new_weights
from rl_estimator.specs import EnvSpec, Input
from rl_estimator.system.compat import Tensor, Tensors, tf

_MIN_VARIANCE = 1e-8  # For an element that has not varied, so that its rounding is not magnified.
_MISSING_IN_STATE = -(2.0**126)  # A state is multiplied and sent as JSON, so it cannot hold NaN.


def has_varied(mean: Any, variance: Any) -> Any:
    """By more than float32 rounds at that mean, and than float64 leaves of a zero. For arrays or tensors."""
    return variance > 1e-12 * mean * mean + 1e-28


def is_floored(variance: Any, inverse_deviation: Any) -> Any:
    return variance * inverse_deviation * inverse_deviation < 1 - 1e-9


def deviation_in_use(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """What the layer divides by."""
    return np.where(has_varied(mean, deviation**2), deviation, np.maximum(deviation, _MIN_VARIANCE**0.5))


def for_state(field: Input, x: Tensor) -> Tensor:
    """With a finite mark for each missing value, which the encoder takes as it takes NaN."""
    return tf.where(tf.is_nan(x), tf.zeros_like(x) + _MISSING_IN_STATE, x) if field.takes_missing else x


def filled(field: Input, x: Tensor) -> Tensor:
    return _filled_and_missing(field, x)[0] if field.takes_missing else x


def _filled_and_missing(field: Input, x: Tensor) -> Tuple[Tensor, Tensor]:
    x = for_state(field, x)  # tf2onnx turns a `where` into products, unless its condition is `is_nan`.
    is_missing = tf.cast(x < _MISSING_IN_STATE / 2, x.dtype)
    x = (1 - is_missing) * x + is_missing * field.fill
    return _on_log_scales(x, field.log_units) if field.log_units else x, is_missing


def _on_log_scales(x: Tensor, units: Sequence[float]) -> Tensor:
    """As `on_log_scale`, for the elements that have a unit. No quotient is taken, since it could overflow."""
    is_scaled = np.array(units) > 0
    unit = tf.constant(np.where(is_scaled, units, 1), x.dtype)
    share = tf.constant(is_scaled.astype(float), x.dtype)
    return (1 - share) * x + share * tf.sign(x) * (tf.log(tf.abs(x) + unit) - tf.log(unit))


class RunningNormalization(tf.keras.layers.Layer):  # type: ignore[name-defined]
    """clip((x - mean) / deviation) for each element, as float32.

    Called with `training=True` it also takes the batch into its statistics, as BatchNormalization does.
    They are float64 and merged by the rule of Chan et al. (1979), so large offsets and long runs cost no
    accuracy.
    """

    def __init__(self, clip: float = 10.0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32", "autocast": False})
        self.clip = clip

    def build(self, input_shape: Any) -> None:
        shape = tf.TensorShape(input_shape)[1:]

        def statistic(name: str, shape: Any, initializer: str) -> Any:
            return self.add_weight(name, shape, tf.float64, initializer, trainable=False, use_resource=True)

        self.count = statistic("count", (), "zeros")
        self.mean = statistic("mean", shape, "zeros")
        self.variance = statistic("variance", shape, "ones")
        self.inverse_deviation = statistic("inverse_deviation", shape, "ones")  # Spares acting three ops.
        self.built = True

    def call(self, inputs: Tensor, training: Any = None) -> Tensor:
        outputs = self.normalize(inputs)
        if training is None:
            training = tf.keras.backend.learning_phase()
        if self.trainable and (tf.is_tensor(training) or training):
            rows = tf.shape(inputs)[0] * tf.cast(training, tf.int32)
            with tf.control_dependencies([outputs]):
                self.add_update(self.update(inputs[:rows]))
        return outputs

    def normalize(self, inputs: Tensor) -> Tensor:
        standard = tf.cast((tf.cast(inputs, tf.float64) - self.mean) * self.inverse_deviation, tf.float32)
        return tf.clip_by_value(standard, -self.clip, self.clip)

    def update(self, inputs: Tensor, recency: float = 0.0) -> Any:
        """The op that takes in a batch, which may be empty. `recency` is as `replay.recency`."""
        inputs = tf.cast(inputs, tf.float64)
        old_count, old_mean, old_variance = (
            tf.identity(value) for value in (self.count, self.mean, self.variance)
        )
        new_count, weight = tf.cast(tf.shape(inputs)[0], tf.float64), 1.0
        count = old_count + new_count
        if recency:
            kept, weight = old_and_new_weights(old_count, new_count, recency)
            old_count *= kept
        divisor = tf.maximum(count, 1)
        mean = old_mean + weight * tf.reduce_sum(inputs - old_mean, axis=0) / divisor
        old_squares = old_count * (old_variance + tf.square(old_mean - mean))
        unseen = 1 - tf.minimum(count, 1)
        variance = (old_squares + weight * tf.reduce_sum(tf.square(inputs - mean), axis=0)) / divisor + unseen
        # Earlier releases floored every element. Weights that have learned under the floor keep it.
        keeps_floor = has_varied(old_mean, old_variance) & is_floored(old_variance, self.inverse_deviation)
        floor = _MIN_VARIANCE * tf.cast(keeps_floor | ~has_varied(mean, variance), tf.float64)
        with tf.control_dependencies([variance, floor]):
            return tf.group(
                self.count.assign(count, read_value=False),
                self.mean.assign(mean, read_value=False),
                self.variance.assign(variance, read_value=False),
                self.inverse_deviation.assign(tf.rsqrt(tf.maximum(variance, floor)), read_value=False),
            )

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> Dict[str, Any]:
        return {**super().get_config(), "clip": self.clip}


class Encoder:
    """One encoder serves every copy of the network."""

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        self._spec = spec
        self.names = [field.name for field in spec.observations]  # Of the inputs that it reads.
        self._stack, self._recency = config.frames, config.replay.recency
        self._channels = config.network.image_channels
        self.normalizers: Dict[str, Any] = {}
        for field in config.normalized_inputs(spec):
            with tf.name_scope(f"statistics/{field.name}/"):
                self.normalizers[field.name] = RunningNormalization(config.network.observation_clip)
                self.normalizers[field.name].build((None, *field.shape))

    @property
    def variables(self) -> List[Any]:
        return [variable for normalizer in self.normalizers.values() for variable in normalizer.weights]

    def update(self, fresh: Tensors) -> List[Any]:
        """The ops that take new observations into the statistics."""
        fields = [field for field in self._spec.observations if field.name in self.normalizers]
        return [
            self.normalizers[field.name].update(filled(field, fresh[field.name]), self._recency)
            for field in fields
        ]

    def example(self) -> Tensors:
        """One encoded row of zeros, for building layers."""
        frames = [self._stack] if self._stack > 1 else []
        return self({f.name: tf.zeros([1, *frames, *f.shape], f.dtype) for f in self._spec.observations})

    def __call__(self, raw: Tensors) -> Tensors:
        """Takes [N, ...] or [N, stack, ...]. Images come out channels last; frames join on that axis."""
        return {field.name: self._encode(field, raw[field.name]) for field in self._spec.observations}

    def action_mask(self, raw: Optional[Tensor]) -> Optional[Tensor]:
        """0 or 1 for each of the agent's scores."""
        if raw is None:
            return None
        mask = tf.cast(raw, tf.float32)
        columns = self._spec.actions.mask_columns(raw.shape.as_list()[1])
        return mask if columns is None else tf.reduce_min(tf.gather(mask, columns, axis=1), axis=2)

    def _encode(self, field: Input, x: Tensor) -> Tensor:
        if field.is_embedded:  # The trunk looks the codes up, since it has the weights.
            return tf.reshape(tf.cast(x, tf.int32), [-1, self._stack])
        if field.takes_missing:
            return self._encode_with_gaps(field, x)
        if field.kind == "categorical":
            offsets = tf.reshape(tf.cast(x, tf.int32), [-1, len(field.sizes)]) - np.int32(field.start)
            codes = [tf.one_hot(offsets[:, column], size) for column, size in enumerate(field.sizes)]
            if field.fill:  # "Other" was never learned from, so it is the log's mixture of the labels.
                codes = [codes[0] + codes[0][:, -1:] * np.float32([*field.fill, -1])]
            return tf.reshape(tf.concat(codes, axis=1), [-1, self._stack * sum(field.sizes)])
        shape = list(field.shape) or [1]
        if field.kind == "image" and len(shape) == 2:
            shape.append(1)
        if field.name in self.normalizers:
            x = self.normalizers[field.name].normalize(x)
        axes = list(range(2, len(shape) + 2))
        if field.kind == "image" and len(field.shape) == 3 and self._channels_first(field):
            axes = [3, 4, 2]
        order = [0, *axes[:-1], 1, axes[-1]]
        final = [shape[axis - 2] for axis in axes]
        final[-1] *= self._stack
        if axes != sorted(axes) or (self._stack > 1 and len(shape) > 1):
            x = tf.transpose(tf.reshape(x, [-1, self._stack, *shape]), order)
        if x.shape.as_list()[1:] != final:
            x = tf.reshape(x, [-1, *final])
        x = tf.cast(x, tf.float32)
        return x if field.scale == 1 else x * (1 / field.scale)

    def _encode_with_gaps(self, field: Input, x: Tensor) -> Tensor:
        """Each frame's elements, and then its flags."""
        x, is_missing = _filled_and_missing(field, tf.reshape(x, [-1, *field.shape]))
        if field.name in self.normalizers:
            x = self.normalizers[field.name].normalize(x)
        x = tf.cast(x, tf.float32)
        if field.gaps:
            x = tf.concat([x, tf.cast(tf.gather(is_missing, field.gaps, axis=1), tf.float32)], axis=1)
        return tf.reshape(x, [-1, self._stack * int(x.shape[1])])

    def _channels_first(self, field: Input) -> bool:
        if self._channels != "auto":
            return self._channels == "first"
        first, middle, last = field.shape
        # Two equal sides are a square image, however many channels it has.
        return first != middle and (middle == last or first < min(middle, last))
