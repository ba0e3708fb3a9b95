"""One copy of the weights: torso, core and head."""

from typing import Any, Dict, Optional, Tuple

from rl_estimator.config.schema import Config
from rl_estimator.memory.windows import EARLIER_ACTIONS
from rl_estimator.model.heads import make_head
from rl_estimator.model.history import History
from rl_estimator.model.networks.cores import Gru, Lstm
from rl_estimator.model.networks.embeddings import Embeddings
from rl_estimator.model.networks.gtrxl import Gtrxl
from rl_estimator.model.networks.items import ItemTorso
from rl_estimator.model.networks.keras_torso import KerasTorso, TorsoFn
from rl_estimator.model.networks.layers import Mlp, Named
from rl_estimator.model.networks.torsos import BuiltInTorso, SideEffects
from rl_estimator.model.networks.weights import Weights
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.items import items_in
from rl_estimator.system.compat import Tensor, Tensors, tf

CORES: Dict[str, Any] = {"lstm": Lstm, "gru": Gru, "gtrxl": Gtrxl}


def core_state_size(config: Config) -> int:
    return CORES[config.network.core].state_size(config.network) if config.has_memory else 0


class Trunk:
    """Everything before the head."""

    def __init__(
        self, weights: Weights, config: Config, spec: EnvSpec, example: Tensors, torso_fn: Optional[TorsoFn]
    ) -> None:
        network, part = config.network, weights.within("torso")
        items = items_in(spec, network.items)
        self._embeddings = Embeddings(part, spec)
        example = self._embeddings(example)
        if torso_fn:
            self.torso: Any = KerasTorso(part, config, spec, torso_fn, example)
        else:
            self.torso = ItemTorso(items, example) if items else BuiltInTorso(part, network, spec, example)
        self.width = self.torso.width
        if config.history_steps:
            self.width += History(config, spec).width
        if config.has_memory:
            self._before = Mlp(weights.within("before_core"), network, self.width, None, network.before_core)
            self._core = CORES[network.core](weights.within("core"), network, self._before.width)
            self.width = self._before.width + self._core.width

    def seen(self, encoded: Tensors, effects: Optional[SideEffects] = None, named: Named = None) -> Tensor:
        """The torso's output, and after it the earlier actions, of which no torso need know."""
        observations = {name: x for name, x in encoded.items() if name != EARLIER_ACTIONS}
        features = self.torso(self._embeddings(observations), effects, named)
        if named is not None:
            named.setdefault("torso", features)
        return tf.concat([features, encoded[EARLIER_ACTIONS]], 1) if EARLIER_ACTIONS in encoded else features

    def unroll(
        self,
        encoded: Tensors,
        is_first: Tensor,
        state: Tensor,
        effects: Optional[SideEffects] = None,
        named: Named = None,
    ) -> Tuple[Tensor, Tensor]:
        """From B * T encoded rows to features [B, T, width], and the core's last state.

        The features hold the core's input beside its output, so the present need not squeeze through memory.
        """
        seen = self.seen(encoded, effects, named)
        x = tf.reshape(self._before(seen), [-1, int(is_first.shape[1]), self._before.width])
        y, state = self._core.unroll(x, is_first, state)
        if named is not None:
            named.setdefault("core", y[:, 0])
        return tf.concat([y, x], axis=2), state


class Network:
    def __init__(
        self,
        scope: str,
        config: Config,
        spec: EnvSpec,
        example: Tensors,
        torso_fn: Optional[TorsoFn],
        shared_trunk: Optional[Trunk] = None,
    ) -> None:
        self.weights = Weights(scope, config.seed)
        self.trunk = shared_trunk or Trunk(self.weights, config, spec, example, torso_fn)
        self.head = make_head(self.weights, config, spec.actions, self.trunk.width)
