"""Small networks in NumPy, trained as the `model_fn` trains the fitted Q head's.

Cross-validation makes dozens of fits, and each of these takes less time than building a graph does.
"""

from typing import Callable, List, NamedTuple, Sequence, Tuple

import numpy as np

from rl_estimator.model.heads.fitted_q import SHARED_PENALTY
from rl_estimator.model.networks import embeddings
from rl_estimator.model.networks.encoder import deviation_in_use
from rl_estimator.offline.log import Log

_CLIP = 10
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-7
_TINY, _NEGLIGIBLE = 1e-15, 1e-9  # They keep denormal numbers away, which are very slow.

Gradient = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Of each row's loss, from outputs and rows.


class Features(NamedTuple):
    """For each row of a log."""

    dense: np.ndarray  # Standardised values, flags for missing ones, and one-hot codes.
    ids: np.ndarray  # A column for each category with many levels, as rows of one table of embeddings.
    id_count: int

    @classmethod
    def of(cls, log: Log) -> "Features":
        rows = len(log.rewards)
        dense, ids, id_count = [np.zeros((rows, 0), np.float32)], [np.zeros((rows, 0), np.int64)], 0
        for field in log.spec.observations:
            values = field.filled(log.observations[field.name]).reshape(rows, -1)
            if field.is_embedded:
                ids.append(id_count + values.astype(np.int64))
                id_count += field.sizes[0]
            elif field.sizes:
                codes = zip(field.sizes, (values - field.start).T)
                dense += [(own[:, None] == np.arange(size)).astype(np.float32) for size, own in codes]
            else:
                values, flags = np.split(values, [values.shape[1] - len(field.gaps)], axis=1)
                mean, deviation = values.mean(axis=0, dtype=np.float64), values.std(axis=0, dtype=np.float64)
                standard = ((values - mean) / deviation_in_use(mean, deviation)).clip(-_CLIP, _CLIP)
                dense += [standard.astype(np.float32), flags.astype(np.float32)]
        return cls(np.hstack(dense), np.hstack(ids), id_count)

    @property
    def width(self) -> int:
        return self.dense.shape[1] + self.ids.shape[1] * embeddings.WIDTH


class Recipe(NamedTuple):
    """A linear model, plus a network where there are `hidden` layers. Penalties are on squared weights."""

    hidden: Tuple[int, ...]
    linear_penalty: float
    network_penalty: float
    updates: int
    batch_size: int
    learning_rate: float


