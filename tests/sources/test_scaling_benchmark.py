import json
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.long
def test_the_benchmark_measures_each_of_its_rows(tmp_path):
    flags = ["--seconds=0.5", f"--out={tmp_path / 'out'}"]
    subprocess.run(
        [sys.executable, "-m", "benchmarks.operations.ray_scaling", *flags], cwd=ROOT, check=True, timeout=600
    )
    runs = json.loads((tmp_path / "out").read_text())["runs"]
    assert [run["actors"] for run in runs] == [1, 4]
    assert all(run["steps_per_second"] > 0 for run in runs)
