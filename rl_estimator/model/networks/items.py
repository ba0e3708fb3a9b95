"""One network shared over like items, with pooled context (Deep Sets: Zaheer et al., 2017).

Features and outputs stay flat, in the order that a plain network has, so the losses know nothing of rows.
No weight depends on the number of rows but those that tell a row its place, which further rows do without.
"""

import dataclasses
from typing import Any, List, NamedTuple, Optional, Sequence, Tuple, Union

import numpy as np

from rl_estimator.config.schema import Config, NetworkConfig
from rl_estimator.model.networks.encoder import Encoder, filled
from rl_estimator.model.networks.layers import Dense, LayerNorm, Mlp, Named, Noise, second_size
from rl_estimator.model.networks.torsos import SideEffects, join
from rl_estimator.model.networks.weights import Weights, constant
from rl_estimator.model.ops.optimizers import FADING
from rl_estimator.specs import ACTION_MASK, EnvSpec, Input
from rl_estimator.specs.items import Items, items_in
from rl_estimator.system.compat import Tensor, Tensors, tf

_ROWS = "rows"  # Among the encoded parts, whose own names all begin with `observation`.
_FLAGS = 2  # A row ends in whether it is in play, and whether it is real but forbidden.
_MIN_VARIANCE = 1e-8
_UNLIKE = 8.0  # A place whose values vary this many times less than all rows' do has units of its own.


def _by_place(table: Tensor, rows: Any) -> Tensor:
    """[rows, ...] from a table with an entry for each of training's places. Further places get zeros."""
    places = int(table.shape[0])
    if isinstance(rows, int) and rows == places:
        return table
    padded = tf.concat([table, tf.zeros([1, *table.shape.as_list()[1:]], table.dtype)], axis=0)
    return tf.gather(padded, tf.minimum(tf.range(rows), places))


def _each_row(layer: Dense, x: Tensor, noise: Optional[Noise]) -> Tensor:
    y = layer(tf.reshape(x, [-1, int(x.shape[2])]), noise)
    return tf.reshape(y, [-1, second_size(x), int(y.shape[1])])


def _flat(x: Tensor) -> Tensor:
    return tf.reshape(x, [-1, second_size(x) * int(x.shape[2])])


def _mean(x: Tensor, flags: Tensor) -> Tensor:
    return tf.reduce_sum(x * flags, axis=1) / tf.maximum(tf.reduce_sum(flags, axis=1), 1.0)


class _Statistics:
    """Of one part's columns, in each place, over the rows that are not blank. Merged as Chan et al. do."""

    def __init__(self, name: str, places: int, columns: int, clip: float) -> None:
        self._clip = clip
        with tf.name_scope(f"statistics/{name}/"):
            self.variables = self._count, self._mean, self._squares = [
                tf.Variable(np.zeros((places, width)), False, name=f"row_{key}", use_resource=True)
                for key, width in (("count", 1), ("mean", columns), ("squares", columns))
            ]

    def update(self, x: Tensor, is_filled: Tensor) -> Any:
        x, weights = tf.cast(x, tf.float64), tf.cast(is_filled, tf.float64)
        old_count, old_mean, old_squares = map(tf.identity, self.variables)
        count = old_count + tf.reduce_sum(weights, axis=0)
        mean = old_mean + tf.reduce_sum(weights * (x - old_mean), axis=0) / tf.maximum(count, 1)
        squares = old_squares + old_count * tf.square(old_mean - mean)
        squares += tf.reduce_sum(weights * tf.square(x - mean), axis=0)
        with tf.control_dependencies([squares]):
            values = zip(self.variables, (count, mean, squares))
            return tf.group([variable.assign(value, read_value=False) for variable, value in values])

    def standardised(self, x: Tensor) -> List[Tensor]:
        """In the units of all rows together; and in a place's own, which is 0 where the rows are alike."""
        x, rows, total = tf.cast(x, tf.float64), second_size(x), tf.reduce_sum(self._count)
        mean = tf.reduce_sum(self._count * self._mean, axis=0) / tf.maximum(total, 1)
        squares = tf.reduce_sum(self._squares + self._count * tf.square(self._mean - mean), axis=0)
        variance = squares / tf.maximum(total, 1) + (1 - tf.minimum(total, 1))
        deviation = tf.sqrt(tf.maximum(variance, _MIN_VARIANCE))
        own = tf.sqrt(tf.maximum(self._squares / tf.maximum(self._count, 1), _MIN_VARIANCE))
        # A place that was always blank, or always the same, has no units.
        is_unlike = tf.maximum(1 - _UNLIKE * own / deviation, 0) * tf.cast(
            own > 2 * _MIN_VARIANCE**0.5, tf.float64
        )
        in_own_units = (x - _by_place(self._mean, rows)) * _by_place(is_unlike / own, rows)
        both = (x - mean) / deviation, in_own_units
        return [tf.clip_by_value(tf.cast(z, tf.float32), -self._clip, self._clip) for z in both]


