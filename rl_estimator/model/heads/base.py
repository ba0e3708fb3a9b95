"""What a head is given and gives back. It sees rows, never a time axis. See docs/guides/networks.md."""

from typing import Any, Callable, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.model.networks.items import Features, head_mlp
from rl_estimator.model.networks.layers import Mlp, Named
from rl_estimator.model.networks.weights import Weights, constant
from rl_estimator.specs import Actions
from rl_estimator.system.compat import Tensor, Tensors

NoiseShapes = Dict[str, Tuple[Optional[int], ...]]


class Rows(NamedTuple):
    """N steps. `features` alone carries a gradient, to the torso and the core."""

    features: Tensor
    action: Tensor
    reward: Tensor  # Summed over the steps to the next observation.
    discount: Tensor  # For the next observation's value: 0 after termination.
    next_features: Tensor = None  # From the online network.
    target_features: Tensor = None
    target_next_features: Tensor = None
    action_mask: Tensor = None
    next_action_mask: Tensor = None
    discounted_return: Tensor = None
    valid: Tensor = None  # 0 for padding; None if there is none.
    noise: Tensors = {}  # What `Head.noise_shapes` asks for.
    training: bool = True
    continues: Tensor = None  # In `prepare`: 1 where the next row is the next step of the same episode.
    prepared: Tensors = {}  # What `Head.prepare` gave for these rows.
    baseline_action: Tensor = None  # In a run that learns from a baseline: what that would have done.
    baseline_weight: Tensor = None
    importance: Tensor = None  # From `data.probability`, in fitted Q iteration.


class Loss(NamedTuple):
    """What a head's first objective gives. Each is [N]."""

    loss: Tensor
    error: Tensor  # Not negative; the row's priority.
    value: Tensor  # The estimate for the action taken, in the networks' units of reward.


class Objective(NamedTuple):
    """One thing that a head minimises. In each update they take their steps in order.

    The first gives a `Loss`, and trains the torso, the core and whatever no other names. Each later one
    gives a loss for each row, and trains only its `variables`.
    """

    name: str
    loss: Callable[[Rows, Any], Any]  # Takes the rows, and the target network's head.
    variables: Sequence[Any] = ()
    period: int = 1  # Updates between its steps.
    learning_rate: Optional[float] = None  # Unset: `agent.learning_rate`. Either follows the schedule.
    optimizer: Optional[str] = None  # Unset: `agent.optimizer`.


class Head:
    """An algorithm: from features to actions, and from rows of experience to losses."""

    action_kinds: Tuple[str, ...] = ("discrete", "continuous")
    # The first that suits the actions is the default. With "policy", `act` draws them from its seed.
    exploration: Tuple[str, ...] = ("epsilon_greedy", "gaussian", "ornstein_uhlenbeck", "parameter_noise")
    sampling = "replay"
    defaults: Mapping[str, Any] = {}  # By dotted key. The user's settings win.
    has_target = True
    narrows_its_noise = False  # Whether `exploration.narrowing` scales what `noise_shapes` asks for.
    policy_kind: Optional[str] = None  # Of ours. Heads of one kind can start from each other's weights.

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: Features) -> None:
        self.agent = config.agent
        self._weights = weights
        self._network_config = config.network

    def mlp(self, name: str, inputs: Features, outputs: int, output_gain: float = 1.0) -> Mlp:
        """New layers as `network` describes them, and a linear one. Its `variables` are for an Objective."""
        weights = self._weights.within(name)
        return head_mlp(weights, self._network_config, inputs, outputs, outputs, output_gain=output_gain)

    def actor_mlp(self, name: str, features: Features, outputs: int, sets: int = 1) -> Mlp:
        """As `mlp`, with outputs for each choice, or `sets` of them for each continuous dimension."""
        weights = self._weights.within(name)
        return head_mlp(weights, self._network_config, features, outputs, sets=sets, output_gain=0.1)

    def variable(self, name: str, initial_value: Any) -> Any:
        """A new float32 variable, which is trained, saved and copied to the target like any weight."""
        return self._weights.new(name, np.shape(initial_value), constant(initial_value))

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        """`action` in the agent's units, greedy unless a `seed` is given; and the outputs for PREDICT."""
        raise NotImplementedError

    def act_to_imitate(self, rows: Rows) -> Tensors:
        """The outputs that are drawn towards a baseline's actions. By default they are those of `act`."""
        return self.act(rows.features, rows.action_mask)

    def loss(self, rows: Rows, target: Any) -> Loss:
        """The loss, the error and the value of each row. `target` is the target network's head."""
        raise NotImplementedError

    def objectives(self) -> List[Objective]:
        """What each update minimises, in order. By default that is `loss` alone."""
        return [Objective("main", self.loss)]

    def prepare(self, rows: Rows) -> Tensors:
        """With `sampling = "rollouts"`: something for each row of a rollout, before its first update."""
        return {}

    def review(self, rows: Rows) -> Tensors:
        """With `sampling = "rollouts"`: scalars for the metrics, from a rollout after its last update."""
        return {}

    def noise_shapes(self) -> NoiseShapes:
        """The standard normal numbers that an update needs, by name. None stands for the count of rows."""
        return {}

    def narrow_weights(self, factor: Tensor) -> List[Any]:
        """With `exploration.narrowing`: the ops that hold the policy's own noise down before a round."""
        return []

    def gauges(self) -> Tensors:
        """Scalars for the metrics."""
        return {}
