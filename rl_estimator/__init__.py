"""Reinforcement learning on TensorFlow's Estimator.

The names in `__all__` are the public interface. They load on first use, so that `--help`, reports and
ONNX policies never import TensorFlow.
"""

import importlib
from typing import Any, List

__version__ = "0.3.0"

_HOMES = {
    "Config": "config",
    "load_config": "config",
    "UserError": "errors",
    "Experiment": "runs.experiment",
    "tune": "runs.tuning.study",
    "EstimatorParts": "runs.estimator_parts",
    "Head": "model.heads.base",
    "Loss": "model.heads.base",
    "Objective": "model.heads.base",
    "Policy": "policies.policy",
    "load_policy": "runs.policy_loader",
    "predict": "runs.prediction",
    "RunningNormalization": "model.networks.encoder",
    "Field": "storage.table",
    "ReplayMemory": "memory.sampled",
    "IndexedMemory": "memory.indexed",
    "sample_categorical": "model.ops.stochastic",
    "sample_gaussian": "model.ops.stochastic",
    "surrogate_loss": "model.ops.stochastic",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> List[str]:
    return __all__
