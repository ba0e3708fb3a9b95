"""Typed settings: their schema, how they are read, and their defaults. No TensorFlow."""

from rl_estimator.config.loading import load_config
from rl_estimator.config.schema import Config

__all__ = ["Config", "load_config"]
