"""Values that change with the number of environment steps. They keep no state, so they resume exactly."""

import math
from typing import Any

_NARROWING_BEGINS, _NARROWING_ENDS = 0.1, 0.7  # As shares of the schedule.


def linear(start: float, end: float, duration: int, step: int) -> float:
    return end if step >= duration else start + (end - start) * step / duration


def learning_rate(agent: Any, step: Any, minimum: Any = min, cos: Any = math.cos) -> Any:
    """For a config's `agent` section. With TensorFlow's `minimum` and `cos`, `step` may be a tensor."""
    if agent.learning_rate_schedule == "constant":
        return agent.learning_rate
    progress = minimum(step, agent.schedule_steps) / agent.schedule_steps
    if agent.learning_rate_schedule == "cosine":
        progress = (1 - cos(math.pi * progress)) / 2
    return agent.learning_rate * (1 + (agent.final_learning_rate_fraction - 1) * progress)


def n_step(agent: Any, step: int) -> int:
    is_late = agent.one_step_from is not None and step >= agent.one_step_from * agent.schedule_steps
    return 1 if is_late else agent.n_step


def narrowing(config: Any, step: Any, minimum: Any = min, maximum: Any = max) -> Any:
    """The factor on the noise. It falls geometrically, so that each scale gets as many steps."""
    progress = (step / config.agent.schedule_steps - _NARROWING_BEGINS) / (
        _NARROWING_ENDS - _NARROWING_BEGINS
    )
    return config.exploration.narrowing ** minimum(maximum(progress, 0), 1)


def next_multiple(step: int, period: int) -> float:
    """The first multiple of `period` after `step`. A period of 0 never comes."""
    return (step // period + 1) * period if period else math.inf
