"""Cross-validated models of each action's value, from a linear one up to a network."""

from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from rl_estimator.model.heads.fitted_q import Link, closeness
from rl_estimator.offline.choosing.logger import Logger
from rl_estimator.offline.choosing.networks import Features, Network, Recipe
from rl_estimator.offline.log import Log

_LINEAR_PENALTIES = (3.0, 0.5, 0.1, 0.02, 0.003, 0.0003)
_LINEAR_UPDATES = 400  # More change nothing in so small a model.
_NETWORK_PENALTIES = (0.3, 0.08, 0.02, 0.005, 0.001)  # Times the pull that noise alone has on a hidden unit.
_PILOT_PENALTY, _LONGER = 0.02, 4
_FEWEST_CHOICES = 1.25  # Covered actions in a row, on average. Below it the logger is a rule.
_LEAST_LEAD = 2.0  # In the sum of the losses, which is about a log likelihood.
_LONGEST_HORIZON = 1000  # Keeps values finite at discount 1.


class Candidate(NamedTuple):
    recipe: Recipe
    outputs: np.ndarray  # For each row and action, from a model that did not see the row.
    losses: np.ndarray  # For each row.


class Search(NamedTuple):
    """What is left to choose. Whatever is not, the recipe gives."""

    linear_penalty: bool = True
    hidden: bool = True
    network_penalty: bool = True
    updates: bool = True


class Chosen(NamedTuple):
    recipe: Recipe  # By all rows.
    by_fold: List[Recipe]  # By the other folds' rows.
    predictions: np.ndarray  # For each row and action, by its fold's recipe.


def inverse_probabilities(log: Log) -> np.ndarray:
    """For each row, and 0 where it is no step. Truncated as by Ionides (2008), so that no row decides.

    A step's stabilised weight is this times the probability that a model of the logger gives its action. So
    weights differ from 1, and add noise, only as far as the logger knew what the table lacks.
    """
    assert log.probabilities is not None
    is_step, every = log.is_step(), np.zeros(len(log.rewards), np.float32)
    inverses, actions = 1 / log.probabilities[is_step].astype(np.float64), log.actions[is_step]
    every[is_step] = np.minimum(inverses, log.steps / np.sqrt(np.bincount(actions)[actions]))
    return every


def link_for(log: Log, discount: float) -> Link:
    """Its ends are the values that the lowest and the highest reward would give, were they earned always."""
    rewards = log.rewards[log.is_step()].astype(np.float64)
    going_on = 1 - np.count_nonzero(log.terminated) / log.steps
    usual, longest = (
        1 / max(1 - discount * share, 1 / _LONGEST_HORIZON) for share in (going_on, going_on > 0)
    )
    ends = np.outer([rewards.min(), rewards.max()], [1 if log.terminated.any() else longest, longest])
    mean, deviation = usual * rewards.mean(), rewards.std()
    if discount and going_on:  # Rewards add up along an episode, and an ending takes away what was to come.
        deviation = np.hypot(usual * deviation / 2, mean * np.sqrt(usual * (1 - going_on)) / 2)
    if not ends.min() < mean < ends.max() or not deviation:
        room = max(1.0, abs(mean))
        return Link(float(mean - room), float(mean), float(mean + room), float(room))
    return Link(*map(float, (ends.min(), mean, ends.max(), deviation)))


