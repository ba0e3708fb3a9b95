"""The run's replay: written by the hook, read by the generator, saved with each checkpoint."""

import logging
from pathlib import Path
from typing import Any, Dict, List

import numpy as np

from rl_estimator import randomness
from rl_estimator.acting.actor import Actor
from rl_estimator.acting.rollouts import with_states
from rl_estimator.agent.network import core_state_size
from rl_estimator.config.schema import Config
from rl_estimator.errors import require_memory
from rl_estimator.estimator.inputs import batched
from rl_estimator.estimator.model import FRESH
from rl_estimator.networks.encoder import normalized_inputs
from rl_estimator.replay.episodes import Episode
from rl_estimator.replay.samplers import make_sampler
from rl_estimator.replay.windows import clipped_rewards, make_windows
from rl_estimator.specs import Arrays, EnvSpec
from rl_estimator.storage.table import Field

_RECENT_ROWS = 32

logger = logging.getLogger(__name__)


class Experience:
    def __init__(self, config: Config, spec: EnvSpec) -> None:
        streams = config.env.num_envs * max(1, config.distributed.actors)
        capacity, train = config.replay.capacity, config.train
        windows = make_windows(
            config, spec, core_state_size(config), capacity, streams, overlap=not config.on_policy
        )
        item_bytes = sum(field.nbytes for field in windows.fields().values())
        remedy = "Lower train.updates, train.batch_size or replay.sequence_length."
        require_memory(2 * item_bytes * train.updates * train.batch_size, "The batches of one round", remedy)
        self.store = windows.store
        self.sampler = make_sampler(windows, config, randomness.generator(config.seed, "sampling"))
        self._spec = spec
        self._agent = config.agent
        self._normalized = normalized_inputs(config, spec)
        self._counted = np.zeros(streams, np.int64)  # Rows that the observation statistics have taken in.

    def fields(self) -> Dict[str, Field]:
        fresh = batched({FRESH + field.name: Field(field.shape, field.dtype) for field in self._normalized})
        if self._agent.normalize_rewards:
            fresh.update(batched({FRESH + "reward": Field(), FRESH + "discount": Field()}))
        return {**self.sampler.fields(), **fresh}

    def next_round(self, env_steps: int) -> Arrays:
        arrays = self.sampler.sample(env_steps)
        if self._normalized or self._agent.normalize_rewards:
            slots = self.store.slots_since(self._counted)
            self._counted = self.store.written.copy()
            arrays.update(
                {FRESH + field.name: self.store.columns[field.name][slots] for field in self._normalized}
            )
        if self._agent.normalize_rewards:
            columns = self.store.columns
            steps = slots[columns["age"][slots] > 0]
            arrays[FRESH + "reward"] = clipped_rewards(columns["reward"][steps], self._agent)
            arrays[FRESH + "discount"] = np.float32(self._agent.discount) * ~columns["terminated"][steps]
        return arrays

    def prefill(self, actor: Actor, episodes: List[Episode]) -> None:
        for episode in episodes:
            self.store.write(int(self.store.written.argmin()), with_states(actor, episode).rows())
        if self.store.oldest.any():
            logger.warning("replay.prefill holds more steps than replay.capacity. The first were dropped.")

    def recent_observations(self) -> Arrays:
        """What an export is checked on."""
        slots = self.store.slots_since(self.store.written - _RECENT_ROWS)[-_RECENT_ROWS:]
        return {field.name: self.store.columns[field.name][slots] for field in self._spec.inputs}

    def save(self, folder: Path) -> Dict[str, Any]:
        return {
            "store": self.store.save(folder),
            "sampler": self.sampler.save(folder),
            "counted": self._counted,
        }

    def load(self, folder: Path, state: Dict[str, Any]) -> None:
        self.store.load(folder, state["store"])
        self.sampler.load(folder, state["sampler"])
        self._counted = state["counted"]

    def close(self) -> None:
        """Frees replay now. The graph refers to this object until a full garbage collection."""
        del self.store, self.sampler
