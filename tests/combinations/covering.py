"""Covering arrays: a few cases, in which every allowed pair of values meets."""

import itertools
import random


class Axes:
    """`values` has each axis's values, the cheapest first. Each of `excluded` gives values for some axes,
    and rules out the cases that have one of them on each.
    """

    def __init__(self, values, excluded):
        self.values = values
        self.excluded = [rule for rule in excluded if rule.keys() <= values.keys()]
        self._rules = {axis: [rule for rule in self.excluded if axis in rule] for axis in values}

    def covering(self, is_wanted=lambda one, other: True, beside=()):
        """Cases that, with those `beside` them, hold each allowed pair that is wanted in either order."""
        chance, cases = random.Random(0), []
        missing = {
            frozenset(pair): None  # A dict, for its order.
            for one, other in itertools.combinations(self.values, 2)
            for pair in itertools.product(self._choices(one), self._choices(other))
            if (is_wanted(*pair) or is_wanted(*pair[::-1])) and self._is_allowed(dict(pair), one)
        }
        for pair in itertools.chain.from_iterable(map(_pairs, beside)):
            missing.pop(pair, None)
        while missing:
            first, axes = dict(next(iter(missing))), list(self.values)
            # The first two axes rule out the most, so a dead end shows at once.
            orders = (axes[:2] + chance.sample(axes[2:], len(axes) - 2) for _ in range(10))
            found = [self.completed(first, order, missing) for order in orders]
            best = max(found, key=lambda case: sum(pair in missing for pair in _pairs(case or {})))
            cases += [{axis: best[axis] for axis in axes}] if best else []
            for pair in _pairs(best or first):
                missing.pop(pair, None)
        return cases

    def completed(self, case, order=None, missing=()):
        """An allowed case with these values and many `missing` pairs, or None."""
        rest = [axis for axis in order or self.values if axis not in case]
        if not rest:
            return case
        options = {
            axis: [own for own in self._choices(axis) if self._is_allowed({**case, axis: own[1]}, axis)]
            for axis in rest
        }
        if not all(options.values()):
            return None
        gains = {own: sum(frozenset((own, x)) in missing for x in case.items()) for own in options[rest[0]]}
        ranked = sorted(gains, key=gains.get, reverse=True)
        tries = (self.completed({**case, axis: value}, order, missing) for axis, value in ranked)
        return next(filter(None, tries), None)

    def breaking(self, rule):
        """For each set of values that the rule excludes, a case that is otherwise as sound as can be."""
        for values in itertools.product(*rule.values()):
            wrong = dict(zip(rule, values))
            others = [other for other in self.excluded if not _excludes(other, wrong)]
            is_possible = all(value in self.values[axis] for axis, value in wrong.items())
            case = Axes(self.values, others).completed(wrong) if is_possible else None
            yield from [case] if case else []

    def _choices(self, axis):
        return [(axis, value) for value in self.values[axis]]

    def _is_allowed(self, case, axis):
        return not any(_excludes(rule, case) for rule in self._rules[axis])


def _excludes(rule, case):
    return all(axis in case and case[axis] in values for axis, values in rule.items())


def _pairs(case):
    return map(frozenset, itertools.combinations(case.items(), 2))


def name_of(case):
    return "-".join(axis if x is True else str(x) for axis, x in case.items() if x not in (False, None))
