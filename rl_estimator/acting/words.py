"""A table's words, whether an export holds them as text or as their places among the labels."""

from typing import Any, Callable, Dict, Sequence

import numpy as np

from rl_estimator.arrays import Arrays
from rl_estimator.specs import EnvSpec
from rl_estimator.specs.labels import codes_of

# Takes checked batches by input name and the names of the wanted outputs; gives those outputs by name.
Predictor = Callable[[Arrays, Sequence[str]], Arrays]


def with_words(predictor: Predictor, spec: EnvSpec, takes_text: bool) -> Predictor:
    """It takes the codes that `spec` converts words to, and gives actions as `str`."""
    texts = {
        field.name: np.array([label.encode() for label in field.labels], object)
        for field in spec.inputs
        if field.labels and takes_text
    }
    spaces = {part.name: part.space for part in spec.actions.parts if part.space.dtype == "string"}

    def predict(inputs: Arrays, names: Sequence[str]) -> Arrays:
        outputs = predictor({**inputs, **{name: text[inputs[name]] for name, text in texts.items()}}, names)
        return {name: _words(x, spaces[name]) if name in spaces else x for name, x in outputs.items()}

    return predict if texts or spaces else predictor


def holds_text(signature: Dict[str, Any]) -> bool:
    return any(tensor["dtype"] == "string" for tensor in signature.values())


def _words(values: np.ndarray, space: Any) -> np.ndarray:
    columns = [
        np.array(labels)[codes_of(column, labels, "action") if column.dtype == object else column]
        for column, labels in zip(values.reshape(len(values), -1).T, space.labels)
    ]
    return np.stack(columns, axis=1).reshape(values.shape)
