"""Follows the README to the letter."""

import re
import shlex
import subprocess
import sys

from tests.manual.pages import README, blocks, prose
from tests.policies.serving.clients import server_process
from tests.support import ROOT, script_command


def test_the_readmes_make_targets_exist():
    for line in blocks(README, "sh")[0].splitlines():
        program, *targets = shlex.split(line, comments=True)
        assert program == "make"
        assert subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, capture_output=True).returncode == 0


def test_the_readmes_environment_is_learned_exported_served_and_loaded(
    command,
    tmp_path,
    monkeypatch,
    capsys,
):
    environment, snippet = blocks(README, "python")
    _, commands = blocks(README, "sh")
    (tmp_path / re.search(r"save this as `(.+?)`", prose(README))[1]).write_text(environment)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        program, *arguments = shlex.split(line, comments=True)
        done = command(*arguments)
        assert (program, done.error) == ("rl-estimator", None)
        return done

    train, evaluate, export = commands.splitlines()
    assert "the policy beats the baseline" in run(train).out
    assert "return 1 (" in run(evaluate).out
    run(export)
    assert "already at step" in run(train).err

    exec(snippet, {})
    assert capsys.readouterr().out == re.search(r"print\(.*# (\w+)", snippet)[1] + "\n"

    serve = shlex.split(re.search(r"`rl-estimator (serve .+?)`", prose(README))[1])
    with server_process(script_command(*serve)) as client:
        status, reply = client.call(":predict", {"instances": [3]})
    assert status == 200 and reply["predictions"][0]["action"] == 1
