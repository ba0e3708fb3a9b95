"""Where experience comes from: environments, Ray actors or a log. contract.py says what they share."""

from typing import Callable

from rl_estimator.envs.simulators import Simulators
from rl_estimator.run_spec import RunSpec
from rl_estimator.run_state import RunState
from rl_estimator.sources.contract import Source
from rl_estimator.sources.environments import Environments
from rl_estimator.sources.logs import LogSource
from rl_estimator.sources.overlap import OverlappingEnvironments


def open_source(
    run: RunSpec, state: RunState, simulators: Simulators, is_interrupted: Callable[[], bool]
) -> Source:
    """It goes on from where `state` stands. The caller closes it."""
    if run.log:
        return LogSource(run, state, is_interrupted)
    kind = OverlappingEnvironments if run.config.train.overlap else Environments
    return kind(run, state, simulators, is_interrupted)
