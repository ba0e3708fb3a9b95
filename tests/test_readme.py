"""Follows the README and the manual's programs to the letter, and checks the manual's links."""

import importlib
import json
import os
import re
import shlex
import subprocess
import sys
import urllib.request

import pytest

import rl_estimator as rle
from tests.support import ROOT, script_command

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [code for kind, code in FENCED.findall(page.read_text(encoding="utf-8")) if kind == language]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    return [link for link in re.findall(r'(?:\]\(|\bsrc=")([^)"]+)', text) if "://" not in link]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(README))


def test_the_published_tables_are_those_of_the_result_files(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    for page, text in importlib.import_module("publish").pages().items():
        assert page.read_text() == text, "Run benchmarks/publish.py."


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
    assert "Trained for" in run(train).out
    assert "return 1 (" in run(evaluate).out
    run(export)
    assert "already at step" in run(train).err

    exec(snippet, {})
    assert capsys.readouterr().out == re.search(r"print\(.*# (\w+)", snippet)[1] + "\n"

    serve = shlex.split(re.search(r"`rl-estimator (serve .+?)`", prose(README))[1])
    # The default port may be taken.
    with subprocess.Popen(script_command(*serve, "--port=0"), stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"{server.stdout.readline().strip()}:predict"
            without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with without_proxy.open(url, b'{"instances": [3]}', timeout=60) as reply:
                assert json.load(reply)["predictions"][0]["action"] == 1
        finally:
            server.terminate()
    assert server.returncode == 0


def test_the_python_pages_program_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks(ROOT / "docs" / "python.md", "python")[0], names)
    assert names["policy"].description["config"]["seed"] == 1


@pytest.mark.long
def test_the_estimator_pages_program_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks(ROOT / "docs" / "estimator.md", "python")[0], {})
    assert rle.load_policy("exports/stock").act([0, 0, 0, 0])[0] in (0, 1)


@pytest.mark.long
def test_the_callback_reaches_a_local_mlflow_store(tmp_path):
    python = os.environ.get("RLE_SIMULATORS_PYTHON")
    if not python:
        pytest.skip("RLE_SIMULATORS_PYTHON is not set; `make test-long` sets it")
    reading = """
run_id = mlflow.last_active_run().info.run_id
print([point.step for point in mlflow.MlflowClient().get_metric_history(run_id, "train/return_mean")])
"""
    program = blocks(ROOT / "docs" / "decisions.md", "python")[0] + reading
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "MLFLOW_DISABLE_TELEMETRY": "true"}
    done = subprocess.run(
        [python, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1:] == ["[1000, 2000, 3000]"], done.stderr