class ItemEncoder(Encoder):
    """The other parts as ever, and the items as one table, [N, rows, columns]."""

    def __init__(self, config: Config, spec: EnvSpec, items: Items) -> None:
        others = tuple(field for field in spec.inputs if field.name not in items.axes)
        super().__init__(config, dataclasses.replace(spec, inputs=others))
        self._items, self._observations = items, spec.observations
        self._fields = items.fields
        self._statistics = {
            field.name: _Statistics(
                field.name, items.rows, self._columns(field), config.network.observation_clip
            )
            for field in config.normalized_inputs(items.spec)
            if field.name in items.axes
        }
        self._is_masked = items.chooses_a_row and spec.mask is not None
        self.names = [field.name for field in (spec.inputs if self._is_masked else spec.observations)]

    @property
    def variables(self) -> List[Any]:
        return [*super().variables, *(v for own in self._statistics.values() for v in own.variables)]

    def update(self, fresh: Tensors) -> List[Any]:
        tables = {x.name: self._table(x, fresh[x.name]) for x in self._fields if x.name in self._statistics}
        is_filled = self._is_filled(list(tables.values())) if tables else None
        own = [self._statistics[name].update(table, is_filled) for name, table in tables.items()]
        return [*super().update(fresh), *own]

    def example(self) -> Tensors:
        return self({field.name: tf.zeros([1, *field.shape], field.dtype) for field in self._observations})

    def __call__(self, raw: Tensors) -> Tensors:
        tables = [self._table(field, raw[field.name]) for field in self._fields]
        columns = []
        for field, table in zip(self._fields, tables):
            if field.name in self._statistics:
                columns += self._statistics[field.name].standardised(table)
            elif field.kind == "categorical":
                columns.append(tf.one_hot(tf.cast(table[:, :, 0], tf.int32) - field.start[0], field.sizes[0]))
            else:
                columns.append(tf.cast(table, tf.float32))
        in_play = is_filled = self._is_filled(tables)
        if self._is_masked and ACTION_MASK in raw:
            in_play = tf.cast(raw[ACTION_MASK], tf.float32)[:, :, None]
        elif self._items.chooses_a_row:
            in_play = tf.ones_like(is_filled)
        rows = tf.concat([*columns, in_play, is_filled * (1 - in_play)], axis=2)
        return {**super().__call__(raw), _ROWS: rows}

    def _columns(self, field: Input) -> int:
        return int(np.prod(field.shape)) // self._items.rows

    def _table(self, field: Input, x: Tensor) -> Tensor:
        if len(field.shape) == 1:
            return filled(field, x)[:, :, None]
        return tf.transpose(x, [0, 2, 1]) if self._items.axes[field.name] else x

    @staticmethod
    def _is_filled(tables: Sequence[Tensor]) -> Tensor:
        """[N, rows, 1], with 0 for a row of nothing but zeros."""
        sizes = [tf.reduce_max(tf.abs(tf.cast(x, tf.float32)), axis=2, keepdims=True) for x in tables]
        return tf.cast(tf.add_n(sizes) > 0, tf.float32)


