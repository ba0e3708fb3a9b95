"""Acting, and the loss of a batch, for every head and core."""

from typing import Any, Callable, List, NamedTuple, Optional, Tuple

from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.memory.store import BASELINE_ACTION, BASELINE_WEIGHT
from rl_estimator.memory.windows import EARLIER_ACTIONS
from rl_estimator.model.heads.base import Loss, Objective, Rows
from rl_estimator.model.heads.guided import guided_objectives
from rl_estimator.model.history import History
from rl_estimator.model.network import Network, core_state_size
from rl_estimator.model.networks.items import make_encoder
from rl_estimator.model.networks.keras_torso import TorsoFn
from rl_estimator.model.networks.layers import Named
from rl_estimator.model.networks.torsos import SideEffects
from rl_estimator.model.networks.weights import assign_values
from rl_estimator.model.ops.distributions import named_noise
from rl_estimator.model.ops.losses import require_rows
from rl_estimator.model.reward_units import RewardUnits
from rl_estimator.specs import ACTION_MASK, EnvSpec
from rl_estimator.system.compat import Tensor, Tensors, tf

_PREPARED = "prepared_"
_VALUE_OUTPUTS = ("value", "q_values")
_SHARE_OF_LARGEST_ERROR = 0.9  # In a sequence's priority; the mean error has the rest (R2D2).


class BatchLoss(NamedTuple):
    rows: Rows
    by_row: Loss
    effects: SideEffects
    weights: Tensor  # For each row: its importance weight, and 0 for padding. None where all are 1.
    priorities: Tensor  # For each item of the batch.

    def mean(self, by_row: Tensor) -> Tensor:
        """Weighted by importance, over the rows that are not padding."""
        if self.weights is None:
            return tf.reduce_mean(by_row)
        require_rows(by_row, self.weights)
        if self.rows.valid is None:
            return tf.reduce_mean(by_row * self.weights)
        return tf.reduce_sum(by_row * self.weights) / tf.maximum(tf.reduce_sum(self.rows.valid), 1.0)

    def loss(self) -> Tensor:
        return tf.add_n([self.mean(self.by_row.loss), *self.effects.penalties])


def _merge_time(x: Tensor) -> Tensor:
    return tf.reshape(x, [-1, *x.shape.as_list()[2:]])


