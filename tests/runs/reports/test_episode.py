"""The episode that a report draws."""

import base64

import numpy as np
import pytest

import rl_estimator as rle
from rl_estimator.envs.traces import Tracer
from rl_estimator.runs.reports.curves import load_groups
from rl_estimator.runs.reports.report import write_report
from rl_estimator.specs import EnvSpec, Input
from rl_estimator.specs.actions import BoxActions
from tests.runs import shop
from tests.runs.reports.test_report import Page
from tests.runs.walks import checkpoints


@pytest.mark.long
def test_the_best_checkpoint_is_drawn_over_the_rule_in_the_same_episode(tmp_path):
    settings = {"train.baseline": "tests.runs.shop:the_most", "train.limits": {"day": 6}}
    result = rle.Experiment(shop.shop_settings(settings), tmp_path / "run").train()
    episode = load_groups([tmp_path / "run"])[0].episode
    assert episode["env_steps"] == result["best"]["env_steps"]
    ours, rule = (dict(zip(x["names"], x["values"].T)) for x in (episode["policy"], episode["baseline"]))
    assert ours["observation_day"].tolist() == list(range(9)) and set(rule["action"]) == {2}
    assert np.array_equal(ours["observation_luck"], rule["observation_luck"])
    for series in (ours, rule):
        assert series["reward"] == pytest.approx(series["action"] + 100 + series["observation_luck"])

    page = Page(write_report([tmp_path / "run"], tmp_path / "report.html"))
    place = next(n for n, caption in enumerate(page.captions) if "(grey)" in caption)
    assert f"the baseline's {rule['reward'].sum():.1f}"[:-2] in page.captions[place]
    picture = base64.b64decode(page.sources[place].partition(",")[2]).decode()
    assert all(f">{name}</text>" in picture for name in ours)
    assert picture.count("stroke: #0072b2") == picture.count("stroke: #999999; stroke-width: 1.2") == 4

    for checkpoint in checkpoints(tmp_path / "run"):
        (checkpoint / "state.npz").write_text("damaged")
    assert load_groups([tmp_path / "run"])[0].episode is None


def test_a_large_episode_keeps_its_first_steps_and_series_in_the_users_units():
    fields = (Input("camera", "image", (8, 8, 3), "uint8"), Input("table", "box", (5, 3), "float32"))
    spec = EnvSpec(fields, BoxActions((0.0,) * 8, (50.0,) * 8, (8,)))

    def seen(step):
        return {"camera": np.zeros((1, 8, 8, 3)), "table": step + np.arange(15).reshape(1, 5, 3) / 100}

    tracer = Tracer(spec, seen(0))
    for step in range(1, 1201):
        tracer.see(seen(step), 0)
    trace = tracer.trace([np.full(8, 0.2)] * 1200, [0.5] * 1200)
    assert trace["names"][11:] == ["table[3, 2]", *(f"action[{n}]" for n in range(6)), "reward"]
    assert trace["values"][-1, 11:] == pytest.approx([999.11, *[30] * 6, 0.5]) and trace["return"] == 600
