"""The settings that say how to read a table of logged steps."""

from rl_estimator.config.types import Section, setting


class DataConfig(Section):
    reward: str = setting("reward", "The column of rewards.")
