"""The term that draws any head's policy towards the baseline's actions."""

from typing import Any, List

import numpy as np

from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.model.heads.actions import split_action
from rl_estimator.model.heads.base import Head, Loss, Objective, Rows
from rl_estimator.model.ops import factors, losses
from rl_estimator.specs import Actions
from rl_estimator.system.compat import Tensor, tf

_TEMPERATURE = 0.1  # Of the softmax over values, in the networks' units.
_SHARE_OF_VALUES = 0.3  # There the term pulls against TD errors, and only those of the rarely taken actions.


def guided_objectives(head: Head, config: Config, actions: Actions) -> List[Objective]:
    """The head's, with the term added to the one that trains the policy: `actor`, or else the first."""
    objectives = head.objectives()
    if not config.follows_baseline:
        return objectives
    index = next((i for i, objective in enumerate(objectives) if objective.name == "actor"), 0)
    own_loss = objectives[index].loss

    def loss(rows: Rows, target: Any) -> Any:
        own = own_loss(rows, target)
        if rows.baseline_action is None:  # EVAL.
            return own
        term = rows.baseline_weight * distance(head, rows, actions, config.train.baseline_spread)
        return own._replace(loss=own.loss + term) if isinstance(own, Loss) else own + term

    return [own._replace(loss=loss) if i == index else own for i, own in enumerate(objectives)]


def distance(head: Head, rows: Rows, actions: Actions, spread: List[float]) -> Tensor:
    """For each row: the cross-entropy of the choices, and Huber's loss on the rest, counted in spreads."""
    outputs = head.act_to_imitate(rows)
    choices, continuous = split_action(actions, rows.baseline_action)
    terms = []
    if continuous is not None:
        errors = (split_action(actions, outputs["action"])[1] - continuous) / np.float32(spread)
        terms.append(tf.reduce_sum(losses.huber(errors), axis=1))
        if "noise" in outputs:  # Apart from the error, whose gradient it would drown.
            terms.append(tf.reduce_sum(losses.huber(outputs["noise"] / np.float32(spread)), axis=1))
    if choices is not None:
        wanted = factors.one_hot(choices, actions.factors)
        if "probabilities" in outputs:
            terms.append(-tf.reduce_sum(wanted * tf.log(outputs["probabilities"] + 1e-20), axis=1))
        elif "q_values" in outputs:
            logits = losses.masked(outputs["q_values"] / _TEMPERATURE, rows.action_mask)
            terms.append(_SHARE_OF_VALUES * losses.cross_entropy(logits, wanted, actions.factors))
        else:
            raise UserError(
                "To learn choices from a baseline, a head's act() must give probabilities or q_values. "
                "Add one of them, or set train.learn_from_baseline=false."
            )
    return tf.add_n(terms)
