"""The gated Transformer-XL (Parisotto et al., 2020), with the contract of cores.py.

The state holds a flag for each of the M memory slots, then each block's last M inputs. A step attends to
itself and to at most M steps before it, however long the unroll.
"""

from typing import Tuple

import numpy as np

from rl_estimator.config.schema import NetworkConfig
from rl_estimator.model.networks.layers import Dense, LayerNorm
from rl_estimator.model.networks.weights import Weights, constant, uniform
from rl_estimator.model.ops.losses import masked
from rl_estimator.system.compat import Tensor, tf


class Gate:
    """A GRU-type gate in place of a residual sum. Its bias starts it near the identity on `x`."""

    def __init__(self, weights: Weights, width: int, bias: float) -> None:
        self._from_y = Dense(weights.within("y"), width, 3 * width, bias=False)
        self._from_x = Dense(weights.within("x"), width, 2 * width, bias=False)
        self._from_reset = Dense(weights.within("reset"), width, width, bias=False)
        self._bias = weights.new("bias", [width], constant(bias))

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        reset_y, update_y, candidate_y = self._from_y.apart(y, 3)
        reset_x, update_x = self._from_x.apart(x, 2)
        candidate = tf.tanh(candidate_y + self._from_reset(tf.sigmoid(reset_y + reset_x) * x))
        return x + tf.sigmoid(update_y + update_x - self._bias) * (candidate - x)


class _Attention:
    """Scores by content and by distance, as in Transformer-XL (Dai et al., 2019)."""

    def __init__(self, weights: Weights, network: NetworkConfig) -> None:
        self._width = width = network.core_size
        self._heads = network.attention_heads
        self._memory = network.memory_length
        self._query, self._key, self._value, self._distance = (
            Dense(weights.within(name), width, width, gain=3**0.5, bias=False)
            for name in ("query", "key", "value", "distance")
        )
        self._output = Dense(weights.within("output"), width, width, gain=3**0.5)
        self._content_bias = weights.new("content_bias", [width], constant(0.0))
        # Each head starts with favourite distances of its own. From zero, all would long give one average.
        self._distance_bias = weights.new("distance_bias", [width], uniform(4.0))

    def __call__(self, seen: Tensor, visible: Tensor) -> Tensor:
        """`seen` is [B, M + T, width] and `visible` [B, 1, T, M + T]. Gives [B * T, width]."""
        total, width, memory = int(seen.shape[1]), self._width, self._memory
        steps, depth = total - memory, width // self._heads

        def by_head(x: Tensor, length: int) -> Tensor:
            return tf.transpose(tf.reshape(x, [-1, length, self._heads, depth]), [0, 2, 1, 3])

        rows = tf.reshape(seen, [-1, width])
        query = self._query(tf.reshape(seen[:, memory:], [-1, width]))
        content = tf.matmul(
            by_head(query + self._content_bias, steps), by_head(self._key(rows), total), False, True
        )
        scores = (content + self._by_distance(query + self._distance_bias, steps)) * depth**-0.5
        read = tf.matmul(tf.nn.softmax(masked(scores, visible)), by_head(self._value(rows), total))
        return self._output(tf.reshape(tf.transpose(read, [0, 2, 1, 3]), [-1, width]))

    def _by_distance(self, query: Tensor, steps: int) -> Tensor:
        heads, span = self._heads, self._memory + 1
        angles = np.arange(span)[::-1, None] / 10_000 ** (np.arange(self._width) // 2 * 2 / self._width)
        codes = np.where(np.arange(self._width) % 2, np.cos(angles), np.sin(angles)).astype(np.float32)
        # Zeroing the other heads' columns lets one plain product score every head.
        own_columns = np.repeat(np.eye(heads, dtype=np.float32), self._width // heads, axis=1)[:, None]
        keys = tf.reshape(self._distance(codes) * own_columns, [heads * span, self._width])
        scores = tf.reshape(tf.matmul(query, keys, transpose_b=True), [-1, steps, heads, span])
        # Row t must move t places right. XLA would do any reindexing again for each pass of the softmax.
        shifts = np.stack([np.eye(span, span + steps - 1, t, np.float32) for t in range(steps)])
        shifted = tf.matmul(tf.reshape(tf.transpose(scores, [1, 0, 2, 3]), [steps, -1, span]), shifts)
        return tf.transpose(tf.reshape(shifted, [steps, -1, heads, span + steps - 1]), [1, 2, 0, 3])


class _Block:
    def __init__(self, weights: Weights, network: NetworkConfig) -> None:
        width = network.core_size
        self._attention_norm = LayerNorm(weights.within("attention_norm"), width)
        self._attention = _Attention(weights.within("attention"), network)
        self._attention_gate = Gate(weights.within("attention_gate"), width, network.gate_bias)
        self._mlp_norm = LayerNorm(weights.within("mlp_norm"), width)
        self._inner = Dense(weights.within("inner"), width, width)
        self._outer = Dense(weights.within("outer"), width, width)
        self._mlp_gate = Gate(weights.within("mlp_gate"), width, network.gate_bias)

    def __call__(self, x: Tensor, seen: Tensor, visible: Tensor) -> Tensor:
        x = self._attention_gate(x, tf.nn.relu(self._attention(self._attention_norm(seen), visible)))
        return self._mlp_gate(x, tf.nn.relu(self._outer(tf.nn.relu(self._inner(self._mlp_norm(x))))))


class Gtrxl:
    def __init__(self, weights: Weights, network: NetworkConfig, inputs: int) -> None:
        self.width = network.core_size
        self._memory = network.memory_length
        self._input = Dense(weights.within("input"), inputs, self.width)
        self._blocks = [
            _Block(weights.within(f"block_{i}"), network) for i in range(network.attention_layers)
        ]

    @staticmethod
    def state_size(network: NetworkConfig) -> int:
        return network.memory_length * (1 + network.attention_layers * network.core_size)

    def unroll(self, x: Tensor, is_first: Tensor, state: Tensor) -> Tuple[Tensor, Tensor]:
        _, steps, inputs = x.shape.as_list()
        memory, width = self._memory, self.width
        filled, *memories = tf.split(state, [memory] + [memory * width] * len(self._blocks), axis=1)
        # Steps are numbered by episode: 0 for the one in memory, and -1 for an empty slot.
        counting = np.triu(np.ones((memory + steps, memory + steps), np.float32))
        counting[:memory] = np.eye(memory, memory + steps)
        episode = tf.matmul(tf.concat([filled - 1, tf.cast(is_first, tf.float32)], axis=1), counting)
        same_episode = tf.abs(episode[:, memory:, None] - episode[:, None, :]) < 0.5
        distance = memory + np.arange(steps)[:, None] - np.arange(memory + steps)
        visible = tf.cast(same_episode, tf.float32) * ((distance >= 0) & (distance <= memory)).astype(
            np.float32
        )
        filled = visible[:, -1, steps:]
        x = self._input(tf.reshape(x, [-1, inputs]))
        kept = [filled]
        for block, remembered in zip(self._blocks, memories):
            seen = tf.concat(
                [tf.reshape(remembered, [-1, memory, width]), tf.reshape(x, [-1, steps, width])], axis=1
            )
            kept.append(tf.reshape(seen[:, steps:] * filled[:, :, None], [-1, memory * width]))
            x = block(x, seen, visible[:, None])
        return tf.reshape(x, [-1, steps, width]), tf.concat(kept, axis=1)