def make_encoder(config: Config, spec: EnvSpec) -> Encoder:
    items = items_in(spec, config.network.items)
    return ItemEncoder(config, spec, items) if items else Encoder(config, spec)


class ItemFeatures(NamedTuple):
    """What a head is told in place of its features' width: they are `shared` numbers, and then the rows."""

    items: Items
    shared: int
    rows: int
    columns: int


Features = Union[int, ItemFeatures]


class ItemTorso:
    """It has no weights: as with plain inputs, each actor and critic learns its own."""

    is_stateful, fault = False, None
    suits_xla = False  # Compiling such a round can take minutes, and cannot be interrupted.

    def __init__(self, items: Items, example: Tensors) -> None:
        shared = sum(int(np.prod(x.shape.as_list()[1:])) for name, x in example.items() if name != _ROWS)
        self.width = ItemFeatures(items, shared, *example[_ROWS].shape.as_list()[1:])

    def __call__(
        self, encoded: Tensors, effects: Optional[SideEffects] = None, named: Named = None
    ) -> Tensor:
        return join([_flat(x) if name == _ROWS else x for name, x in encoded.items()])


class _RowLayer:
    """The same dense layer on each row, which also sees what all rows share."""

    def __init__(
        self, weights: Weights, inputs: int, shared: int, width: int, layer_norm: bool, noisy_scale: float
    ) -> None:
        self._own = Dense(weights, inputs, width, noisy_scale=noisy_scale)
        self._shared = Dense(
            weights.within("shared"), shared, width, (shared / (shared + inputs)) ** 0.5, False
        )
        self._norm = LayerNorm(weights, width) if layer_norm else None
        self.noise_size, self.width = self._own.noise_size, width

    def __call__(self, x: Tensor, shared: Tensor, noise: Optional[Noise], offset: Tensor = None) -> Tensor:
        y = _each_row(self._own, x, noise) + self._shared(shared)[:, None]
        y = y if offset is None else y + offset
        return tf.nn.relu(self._norm(y) if self._norm else y)


