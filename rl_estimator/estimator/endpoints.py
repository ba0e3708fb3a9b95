"""How hooks find the tensors that `model_fn` built: by name, through a collection of the graph."""

import json
from typing import Any

from rl_estimator.compat import tf

_COLLECTION = "rl_estimator_endpoints"


def publish(group: str, structure: Any) -> None:
    """`structure` is nested dicts and lists of tensors, ops and integers."""
    names = tf.nest.map_structure(lambda item: item if isinstance(item, int) else item.name, structure)
    tf.add_to_collection(_COLLECTION, json.dumps([group, names]))


def lookup(graph: Any, group: str) -> Any:
    published = dict(json.loads(entry) for entry in graph.get_collection(_COLLECTION))
    return tf.nest.map_structure(
        lambda item: item if isinstance(item, int) else graph.as_graph_element(item), published[group]
    )
