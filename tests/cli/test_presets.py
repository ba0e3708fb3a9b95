from tests.support import ROOT


def test_every_preset_is_listed_with_its_task_its_budget_and_what_it_needs(command):
    done = command("presets")
    rows = {line.split()[0]: line.split()[1:] for line in done.out.splitlines() if line[:1].islower()}
    assert done.error is None
    assert sorted(rows) == sorted(path.stem for path in (ROOT / "configs").glob("*.yaml"))
    assert rows["sac_halfcheetah"] == ["sac", "100,000", "HalfCheetah-v4"]
    assert "HalfCheetah-v4\n    Needs the mujoco extra.\n" in done.out