class Agent:
    def __init__(
        self, config: Config, spec: EnvSpec, torso_fn: Optional[TorsoFn] = None, learns: bool = True
    ) -> None:
        self.config = config
        self.spec = spec
        self.encoder = make_encoder(config, spec)
        self.history = History(config, spec)
        self.rewards = RewardUnits(config)
        self.core_state_size = core_state_size(config)
        self.state_size = self.core_state_size + self.history.state_size
        self._torso_fn = torso_fn
        self._example = self.encoder.example()
        self._copies: List[Network] = []
        # First in every mode, since Keras numbers its names in the order of building.
        self.online = Network("online", config, spec, self._example, torso_fn)
        self.target = self.copy("target") if learns and self.online.head.has_target else None

    def copy(self, scope: str, share_trunk: bool = False) -> Network:
        """Another set of weights, equal to the online ones at the start."""
        trunk = self.online.trunk if share_trunk else None
        self._copies.append(Network(scope, self.config, self.spec, self._example, self._torso_fn, trunk))
        return self._copies[-1]

    def initializer(self) -> Callable[[Any], None]:
        """Sets the weights of a fresh run, but for those that a warm start takes over after this call."""
        own = {variable.name: variable.initializer for variable in tf.global_variables()}

        def is_ours_to_set(variable: Any) -> bool:
            return variable.initializer is own[variable.name]

        def initialize(session: Any) -> None:
            fresh = [e for e in self.online.weights.entries if e.initial_value and is_ours_to_set(e.variable)]
            assign_values(session, [e.variable for e in fresh], [e.initial_value() for e in fresh])  # type: ignore[misc]
            pairs = [
                (variable, source.variable)
                for network in self._copies
                for variable, source in network.weights.paired_with(self.online.weights)
                if is_ours_to_set(variable)
            ]
            assign_values(session, [copy for copy, _ in pairs], session.run([source for _, source in pairs]))

        return initialize

    @property
    def learned_variables(self) -> List[Any]:
        """All that a warm start needs to go on where another run stands."""
        networks = [self.online, *([self.target] if self.target else [])]
        rewards = self.rewards.normalizer.variables if self.rewards.normalizer else []
        return [
            *(v for network in networks for v in network.weights.variables),
            *self.encoder.variables,
            *rewards,
        ]

    def act(
        self,
        inputs: Tensors,
        network: Optional[Network] = None,
        seed: Optional[Tensor] = None,
        named: Named = None,
    ) -> Tensors:
        """One step, from the export's inputs. `action` is in the agent's units."""
        features, states = self.observe(inputs, network, named)
        head = (network or self.online).head
        outputs = head.act(features, self.encoder.action_mask(inputs.get(ACTION_MASK)), seed, named)
        for name in _VALUE_OUTPUTS:
            if name in outputs:
                outputs[name] = self.rewards.value(outputs[name])
        if self.history.steps:
            states.append(self.history.record(outputs["action"]))
        return {**outputs, "next_state": tf.concat(states, axis=1)} if states else outputs

    def placeholders(self) -> Tensors:
        """Inputs for `act` and `observe`, without a mask."""
        inputs = {f.name: tf.placeholder(f.dtype, [None, *f.shape]) for f in self.spec.observations}
        return {**inputs, "state": tf.placeholder(tf.float32, [None, self.state_size])}

    def observe(
        self, inputs: Tensors, network: Optional[Network] = None, named: Named = None
    ) -> Tuple[Tensor, List[Tensor]]:
        """The head's features for one step, and the parts of the next state but for the action's record."""
        network = network or self.online
        observations, actions = inputs, None
        states: List[Tensor] = []
        if self.history.state_size:
            earlier = inputs["state"][:, self.core_state_size :] if self.core_state_size else inputs["state"]
            observations, actions, states = self.history.advance(inputs, earlier)
        encoded = {**self.encoder(observations), **({} if actions is None else {EARLIER_ACTIONS: actions})}
        if self.core_state_size:
            state = inputs["state"][:, : self.core_state_size] if states else inputs["state"]
            features, state = network.trunk.unroll(encoded, tf.zeros_like(state[:, :1]), state, named=named)
            features = _merge_time(features)
            states.insert(0, state)
        else:
            features = network.trunk.seen(encoded, named=named)
        return features, states

    def objectives(self) -> List[Objective]:
        return guided_objectives(self.online.head, self.config, self.spec.actions)

    def prepared(self, batch: Tensors) -> Tensors:
        """The batch, with what the head works out for each row before it learns from any."""
        rows = self.rows(batch, training=False)
        continues = _merge_time(tf.cast(batch["continues"], tf.float32)) if "continues" in batch else None
        found = self.online.head.prepare(
            rows._replace(continues=tf.zeros_like(rows.reward) if continues is None else continues)
        )
        steps = int(batch["reward"].shape[1])
        shaped = {name: tf.reshape(x, [-1, steps, *x.shape.as_list()[1:]]) for name, x in found.items()}
        return {**batch, **{_PREPARED + name: tf.stop_gradient(x) for name, x in shaped.items()}}

    def rows(self, batch: Tensors, training: bool, effects: Optional[SideEffects] = None) -> Rows:
        """A [B, T, ...] batch as a head sees it."""
        features, next_features = self.features(self.online, batch, effects)
        rows = Rows(
            features,
            action=_merge_time(batch["action"]),
            reward=_merge_time(batch["reward"]),
            discount=_merge_time(batch["discount"]),
            next_features=tf.stop_gradient(next_features),
            discounted_return=_merge_time(batch["return"]) if "return" in batch else None,
            valid=_merge_time(tf.cast(batch["valid"], tf.float32)) if "valid" in batch else None,
            noise=named_noise(self.online.head.noise_shapes(), batch) if "noise" in batch else {},
            training=training,
            importance=_merge_time(batch["importance"]) if "importance" in batch else None,
            prepared={
                name[len(_PREPARED) :]: _merge_time(x)
                for name, x in batch.items()
                if name.startswith(_PREPARED)
            },
        )
        if BASELINE_ACTION in batch:
            action, weight = (_merge_time(batch[name]) for name in (BASELINE_ACTION, BASELINE_WEIGHT))
            rows = rows._replace(baseline_action=action, baseline_weight=weight)
        if self.target is not None:
            now, following = map(tf.stop_gradient, self.features(self.target, batch))
            rows = rows._replace(target_features=now, target_next_features=following)
        if ACTION_MASK in batch:
            masks = batch[ACTION_MASK], batch["next_" + ACTION_MASK]
            if self.core_state_size:
                masks = self._align(tf.cast(tf.concat(masks, axis=1), tf.float32), batch)
            now, following = (self.encoder.action_mask(_merge_time(mask)) for mask in masks)
            rows = rows._replace(action_mask=now, next_action_mask=following)
        return rows

    def assess(self, batch: Tensors, training: bool) -> BatchLoss:
        """The loss of a [B, T, ...] batch."""
        steps = int(batch["reward"].shape[1])
        # A rollout is judged by the very network that acted, so without dropout or a batch's own statistics.
        effects = SideEffects(training and not self.config.learns_rollouts)
        rows = self.rows(batch, training, effects)
        by_row = self.objectives()[0].loss(rows, self.target and self.target.head)
        if not isinstance(by_row, Loss):
            raise UserError("A head's first objective must return rl_estimator.Loss(loss, error, value).")
        require_rows(*by_row, rows.reward)
        weights = rows.valid
        if "weight" in batch:
            importance = _merge_time(tf.tile(batch["weight"][:, None], [1, steps]))
            weights = importance if weights is None else weights * importance
        return BatchLoss(rows, by_row, effects, weights, self._priorities(by_row.error, rows.valid, steps))

    def features(
        self, network: Network, batch: Tensors, effects: Optional[SideEffects] = None
    ) -> Tuple[Tensor, Tensor]:
        """Features of the rows to learn from, and of the rows that their targets bootstrap from."""
        names = [*self.encoder.names, *self.history.names]
        if not self.core_state_size:
            now, following = (
                self._encoded({name: _merge_time(batch[prefix + name]) for name in names})
                for prefix in ("", "next_")
            )
            features = network.trunk.seen(now, effects)
            with tf.control_dependencies(effects.updates if effects else []):  # Else BatchNorm's reads race.
                return features, network.trunk.seen(following)
        whole = {name: tf.concat([batch[name], batch["next_" + name]], axis=1) for name in names}
        burn_in = int(batch[names[0]].shape[1]) - int(batch["reward"].shape[1])

        def unroll(part: slice, state: Tensor, effects: Optional[SideEffects]) -> Tuple[Tensor, Tensor]:
            encoded = self._encoded({name: _merge_time(x[:, part]) for name, x in whole.items()})
            return network.trunk.unroll(encoded, batch["is_first"][:, part], state, effects)

        state = batch["state"]
        if burn_in:
            state = tf.stop_gradient(unroll(slice(burn_in), state, None)[1])
        with tf.control_dependencies([state]):
            now, following = self._align(unroll(slice(burn_in, None), state, effects)[0], batch)
        return _merge_time(now), _merge_time(following)

    def _encoded(self, raw: Tensors) -> Tensors:
        actions = {EARLIER_ACTIONS: self.history.of_batch(raw)} if self.history.steps else {}
        return {**self.encoder(raw), **actions}

    def _align(self, sequence: Tensor, batch: Tensors) -> Tuple[Tensor, Tensor]:
        """From [B, any + T + n, D], the T rows to learn from and, for each, the row `steps_ahead` later."""
        steps, reach = int(batch["reward"].shape[1]), self.config.agent.n_step
        start = int(sequence.shape[1]) - steps - reach
        now = sequence[:, start : start + steps]
        if reach == 1:
            return now, sequence[:, start + 1 : start + 1 + steps]
        return now, tf.gather(sequence, start + tf.range(steps) + batch["steps_ahead"], batch_dims=1)

    @staticmethod
    def _priorities(errors: Tensor, valid: Optional[Tensor], steps: int) -> Tensor:
        if valid is None:
            return errors
        errors, valid = tf.reshape(errors * valid, [-1, steps]), tf.reshape(valid, [-1, steps])
        mean = tf.reduce_sum(errors, axis=1) / tf.maximum(tf.reduce_sum(valid, axis=1), 1.0)
        return _SHARE_OF_LARGEST_ERROR * tf.reduce_max(errors, axis=1) + (1 - _SHARE_OF_LARGEST_ERROR) * mean