class Values:
    """Fits as the head's. Each step's target is its reward, plus the discounted value of the next row."""

    def __init__(
        self, log: Log, features: Features, folds: np.ndarray, logger: Logger, discount: float = 0.0
    ) -> None:
        self._features, self._folds, self._actions = features, folds, log.actions
        self._link, self._rewards = link_for(log, discount), log.rewards
        self._weights = log.is_step().astype(np.float32)
        if log.probabilities is not None:
            modelled = logger.probabilities[np.arange(len(folds)), log.actions]
            self._weights = inverse_probabilities(log) * modelled
        self._closeness = closeness(logger.probabilities, log.spec.actions.count, np.log).astype(np.float32)
        self._barred = np.where(logger.covered(), 0, -np.inf).astype(np.float32)
        self._discounts = np.full(len(folds), discount, np.float32)
        self._discounts[log.bounds[1:] - 1] = 0
        self._looks_ahead = bool(self._discounts.any())
        self._noise = (features.width / len(folds)) ** 0.5

    def choose(self, recipe: Recipe, search: Search, pilot: Optional[Network] = None) -> Chosen:
        """Each stage goes on from the best of the stage before, and ends once a step brings nothing.

        All candidates predict the same targets, in which the `pilot` values the next rows.
        """
        shares = self._shares(pilot, np.arange(len(self._folds)))
        linear = recipe._replace(hidden=(), updates=min(recipe.updates, _LINEAR_UPDATES))
        penalties = _LINEAR_PENALTIES if search.linear_penalty else [recipe.linear_penalty]
        tried = self._while_better([linear._replace(linear_penalty=x) for x in penalties], shares, 2)
        if recipe.hidden:
            recipe = recipe._replace(linear_penalty=_best(tried).recipe.linear_penalty)
            ladder = [self._noise * factor for factor in _NETWORK_PENALTIES]
            penalties = ladder if search.network_penalty else [recipe.network_penalty]
            # Under the linear model's penalty, a network adds little but to the value that all actions share.
            recipes = [recipe._replace(network_penalty=x) for x in penalties]
            networks = self._while_better(recipes, shares, 1)
            if search.linear_penalty:
                free = [each._replace(linear_penalty=each.network_penalty) for each in recipes]
                networks += self._while_better(free, shares, 1)
            tried = tried + networks if search.hidden else networks
            best = _best(tried).recipe
            # Only a log that wants hardly any penalty has more to teach.
            if search.updates and best.hidden and best.network_penalty <= ladder[-2]:
                hidden = tuple(2 * width for width in best.hidden) if search.hidden else best.hidden
                tried.append(
                    self._candidate(best._replace(hidden=hidden, updates=_LONGER * best.updates), shares)
                )
        by_fold = [_best(tried, self._folds != fold) for fold in range(self._folds.max() + 1)]
        outputs, best = np.zeros_like(self._closeness), _best(tried).recipe
        for fold, candidate in enumerate(by_fold):
            outputs[self._folds == fold] = candidate.outputs[self._folds == fold]
        return Chosen(best, [each.recipe for each in by_fold], self._values(outputs))

    def pilot(self, recipe: Recipe, updates: int) -> Optional[Network]:
        """A fit under middling penalties, without the first fold. None if no step looks ahead."""
        penalties = {"linear_penalty": _PILOT_PENALTY, "network_penalty": _PILOT_PENALTY * self._noise}
        recipe = recipe._replace(updates=updates, **penalties)
        return self._fit(recipe, self._folds != 0) if self._looks_ahead else None

    def noise_to_effect(self, pilot: Optional[Network]) -> float:
        """On the first fold: the pilot's errors, over the deviation of the covered actions' values.

        It is 0 where the log covers no second action, since there is then nothing to tell apart.
        """
        rows = np.flatnonzero((self._folds == 0) & (self._weights > 0))
        if pilot is None or np.isfinite(self._barred[rows]).sum(axis=1).mean() < _FEWEST_CHOICES:
            return 0.0
        values = self._values(pilot(rows))
        logged = values[np.arange(len(rows)), self._actions[rows]]
        errors = self._link.value(self._shares(pilot, rows)) - logged
        effects = np.nanstd(np.where(np.isfinite(self._barred[rows]), values, np.nan), axis=1)
        return float(np.sqrt(np.mean(errors**2) / max(np.mean(effects**2), 1e-30)))

    def predictions(self, by_fold: Sequence[Recipe]) -> np.ndarray:
        """For each row and action, from the other folds alone."""
        return self._values(self._outputs(by_fold))

    def _while_better(self, recipes: Sequence[Recipe], shares: np.ndarray, patience: int) -> List[Candidate]:
        tried: List[Candidate] = []
        for recipe in recipes:
            tried.append(self._candidate(recipe, shares))
            if np.argmin([candidate.losses.sum() for candidate in tried]) < len(tried) - patience:
                break
        return tried

    def _candidate(self, recipe: Recipe, shares: np.ndarray) -> Candidate:
        outputs = self._outputs([recipe] * (self._folds.max() + 1), shares)
        logits = self._link.logit(outputs[np.arange(len(outputs)), self._actions].astype(np.float64))
        losses = self._weights * (np.logaddexp(0, logits) - shares * logits)
        return Candidate(recipe, outputs, self._link.loss_scale * losses)

    def _outputs(self, by_fold: Sequence[Recipe], shares: Optional[np.ndarray] = None) -> np.ndarray:
        outputs = np.zeros_like(self._closeness)
        for fold, recipe in enumerate(by_fold):
            network = self._fit(recipe, self._folds != fold, shares, fold)
            outputs[self._folds == fold] = network(np.flatnonzero(self._folds == fold))
        return outputs

    def _fit(
        self, recipe: Recipe, is_used: np.ndarray, shares: Optional[np.ndarray] = None, seed: int = 0
    ) -> Network:
        """Without `shares`, the targets follow the network itself."""
        link, network = (
            self._link,
            Network(self._features, self._barred.shape[1], recipe, True, self._closeness),
        )

        def gradient(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
            taken = np.arange(len(rows)) * outputs.shape[1] + self._actions.take(rows)
            wanted = self._shares(network, rows) if shares is None else shares.take(rows)
            errors = _sigmoid(link.logit(outputs.take(taken))) - wanted
            by_output = np.zeros(outputs.shape, np.float32)
            by_output.put(taken, errors * self._weights.take(rows) * (link.slope * link.loss_scale))
            return by_output

        return network.fit(np.flatnonzero(is_used & (self._weights > 0)), gradient, seed)

    def _shares(self, network: Optional[Network], rows: np.ndarray) -> np.ndarray:
        """The targets of these rows, between the link's ends."""
        wanted = self._rewards.take(rows).astype(np.float64)
        if network and self._looks_ahead:
            following = np.minimum(rows + 1, len(self._folds) - 1)
            best = (network(following) + self._barred.take(following, axis=0)).max(axis=1)
            wanted += self._discounts.take(rows) * self._values(best)
        return self._link.share(wanted).clip(0, 1).astype(np.float32)

    def _values(self, outputs: np.ndarray) -> np.ndarray:
        return self._link.value(_sigmoid(self._link.logit(outputs.astype(np.float64))))


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits.clip(-40, 40)))


def _size(candidate: Candidate) -> Tuple[Tuple[int, ...], int, bool]:
    """A network counts as larger if it is as free in the advantages as in the shared value."""
    recipe = candidate.recipe
    is_free = bool(recipe.hidden) and recipe.linear_penalty <= recipe.network_penalty
    return recipe.hidden, recipe.updates, is_free


def _best(candidates: Sequence[Candidate], rows: Any = slice(None)) -> Candidate:
    """By the losses on these rows. A larger one must win by a standard error, and by enough to matter."""
    by_size: Dict[Any, List[Candidate]] = {}
    for candidate in sorted(candidates, key=_size):
        by_size.setdefault(_size(candidate), []).append(candidate)
    best, *rivals = (min(alike, key=lambda each: each.losses[rows].sum()) for alike in by_size.values())
    for rival in rivals:
        lead = (best.losses - rival.losses)[rows]
        if lead.sum() > max(lead.std() * len(lead) ** 0.5, _LEAST_LEAD):
            best = rival
    return best
