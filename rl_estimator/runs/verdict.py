"""Whether a run has learned, and what can be seen going wrong, from its lines of metrics alone."""

import math
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence

from rl_estimator.algorithms import ALGORITHMS
from rl_estimator.envs.limits import BROKEN, against_limits
from rl_estimator.envs.players import CONSTANT_ACTIONS
from rl_estimator.errors import number
from rl_estimator.runs.significance import FALSE_ALARMS, Score, exceeds, luck_against_random, t_test

Record = Dict[str, Any]

_HINT = 0.1  # In place of FALSE_ALARMS, for what only chooses the advice.
_STUCK, _OFTEN_STUCK = 0.95, 0.5  # Shares of the steps that actions spend at one bound.


class Verdict(NamedTuple):
    random_return: Optional[float]
    learned: Optional[bool]  # Whether it beats random actions. None where that cannot be told.
    warnings: List[str]


def judge(
    records: Sequence[Record],
    settings: Dict[str, Any],
    time_limit: Optional[int] = None,
    stopped_early: bool = False,
) -> Verdict:
    """`settings` are the run's, by dotted key."""
    return _Run(records, settings, time_limit).verdict(stopped_early)


class _Run:
    def __init__(
        self, records: Sequence[Record], settings: Dict[str, Any], time_limit: Optional[int]
    ) -> None:
        self._settings = settings
        self._time_limit = time_limit
        self._lines = [record for record in records if record["kind"] == "train"]
        self._evaluations = [
            r for r in records if r["kind"] == "eval" and _has(r, "return_mean", "return_std", "episodes")
        ]
        self._scores = [
            Score(line["return_mean"], line["return_std"], line["episodes"], line["env_steps"])
            for line in self._evaluations
        ]
        keys = ("random_return", "random_return_std", "random_episodes", "random_return_max")
        known = [[record[key] for key in keys] for record in records if _has(record, *keys)]
        self.random = Score(*known[-1][:3]) if known else None
        self._luckiest_random = known[-1][3] if known else math.inf
        ranges = [line for line in self._lines if _has(line, "reward_min", "reward_max")]
        self._lowest_reward = min((line["reward_min"] for line in ranges), default=-math.inf)
        self._highest_reward = max((line["reward_max"] for line in ranges), default=math.inf)

    def verdict(self, stopped_early: bool) -> Verdict:
        random_return = self.random and self.random.mean
        if stopped_early and not any(line.get("updates") for line in (*self._lines, *self._evaluations)):
            return Verdict(random_return, None, [])  # All that it has played is warm-up.
        best = self._best()
        if stopped_early and not any(line.get("updates") for line in self._evaluations):
            best = None  # Early episodes show exploration, and not what it has learned.
        learned = self._has_learned(best, self.random) if best and self.random else None
        if self._settings.get("train.limits"):  # Random and constant actions may earn more by breaking them.
            warnings = [self._unmet_limits(), self._no_reward(False), self._divergence()]
            return Verdict(random_return, learned or None, [*filter(None, warnings)])
        return Verdict(random_return, learned, [*self._warnings(best, learned, stopped_early)])

    def _unmet_limits(self) -> Optional[str]:
        last = self._evaluations[-1] if self._evaluations else None
        if last is None or last["best_env_steps"] is not None:
            return None
        return (
            f"No checkpoint was shown to meet train.limits, so the run has no best. At step "
            f"{last['env_steps']:,}, over {last['limit_episodes']:,} episodes, "
            f"{against_limits(last, self._settings['train.limits'])}. Resume with a higher train.env_steps"
            + (
                ", or start anew with looser limits."
                if last["limits"] == BROKEN
                else " and eval.limit_episodes."
            )
        )

    def _best(self) -> Optional[Score]:
        """The checkpoint that the run chose. Release 0.2.0 did not say, and took the later of the highest."""
        step = self._evaluations[-1].get("best_env_steps") if self._evaluations else None
        chosen = [score for score in self._scores if score.step == step] or self._scores
        return max(chosen, key=lambda score: (score.mean, score.step), default=self._end_of_training())

    def _warnings(self, best: Optional[Score], learned: Optional[bool], stopped: bool) -> Iterator[str]:
        failed = learned is False
        causes = [self._no_reward(failed), self._saturation(failed), self._divergence()]
        if not (best and self.random):
            yield from filter(None, causes)
            return
        line = self._evaluations[self._scores.index(best)] if self._scores else {}
        loss = _loss_to_constant(line)
        causes += [self._greedy(best, self.random), self._short_sight(line) if loss else None]
        remedy = self._remedy(any(causes), line)
        returns = f"its return is {number(best.mean)}, and that of random actions {number(self.random.mean)}"
        if failed:
            yield f"This run is no better than random: {returns}. {remedy}".strip()
        elif learned is None and self._scores:
            yield f"There are too few episodes to tell this run from luck: {returns}. Raise eval.episodes."
        if loss:
            yield loss if failed else f"{loss} {remedy}".strip()
        yield from filter(None, causes)
        gain = best.mean - self.random.mean
        if not failed and len(self._scores) > 1:
            rising = None if stopped else self._still_rising(gain)  # A higher total would not help.
            yield from filter(None, [self._decline(best, gain), rising])

    def _end_of_training(self) -> Optional[Score]:
        """The episodes of the last fifth, which vary as random ones do if no better."""
        total, episodes, before = 0.0, 0, 0
        for line in (line for line in self._lines if _has(line, "episodes", "return_mean")):
            if line["env_steps"] > 0.8 * self._lines[-1]["env_steps"]:
                total += line["return_mean"] * (line["episodes"] - before)
                episodes += line["episodes"] - before
            before = line["episodes"]
        if episodes < 1 or self.random is None or self.random.episodes < 2:
            return None
        return Score(total / episodes, self.random.deviation, episodes)

    def _has_learned(self, best: Score, random: Score) -> Optional[bool]:
        """Each evaluation is one chance. The best may be too uneven to prove what a lower one does."""
        scores, luckiest = self._scores or [best], self._luckiest_random
        p_values = (luck_against_random(score, random, luckiest, bool(self._scores)) for score in scores)
        if any(p_value < FALSE_ALARMS / len(scores) for p_value in p_values):
            return True
        # If most episodes beat all the random ones, it is episodes that are lacking, and not a gain.
        return None if best.mean - best.deviation > luckiest else False

    def _remedy(self, has_cause: bool, evaluation: Record) -> str:
        if not any(line.get("updates") for line in self._lines):
            return "It made no update: raise train.env_steps, or lower train.warmup_steps."
        if not self._settings["agent.normalize_rewards"]:
            return "Its rewards are not normalised: start anew with agent.normalize_rewards=true."
        if has_cause:
            return ""
        longer = self._longer_horizon(evaluation)
        return (
            "Raise train.env_steps, or lower agent.learning_rate. If one observation does not show all that "
            "matters, set network.core=gru."
        ) + (f" If actions pay off late, {longer}" if longer else "")

    def _longest_discount(self) -> float:
        return max(self._settings["agent.discount"], self._settings.get("agent.long_discount") or 0)

    def _longer_horizon(self, evaluation: Record) -> Optional[str]:
        """The advice, where the discount hides much of an episode."""
        discount, length = self._longest_discount(), evaluation.get("length_mean", 0)
        if (1 - discount) * length <= 1:
            return None
        return f"start anew with agent.discount={1 - float(f'{0.5 / length:.1g}'):.10g}."

    def _short_sight(self, evaluation: Record) -> Optional[str]:
        """Of a policy that loses to the constant action."""
        longer = self._longer_horizon(evaluation)
        has_one_discount = self._settings.get("agent.long_discount") is None  # Or the lead mixes two.
        if not (longer and has_one_discount) or evaluation.get("constant_discounted_lead", 1) > 0:
            return None
        return (
            f"The discount is too short: at agent.discount={self._settings['agent.discount']:g}, the policy "
            f"counts as better than the constant action that earns more. To count late rewards, {longer}"
        )

    def _greedy(self, best: Score, random: Score) -> Optional[str]:
        training = self._end_of_training()
        if not (training and self._scores) or self._settings.get("eval.env_kwargs"):
            return None
        training = training._replace(deviation=max(training.deviation, best.deviation))
        is_most_of_gain = training.mean - best.mean > (training.mean - random.mean) / 2
        if not (is_most_of_gain and exceeds(training, best, 1) and t_test(training, random) < _HINT):
            return None
        draws = self._settings["exploration.kind"] == "policy"
        return (
            f"Greedy evaluation returns {number(best.mean)}, where training, whose actions are partly "
            f"random, returns {number(training.mean)}. Exports are greedy too. If the policy must be random, "
            + ("" if draws else "train with --algo=ppo, and ")
            + "draw discrete actions from the export's probabilities. If it gets stuck in states that look "
            "alike, add what tells them apart to the observation, or set network.core=gru."
        )

    def _no_reward(self, failed: bool) -> Optional[str]:
        reward = self._lowest_reward
        if (
            reward != self._highest_reward
            or (reward and not failed)
            or (not reward and any(s.mean for s in self._scores))
        ):
            return None
        lengths = {line["length_mean"] for line in self._lines if "length_mean" in line}
        if reward and len(lengths) > 1:
            return None  # The lengths of episodes are the signal.
        seen = (
            f"Every step earned {number(reward)}, and no other reward was seen"
            if reward
            else "No reward was ever seen"
        )
        return (
            f"{seen}, so there was nothing to learn from. Raise exploration.warmup_hold_steps and "
            "train.warmup_steps, reward progress towards the goal, or give good episodes in replay.prefill."
        )

    def _saturation(self, failed: bool) -> Optional[str]:
        share = self._evaluations[-1].get("action_saturation", 0) if self._evaluations else 0
        if share < (_OFTEN_STUCK if failed else _STUCK):
            return None
        algorithm = ALGORITHMS.get(self._settings["agent.algo"])
        has_penalty = algorithm is not None and "agent.saturation_penalty" in algorithm.settings
        return (
            f"The actor is saturated: its actions sit at one and the same bound in {share:.0%} of the steps. "
            "Unless that is the best policy, "
            + (
                "raise agent.saturation_penalty, or start anew with --algo=sac."
                if has_penalty
                else "lower agent.learning_rate."
            )
        )

    def _divergence(self) -> Optional[str]:
        values, settings = (
            [line["mean_value"] for line in self._lines if _has(line, "mean_value")],
            self._settings,
        )
        if not values or self._longest_discount() == 1 or self._lowest_reward == self._highest_reward == 0:
            return None
        horizon = 1 / (1 - self._longest_discount())
        low, high = min(self._lowest_reward, 0) * horizon, max(self._highest_reward, 0) * horizon
        value = values[-1] / (1 if settings["agent.normalize_rewards"] else settings["agent.reward_scale"])
        if low - (high - low) <= value <= high + (high - low):
            return None
        return (
            f"The values are diverging: they average {number(value)}, and the rewards seen allow only "
            f"{number(low)} to {number(high)}. Lower agent.learning_rate or agent.discount, or start anew "
            "with network.layer_norm=true."
        )

    def _decline(self, best: Score, gain: float) -> Optional[str]:
        """A deep fall at the end, or a smaller one that has lasted."""
        last, before = self._scores[-1], self._scores[-2]
        scale = min(gain, abs(best.mean))  # Beside ruinous random actions, any fall would look small.
        is_deep = best.mean - last.mean >= scale / 3
        is_lasting = best.mean - max(last.mean, before.mean) >= scale / 10
        if not (is_deep or is_lasting) or not exceeds(best, last, len(self._scores)):
            return None
        return (
            f"The run got worse after its best checkpoint: the return fell from {number(best.mean)} at step "
            f"{best.step:,} to {number(last.mean)}. Exports take the best. For a steadier run, lower "
            "agent.learning_rate."
        )

    def _still_rising(self, gain: float) -> Optional[str]:
        last = self._scores[-1]
        early, late = (
            max((score for score in self._scores if score.step <= share * last.step), default=None)
            for share in (0.75, 0.9)
        )
        if (
            early is None
            or late is None
            or last.mean - early.mean < 0.1 * gain
            or last.mean - late.mean < 0.03 * gain
        ):
            return None
        is_at_ceiling = self._time_limit and last.mean >= 0.95 * self._highest_reward * self._time_limit > 0
        if is_at_ceiling or not exceeds(last, early, 1):
            return None
        return (
            f"The return was still rising at the end, from {number(early.mean)} at step {early.step:,} to "
            f"{number(last.mean)}. Resume with a higher train.env_steps."
        )


def _has(record: Record, *keys: str) -> bool:
    return all(isinstance(record.get(key), (int, float)) for key in keys)


def _loss_to_constant(evaluation: Record) -> Optional[str]:
    keys = ("constant_lead", "constant_lead_std", "constant_episodes")
    if not _has(evaluation, *keys):
        return None
    lead = Score(*(evaluation[key] for key in keys))
    is_rounding = lead.mean <= 1e-3 * abs(evaluation["return_mean"])  # The policy may be that very action.
    if is_rounding or not exceeds(lead, Score(0, 0, 1), CONSTANT_ACTIONS):
        return None
    return (
        f"This run loses to one constant action: always taking {evaluation.get('constant_action')} earns "
        f"{number(lead.mean)} more than its best checkpoint, on the same {lead.episodes} episodes."
    )