class Network:
    """With a `covariate` for each row and output, the outputs also have one learned multiple of that.

    With `is_dueling`, the outputs are one shared number plus advantages with a mean of zero. The
    advantages' slopes on the last hidden layer then have at least the linear penalty.
    """

    def __init__(
        self, features: Features, outputs: int, recipe: Recipe, is_dueling: bool, covariate: np.ndarray
    ) -> None:
        self._features, self._recipe, self._covariate = features, recipe, covariate
        self._is_dueling = is_dueling
        last = outputs + is_dueling
        widths = [features.width, *recipe.hidden, last] if recipe.hidden else []
        weak = SHARED_PENALTY * recipe.linear_penalty
        slopes = [weak] * is_dueling + [recipe.linear_penalty] * outputs
        shapes, by_output = list(zip(widths, widths[1:])), np.full(last, recipe.network_penalty)
        if is_dueling:
            by_output[1:] = max(recipe.linear_penalty, recipe.network_penalty)
        least = min(recipe.linear_penalty, recipe.network_penalty if recipe.hidden else np.inf)
        parts = [
            ((features.id_count, embeddings.WIDTH), least),
            ((1,), weak),
            ((features.width, last), slopes),
            ((last,), weak),
            *((shape, recipe.network_penalty) for shape in shapes[:-1]),
            *((shape, by_output) for shape in shapes[-1:]),
            *(((width,), recipe.network_penalty) for width in widths[1:]),
        ]
        self._shapes = [shape for shape, _ in parts]
        self._penalties = np.concatenate([np.full(*part, np.float32).ravel() for part in parts])
        self._weights = np.zeros_like(self._penalties)
        self._table, self._factor, self._slopes, self._intercepts, *layers = self._views(self._weights)
        self._kernels, self._biases = layers[: len(layers) // 2], layers[len(layers) // 2 :]

    def fit(self, rows: np.ndarray, gradient: Gradient, seed: int) -> "Network":
        """By Adam, with a step size that falls to zero."""
        recipe, random = self._recipe, np.random.default_rng(seed)
        for kernel in (self._slopes, *self._kernels):
            gain = 0.1 if kernel.shape[1] == len(self._intercepts) else 1
            kernel[:] = gain * random.uniform(-1, 1, kernel.shape) / max(1, len(kernel)) ** 0.5
        passes = -(-recipe.updates * recipe.batch_size // len(rows))
        order = np.concatenate([random.permutation(rows) for _ in range(passes)])
        gradients, mean, square = np.zeros((3, len(self._weights)), np.float32)
        views = self._views(gradients)
        for step in range(1, recipe.updates + 1):
            batch = order[(step - 1) * recipe.batch_size : step * recipe.batch_size]
            layers, outputs = self._forward(batch)
            self._backward(batch, layers, gradient(outputs, batch) / len(batch), views)
            gradients += self._penalties * self._weights + _TINY
            mean += (1 - _BETA_1) * (gradients - mean)
            square += (1 - _BETA_2) * (gradients * gradients - square)
            rate = recipe.learning_rate * (1 - (step - 1) / recipe.updates)
            rate *= (1 - _BETA_2**step) ** 0.5 / (1 - _BETA_1**step)
            self._weights -= rate * mean / (np.sqrt(square) + _EPSILON)
            self._weights *= np.abs(self._weights) > _NEGLIGIBLE
        return self

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._forward(rows)[1]

    def last_layer(self, rows: np.ndarray) -> np.ndarray:
        return self._forward(rows)[0][-1]

    def _views(self, flat: np.ndarray) -> List[np.ndarray]:
        ends = np.cumsum([np.prod(shape) for shape in self._shapes])
        return [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), self._shapes)]

    def _forward(self, rows: np.ndarray) -> Tuple[List[np.ndarray], np.ndarray]:
        """The input of each layer, and the outputs."""
        x = self._features.dense.take(rows, axis=0)
        if len(self._table):
            x = np.hstack([x, self._table[self._features.ids[rows]].reshape(len(rows), -1)])
        layers, outputs = [x], x @ self._slopes + self._intercepts
        for kernel, bias in zip(self._kernels[:-1], self._biases):
            inner = layers[-1] @ kernel + bias
            layers.append(0.5 * (inner + np.abs(inner)))  # Several times faster than np.maximum.
        if self._kernels:
            outputs += layers[-1] @ self._kernels[-1] + self._biases[-1]
        if self._is_dueling:
            outputs = outputs[:, 1:] + (outputs[:, :1] - row_sums(outputs[:, 1:]) / (outputs.shape[1] - 1))
        return layers, outputs + self._factor * self._covariate.take(rows, axis=0)

    def _backward(
        self, rows: np.ndarray, layers: List[np.ndarray], upstream: np.ndarray, into: Sequence[np.ndarray]
    ) -> None:
        table, factor, slopes, intercepts, *rest = into
        ones = np.ones(len(rows), np.float32)
        factor[:] = (upstream * self._covariate.take(rows, axis=0)).sum()
        if self._is_dueling:
            total = row_sums(upstream)
            upstream = np.hstack([total, upstream - total / upstream.shape[1]])
        slopes[:], intercepts[:] = layers[0].T @ upstream, ones @ upstream
        by_layer = upstream
        for index in reversed(range(len(self._kernels))):
            rest[index][:], rest[len(layers) + index][:] = layers[index].T @ by_layer, ones @ by_layer
            if index:
                by_layer = (by_layer @ self._kernels[index].T) * (layers[index] / (layers[index] + 1e-30))
        if len(table):
            dense = self._features.dense.shape[1]
            by_input = upstream @ self._slopes[dense:].T
            by_input += by_layer @ self._kernels[0][dense:].T if self._kernels else 0
            places = self._features.ids[rows][:, :, None] * embeddings.WIDTH + np.arange(embeddings.WIDTH)
            table.ravel()[:] = np.bincount(places.ravel(), by_input.ravel(), table.size)


def row_sums(values: np.ndarray) -> np.ndarray:
    """As a column. NumPy's `sum` is slow along a short axis."""
    return values @ np.ones((values.shape[1], 1), values.dtype)
