"""Whatever a reader is given, it has a result or an error of our own."""

import random

import pytest

from rl_estimator import UserError
from tests.fuzzing.readers import READERS


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", READERS)
def test_a_damaged_input_is_read_or_refused(name, tmp_path):
    accepted, messages = 0, set()
    for seed in range(120):
        try:
            READERS[name](random.Random(seed), tmp_path)
            accepted += 1
        except UserError as error:
            messages.add(str(error))
    assert accepted >= 5 and len(messages) >= 10, "The inputs must reach beyond the first check."
