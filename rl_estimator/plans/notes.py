"""What a run tells its user as it starts."""

import json
import logging
from typing import Any, Dict, Optional

from rl_estimator import schedules
from rl_estimator.config.loading import chosen_settings
from rl_estimator.config.schema import Config
from rl_estimator.wording import number

_RATES = ("learning_rate", "actor_learning_rate")
_FILLED_IN = ("agent.schedule_steps", "exploration.decay_steps", "eval.min_steps", "train.env_steps")

logger = logging.getLogger(__name__)


def as_assignments(settings: Dict[str, Any]) -> str:
    return ", ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()
    )


def chosen_for(config: Config, requested: Optional[Config]) -> Dict[str, Any]:
    """The defaults that follow from the task, the budget and the user's choices."""
    own = (
        {key for key, value in chosen_settings(requested).items() if value is not None}
        if requested
        else set()
    )
    base = Config().flat()
    return {
        key: value
        for key, value in config.flat().items()
        if value != base[key] and key not in own and key not in _FILLED_IN
    }


def note_learning_rate(config: Config, earlier: Dict[str, Any], env_steps: int) -> None:
    """A schedule goes on where it stood. `earlier` is the `agent` section of the checkpoint's settings."""
    agent = config.agent
    is_changed = any(getattr(agent, name) != earlier.get(name) for name in _RATES)
    rate = schedules.learning_rate(agent, env_steps)
    if rate != agent.learning_rate and (is_changed or env_steps >= (agent.schedule_steps or 0)):
        logger.log(
            logging.WARNING if is_changed else logging.INFO,
            "The learning rate in force is %s, since agent.learning_rate=%s decays over the run's first %s "
            "steps. To restart at the full rate, add --set=agent.learning_rate_schedule=constant. To spread "
            "the decay over the new total, add --set=agent.schedule_steps=%d.",
            number(rate),
            number(agent.learning_rate),
            f"{agent.schedule_steps:,}",
            config.train.env_steps,
        )
