import re

import pytest

from rl_estimator import UserError, load_config
from rl_estimator.config.other_names import OUR_NAMES
from rl_estimator.config.schema import KEYS


@pytest.mark.parametrize(
    "theirs, ours",
    [
        ("agent.gamma", "agent.discount"),
        ("gamma", "agent.discount"),
        ("replay.buffer_size", "replay.capacity"),
        ("agent.learning_starts", "train.warmup_steps"),
        ("policy_kwargs.net_arch", "network.hidden"),
    ],
)
def test_a_name_from_stable_baselines_is_answered_with_ours(theirs, ours):
    with pytest.raises(UserError, match=f"{theirs} is not a setting.* our {ours}"):
        load_config({theirs: 1})


def test_every_answer_names_real_settings():
    for answer in OUR_NAMES.values():
        named = re.findall(r"\w+\.\w+", answer)
        assert named and set(named) <= set(KEYS)
