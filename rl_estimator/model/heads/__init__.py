"""The algorithms. Each is a Head (see base.py), named in its record in algorithms/ or by the user."""

import importlib
import inspect
import operator
from typing import Optional, Type

from rl_estimator.algorithms import algorithm_named
from rl_estimator.config.schema import Config
from rl_estimator.errors import UserError
from rl_estimator.model.heads.base import Head
from rl_estimator.model.networks.items import Features
from rl_estimator.model.networks.weights import Weights
from rl_estimator.specs import Actions


def head_class(algo: Optional[str]) -> Type[Head]:
    module, _, name = algorithm_named(algo or "").head.partition(":")
    return operator.attrgetter(name)(importlib.import_module(module))


def make_head(weights: Weights, config: Config, actions: Actions, features: Features) -> Head:
    head = head_class(config.agent.algo)
    arguments = (weights, config, actions, features)
    try:
        inspect.signature(head).bind(*arguments, **config.agent.head_kwargs)
    except TypeError as error:
        raise UserError(f"agent.head_kwargs does not fit {config.agent.algo}: {error}.") from None
    return head(*arguments, **config.agent.head_kwargs)
