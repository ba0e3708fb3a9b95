"""Running mean and deviation, as a Keras layer."""

from typing import Any, Dict

from rl_estimator.compat import Tensor, tf

_MIN_VARIANCE = 1e-8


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

    def update(self, inputs: Tensor) -> Any:
        """The op that takes in a batch, which may be empty."""
        inputs = tf.cast(inputs, tf.float64)
        old_count, old_mean, old_variance = (
            tf.identity(value) for value in (self.count, self.mean, self.variance)
        )
        count = old_count + tf.cast(tf.shape(inputs)[0], tf.float64)
        divisor = tf.maximum(count, 1)
        mean = old_mean + tf.reduce_sum(inputs - old_mean, axis=0) / divisor
        old_squares = old_count * (old_variance + tf.square(old_mean - mean))
        unseen = 1 - tf.minimum(count, 1)
        variance = (old_squares + tf.reduce_sum(tf.square(inputs - mean), axis=0)) / divisor + unseen
        with tf.control_dependencies([variance]):
            return tf.group(
                self.count.assign(count, read_value=False),
                self.mean.assign(mean, read_value=False),
                self.variance.assign(variance, read_value=False),
                self.inverse_deviation.assign(
                    tf.rsqrt(tf.maximum(variance, _MIN_VARIANCE)), read_value=False
                ),
            )

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> Dict[str, Any]:
        return {**super().get_config(), "clip": self.clip}
