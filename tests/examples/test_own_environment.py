import json
import re
import runpy
import sys

import pytest

from tests.support import ROOT


@pytest.mark.long
def test_the_courier_learns_its_way(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["own_environment.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "own_environment.py"), run_name="__main__")
    printed = re.search(r"success rate: (.*)\nroute to (.*): (.*)", capsys.readouterr().out)
    success_rate, address, route = map(json.loads, printed.groups())
    assert success_rate >= 0.9 and route[-1] == address
