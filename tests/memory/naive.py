"""A twin of the store and its windows that keeps every row in a list, and loops."""

import numpy as np
from hypothesis import HealthCheck, settings

from rl_estimator.specs import DiscreteActions, EnvSpec, Input

SPEC = EnvSpec((Input("observation", "box", (), "float32"),), DiscreteActions((1000,), (0,)))


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def as_columns(rows):
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


class Stream:
    """Every observation is a different number, so a row that is out of place shows."""

    def __init__(self, config, first_observation=0):
        self.config, self.rows, self.ended = config, [], True
        self.first_observation = first_observation

    def add(self, reward, end):
        """One step, after a reset if one is due. `end` is None, "terminated" or "truncated"."""
        before = len(self.rows)
        if self.ended:
            self._append(0, 0, False)
        self._append(self.rows[-1]["age"] + 1, reward, end == "terminated")
        self.ended = end is not None
        return self.rows[before:]

    def reset(self):
        """Also what a resume does to an episode that it cannot rebuild."""
        self._append(0, 0, False)
        self.ended = False
        return self.rows[-1:]

    def _append(self, age, reward, terminated):
        number = self.first_observation + len(self.rows)
        row = {"observation": number, "state": [number + 0.5], "action": number % 1000}
        self.rows.append({**row, "age": age, "reward": reward, "terminated": terminated})

    def is_step(self, row):
        return row + 1 < len(self.rows) and self.rows[row + 1]["age"] > 0

    def stack(self, row):
        frames = [row]
        history = 0 if self.config.has_memory else self.config.history_steps
        while len(frames) < max(self.config.env.frame_stack, history + 1):
            frames.insert(0, frames[0] - 1 if self.rows[frames[0]]["age"] else frames[0])
        seen = [self.rows[frame]["observation"] for frame in frames]
        return seen if len(seen) > 1 else seen[0]

    def earlier_actions(self, row):
        """Those of this row's episode that the policy sees, oldest first."""
        count = min(self.rows[row]["age"], self.config.history_steps)
        return [self.rows[earlier]["action"] for earlier in range(row - count + 1, row + 1)]

    def ahead(self, row, most):
        """The discounted rewards of up to `most` steps of this row's episode, and how many there are."""
        agent, total, steps = self.config.agent, 0.0, 0
        while steps < most and self.is_step(row + steps):
            reward = self.rows[row + steps + 1]["reward"]
            if agent.reward_clip:
                reward = max(-agent.reward_clip, min(agent.reward_clip, reward))
            total += agent.discount**steps * reward * agent.reward_scale
            steps += 1
        return total, steps

    def transition(self, row):
        total, steps = self.ahead(row, self.config.agent.n_step)
        return {
            "observation": self.stack(row),
            "action": self.rows[row + 1]["action"],
            "reward": total,
            "discount": 0 if self.rows[row + steps]["terminated"] else self.config.agent.discount**steps,
            "next_observation": self.stack(row + steps),
        }
