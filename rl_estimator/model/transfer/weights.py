"""An old run's weights, changed so that they mean the same in a new run's spaces and statistics.

Only the first and the last layer of each network know of the spaces, and their stored names find them.
All is exact but an actor under new bounds, whose squashing no linear change undoes: that is fitted.
"""

import logging
import re
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np

from rl_estimator.config.schema import Config, is_fixed
from rl_estimator.errors import UserError
from rl_estimator.model.agent import Agent
from rl_estimator.model.heads import head_class
from rl_estimator.model.heads.actions import Choices
from rl_estimator.model.networks.keras_torso import TorsoFn
from rl_estimator.model.networks.weights import assign_values
from rl_estimator.model.sessions import session_config
from rl_estimator.model.transfer import drift
from rl_estimator.model.transfer.matching import NEW, InputMatch, Members, match_actions, match_inputs
from rl_estimator.model.transfer.refitting import features_on, refitted, softened
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.arrays import Arrays
from rl_estimator.specs.items import items_in
from rl_estimator.system.compat import tf

_ONLINE, _TARGET = "online/", "target/"
_STATISTICS, _REWARD_STATISTICS = "statistics/", "statistics/reward/"
_ACTORS, _CRITICS = "actor|policy", r"critic_\d"
_ALL_NETWORKS = f"{_ACTORS}|{_CRITICS}|q|critic|baseline|state_value"
_NEW_CHOICE_HANDICAP = 1e-4  # So that it loses ties.
_LEAST_KNOWN_SHARE = 0.8
_MOST_SHOWN = 8

logger = logging.getLogger(__name__)


class OldRun(NamedTuple):
    config: Config
    spec: EnvSpec
    weights: Arrays  # By variable name.
    reward_per_step: Optional[float]  # In the evaluation of these weights, if there was one.
    origin: Dict[str, Any] = {}  # Its folder, and the step of these weights.
    has_long_horizon: bool = False  # They were learned with `agent.long_discount`.


def transferred(
    old: OldRun, config: Config, spec: EnvSpec, torso_fn: Optional[TorsoFn], rows: Optional[Arrays]
) -> Arrays:
    """Values for the new run's variables, by name.

    `rows` are stretches of the new task's replay, by column. Without them the statistics stay as they were.
    """
    with tf.Graph().as_default(), tf.Session(config=session_config(1)) as session:
        return _Transfer(old, Agent(config, spec, torso_fn), session, rows, bool(torso_fn)).run()