class ItemMlp:
    """Stands in for an Mlp. Its outputs are `values` for the whole state, and then `sets` for the rows."""

    def __init__(
        self,
        weights: Weights,
        network: NetworkConfig,
        features: ItemFeatures,
        outputs: int,
        values: int,
        sets: int,
        action_inputs: int,
        output_gain: float,
        noisy_scale: float,
    ) -> None:
        self._features, self._values, self._sets = features, values, sets
        self._for_a_row = (outputs - values) // features.rows
        self._action_columns = action_inputs // features.rows
        inputs, shared = features.columns - _FLAGS + self._action_columns, features.shared + 1
        # Rows are many, so their layers are narrower than the context's.
        first, *later = (-(-width // 2) for width in network.hidden)
        context, layer_norm = network.hidden[0], network.layer_norm
        self._first = _RowLayer(weights.within("rows_0"), inputs, shared, first, layer_norm, noisy_scale)
        # A row can learn its place, where that matters. Left to wander, these would only fit noise.
        self._place_gain, self._place_offset = (
            weights.new(f"place/{name}", [features.items.rows, width], constant(0.0), perturbable=False)
            for name, width in (("gain", inputs), ("offset", first))
        )
        for variable in (self._place_gain, self._place_offset):
            tf.add_to_collection(FADING, variable)
        # Where forbidden rows are only ever padding, this stays zero, and nothing in them can matter.
        self._forbidden = Dense(weights.within("forbidden"), first, 2 * first, gain=0.0, bias=False)
        self._context = Mlp(weights.within("context"), network, 2 * first + shared, None, [context])
        self._later, width = [], first
        for index, own in enumerate(later or [first], 1):
            part = weights.within(f"rows_{index}")
            self._later.append(_RowLayer(part, width, context, own, layer_norm, noisy_scale))
            width = own
        self._output = Dense(
            weights.within("row_output"), width, values + self._for_a_row, output_gain, True, noisy_scale
        )
        self._value = Dense(weights.within("value"), context, values, output_gain, False) if values else None
        self.variables = weights.trainable
        self.noise_size = self._output.noise_size + sum(own.noise_size for own in (self._first, *self._later))

    def __call__(
        self, x: Tensor, normals: Optional[Tensor] = None, named: Named = None, actions: Tensor = None
    ) -> Tensor:
        noise = None if normals is None else Noise(normals)
        shared, x, in_play, forbidden = self._apart(x, actions)
        rows = second_size(x)
        # They add up to zero, so a place that training did not have is an average one.
        gain, offset = (
            _by_place(table - tf.reduce_mean(table, axis=0), rows)
            for table in (self._place_gain, self._place_offset)
        )
        x = self._first(x * (1 + gain), shared, noise, offset)
        pooled = tf.concat([_mean(x, in_play), tf.reduce_max(x * in_play, axis=1)], axis=1)
        if self._features.items.chooses_a_row and self._features.items.spec.mask:
            pooled += self._forbidden(_mean(x, forbidden))
        context = self._context(tf.concat([pooled, shared], axis=1), named=named)
        for layer in self._later:
            x = layer(x, context, noise)
        return self._joined(_each_row(self._output, x, noise), context, in_play)

    def _apart(self, x: Tensor, actions: Tensor) -> Tuple[Tensor, Tensor, Tensor, Tensor]:
        """What the rows share, which includes their number; the rows; and their two flags."""
        start, columns = self._features.shared, self._features.columns
        rows = (second_size(x) - start) // columns
        table = tf.reshape(x[:, start:], [-1, rows, columns])
        own, in_play, forbidden = tf.split(table, [columns - _FLAGS, 1, 1], axis=2)
        if actions is not None:  # An action has its effect even in a blank row.
            own = tf.concat([own, tf.reshape(actions, [-1, rows, self._action_columns])], axis=2)
            in_play = tf.ones_like(in_play)
        # It levels off, so that more rows than training had are nothing very new.
        fewness = tf.rsqrt(tf.reduce_sum(in_play, axis=1) + 1)
        return tf.concat([x[:, :start], fewness], axis=1) if start else fewness, own, in_play, forbidden

    def _joined(self, by_row: Tensor, context: Tensor, in_play: Tensor) -> Tensor:
        parts = []
        if self._value:
            parts.append(self._value(context) + _mean(by_row[:, :, : self._values], in_play))
            by_row = by_row[:, :, self._values :]
        if self._for_a_row and self._features.items.chooses_a_row:
            # Advantages add up to 0 over the rows in play, so that a dueling head's mean ignores the others.
            by_row = (by_row - _mean(by_row, in_play)[:, None] if self._value else by_row) * in_play
        if self._for_a_row:
            parts += map(_flat, tf.split(by_row, self._sets, axis=2))
        return tf.concat(parts, axis=1)


def head_mlp(
    weights: Weights,
    network: NetworkConfig,
    features: Features,
    outputs: int,
    values: int = 0,
    sets: int = 1,
    action_inputs: int = 0,
    output_gain: float = 1.0,
    noisy_scale: float = 0,
) -> Any:
    """The layers of an actor or a critic, which also takes `action_inputs` continuous actions.

    The first `values` outputs are of the whole state. The rest are `sets` of outputs for the actions.
    """
    if isinstance(features, ItemFeatures):
        shape = outputs, values, sets, action_inputs
        return ItemMlp(weights, network, features, *shape, output_gain, noisy_scale)
    return Mlp(weights, network, features + action_inputs, outputs, None, output_gain, noisy_scale)
