"""How hooks find the tensors that `model_fn` built: by name, through a collection of the graph."""

import json
from typing import Any, Optional

from rl_estimator.system.compat import Tensor, Tensors, tf

POLICY_FACTS = "rl_estimator_policy"  # A collection, so that an export by any means describes itself.
_COLLECTION = "rl_estimator_named_tensors"


def publish(group: str, structure: Any) -> None:
    """`structure` is nested dicts and lists of tensors, ops and integers."""
    names = tf.nest.map_structure(lambda item: item if isinstance(item, int) else item.name, structure)
    tf.add_to_collection(_COLLECTION, json.dumps([group, names]))


def publish_round(
    metrics: Tensors, priorities: Optional[Tensor], compiled: bool, sets_global_step: bool
) -> Any:
    """What hooks need of TRAIN. Returns an op that waits for all of it."""
    tensors = {
        "metrics": tf.stack(list(metrics.values())),
        **({} if priorities is None else {"priorities": priorities}),
    }
    done = tf.group(tensors)
    if sets_global_step:
        step = tf.placeholder(tf.int64, [], "coming_global_step")
        tensors["set_global_step"] = [step, tf.identity(tf.train.get_global_step().assign(step))]
    publish("round", {**tensors, "places": {name: i for i, name in enumerate(metrics)}, "compiled": compiled})
    return done


def lookup(graph: Any, group: str) -> Any:
    published = dict(json.loads(entry) for entry in graph.get_collection(_COLLECTION))
    return tf.nest.map_structure(
        lambda item: item if isinstance(item, int) else graph.as_graph_element(item), published[group]
    )
