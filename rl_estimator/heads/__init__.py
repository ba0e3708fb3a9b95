"""The algorithms. Each is a Head (see base.py), named in config/algorithms.py or by the user."""

import importlib
import inspect
import operator

from rl_estimator.config.algorithms import algorithm
from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.heads.base import Head
from rl_estimator.networks.weights import Weights
from rl_estimator.specs import Actions


def make_head(weights: Weights, config: Config, actions: Actions, features: int) -> Head:
    module, _, name = algorithm(config.agent.algo or "").head.partition(":")
    head_class = operator.attrgetter(name)(importlib.import_module(module))
    arguments = (weights, config, actions, features)
    try:
        inspect.signature(head_class).bind(*arguments, **config.agent.head_kwargs)
    except TypeError as error:
        raise UserError(f"agent.head_kwargs does not fit {config.agent.algo}: {error}.") from None
    return head_class(*arguments, **config.agent.head_kwargs)