class _Transfer:
    def __init__(
        self, old: OldRun, agent: Agent, session: Any, rows: Optional[Arrays], has_torso: bool
    ) -> None:
        self._old, self._agent, self._session, self._rows = old, agent, session, rows
        self._variables = {variable.op.name: variable for variable in agent.learned_variables}
        self._weights = dict(old.weights)
        self._actions = match_actions(old.spec.actions, agent.spec.actions)
        self._rewards = np.zeros(0) if rows is None else rows["reward"][rows["age"] > 0].astype(np.float64)
        self._earns_the_same = drift.earns_the_same(self._rewards, old.reward_per_step)
        self._first = "hidden_0" if old.config.network.hidden else "output"
        # The layers that items share have other names and shapes than those that are changed here.
        self._knows_head = all(
            head_class(c.agent.algo).policy_kind and not c.network.items for c in (old.config, agent.config)
        )
        # The layers that take the torso's output, if it is the encoded observation and we know them all.
        self._readers: Optional[str] = None
        if not has_torso and old.config.has_memory and old.config.network.before_core:
            self._readers = "before_core/hidden_0"
        elif not has_torso and not old.config.has_memory and self._knows_head:
            self._readers = f"({_ALL_NETWORKS})/{self._first}"

    def run(self) -> Arrays:
        self._carry_observations()
        self._carry_item_statistics()
        if not self._actions.is_same:
            self._carry_actions()
        self._require_fit()
        weights = {name: self._weights[name] for name in self._variables if name in self._weights}
        fresh = sorted({_part(name) for name in self._variables if name not in weights} - {""})
        if fresh and self._rows is not None:  # Without rows, it is only for warm-up.
            logger.info("That run lacks these parts, which start anew: %s.", ", ".join(fresh))
        self._session.run(tf.global_variables_initializer())
        assign_values(self._session, [self._variables[name] for name in weights], list(weights.values()))
        reward_statistics = self._reward_statistics()
        weights.update(reward_statistics)
        has_new_rewards = bool(reward_statistics) or (
            self._agent.config.on_policy and self._earns_otherwise()
        )
        if has_new_rewards or not self._actions.is_same:
            self._adapt_actor(weights, has_new_rewards)
        for entry in self._agent.online.weights.entries:
            if entry.initial_value and entry.variable.op.name not in weights:
                weights[entry.variable.op.name] = entry.initial_value()
        for name in self._variables:
            if name.startswith(_TARGET) and name not in weights and _online_twin(name) in weights:
                weights[name] = weights[_online_twin(name)]
        return weights

    def _earns_otherwise(self) -> bool:
        """Known only if the old run was evaluated on the task that it trained on."""
        is_known = self._old.reward_per_step is not None and not self._old.config.eval.env_kwargs
        return is_known and len(self._rewards) > 0 and not self._earns_the_same

    def _layers(self, pattern: str) -> List[str]:
        """The prefixes of the dense layers that match, in both copies of the network."""
        found = (re.fullmatch(f"((?:online|target)/(?:{pattern})/)kernel", name) for name in self._weights)
        return [match[1] for match in found if match]

    def _carry_observations(self) -> None:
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
        old, new = f"{_STATISTICS}{match.old.name}/", match.new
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
            {f"{_STATISTICS}{new.name}/{k}": x.reshape(new.shape) for k, x in by_element.items()}
        )
        self._weights[f"{_STATISTICS}{new.name}/count"] = np.float64(moments.rows)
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
                np.flatnonzero(found.in_new_units)[:_MOST_SHOWN].tolist(),
            )
        return found

    def _carry_item_statistics(self) -> None:
        """A column that has moved gets the same new statistics in every place."""
        items = items_in(self._agent.spec, self._agent.config.network.items)
        if items is None or self._rows is None:
            return
        for name, axis in items.axes.items():
            keys = [f"{_STATISTICS}{name}/row_{key}" for key in ("count", "mean", "squares")]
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
        for name in self._present(_ONLINE, f"torso/{match.old.name}/embedding"):
            for own in self._present("", name, _TARGET + name[len(_ONLINE) :]):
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
                        block = _by_choice(block, match.members, match.old.sizes, axis=2)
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

    def _present(self, layer: str, *names: str) -> List[str]:
        return [layer + name for name in names if layer + name in self._weights]

    def _carry_actions(self) -> None:
        actions, agent = self._actions, self._old.config.agent
        by_combination = [own.kind == "discrete" and not agent.factored for own in (actions.old, actions.new)]
        if not self._knows_head or by_combination[0] != by_combination[1]:
            cause = (
                "a head of your own, or network.items"
                if not self._knows_head
                else "the change to so many, or so few"
            )
            raise UserError(
                "The actions have other bounds or choices than in the old run, and the weights cannot follow "
                f"{cause}. Give the task the old actions, or leave out train.warm_start_from."
            )
        if self._old.config.history_steps:
            self._carry_earlier_actions()
        atoms = 1 if agent.distribution == "none" else agent.atoms
        self._reorder_outputs("q", 1 if agent.dueling else 0, atoms, by_combination[0])
        self._reorder_outputs(_CRITICS, 1, 1, by_combination[0])
        self._reorder_outputs(_ACTORS, 0, 1, by_combination[0])
        if "online/log_deviation" in self._weights:
            self._weights["online/log_deviation"] = self._weights["online/log_deviation"][actions.dimensions]
        if actions.known_share < _LEAST_KNOWN_SHARE:
            # A critic that knows only a part of the range learns the rest more slowly than a new one does.
            self._weights = {
                k: x for k, x in self._weights.items() if not re.fullmatch(_CRITICS, k.split("/")[1])
            }
        for layer in self._layers(f"({_CRITICS})/{self._first}") if actions.old.dimensions else []:
            for_features, for_actions = np.split(self._weights[layer + "kernel"], [-actions.old.dimensions])
            for_actions = for_actions[actions.dimensions] / actions.scale[:, None]
            self._weights[layer + "kernel"] = np.concatenate([for_features, for_actions])
            self._weights[layer + "bias"] = self._weights[layer + "bias"] - actions.offset @ for_actions

    def _carry_earlier_actions(self) -> None:
        """The first layers read them after the torso's output, as model/history.py encodes them."""
        actions, steps = self._actions, self._old.config.history_steps
        if self._readers is None:
            raise UserError(
                "The actions have other bounds or choices than in the old run, whose network.history the "
                "weights cannot follow through a torso of your own, or without network.before_core. Give the "
                "task the old actions, or leave out train.warm_start_from."
            )
        start, choices = self._agent.online.trunk.torso.width, sum(actions.old.choice_counts)
        end = start + steps * (choices + actions.old.dimensions + 1)
        for layer in self._layers(self._readers):
            for name in self._present(layer, "kernel", "kernel_deviation"):
                before, block, after = np.split(self._weights[name], [start, end])
                if len(block) < end - start:
                    return  # The torsos differ, which is refused next.
                codes, values, flag = np.split(
                    block.reshape(steps, -1, block.shape[1]), [choices, -1], axis=1
                )
                if choices:
                    codes = _by_choice(codes, actions.members, actions.old.choice_counts, axis=1)
                if actions.old.dimensions:
                    values = values[:, actions.dimensions] / actions.scale[:, None]
                    if name.endswith("kernel"):
                        flag = flag - (actions.offset @ values)[:, None]
                block = np.concatenate([codes, values, flag], axis=1).reshape(-1, block.shape[1])
                self._weights[name] = np.concatenate([before, block, after])

    def _reorder_outputs(self, networks: str, values: int, atoms: int, by_combination: bool) -> None:
        """The outputs are `values` of the state, the utilities, and then sets of one for each dimension."""
        actions = self._actions
        utilities = Choices(actions.old, not by_combination).utilities
        for layer in self._layers(f"({networks})/output"):
            for name in self._present(layer, "kernel", "bias", "kernel_deviation", "bias_deviation"):
                weight = self._weights[name]
                columns = weight.reshape(-1, weight.shape[-1] // atoms, atoms)
                of_state, scores, rest = np.split(columns, [values, values + utilities], axis=1)
                handicap = _NEW_CHOICE_HANDICAP if name.endswith("bias") else 0
                if utilities:
                    rearranged = _by_combination if by_combination else _by_choice
                    scores = rearranged(scores, actions.members, actions.old.choice_counts, 1, handicap)
                if rest.size:
                    rest = rest.reshape(len(rest), -1, actions.old.dimensions)[:, :, actions.dimensions]
                    rest = rest.reshape(len(rest), -1, 1)
                joined = np.concatenate([of_state, scores, rest], axis=1)
                self._weights[name] = joined.reshape(*weight.shape[:-1], -1)

    def _adapt_actor(self, weights: Arrays, has_new_rewards: bool) -> None:
        """Its greedy actions stay. With new ones to try, or new rewards, it explores as a new actor does."""
        actions, config = self._actions, self._agent.config
        output = next((x for x in self._layers(f"({_ACTORS})/output") if x.startswith(_ONLINE)), None)
        if output is None or not self._knows_head:
            return
        network = output.split("/")[1]
        utilities = Choices(actions.new, config.agent.factored).utilities
        features = features_on(self._agent, self._session, self._rows)
        actor = {name: x for name, x in weights.items() if name.startswith(f"{_ONLINE}{network}/")}
        if not actions.has_same_bounds:
            actor.update(refitted(actor, network, config, features, actions, utilities))
        if utilities and (actions.has_new_choices or has_new_rewards) and not config.learns_from_logs:
            actor.update(softened(actor, network, config, features, utilities))
            actor.pop("online/actor/log_discrete_temperature", None)
        if actions.has_new_range or has_new_rewards:
            weights.pop("online/log_deviation", None)
            actor.pop("online/actor/log_temperature", None)
            for name in (
                output + "kernel",
                output + "bias",
            ):  # After the means come the log-deviations.
                actor[name] = np.array(actor[name])
                actor[name][..., utilities + actions.new.dimensions :] = 0
        for name in [name for name in weights if name.split("/")[1] == network]:
            del weights[name]  # The target's too, which then follows the online one.
        weights.update(actor)

    def _reward_statistics(self) -> Arrays:
        """Those of the rows alone, if rewards have moved. The old values are then read in the new units."""
        agent, normalizer, rewards = self._agent.config.agent, self._agent.rewards.normalizer, self._rewards
        if normalizer is None or self._rows is None or not len(rewards):
            return {}
        if agent.reward_clip:
            rewards = np.clip(rewards, -agent.reward_clip, agent.reward_clip)
        if _REWARD_STATISTICS + "products" not in self._weights:
            return {}
        products, scale = (self._weights[_REWARD_STATISTICS + name] for name in ("products", "scale"))
        if not drift.rewards_have_moved(products, scale, rewards, self._earns_the_same):
            return {}
        logger.info("The rewards are unlike the old run's, so their statistics start anew.")
        discounts = agent.discount * ~self._rows["terminated"][self._rows["age"] > 0]
        self._session.run(tf.variables_initializer(normalizer.variables))
        self._session.run(normalizer.update(tf.constant(rewards), tf.constant(discounts)))
        return self._session.run({variable.op.name: variable for variable in normalizer.variables})

    def _require_fit(self) -> None:
        """The policy must fit whole. Other parts that the old run lacks, such as a critic, start anew."""
        old = {name: list(np.shape(value)) for name, value in self._weights.items()}
        new = {name: variable.shape.as_list() for name, variable in self._variables.items()}
        policy = {_part(name) for name in _read_by_policy(self._agent).intersection(new)}

        def must_agree(name: str) -> bool:
            is_shared = name in old and name in new
            is_needed = name.startswith(_ONLINE) and (_part(name) in policy or is_shared)
            return is_needed or _is_observation_statistic(name)

        differences = [
            f"\n  {name}: {old.get(name, 'absent')} in the old run, {new.get(name, 'absent')} in the new"
            for name in sorted({*old, *new})
            if must_agree(name) and old.get(name) != new.get(name)
        ]
        before, now = self._old.config.network, self._agent.config.network
        if now.core == "gtrxl" and before.attention_heads != now.attention_heads:
            differences.append("\n  The attention's weights have the same shapes, but other heads.")
        if differences:
            raise UserError(_refusal(differences, self._old.config, self._agent.config))


def _encoded_size(field: Any) -> int:
    return sum(field.sizes) if field.kind == "categorical" else int(np.prod(field.shape)) + len(field.gaps)


def _taken(x: np.ndarray, places: np.ndarray, axis: int, handicap: float) -> np.ndarray:
    """A new member gets the mean of those that stay, so as a choice it is never the best."""
    kept = places[places != NEW]
    mean = (np.take(x, kept, axis) if len(kept) else x).mean(axis, keepdims=True)
    return np.take(np.concatenate([x, mean - handicap], axis), places, axis)  # NEW is the last place.


def _by_choice(
    x: np.ndarray, members: List[Members], sizes: Sequence[int], axis: int, handicap: float = 0
) -> np.ndarray:
    """For an axis that holds each dimension's members in turn."""
    blocks = np.split(x, np.cumsum(sizes)[:-1], axis)
    return np.concatenate(
        [_taken(blocks[own.dimension], own.places, axis, handicap) for own in members], axis
    )


def _by_combination(
    x: np.ndarray, members: List[Members], sizes: Sequence[int], axis: int, handicap: float = 0
) -> np.ndarray:
    """For an axis that holds every combination of the dimensions' members."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    grid = x.reshape(*before, *sizes, *after)
    grid = np.moveaxis(grid, [axis + own.dimension for own in members], range(axis, axis + len(members)))
    for index, own in enumerate(members):
        grid = _taken(grid, own.places, axis + index, handicap)
    return grid.reshape(*before, -1, *after)


def _is_observation_statistic(name: str) -> bool:
    return name.startswith(_STATISTICS) and not name.startswith(_REWARD_STATISTICS)


def _online_twin(name: str) -> str:
    return _ONLINE + name[len(_TARGET) :]


def _part(name: str) -> str:
    """Such as `online/actor`. A target's weights belong to none, since they follow the online ones."""
    return "" if name.startswith(_TARGET) else "/".join(name.split("/")[:2])


def _read_by_policy(agent: Agent) -> Set[str]:
    waiting, seen = [agent.act(agent.placeholders())["action"].op], set()
    while waiting:
        op = waiting.pop()
        if op.name not in seen:
            seen.add(op.name)
            waiting += [tensor.op for tensor in op.inputs]
    return seen


def _refusal(differences: List[str], old: Config, new: Config) -> str:
    more = len(differences) - _MOST_SHOWN
    text = "The old weights do not fit the new network." + "".join(differences[:_MOST_SHOWN])
    text += f"\n  and {more} more" if more > 0 else ""
    before, now = old.flat(), new.flat()
    settings = [
        f"\n  {key}: {before[key]!r} in the old run, {now[key]!r} in the new"
        for key in now
        if before[key] != now[key]
        and key.startswith(("agent.", "network.", "exploration.", "env.frame_stack"))
        and is_fixed(key)
    ]
    if settings:
        return f"{text}\nThese settings differ. Give them their old values:{''.join(settings)}"
    return f"{text}\nGive the new run the torso and the head that the old one had."
