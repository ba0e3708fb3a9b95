import runpy

import pytest

import rl_estimator as rle
from tests.runs.walks import everything
from tests.support import ROOT

SMALL = {"train.warmup_steps": 100, "eval.every_steps": 150, "eval.episodes": 2, "train.log_every_steps": 50}
PINNED = {**SMALL, "agent.schedule_steps": 300, "exploration.decay_steps": 100}


@pytest.fixture(scope="module")
def train():
    return runpy.run_path(str(ROOT / "examples" / "own_model_fn.py"))["main"]


@pytest.mark.long
def test_it_resumes_exactly_and_is_not_taken_for_ours(tmp_path, train):
    for name, totals in (("straight", [300]), ("resumed", [150, 300])):
        for total in totals:
            train(str(tmp_path / name), {**PINNED, "train.env_steps": total})
    straight = everything(tmp_path / "straight")
    assert everything(tmp_path / "resumed") == straight
    with pytest.raises(rle.UserError, match="a model_fn of your own"):
        rle.Experiment(None, tmp_path / "straight").evaluate(1)


def test_settings_that_need_our_network_are_refused(tmp_path, train):
    with pytest.raises(rle.UserError, match="noisy_net works only with our model_fn"):
        train(str(tmp_path), {**SMALL, "exploration.kind": "noisy_net"})
