import json

import pytest

from benchmarks.rules import run, tables
from benchmarks.rules.rows import ROWS


@pytest.mark.long
def test_a_row_is_scored_against_its_rule_and_only_rows_with_results_are_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "RESULTS", tmp_path)
    assert tables.tables() == {}
    monkeypatch.setitem(ROWS, "investment", ROWS["investment"]._replace(env_steps=300, episodes=8))
    run.score_row("investment", 1, tune=False, overrides={})
    result = json.loads((tmp_path / "investment.json").read_text())
    (seed,) = result["runs"]
    assert result["rule"] == pytest.approx(15, abs=0.02)
    # The episodes' noise is the same on both sides, and cancels.
    assert seed["gain_ci95"] in (pytest.approx([0, 0], abs=1e-9), pytest.approx([-15, -15], abs=1e-9))
    assert [table.count("`") for table in tables.tables().values()] == [2]
