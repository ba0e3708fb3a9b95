"""Makes old layers give and read the new task's actions as they did the old."""

import re

import numpy as np

from rl_estimator.errors import UserError
from rl_estimator.model.heads.actions import Choices
from rl_estimator.model.transfer.matching import ActionMatch
from rl_estimator.model.transfer.members import by_choice, by_combination
from rl_estimator.model.transfer.old_run import ACTORS, CRITICS, OldWeights

_NEW_CHOICE_HANDICAP = 1e-4  # So that it loses ties.
_LEAST_KNOWN_SHARE = 0.8


def carry_actions(weights: OldWeights, actions: ActionMatch) -> None:
    agent = weights.old.config.agent
    is_joint = [own.kind == "discrete" and not agent.factored for own in (actions.old, actions.new)]
    if not weights.knows_head or is_joint[0] != is_joint[1]:
        cause = (
            "a head of your own, or network.items"
            if not weights.knows_head
            else "the change to so many, or so few"
        )
        raise UserError(
            "The actions have other bounds or choices than in the old run, and the weights cannot follow "
            f"{cause}. Give the task the old actions, or leave out train.warm_start_from."
        )
    if weights.old.config.history_steps:
        _carry_earlier_actions(weights, actions)
    atoms = 1 if agent.distribution == "none" else agent.atoms
    _reorder_outputs(weights, actions, "q", 1 if agent.dueling else 0, atoms, is_joint[0])
    for model, values in (("q", 1), ("logger", 0)):  # Those of fitted Q iteration.
        _reorder_outputs(weights, actions, f"{model}/(linear|network)", values, 1, is_joint[0])
    _reorder_outputs(weights, actions, CRITICS, 1, 1, is_joint[0])
    _reorder_outputs(weights, actions, ACTORS, 0, 1, is_joint[0])
    if "online/log_deviation" in weights.values:
        weights.values["online/log_deviation"] = weights.values["online/log_deviation"][actions.dimensions]
    if actions.known_share < _LEAST_KNOWN_SHARE:
        # A critic that knows only a part of the range learns the rest more slowly than a new one does.
        weights.values = {
            k: x for k, x in weights.values.items() if not re.fullmatch(CRITICS, k.split("/")[1])
        }
    for layer in weights.layers(f"({CRITICS})/{weights.first}") if actions.old.dimensions else []:
        for_features, for_actions = np.split(weights.values[layer + "kernel"], [-actions.old.dimensions])
        for_actions = for_actions[actions.dimensions] / actions.scale[:, None]
        weights.values[layer + "kernel"] = np.concatenate([for_features, for_actions])
        weights.values[layer + "bias"] = weights.values[layer + "bias"] - actions.offset @ for_actions


def _carry_earlier_actions(weights: OldWeights, actions: ActionMatch) -> None:
    """The first layers read them after the torso's output, as model/history.py encodes them."""
    steps = weights.old.config.history_steps
    if weights.readers is None:
        raise UserError(
            "The actions have other bounds or choices than in the old run, whose network.history the "
            "weights cannot follow through a torso of your own, or without network.before_core. Give the "
            "task the old actions, or leave out train.warm_start_from."
        )
    start, choices = weights.agent.online.trunk.torso.width, sum(actions.old.choice_counts)
    end = start + steps * (choices + actions.old.dimensions + 1)
    for layer in weights.layers(weights.readers):
        for name in weights.present(layer, "kernel", "kernel_deviation"):
            before, block, after = np.split(weights.values[name], [start, end])
            if len(block) < end - start:
                return  # The torsos differ, which is refused next.
            codes, values, flag = np.split(block.reshape(steps, -1, block.shape[1]), [choices, -1], axis=1)
            if choices:
                codes = by_choice(codes, actions.members, actions.old.choice_counts, axis=1)
            if actions.old.dimensions:
                values = values[:, actions.dimensions] / actions.scale[:, None]
                if name.endswith("kernel"):
                    flag = flag - (actions.offset @ values)[:, None]
            block = np.concatenate([codes, values, flag], axis=1).reshape(-1, block.shape[1])
            weights.values[name] = np.concatenate([before, block, after])


def _reorder_outputs(
    weights: OldWeights, actions: ActionMatch, networks: str, values: int, atoms: int, is_joint: bool
) -> None:
    """The outputs are `values` of the state, the utilities, and then sets of one for each dimension."""
    utilities = Choices(actions.old, not is_joint).utilities
    for layer in weights.layers(f"({networks})/output"):
        for name in weights.present(layer, "kernel", "bias", "kernel_deviation", "bias_deviation"):
            weight = weights.values[name]
            columns = weight.reshape(-1, weight.shape[-1] // atoms, atoms)
            of_state, scores, rest = np.split(columns, [values, values + utilities], axis=1)
            handicap = _NEW_CHOICE_HANDICAP if name.endswith("bias") else 0
            if utilities:
                rearranged = by_combination if is_joint else by_choice
                scores = rearranged(scores, actions.members, actions.old.choice_counts, 1, handicap)
            if rest.size:
                rest = rest.reshape(len(rest), -1, actions.old.dimensions)[:, :, actions.dimensions]
                rest = rest.reshape(len(rest), -1, 1)
            joined = np.concatenate([of_state, scores, rest], axis=1)
            weights.values[name] = joined.reshape(*weight.shape[:-1], -1)
