"""A learned vector for each level of a table's ids, which are too many to code one-hot."""

from rl_estimator.model.networks.weights import Weights, constant
from rl_estimator.specs import EnvSpec
from rl_estimator.system.compat import Tensor, Tensors, tf

WIDTH = 8


class Embeddings:
    """All vectors start at zero, so an id differs from the others only by what its own rows have taught."""

    def __init__(self, weights: Weights, spec: EnvSpec) -> None:
        self._tables = {
            field.name: weights.new(f"{field.name}/embedding", [field.sizes[0], WIDTH], constant(0.0))
            for field in spec.observations
            if field.is_embedded
        }

    def __call__(self, encoded: Tensors) -> Tensors:
        """With vectors in place of the [N, frames] codes."""
        return {name: self._vectors(name, x) if name in self._tables else x for name, x in encoded.items()}

    def _vectors(self, name: str, codes: Tensor) -> Tensor:
        vectors = tf.gather(tf.identity(self._tables[name]), tf.reshape(codes, [-1]))
        return tf.reshape(vectors, [-1, int(codes.shape[1]) * WIDTH])
