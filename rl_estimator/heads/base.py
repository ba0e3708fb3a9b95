"""What a head is given, and what it gives back. It sees rows, never a time axis."""

from typing import Any, List, NamedTuple, Optional

from rl_estimator.compat import Tensor, Tensors
from rl_estimator.config.schema import Config
from rl_estimator.networks.layers import Named, Noise
from rl_estimator.networks.weights import Weights
from rl_estimator.specs import Actions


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
    noise: Any = None
    training: bool = True


class Loss(NamedTuple):
    """Each is [N]."""

    loss: Tensor
    error: Tensor  # Not negative; the row's priority.
    value: Tensor  # The estimate for the action taken, in scaled reward.


class Head:
    has_target = True

    def __init__(self, weights: Weights, config: Config, actions: Actions, features: int) -> None:
        self.agent = config.agent
        self.actor_variables: List[Any] = []  # `actor_loss` trains these, and `loss` all the others.

    def act(
        self, features: Tensor, action_mask: Tensor, seed: Optional[Tensor] = None, named: Named = None
    ) -> Tensors:
        """`action` in the agent's units, greedy unless a `seed` is given; and the outputs for PREDICT."""
        raise NotImplementedError

    def loss(self, rows: Rows, target: Any) -> Loss:
        """`target` is the target network's head."""
        raise NotImplementedError

    def actor_loss(self, features: Tensor, noise: Noise) -> Tensor:
        raise NotImplementedError

    def noise_size(self, rows: Tensor) -> Tensor:
        """How many normal numbers an update takes from its Noise."""
        return 0

    def gauges(self) -> Tensors:
        """Scalars for the metrics."""
        return {}
