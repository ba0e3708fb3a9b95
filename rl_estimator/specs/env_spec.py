"""An environment's observations and actions together."""

from dataclasses import asdict, dataclass
from dataclasses import field as dataclass_field
from typing import Any, Dict, List, Optional, Tuple

from rl_estimator.arrays import Arrays
from rl_estimator.errors import UserError
from rl_estimator.specs.action_spaces import NestedActions, actions_from_json, with_tuples
from rl_estimator.specs.actions import Actions
from rl_estimator.specs.goals import Goals
from rl_estimator.specs.inputs import Input


@dataclass(frozen=True)
class EnvSpec:
    inputs: Tuple[Input, ...]  # A mask with an empty path comes from `info`.
    actions: Actions
    # Set in a run that relabels goals. It is no part of the spaces, so it is neither compared nor exported.
    goals: Optional[Goals] = dataclass_field(default=None, compare=False, repr=False)

    @property
    def observations(self) -> List[Input]:
        return [field for field in self.inputs if field.kind != "mask"]

    @property
    def mask(self) -> Optional[Input]:
        return next((field for field in self.inputs if field.kind == "mask"), None)

    @property
    def has_images(self) -> bool:
        return any(field.kind == "image" for field in self.inputs)

    @property
    def format_version(self) -> int:
        """Of a file that describes these spaces: 1 if release 0.1.0 can read them, so that it still does."""
        has_new_actions = isinstance(self.actions, NestedActions) or self.actions.kind == "multi_discrete"
        return 2 if has_new_actions or any(field.kind == "unscaled" for field in self.inputs) else 1

    def flatten(self, observation: Any, action_mask: Any = None, batched: bool = False) -> Arrays:
        """Checked copies of an observation's arrays, by input name."""
        arrays = {}
        for field in self.inputs:
            if field.kind == "mask" and (action_mask is not None or not field.path):
                if action_mask is None:
                    raise UserError("action_mask is missing. It must come with every observation.")
                value = action_mask
            else:
                value = field.pick(observation)
            if field.kind == "mask":
                value = self.actions.flat_mask(value, batched)
            arrays[field.name] = field.convert(value, batched)
        return arrays

    def to_json(self) -> Dict[str, Any]:
        return {"inputs": [asdict(field) for field in self.inputs], "actions": self.actions.to_json()}

    @classmethod
    def from_json(cls, data: Dict[str, Any]) -> "EnvSpec":
        inputs = tuple(Input(**with_tuples(field)) for field in data["inputs"])
        return cls(inputs, actions_from_json(data["actions"]))
