"""Makes old statistics and first layers read the new task's observations as they read the old."""

import logging
from typing import Any, List, Optional, Tuple

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.model.transfer import drift
from rl_estimator.model.transfer.matching import (
    InputMatch,
    match_inputs,
)
from rl_estimator.model.transfer.members import by_choice
from rl_estimator.model.transfer.old_run import (
    MOST_SHOWN,
    ONLINE,
    STATISTICS,
    TARGET,
    OldWeights,
)
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.items import items_in

logger = logging.getLogger(__name__)


def carry_observations(weights: OldWeights, rows: Optional[Arrays], earns_the_same: bool) -> None:
    observations = _Observations(weights, rows, earns_the_same)
    observations.carry_inputs()
    observations.carry_item_statistics()


class _Observations:
    def __init__(self, weights: OldWeights, rows: Optional[Arrays], earns_the_same: bool) -> None:
        self._old, self._agent, self._weights = weights.old, weights.agent, weights.values
        self._readers, self._layers, self._present = weights.readers, weights.layers, weights.present
        self._rows, self._earns_the_same = rows, earns_the_same

    def carry_inputs(self) -> None:
        matches = match_inputs(self._old.spec, self._agent.spec)
        changes = [self._standardisation(match) for match in matches]
        for match in matches:
            self._carry_image(match)
            self._carry_embedding(match)
        is_in_order = [match.old for match in matches] == self._old.spec.observations
        if (
            is_in_order
            and all(match.is_same or match.new.is_embedded for match in matches)
            and not any(changes)
        ):
            return
        if self._readers is None:
            changed = next((match.new.name for match in matches if not match.is_same), "The observation")
            raise UserError(
                f"{changed} has other categories, or another order, than in the old run. The weights cannot "
                "follow that through a torso or a head of your own, with network.items, or without "
                "network.before_core. Give the task the old spaces, or leave out train.warm_start_from."
            )
        for layer in self._layers(self._readers):
            self._reorder_inputs(layer, matches, changes)

    def _standardisation(self, match: InputMatch) -> Optional[Tuple[np.ndarray, np.ndarray]]:
        """Sets an input's statistics. Gives the scale and offset that the first layers must make up for."""
        old, new = f"{STATISTICS}{match.old.name}/", match.new
        if old + "mean" not in self._old.weights:
            return None
        stored = {
            key: self._weights.pop(old + key) for key in ("mean", "variance", "inverse_deviation", "count")
        }
        mean, variance, inverse = (np.ravel(stored[key])[match.elements] for key in list(stored)[:3])
        moments, change = drift.Moments(mean, variance, 1 / inverse, stored["count"]), None
        if self._rows is not None and moments.rows:
            values = new.filled(self._rows[new.name]).reshape(-1, len(mean) + len(new.gaps))
            found = self._restandardised(new.name, moments, values[:, : len(mean)])
            moments = found.moments
            inverse = np.where(moments.variance == variance, inverse, 1 / moments.deviation)
            if (found.scale != 1).any() or found.offset.any():
                change = found.scale, found.offset
        by_element = {"mean": moments.mean, "variance": moments.variance, "inverse_deviation": inverse}
        self._weights.update(
            {f"{STATISTICS}{new.name}/{k}": x.reshape(new.shape) for k, x in by_element.items()}
        )
        self._weights[f"{STATISTICS}{new.name}/count"] = np.float64(moments.rows)
        return change

    def _restandardised(self, name: str, moments: drift.Moments, values: np.ndarray) -> drift.Restandardised:
        config = self._agent.config
        found = drift.restandardised(
            moments,
            values.astype(np.float64),
            config.network.observation_clip,
            self._readers is not None,
            config.learns_from_logs,
            self._earns_the_same,
        )
        if found.in_new_units.any():
            logger.warning(
                "The old run saw nothing like the values in %s, at %s. They are taken for the same "
                "quantities in other units, and are standardised anew.",
                name,
                np.flatnonzero(found.in_new_units)[:MOST_SHOWN].tolist(),
            )
        return found

    def carry_item_statistics(self) -> None:
        """A column that has moved gets the same new statistics in every place."""
        items = items_in(self._agent.spec, self._agent.config.network.items)
        if items is None or self._rows is None:
            return
        for name, axis in items.axes.items():
            keys = [f"{STATISTICS}{name}/row_{key}" for key in ("count", "mean", "squares")]
            if keys[0] not in self._weights:
                continue
            count, mean, squares = (self._weights[key] for key in keys)
            values = np.moveaxis(self._rows[name], axis + 1, 1).reshape(-1, mean.shape[1])
            values, total = values[values.any(axis=1) & ~np.isnan(values).any(axis=1)], count.sum()
            if not total or not len(values):
                continue
            centre = (count * mean).sum(axis=0) / total
            variance = (squares + count * (mean - centre) ** 2).sum(axis=0) / total
            old = drift.Moments(centre, variance, np.sqrt(np.maximum(variance, 1e-8)), total)
            new = self._restandardised(name, old, values).moments
            stays, share = (new.mean == centre) & (new.variance == variance), new.rows / total
            mean, squares = np.where(stays, mean, new.mean), np.where(stays, squares, count * new.variance)
            self._weights.update(zip(keys, (count * share, mean, squares * share)))

    def _carry_image(self, match: InputMatch) -> None:
        """An image is divided by its upper bound. Between 255 and 1, only its unit has changed."""
        old, new = match.old.scale, match.new.scale
        if old == new or {old, new} == {1, 255}:
            return
        layers = self._layers(f"torso/{match.old.name}/conv_0")
        if not layers:
            raise UserError(
                f"{match.new.name} ran up to {old:g}, and runs up to {new:g}, so your torso would see other "
                "values. Give it the old bound, or leave out train.warm_start_from."
            )
        for layer in layers:
            self._weights[layer + "kernel"] = self._weights[layer + "kernel"] * (new / old)

    def _carry_embedding(self, match: InputMatch) -> None:
        """A new id starts as "other" was, which is the last."""
        for name in self._present(ONLINE, f"torso/{match.old.name}/embedding"):
            for own in self._present("", name, TARGET + name[len(ONLINE) :]):
                vectors = self._weights.pop(own)[match.members[0].places]
                self._weights[own.replace(match.old.name, match.new.name)] = vectors

    def _reorder_inputs(self, layer: str, matches: List[InputMatch], changes: List[Any]) -> None:
        stack, widths = self._old.config.frames, self._agent.online.trunk.torso.widths
        by_old_name = {match.old.name: match for match in matches}
        old_widths = [
            widths[by_old_name[field.name].new.name]
            if field.kind == "image" or field.is_embedded
            else stack * _encoded_size(field)
            for field in self._old.spec.observations
        ]
        if sum(old_widths) > len(self._weights[layer + "kernel"]):
            return  # The convolutions differ, which is refused next.
        for name in self._present(layer, "kernel", "kernel_deviation"):
            *parts, for_actions = np.split(self._weights[name], np.cumsum(old_widths))
            blocks = dict(zip((field.name for field in self._old.spec.observations), parts))
            pieces = []
            for match, change in zip(matches, changes):
                block = blocks[match.old.name]
                if match.old.kind != "image" and not match.old.is_embedded:
                    # As the encoder has it: [all axes but the last, frames, the last axis, outputs].
                    leading = 1 if match.members else int(np.prod(match.old.shape[:-1]))
                    block = block.reshape(leading, stack, -1, block.shape[1])
                    block, flags = np.split(block, [block.shape[2] - len(match.old.gaps)], axis=2)
                    if match.members:
                        block = by_choice(block, match.members, match.old.sizes, axis=2)
                    elif leading == 1:
                        block = block[:, :, match.elements]
                    if change and name.endswith("kernel"):
                        scale, offset = (x.reshape(leading, 1, -1, 1) for x in change)
                        self._weights[layer + "bias"] = self._weights[layer + "bias"] + (block * offset).sum(
                            (0, 1, 2)
                        )
                        block = block * scale
                    flags = np.concatenate([flags, np.zeros_like(block[:, :, :1])], axis=2)  # NEW is last.
                    block = np.concatenate([block, flags[:, :, match.flags]], axis=2)
                pieces.append(block.reshape(-1, block.shape[-1]))
            self._weights[name] = np.concatenate([*pieces, for_actions])


def _encoded_size(field: Any) -> int:
    return sum(field.sizes) if field.kind == "categorical" else int(np.prod(field.shape)) + len(field.gaps)
